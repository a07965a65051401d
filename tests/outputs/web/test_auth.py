import stat
import sys

import platformdirs
import pytest

from streamfuse.errors import StreamfuseError
from streamfuse.outputs.web import sessions
from streamfuse.outputs.web.access import resolve_access
from tests.outputs.web.conftest import BEEP, OWNER, TOKEN
from tools.support.sample_messages import build_event
from tools.support.waiting import wait_until


def test_without_a_token_only_loopback_names_and_our_own_pages_are_served(site):
    own_host = f"127.0.0.1:{site.port}"
    for host in [own_host, "localhost:9000", "LOCALHOST", "[::1]:8556"]:
        assert site.fetch("/api/live", Host=host).status == 200, host
    for host in ["example.test", "127.0.0.1.example.test", "localhost.example.test:1", "", "["]:
        assert site.fetch("/api/live", Host=host).status == 403, host
    assert site.fetch("/api/live", Origin=f"http://{own_host}").status == 200
    for origin in ["http://example.test", "null", "http://127.0.0.1:1", f"http://{own_host}.test"]:
        assert site.fetch("/api/events/a/correction", "PUT", "{}", Origin=origin).status == 403
    assert site.fetch("/api/events/a/correction", "PUT", "x" * 5000).status == 413
    assert site.fetch("/static/../auth.py").status == 404
    assert "default-src 'self'" in site.fetch("/").headers["content-security-policy"]


def test_anyone_here_reads_events_but_audio_and_changes_need_the_token(monitor, site):
    sent_event = build_event()
    monitor.publish(sent_event, audio={sent_event.id: BEEP})
    path = f"/api/events/{sent_event.id}"
    wait_until(lambda: site.fetch(path).status == 200)
    for request in [
        (f"{path}/clip.wav",),
        (f"{path}/spectrogram",),
        (f"{path}/correction", "PUT", '{"label": "alarm"}'),
        ("/api/pause", "POST", '{"room": "kitchen", "paused": true}'),
        ("/api/dismiss?room=attic", "POST"),
    ]:
        assert site.fetch(*request).status == 401, request
        assert site.fetch(*request, Authorization=f"Bearer {TOKEN}x").status == 401, request
        assert site.fetch(*request, **OWNER).status == 200, request
    assert site.fetch(f"{path}/clip.wav", "HEAD").status == 401


def test_the_owners_token_is_private_lasts_and_is_shown_only_on_a_terminal(monkeypatch):
    access = resolve_access(None, "127.0.0.1")
    assert access.public and resolve_access(None, "::1") == access
    path = platformdirs.user_data_path("streamfuse") / "dashboard-token"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    assert access.build_link("url") == "url"
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert access.build_link("url") == f"url#token={access.token}"
    assert resolve_access(TOKEN, "127.0.0.1").build_link("url") == "url"


def test_with_a_token_nothing_but_health_is_served_without_it(monitor, start_site):
    site = start_site(monitor.endpoint, public=False)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    for path in ["/api/live", "/api/export", "/metrics", "/static/main.js"]:
        assert site.fetch(path).status == 401
        assert site.fetch(path, Authorization=f"Bearer {TOKEN[:-1]}é").status == 401
        assert site.fetch(path, Host="monitor.test", **bearer).status == 200
    assert site.fetch("/api/live", Origin="http://example.test", **bearer).status == 403
    assert b"kitchen" not in site.fetch("/healthz").body
    assert "set-cookie" not in site.fetch("/login", "POST", "token=wrong").headers
    cookie = site.fetch("/login", "POST", f"token={TOKEN}").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert TOKEN not in cookie
    assert site.fetch("/api/live", Cookie=cookie.partition(";")[0]).status == 200


def test_a_session_survives_a_restart_but_not_its_own_sign_out(monitor, start_site):
    with start_site(monitor.endpoint, public=False) as site:
        responses = [site.fetch("/login", "POST", f"token={TOKEN}") for _ in range(2)]
        laptop, phone = (response.headers["set-cookie"].partition(";")[0] for response in responses)
        assert site.fetch("/logout", "POST", Cookie=laptop).status == 204
        assert site.fetch("/api/live", Cookie=laptop).status == 401
    site = start_site(monitor.endpoint, site.port, public=False)
    request = "/api/pause", "POST", '{"room": "kitchen", "paused": true}'
    assert [site.fetch(*request, Cookie=cookie).status for cookie in (laptop, phone)] == [401, 200]


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_session_ends_with_its_duration_its_token_or_its_revocation(is_writable, monkeypatch):
    if not is_writable:
        platformdirs.user_data_path("streamfuse").write_text("not a directory")
    store = sessions.SessionStore(TOKEN)
    retained_id, revoked_id = store.create_session(), store.create_session()
    store.revoke_session(revoked_id)
    assert store.is_valid(retained_id) and not store.is_valid(revoked_id)
    assert not sessions.SessionStore(f"{TOKEN}2").is_valid(retained_id)
    monkeypatch.setattr(sessions, "SESSION_DURATION_S", -1)
    assert not store.is_valid(retained_id)


@pytest.mark.parametrize(
    ("token", "address"),
    [(None, "0.0.0.0"), (None, "::"), (None, ""), (None, "pi.test"), ("short", "127.0.0.1")],
)
def test_other_addresses_need_a_proper_token(token, address):
    with pytest.raises(StreamfuseError, match="--token-file"):
        resolve_access(token, address)
