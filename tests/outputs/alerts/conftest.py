import pytest

from streamfuse.outputs.alerts import action_queue
from tests.messaging.conftest import local_zone, publisher, spawn  # noqa: F401 (fixtures)
from tools.support.notification_server import NotificationServer


@pytest.fixture
def server(stack):
    return stack.enter_context(NotificationServer())


@pytest.fixture
def fast_retries(monkeypatch):
    monkeypatch.setattr(action_queue, "FIRST_RETRY_S", 0.02)
