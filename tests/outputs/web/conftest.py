import shutil
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from streamfuse.conventions import RATE_HZ
from streamfuse.messaging.history import History
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.storage.event_audio import EventAudioStore
from streamfuse.outputs.web.access import Access
from streamfuse.outputs.web.launch import LOOPBACK, create_listener, get_listener_url
from streamfuse.outputs.web.server import Dashboard
from tests.conftest import skip_unavailable
from tests.messaging.hubs import run_hub
from tools.support.http_client import send_http_request
from tools.support.sample_messages import LABELS, build_status
from tools.support.waiting import wait_until

TOKEN = "0123456789abcdef-token"
OWNER = {"Authorization": f"Bearer {TOKEN}"}
MARKUP = '<img src="x" onerror="document.title=1"><b>bold</b>'
ZONE = ZoneInfo("Asia/Kolkata")
SMALL_PHONE = {"width": 320, "height": 568}
PHONE = {"width": 360, "height": 740}
# The headless shell has the same engine, and opens no browser interface with each page.
BROWSER_COMMANDS = ("chromium-headless-shell", "chromium", "chromium-browser")
BEEP = np.sin(2 * np.pi * 2000 * np.arange(RATE_HZ // 2) / RATE_HZ).astype(np.float32)


class Site:
    """A real dashboard in a thread."""

    def __init__(self, endpoint, port=0, public=True, config_path=None):
        self._listener = create_listener(LOOPBACK, port)
        self.port, self.url = self._listener.getsockname()[1], get_listener_url(self._listener)
        self._dashboard = Dashboard(
            self._listener, endpoint, Access(TOKEN, public), config_path=config_path
        )
        self.owner_url = f"{self.url}#token={TOKEN}"
        self._thread = threading.Thread(target=self._dashboard.run)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._dashboard.stop()
        self._thread.join()
        self._listener.close()

    def fetch(self, *arguments, **headers):
        return send_http_request(self.port, *arguments, **headers)


class Monitor:
    """A real publisher with history and clips, which repeats each room's status as a heartbeat."""

    def __init__(self, directory, has_history=True, **options):
        self.clips = directory / "clips"
        history = History(directory / "history.sqlite3", keep_days=36_500) if has_history else None
        clips = EventAudioStore(self.clips)
        options.setdefault("on_pause", self._pause)
        self.publisher = Publisher("tcp://127.0.0.1:0", history=history, clips=clips, **options)
        self.endpoint = self.publisher.endpoint
        self.rooms = {"kitchen": {}}  # what each one's status differs in
        self.clock_ahead = timedelta()
        self._lock = threading.Lock()

    def _pause(self, room, paused, for_s):
        until = for_s and self.now() + timedelta(seconds=for_s)
        changes = {"activity": "paused", "paused_by": "request", "paused_until": until}
        self.rooms[room] = {"paused": True, **changes} if paused else {}

    def now(self):
        return datetime.now(UTC) + self.clock_ahead

    def publish(self, *messages, audio=None):
        with self._lock:
            self.publisher.publish(*messages, audio=audio)

    @contextmanager
    def run_heartbeats(self):
        def send_heartbeats():
            while not stopped.wait(0.1):
                rooms = list(self.rooms.items())
                defaults = {"labels": LABELS, "time": self.now()}
                self.publish(*(build_status(name, **defaults | changes) for name, changes in rooms))

        stopped = threading.Event()
        thread = threading.Thread(target=send_heartbeats)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


@pytest.fixture
def monitor(tmp_path):
    monitor = Monitor(tmp_path)
    with monitor.publisher, monitor.run_heartbeats():
        yield monitor


@pytest.fixture
def hub(monitor, tmp_path):
    """A real hub in front of the monitor."""
    with run_hub(tmp_path, [monitor.endpoint]) as hub:
        yield hub


@pytest.fixture
def start_site():
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Site(*arguments, **options))


@pytest.fixture
def site(monitor, start_site):
    """A dashboard that has received a heartbeat from the monitor."""
    site = start_site(monitor.endpoint)
    wait_until(lambda: site.fetch("/healthz").status == 200)
    return site


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if not path:
        skip_unavailable("needs Chromium: apt install chromium-headless-shell")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def page(browser, request):
    """A page that fails its test if a script throws, or it sends a request to another host.

    An indirect parameter sets its time zone.
    """
    errors, urls = [], []
    page = browser.new_page(timezone_id=getattr(request, "param", ZONE.key), locale="en-GB")
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)


@pytest.fixture
def without_charts(page):
    """Serves an empty plotly.js, whose parsing is most of a page's load time."""
    page.route("**/plotly.js", lambda route: route.fulfill(content_type="text/javascript", body=""))


def has_no_overflow(page):
    return page.evaluate(
        "[document.documentElement, document.querySelector('dialog')]"
        ".every(node => node.scrollWidth <= node.clientWidth)"
    )
