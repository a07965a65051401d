"""Parses and matches topic patterns."""

import re
from collections.abc import Iterable

from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.messaging.messages import TYPES
from streamfuse.messaging.protocol import MAX_FILTER_NAMES
from streamfuse.names import validate_name

WILDCARD = "*"


class Topics:
    """Such as `event`, `event/cough/` or `event/*/kitchen/`. No patterns match every message."""

    def __init__(self, topics: Iterable[str]) -> None:
        parsed_topics = [_split_topic(topic) for topic in topics] or [[]]
        if len(parsed_topics) > MAX_FILTER_NAMES:
            raise StreamfuseError(f"more than {MAX_FILTER_NAMES} topics: subscribe to a prefix")
        patterns = ["".join(f"{part}/" for part in parts) for parts in parsed_topics]
        # ZeroMQ filters only by prefix. `matches` applies the wildcards.
        self.prefixes = tuple(sorted({pattern.partition(WILDCARD)[0] for pattern in patterns}))
        expressions = (
            re.escape(pattern).replace(re.escape(WILDCARD), "[^/]+") for pattern in patterns
        )
        self._expression = re.compile("|".join(expressions))

    def matches(self, topic: str) -> bool:
        return self._expression.match(topic) is not None


def _split_topic(topic: str) -> list[str]:
    if topic.strip(" /") in ("", WILDCARD):
        return []
    type, *names = topic.strip().strip("/").split("/")
    type = type.lower()
    if type not in TYPES:
        raise StreamfuseError(
            f"{topic!r:.200} is not a topic such as event/cough/: {format_suggestion(type, TYPES)}"
        )
    kinds = ("room",) if type in ("start", "status", "level") else ("label", "room")
    if len(names) > len(kinds):
        form = "/".join((type, *map(str.upper, kinds)))
        raise StreamfuseError(f"{topic!r:.200} has too many parts: the topic is {form}/")
    pairs = zip(names, kinds, strict=False)
    return [
        type,
        *(name if name == WILDCARD else validate_name(name, kind) for name, kind in pairs),
    ]
