"""Alert rules as the page sees and changes them. `notify` and `command` never leave the server."""

import hmac
import secrets
from collections.abc import Sequence
from typing import Any

import msgspec
from tomlkit import TOMLDocument

from streamfuse.errors import StreamfuseError
from streamfuse.outputs.web.settings.notify_urls import get_service_name
from streamfuse.runtime.config.alert_rules import AlertRule
from streamfuse.runtime.config.editor import add_alert, update_alert

# An allow-list, so that a new key of `AlertRule` is neither shown nor writable by default.
EDITABLE_KEYS = (
    *("name", "labels", "kinds", "deaf", "summary", "rooms", "zones", "ignore_zones", "min_score"),
    *("for", "max_gap", "times", "within", "hours", "cooldown", "priority", "attach_clip"),
    "daily_limit",
)
_ID_KEY = secrets.token_bytes(32)  # an unkeyed hash would allow offline guessing of a rule's URL


class RuleChange(msgspec.Struct, forbid_unknown_fields=True):
    values: dict[str, str | bool | int | float | list[str] | None] = {}  # None removes the key
    added_urls: list[str] = []
    removed_url_indices: list[int] = []

    def __post_init__(self) -> None:
        if not self.values.keys() <= set(EDITABLE_KEYS):
            raise ValueError(f"this page can set only {', '.join(EDITABLE_KEYS)}")


def _compute_rule_id(index: int, rule: AlertRule) -> str:
    return hmac.new(_ID_KEY, msgspec.json.encode([index, rule]), "sha256").hexdigest()[:32]


def describe_rule(index: int, rule: AlertRule) -> dict[str, Any]:
    values = msgspec.to_builtins(rule)
    return {
        "id": _compute_rule_id(index, rule),
        "title": rule.title,
        "values": {key: values[key] for key in EDITABLE_KEYS},
        "services": [get_service_name(url) for url in rule.notify],
        "has_command": bool(rule.command),
        "covers_life_safety": rule.covers_life_safety(),
    }


def find_rule_index(rules: Sequence[AlertRule], rule_id: str) -> int:
    """An id covers a rule's index and content, so a stale page cannot change the wrong rule."""
    for index, rule in enumerate(rules):
        if _compute_rule_id(index, rule) == rule_id:
            return index
    raise StreamfuseError("the alerts have changed since this page loaded them: open it again")


def apply_rule_change(
    document: TOMLDocument, rules: Sequence[AlertRule], rule_id: str | None, change: RuleChange
) -> None:
    """Adds a rule if `rule_id` is None. `rules` are those of `document`.

    The added URLs must have passed `check_notify_url`.
    """
    added_urls = change.added_urls
    if rule_id is None:
        add_alert(document, {**change.values, "notify": added_urls or None})
        return
    index = find_rule_index(rules, rule_id)
    values = dict(change.values)
    if added_urls or change.removed_url_indices:
        retained_urls = [
            url
            for url_index, url in enumerate(rules[index].notify)
            if url_index not in change.removed_url_indices
        ]
        values["notify"] = [*retained_urls, *added_urls] or None
    update_alert(document, index, values)
