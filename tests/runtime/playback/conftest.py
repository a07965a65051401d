from tests.runtime.conftest import room, room_samples  # noqa: F401 (fixtures)
