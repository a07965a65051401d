"""Notifications through Apprise, with one action for each target of a URL."""

import mimetypes
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_args

from streamfuse.errors import StreamfuseError
from streamfuse.extras import require_extra
from streamfuse.messaging.checkpoint import derive_name
from streamfuse.messaging.protocol import Alert, Priority
from streamfuse.outputs.alerts.action import Action, Payload
from streamfuse.outputs.alerts.failures import DeliveryTimeoutError, trace_requests
from streamfuse.runtime.config.alert_rules import AlertRule

if TYPE_CHECKING:
    from apprise import NotifyBase

# ntfy.sh accepts 250 messages a day, including those that a private server relays to iPhones.
NTFY_DAILY_LIMIT = 200
_READ_TIMEOUT_S = 10
_PRIORITY_PARAMETERS = ("priority", "level", "urgency")
# The first of these that a service has is used. Where there is a "moderate", "low" is not shown.
_PRIORITY_VALUES: dict[Priority, tuple[str, ...]] = {
    "low": ("moderate", "low", "passive", "P4", "-1"),
    "normal": (),
    "high": ("high", "timeSensitive", "time-sensitive", "time_sensitive", "P2", "4", "1"),
    "critical": (
        *("max", "emergency", "critical", "urgent", "high", "time_sensitive", "P1"),
        *("5", "2", "1"),
    ),
}
_NOTIFY_TYPES = {"low": "info", "normal": "warning", "high": "warning", "critical": "failure"}
_CLIP_MIME_TYPE = mimetypes.guess_type("clip.wav")[0] or ""  # Apprise accepts no other spelling


class Notification(Action):
    """One `target` of `url`, or with None all of them. Raises ValueError if `url` is invalid."""

    def __init__(self, url: str, target: Any, key: str, rule: AlertRule) -> None:
        self._plugins = {name: _build_plugin(url, target, name) for name in get_args(Priority)}
        if any(plugin is None for plugin in self._plugins.values()):
            raise ValueError
        plugin = self._plugins["normal"]
        self._accepts_redirects = bool(_parse_url(url).get("redirect"))
        self._unresponsive_origin: str | None = None
        self.name, self.key = str(plugin.service_name), key
        self._is_ntfy = self.name == "ntfy"
        self._sets_click_url = self._is_ntfy and not getattr(plugin, "click", None)
        mime_pattern = getattr(plugin, "attach_supported_mime_type", "")
        self.accepts_clips = bool(
            rule.attach_clip
            and plugin.attachment_support
            and re.match(mime_pattern, _CLIP_MIME_TYPE)
        )
        host = (plugin.host or "ntfy.sh").casefold() if self._is_ntfy else key
        self.server = derive_name("server", host)
        self.daily_limit = rule.daily_limit or (NTFY_DAILY_LIMIT if self._is_ntfy else None)

    def send(self, payload: Payload) -> None:
        import apprise
        from apprise.attachment.memory import AttachMemory

        alert = payload.alert
        plugin = self._plugins[alert.priority]
        link = _build_link(alert, payload.dashboard_url)
        if self._sets_click_url:
            plugin.click = link
        title, body = _format_message(alert, link)
        if payload.follows_timeout:
            self._probe_server(plugin)
        clip = payload.clip
        attachment = AttachMemory(clip, f"{alert.label}.wav", _CLIP_MIME_TYPE) if clip else None
        with trace_requests() as trace:
            # With body_format "text", Apprise escapes the message for services that take markup.
            is_sent = apprise.Apprise(plugin).notify(
                body, title, _NOTIFY_TYPES[alert.priority], body_format="text", attach=attachment
            )
        if self._accepts_redirects:
            trace.redirect_status = 0
        if not is_sent or trace.redirect_status:
            error = trace.build_error()
            if isinstance(error, DeliveryTimeoutError):
                self._unresponsive_origin = trace.get_origin()
            raise error

    def _probe_server(self, plugin: "NotifyBase") -> None:
        """Keeps the few retries that may follow a timeout until the server responds again."""
        import requests

        if self._unresponsive_origin:
            try:
                requests.head(
                    self._unresponsive_origin,
                    timeout=plugin.request_timeout,
                    verify=plugin.verify_certificate,
                )
            except requests.RequestException:
                raise StreamfuseError("the server does not respond") from None


def build_notifications(urls: str, rule: AlertRule, location: str) -> list[Notification]:
    """The targets in one entry of `notify`. `location` names that entry in errors."""
    require_extra("alerts", "`notify` in an alert", "apprise")
    from apprise.utils.parse import parse_urls

    key = derive_name("notify", urls)
    with trace_requests(), suppress(ValueError):
        if targets := [(url, target) for url in parse_urls(urls) for target in _split_targets(url)]:
            return [
                Notification(url, target, f"{key}-{index}" if len(targets) > 1 else key, rule)
                for index, (url, target) in enumerate(targets)
            ]
    raise StreamfuseError(
        f"{location} is not a URL that Apprise can use: see github.com/caronc/apprise/wiki"
    )


def resolve_scheme(url: str) -> str | None:
    """The Apprise scheme that handles `url`, such as `discord` for its https:// webhook."""
    require_extra("alerts", "`notify` in an alert", "apprise")
    with trace_requests():
        return _parse_url(url).get("schema")


def _parse_url(url: str) -> dict[str, Any]:
    from apprise.plugins import url_to_dict

    return url_to_dict(url) or {}


def _split_targets(url: str) -> list[Any]:
    """The topics, chats or recipients of `url`, or [None] if it is to be sent as one."""
    plugin = _build_plugin(url, None, "normal")
    targets = _parse_url(url).get("targets")
    if plugin is None or len(plugin) < 2 or not isinstance(targets, list):
        return [None]
    targets = [target for index, target in enumerate(targets) if target not in targets[:index]]
    parts = [(target, _build_plugin(url, target, "normal")) for target in targets]
    valid_parts = [(target, len(part)) for target, part in parts if part is not None and len(part)]
    if sum(count for _, count in valid_parts) != len(plugin):
        return [None]
    return [target for target, _ in valid_parts]


def _build_plugin(url: str, target: Any, priority: Priority) -> Any:
    """None if `url` is invalid. A parameter in `url` overrides the one that is added here."""
    import apprise
    from apprise.plugins import N_MGR

    if not (settings := _parse_url(url)):
        return None
    plugin_class, query = N_MGR[settings["schema"]], settings.get("qsd", {})
    parameters = _map_priority(plugin_class.template_args, priority)
    parameters["rto"] = str(max(_READ_TIMEOUT_S, plugin_class.socket_read_timeout))
    for name, value in parameters.items():
        if name not in query:
            url += f"{'&' if '?' in url else '?'}{name}={value}"
    settings = _parse_url(url) | ({} if target is None else {"targets": [target]})
    return apprise.Apprise.instantiate(settings, apprise.AppriseAsset(async_mode=False))


def _map_priority(template_args: dict[str, Any], priority: Priority) -> dict[str, str]:
    """The URL parameter for `priority`, among the values that the plugin declares."""
    for parameter in _PRIORITY_PARAMETERS:
        values = template_args.get(parameter, {}).get("values") or ()
        names = set(map(str, values.values() if isinstance(values, dict) else values))
        for name in _PRIORITY_VALUES[priority]:
            if name in names:
                return {parameter: name}
    return {}


def _build_link(alert: Alert, dashboard_url: str | None) -> str | None:
    if dashboard_url and alert.id:
        return f"{dashboard_url.rstrip('/')}/#event={alert.id}"
    return dashboard_url


def _format_message(alert: Alert, link: str | None) -> tuple[str, str]:
    """The title and the body."""
    local_time = alert.time.astimezone()
    if alert.past:
        title, body = f"Earlier: {alert.rule}", f"{alert.text}, on {local_time:%Y-%m-%d at %H:%M}"
    else:
        title, body = alert.rule, f"{alert.text}, at {local_time:%H:%M:%S}"
    return title, f"{body}\n{link}" if link else body
