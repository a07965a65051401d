"""Sounds at fixed times, for the tests of alert rules."""

from datetime import UTC, datetime, timedelta

from streamfuse.messaging.messages import Update
from tools.support.sample_messages import build_event

NOON = datetime(2027, 1, 3, 12, tzinfo=UTC)
SMOKE = "Smoke alarm or carbon monoxide alarm"


def get_time(offset_s):
    return NOON + timedelta(seconds=offset_s)


def make_event(label, begin_s, end_s, **changes):
    return build_event(label, time=get_time(begin_s), onset=begin_s, offset=end_s, **changes)


def make_update(*arguments, id="open", **changes):
    final = make_event(*arguments, id=id, **changes)
    return Update(**{name: getattr(final, name) for name in Update.__struct_fields__})


def make_alarm(begin_s, end_s, kind="smoke", room="kitchen"):
    """One chain: an event with no kind, then an update and an event for each 10 s."""
    previous_id = f"{room}-{round(begin_s)}"
    messages = [make_event("alarm", begin_s, begin_s + 6, id=previous_id, room=room)]
    for onset_s in range(round(begin_s) + 6, end_s, 10):
        fields = {"id": f"{room}-{onset_s}", "continues": previous_id, "kind": kind, "room": room}
        messages.append(make_update("alarm", onset_s, onset_s + 1, **fields))
        messages.append(make_event("alarm", onset_s, onset_s + 10, **fields))
        previous_id = fields["id"]
    return messages
