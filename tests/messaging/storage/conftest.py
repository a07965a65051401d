from tests.messaging.conftest import plain_socket, publisher, spawn  # noqa: F401 (fixtures)
