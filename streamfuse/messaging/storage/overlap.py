"""Whether a history already has messages of a room in a time range."""

from datetime import datetime

from streamfuse.messaging.history import History, to_microseconds


def has_messages_in_span(
    history: History, room: str, start: datetime, end: datetime, excluded_key: str | None
) -> bool:
    """Ignores a replay stored under `excluded_key`, since the next replay replaces it."""
    with history.connection() as connection:
        rows = connection.execute(
            "SELECT 1 FROM messages INDEXED BY by_room "
            "WHERE type IN ('event', 'level') AND room = ? AND time_us >= ? AND time_us < ? "
            "AND NOT EXISTS (SELECT 1 FROM recordings WHERE key = ? AND room = messages.room "
            "AND run = messages.run AND run_order > after "
            "AND run_order <= coalesce(through, run_order)) LIMIT 1",
            (room, to_microseconds(start), to_microseconds(end), excluded_key),
        ).fetchall()
    return bool(rows)
