"""The allow-list for notification URLs that come from the page.

Some Apprise schemes run a local program or use a local socket (`macosx`, `dbus`, `syslog`), and
some parameters name a local file (`template`, `keyfile`, `pgpprv`). Those stay in the config file.
"""

import re

from streamfuse.errors import StreamfuseError
from streamfuse.outputs.alerts.notification import build_notifications, resolve_scheme
from streamfuse.runtime.config.alert_rules import AlertRule

_SERVICE_SCHEMES = {
    "ntfy": ("ntfy", "ntfys"),
    "Pushover": ("pover",),
    "Gotify": ("gotify", "gotifys"),
    "Telegram": ("tgram",),
    "Signal": ("signal", "signals"),
    "Discord": ("discord",),
    "Slack": ("slack",),
    "Matrix": ("matrix", "matrixs"),
    "Pushbullet": ("pbul",),
    "Bark": ("bark", "barks"),
    "Home Assistant": ("hassio", "hassios"),
    "Apprise API": ("apprise", "apprises"),
    "email": ("mailto", "mailtos"),
    "webhook": ("json", "jsons", "form", "forms"),
}
_SERVICES = {scheme: name for name, schemes in _SERVICE_SCHEMES.items() for scheme in schemes}
_PARAMETERS = (
    *("auth", "bcc", "call", "cc", "expire", "format", "from", "group", "interval", "level"),
    *("method", "mode", "name", "pass", "priority", "silent", "smtp", "sound", "tags", "thread"),
    *("to", "token", "topic", "user", "verify", "volume"),
)
_SCHEME = re.compile(r"([a-z0-9]{1,20})://", re.IGNORECASE | re.ASCII)
_EDIT_FILE = "Anything else must be written in the config file"


def get_service_name(url: str) -> str:
    """Derived from the scheme alone, since the remainder of `url` may be secret."""
    scheme = match[1].lower() if (match := _SCHEME.match(url)) else "notification"
    return _SERVICES.get(scheme, scheme)


def check_notify_url(url: str) -> None:
    """Raises `StreamfuseError`, which never quotes `url`, unless the page may store it."""
    match = _SCHEME.match(url)
    # Apprise splits one entry into several URLs, so a second scheme would escape the check.
    if not match or url.count("://") > 1 or re.search(r"[\s\\]", url) or not url.isprintable():
        raise StreamfuseError("give one URL with no spaces or backslashes, such as ntfy://TOPIC")
    scheme = match[1].lower()
    if scheme in ("http", "https"):  # a service's own webhook address
        scheme = resolve_scheme(url) or scheme
    if scheme not in _SERVICES:
        raise StreamfuseError(
            f"this page takes URLs with these schemes: {', '.join(_SERVICES)}. {_EDIT_FILE}"
        )
    parameters = filter(None, re.split(r"[?&;]", url.partition("?")[2]))
    if any(parameter.partition("=")[0].lower() not in _PARAMETERS for parameter in parameters):
        raise StreamfuseError(
            f"this page takes URLs with these parameters: {', '.join(_PARAMETERS)}. {_EDIT_FILE}"
        )
    build_notifications(url, AlertRule(deaf=True), "the new entry")  # the rule has no effect here
