from tests.runtime.conftest import room_samples  # noqa: F401 (fixtures)
