"""One `[[alerts]]` table of the config."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, cast, get_args

from msgspec import Meta, Struct, field

from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.hours import Hours, parse_time_of_day
from streamfuse.messaging.protocol import Priority
from streamfuse.messaging.times import parse_duration
from streamfuse.names import (
    ALARM,
    MAX_NAME_CHARACTERS,
    SAFETY_KINDS,
    UNKNOWN,
    AlarmKind,
    get_label_key,
    get_name_key,
    validate_name,
)


class AlertRule(Struct, frozen=True, kw_only=True):
    """Empty `labels`, `kinds`, `rooms`, `zones` or `hours` restrict nothing. A duration: "10m"."""

    name: str | None = None
    labels: list[str] = []
    kinds: list[str] = []
    rooms: list[str] = []
    zones: list[str] = []
    ignore_zones: list[str] = []
    min_score: Annotated[float, Meta(ge=0, le=1)] = 0.0
    lasting: str | None = field(default=None, name="for")
    max_gap: str = "30s"  # the maximum gap that does not restart `for`
    times: Annotated[int, Meta(ge=1, le=10_000)] = 1
    within: str | None = None
    hours: list[str] = []
    cooldown: str = "5m"
    deaf: bool = False
    notify: list[str] = []
    command: list[str] = []
    timeout: str = "30s"  # of one run of `command`
    priority: str | None = None  # see `get_priority`
    summary: str | None = None  # the local time of a daily summary, which replaces the alerts
    attach_clip: bool = True
    daily_limit: Annotated[int, Meta(ge=1, le=100_000)] | None = None  # of non-critical messages

    def __post_init__(self) -> None:
        durations = {"for": self.lasting, "max_gap": self.max_gap, "within": self.within}
        durations |= {"cooldown": self.cooldown, "timeout": self.timeout}
        key = "name"
        try:
            _check_rule_name(self.name or "")
            for key, text in durations.items():
                if text is not None and not parse_duration(text) and key in ("within", "timeout"):
                    raise StreamfuseError("it must be longer than 0s")
            for key, names in ("labels", self.labels), ("rooms", self.rooms):
                for name in names:
                    validate_name(name, key[:-1])
            for key in "zones", "ignore_zones":
                for name in getattr(self, key):
                    validate_name(name, "zone")
            key = "hours"
            Hours(self.hours)
            key = "summary"
            parse_time_of_day(self.summary or "0")
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
        except StreamfuseError as error:
            raise ValueError(f"{key}: {error}") from None
        self._check_combination()

    def __repr__(self) -> str:
        return f"AlertRule({self.title!r}, ...)"  # its actions may contain secrets

    @property
    def title(self) -> str:
        if self.deaf or self.summary:
            return self.name or ("deaf" if self.deaf else "Daily summary")
        return self.name or ", ".join(self.kinds or self.labels)

    def get_priority(self, is_life_safety: bool) -> Priority:
        """The priority of this rule's alert for a smoke or CO alarm, or for anything else."""
        default = "low" if self.summary else "critical" if is_life_safety else "normal"
        return cast(Priority, (self.priority or default).casefold())

    def covers_room(self, room: str) -> bool:
        return not self.rooms or get_name_key(room) in map(get_name_key, self.rooms)

    def covers_life_safety(self, room: str | None = None) -> bool:
        """Whether a smoke or CO alarm, in `room` if one is given, can fire this rule."""
        if self.summary or (room is not None and not self.covers_room(room)):
            return False
        return any(self.matches_sound(ALARM, kind, 0.0) for kind in SAFETY_KINDS)

    def matches_sound(self, label: str, kind: str | None, score: float) -> bool:
        if score < self.min_score and kind not in SAFETY_KINDS:
            return False
        if self.summary and not (self.labels or self.kinds):
            return label != UNKNOWN
        if self.kinds and (kind or get_label_key(label) == ALARM):
            return kind in [name.casefold() for name in self.kinds]
        return get_label_key(label) in map(get_label_key, self.labels)

    def covers_zone(self, zone: str | None, kind: str | None) -> bool:
        """A smoke or CO alarm is covered wherever it is."""
        key = get_label_key(zone or "")
        is_selected = not self.zones or key in map(get_label_key, self.zones)
        return kind in SAFETY_KINDS or (
            is_selected and key not in map(get_label_key, self.ignore_zones)
        )

    def _check_combination(self) -> None:
        for kind in self.kinds:
            if kind.casefold() not in get_args(AlarmKind):
                raise ValueError(
                    f"kinds has {kind!r:.60}; {format_suggestion(kind, get_args(AlarmKind))}"
                )
        if self.priority and self.priority.casefold() not in get_args(Priority):
            raise ValueError(
                f"priority must be low, normal, high or critical, not {self.priority!r:.60}"
            )
        if not (self.labels or self.kinds or self.deaf or self.summary):
            raise ValueError("labels is missing: give labels, kinds, summary or deaf = true")
        if self.summary and (self.deaf or self.lasting or self.times > 1):
            raise ValueError("summary cannot be combined with deaf, for or times: write two alerts")
        if self.deaf and (self.labels or self.kinds or self.times > 1):
            raise ValueError(
                "deaf cannot be combined with labels, kinds or times: write two alerts"
            )
        if self.deaf and (self.zones or self.ignore_zones):
            raise ValueError("deaf cannot be combined with zones or ignore_zones")
        if set(map(get_label_key, self.zones)) & set(map(get_label_key, self.ignore_zones)):
            raise ValueError("ignore_zones lists a zone that is also in zones")
        if (self.times > 1) != (self.within is not None):
            raise ValueError('times and within go together, as in times = 5 and within = "10m"')
        if self.times > 1 and self.lasting:
            raise ValueError("for cannot be combined with times: write two alerts")
        if not all("://" in url for url in self.notify):
            raise ValueError("notify must hold Apprise URLs, such as ntfy://TOPIC")


def check_rule_rooms(rules: Iterable[AlertRule], rooms: Iterable[str]) -> None:
    """Raises `StreamfuseError` if a rule names a room that is not in `rooms`."""
    names_by_key = {get_name_key(room): room for room in rooms}
    for rule in rules:
        for room in rule.rooms:
            if get_name_key(room) not in names_by_key:
                raise StreamfuseError(
                    f"the alert {rule.title!r} names the room {room!r}, which is not "
                    f"reported; {format_suggestion(room, names_by_key.values())}"
                )


def find_unreported_labels(
    rules: Iterable[AlertRule], room: str, labels: Sequence[str]
) -> Iterator[str]:
    """A warning for each label that a rule needs in `room` and that is not in its `labels`."""
    reported_keys = {UNKNOWN, *map(get_label_key, labels)}
    for rule in rules:
        required = [
            label for label in rule.labels if not rule.kinds or get_label_key(label) != ALARM
        ]
        if any(kind.casefold() not in SAFETY_KINDS for kind in rule.kinds):
            required.append(ALARM)  # smoke and CO are reported whatever the labels
        for label in required:
            if rule.covers_room(room) and get_label_key(label) not in reported_keys:
                yield (
                    f"the alert {rule.title!r} names the label {label!r}, which room {room!r} "
                    f"does not report; {format_suggestion(label, labels)}"
                )


def find_unknown_zones(
    rules: Iterable[AlertRule], zones_by_room: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """A message for each zone that a rule names and that none of the rule's rooms has."""
    for rule in (rule for rule in rules if rule.zones or rule.ignore_zones):
        rooms = [room for room in zones_by_room if rule.covers_room(room)]
        known_zones = {zone for room in rooms for zone in zones_by_room[room]}
        for zone in [*rule.zones, *rule.ignore_zones] if rooms else ():
            if get_label_key(zone) not in map(get_label_key, known_zones):
                hint = (
                    format_suggestion(zone, known_zones) if known_zones else "see `streamfuse zone`"
                )
                yield (
                    f"the alert {rule.title!r} names the zone {zone!r}, which none of its rooms "
                    f"has; {hint}"
                )


def _check_rule_name(name: str) -> None:
    categories = set(map(unicodedata.category, name))
    if len(name) > MAX_NAME_CHARACTERS or categories & {"Cc", "Cs", "Zl", "Zp"}:
        raise ValueError(f"must be one line of at most {MAX_NAME_CHARACTERS} characters")
