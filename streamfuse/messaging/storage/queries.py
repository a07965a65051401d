"""Reads a history. Each query runs on an index alone and touches only the rows that it returns."""

import math
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import closing
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import Raw, structs

from streamfuse.errors import StreamfuseError
from streamfuse.messaging.history import History, to_microseconds
from streamfuse.messaging.messages import EPOCH
from streamfuse.messaging.protocol import (
    MAX_COUNT_ROWS,
    MAX_PAGE_BYTES,
    SECTOR_DEG,
    Backlog,
    CatchUpRequest,
    Count,
    CountsRequest,
    DirectionCount,
    Entry,
    Filter,
    HistoryCursor,
    KnownNames,
    LevelsRequest,
    LevelSummary,
    PageRequest,
    RawPage,
    ScoreCount,
)
from streamfuse.messaging.storage.tables import HAS_LOCATION
from streamfuse.names import SAFETY_KINDS, UNKNOWN

_END_US = 2**62
_HOUR_US = 3_600_000_000
_MINUTE_US = 60_000_000
_CATCH_UP_ROWS = 2000
_BODY = "CAST(body AS BLOB)"
_PUBLISHED_LABEL = (
    "iif(id IN (SELECT id FROM corrections), json_extract(body, '$.label'), nullif(label, ''))"
)


def select_page(history: History, request: PageRequest) -> RawPage:
    """Stored messages by `time`. A cursor stays valid while others are added and pruned."""
    span_start_us, end_us = _get_span_us(request.filter)
    source, values = _build_from_clause(request.filter)
    direction, comparison = ("DESC", "<") if request.newest_first else ("ASC", ">")
    if request.cursor:
        time_us, position = map(int, request.cursor.split(":"))
        if request.newest_first:
            end_us = min(end_us, time_us + 1)
        else:
            span_start_us = max(span_start_us, time_us)
        source += f" AND (time_us != ? OR position {comparison} ?)"
        values += [time_us, position]
    with history.connection() as connection:
        keys = connection.execute(
            f"SELECT time_us, position {source} AND time_us >= ? AND time_us < ? "
            f"ORDER BY time_us {direction}, position {direction} LIMIT ?",
            [*values, span_start_us, end_us, request.limit + 1],
        ).fetchall()
        bodies: list[Raw] = []
        corrected_labels: list[str | None] = []
        size_bytes = 0
        rows = connection.execute(
            f"SELECT {_BODY}, corrections.label FROM json_each(?) AS keys "
            "LEFT JOIN messages ON position = keys.value "  # LEFT keeps the order of the keys
            "LEFT JOIN corrections ON corrections.id = messages.id",
            [str([position for _, position in keys])],
        )
        with closing(rows):
            for index, (body, corrected_label) in enumerate(rows):
                if index == request.limit or size_bytes > MAX_PAGE_BYTES:
                    return RawPage(bodies, "{}:{}".format(*keys[index - 1]), corrected_labels)
                if body:  # unless it has just been pruned
                    bodies.append(Raw(body))
                    corrected_labels.append(corrected_label)
                    size_bytes += len(body)
    return RawPage(bodies, None, corrected_labels)


def select_counts(history: History, request: CountsRequest) -> list[Count]:
    """The groups that are not empty, sorted by time, label and room."""
    by: set[str] = set(request.by)
    zone = _load_zone(request.zone)
    groups: list[Count] = []
    with history.connection() as connection:
        periods: Iterable[tuple[datetime | None, int, int]] = [
            (None, *_get_span_us(request.filter))
        ]
        if by & {"hour", "day"}:
            span = _get_span_us(request.filter)
            periods = _iterate_periods(connection, request.filter.type, span, "hour" in by, zone)
        for start, span_start_us, end_us in periods:
            groups += [
                Count(
                    count,
                    start,
                    label,
                    room,
                    round(seconds, 3),
                    round(bursts) if counted_rows else None,
                )
                for label, room, count, seconds, bursts, counted_rows in sorted(
                    _select_totals(connection, request.filter, by, span_start_us, end_us)
                )
                if count
            ]
            _check_size(groups)
    return groups


def select_levels(history: History, request: LevelsRequest) -> list[LevelSummary]:
    """Each period's energy mean and maximum, by time and room.

    A minute counts in the period in which it begins. Calibrated ones are never mixed with others.
    """
    span, zone = _get_span_us(request.filter), _load_zone(request.zone)
    groups: list[LevelSummary] = []
    with history.connection() as connection:
        # Not every build of SQLite has pow().
        connection.create_function("power_of", 1, lambda db: 10 ** (db / 10), deterministic=True)
        rooms = request.filter.rooms or _select_distinct(connection, "room", "level")
        minute = f"time_us - time_us % {_MINUTE_US}" if request.by == "minute" else "NULL"
        for start, span_start_us, end_us in _iterate_periods(
            connection, "level", span, request.by != "day", zone
        ):
            rows = connection.execute(
                f"SELECT {minute}, room, calibrated, total(seconds * power_of(leq_db)), "
                "max(max_db), total(seconds) FROM messages INDEXED BY levels WHERE type = 'level' "
                f"AND room IN ({', '.join('?' * len(rooms))}) AND time_us >= ? AND time_us < ? "
                "AND seconds > 0 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
                [*rooms, span_start_us, end_us],
            )
            for minute_us, room, calibrated, energy, max_db, seconds in rows:
                period_start = (
                    start if minute_us is None else EPOCH + timedelta(microseconds=minute_us)
                )
                leq_db = round(10 * math.log10(energy / seconds), 1)
                groups.append(
                    LevelSummary(
                        period_start, room, leq_db, max_db, round(seconds, 3), bool(calibrated)
                    )
                )
            _check_size(groups)
    return groups


def count_directions(history: History, filter: Filter) -> list[DirectionCount]:
    """The sectors that are not empty, sorted by room and azimuth."""
    source, values = _build_from_clause(
        structs.replace(filter, azimuth_deg=filter.azimuth_deg or (0, 360))
    )
    sector = f"CAST(azimuth_deg / {SECTOR_DEG}.0 + 0.5 AS INTEGER) * {SECTOR_DEG} % 360"
    with history.connection() as connection:
        rows = connection.execute(
            f"SELECT room, zone, {sector}, count(*) {source} AND time_us >= ? AND time_us < ? "
            "GROUP BY 1, 3, 2 ORDER BY 1, 3, 2",
            [*values, *_get_span_us(filter)],
        ).fetchall()
    _check_size(rows)
    return [DirectionCount(*row) for row in rows]


def count_scores(history: History, filter: Filter) -> list[ScoreCount]:
    """An `unknown` event counts under its top-scoring label. Smoke and CO are excluded."""
    source, values = _build_from_clause(filter)
    # One subquery gives "PERCENT LABEL", so that each row's scores are searched once.
    top_score = (
        "SELECT (CAST(round(value * 10000) AS INTEGER) / 100) || ' ' || key "
        f"FROM json_each(body, '$.scores') WHERE key != '{UNKNOWN}' AND value > 0 "
        f"AND json_extract(body, '$.label') IN (key, '{UNKNOWN}') ORDER BY value DESC LIMIT 1"
    )
    correction = "SELECT label FROM corrections WHERE corrections.id = messages.id"
    with history.connection() as connection:
        rows = connection.execute(
            f"SELECT ({top_score}), json_extract(body, '$.label') != '{UNKNOWN}', ({correction}), "
            f"count(*) {source} AND time_us >= ? AND time_us < ? "
            f"AND coalesce(json_extract(body, '$.kind'), '') NOT IN {SAFETY_KINDS} "
            "GROUP BY 1, 2, 3",
            [*values, *_get_span_us(filter)],
        ).fetchall()
    _check_size(rows)
    return [
        ScoreCount(label, int(percent), bool(reported), corrected and corrected == label, count)
        for key, reported, corrected, count in rows
        if key
        for percent, label in [key.split(" ", 1)]
    ]


def select_corrections(history: History) -> dict[str, str]:
    with history.connection() as connection:
        return dict(connection.execute("SELECT id, label FROM corrections"))


def select_origin(history: History, room: str) -> str | None:
    """In a hub, the endpoint of the monitor that last sent something from this room."""
    with history.connection() as connection:
        row = connection.execute(
            "SELECT origin FROM messages WHERE position = (SELECT max(position) FROM messages "
            "INDEXED BY by_room WHERE type IN ('event', 'level') AND room = ?)",
            (room,),
        ).fetchone()
    return row[0] if row else None


def select_names(history: History, type: str) -> KnownNames:
    with history.connection() as connection:
        return KnownNames(
            *(_select_distinct(connection, name, type) for name in ("room", "label", "zone"))
        )


def select_event(history: History, id: str) -> tuple[bytes, str | None]:
    """An event's JSON, and in a hub the endpoint of the monitor that sent it."""
    with history.connection() as connection:
        row = connection.execute(
            f"SELECT {_BODY}, origin FROM messages WHERE id = ? LIMIT 1", (id,)
        ).fetchone()
    if row is None:
        raise StreamfuseError(f"the history has no event {id}")
    return row[0], row[1]


def select_backlog(history: History, request: CatchUpRequest, run: str | None = None) -> Backlog:
    """The next messages in write order.

    Monitors may share a file. So `run` serves its own messages, and those from before it
    began that were not published at another endpoint.
    """
    since_us = to_microseconds(request.since) if request.since else -_END_US
    if request.within_s is not None:
        since_us = round((time.time() - request.within_s) * 1e6)
    last_position = history.get_last_position()
    entries: list[Entry] = []
    size_bytes = 0
    with history.connection() as connection:
        after = request.after
        if after and after.history == history.id and after.position <= last_position:
            start = after.position
        else:
            (start,) = connection.execute(
                "SELECT min(coalesce(min(position) - 1, ?1), ?1) FROM messages INDEXED BY by_sent "
                "WHERE sent_us >= ?2",
                (last_position, since_us),
            ).fetchone()
        end = min(last_position, start + _CATCH_UP_ROWS)
        rows = connection.execute(
            "SELECT position, run, "
            f"type || '/' || coalesce({_PUBLISHED_LABEL} || '/', '') || room || '/', seq, "
            f"{_BODY if request.bodies else 'NULL'} FROM messages NOT INDEXED "
            "WHERE position > ?1 AND position <= ?2 AND sent_us >= ?3 "
            "AND (?4 IS NULL OR run = ?4 OR EXISTS (SELECT 1 FROM runs AS ours WHERE ours.run = ?4 "
            "AND position <= began AND NOT EXISTS (SELECT 1 FROM runs WHERE run = messages.run "
            "AND endpoint != ours.endpoint))) ORDER BY position",
            (start, end, since_us, run),
        )
        for position, message_run, topic, seq, body in rows:
            if topic.startswith(request.topics):
                entries.append(Entry(position, message_run, topic, seq, Raw(body or b"null")))
                size_bytes += len(body or b"")
                if size_bytes > MAX_PAGE_BYTES:
                    end = position
                    break
        rows.close()
    return Backlog(
        entries, HistoryCursor(history.id, end), more=end < last_position, now=datetime.now(UTC)
    )


def _check_size(groups: Sized) -> None:
    if len(groups) > MAX_COUNT_ROWS:
        raise StreamfuseError(f"more than {MAX_COUNT_ROWS:,} groups: request a shorter time range")


def _get_span_us(filter: Filter) -> tuple[int, int]:
    return (
        to_microseconds(filter.since) if filter.since else -_END_US,
        to_microseconds(filter.until) if filter.until else _END_US,
    )


def _build_from_clause(filter: Filter, index: str | None = None) -> tuple[str, list[object]]:
    """FROM and WHERE for all of a filter but its times."""
    index = index or ("by_room" if filter.rooms else "by_label" if filter.labels else "by_time")
    has_location = bool(filter.zones or filter.azimuth_deg)
    tables = f"messages INDEXED BY {'by_location' if has_location else index}"
    if filter.corrected:
        tables = "corrected_events CROSS JOIN messages NOT INDEXED USING (time_us, position)"
    source = f"FROM {tables} WHERE type = ?"
    for column, names in (("room", filter.rooms), ("label", filter.labels), ("zone", filter.zones)):
        if names:
            source += f" AND {column} IN ({', '.join('?' * len(names))})"
    values: list[object] = [filter.type, *filter.rooms, *filter.labels, *filter.zones]
    if filter.min_score is not None:
        source += " AND score >= ?"
        values.append(filter.min_score)
    if has_location:
        source += f" AND {HAS_LOCATION}"
    if filter.azimuth_deg:
        start_deg, end_deg = filter.azimuth_deg
        source += (
            f" AND (azimuth_deg >= ? {'AND' if start_deg <= end_deg else 'OR'} azimuth_deg <= ?)"
        )
        values += filter.azimuth_deg
    if filter.ignore_zones:
        source += (
            " AND NOT EXISTS (SELECT 1 FROM messages AS located INDEXED BY by_zone WHERE type = ? "
            f"AND zone IN ({', '.join('?' * len(filter.ignore_zones))}) "
            "AND located.position = messages.position)"
        )
        values += [filter.type, *filter.ignore_zones]
    return source, values


def _select_totals(
    connection: sqlite3.Connection, filter: Filter, by: set[str], span_start_us: int, end_us: int
) -> list[tuple[str | None, str | None, int, float, float, int]]:
    columns = [column for column in ("label", "room") if column in by]
    index, all_values_condition, values = None, "", []
    if columns and not filter.rooms and not (filter.labels and columns == ["room"]):
        # Naming every value lets SQLite seek to each one's span and count with no sorting.
        index = f"by_{columns[0]}"
        if not filter.labels:
            values = _select_distinct(connection, columns[0], filter.type)
            all_values_condition = f"AND {columns[0]} IN ({', '.join('?' * len(values))})"

    def select_totals(filter: Filter, condition: str, values: list[str]) -> list[Any]:
        source, filter_values = _build_from_clause(filter, index)
        return connection.execute(
            f"SELECT {'label' if 'label' in by else 'NULL'}, {'room' if 'room' in by else 'NULL'}, "
            "count(*), total(seconds), total(bursts), count(bursts) "
            f"{source} {condition} AND time_us >= ? AND time_us < ? "
            f"{'GROUP BY ' + ', '.join(columns) if columns else ''}",
            [*filter_values, *values, span_start_us, end_us],
        ).fetchall()

    totals = select_totals(filter, all_values_condition, values)
    if not any(row[5] for row in totals):
        return totals
    # A burst count describes the detected label, so that of a relabelled event is subtracted.
    relabelled = select_totals(structs.replace(filter, corrected=True), "AND is_relabelled", [])
    excess = {row[:2]: row[4:] for row in relabelled}
    return [
        (*row[:4], row[4] - bursts, row[5] - counted_rows)
        for row in totals
        for bursts, counted_rows in [excess.get(row[:2], (0, 0))]
    ]


def _select_distinct(connection: sqlite3.Connection, column: str, type: str) -> list[str]:
    """Seeks from each value to the next in the index, where DISTINCT would read every row."""
    rows = connection.execute(
        f"WITH RECURSIVE found(name) AS (SELECT '' UNION ALL SELECT (SELECT min({column}) "
        f"FROM messages INDEXED BY by_{column} WHERE type = ? AND {column} > name) "
        "FROM found WHERE name IS NOT NULL) SELECT name FROM found WHERE name > ''",
        (type,),
    )
    return [name for (name,) in rows]


def _iterate_periods(
    connection: sqlite3.Connection,
    type: str,
    span: tuple[int, int],
    is_hourly: bool,
    zone: tzinfo | None,
) -> Iterator[tuple[datetime, int, int]]:
    """Each local hour or day that has messages: its start, and its part of the span."""
    span_start_us, end_us = span
    while True:
        (time_us,) = connection.execute(
            "SELECT min(time_us) FROM messages INDEXED BY by_time "
            "WHERE type = ? AND time_us >= ? AND time_us < ?",
            (type, span_start_us, end_us),
        ).fetchone()
        if time_us is None:
            return
        local_time = (EPOCH + timedelta(microseconds=time_us)).astimezone(zone)
        if is_hourly:
            start_us = to_microseconds(local_time.replace(minute=0, second=0, microsecond=0))
            next_us = start_us + _HOUR_US
        else:
            midnight = datetime(local_time.year, local_time.month, local_time.day, tzinfo=zone)
            start_us, next_us = (
                to_microseconds(midnight),
                to_microseconds(midnight + timedelta(days=1)),
            )
        span_start_us = max(next_us, time_us + 1)
        yield EPOCH + timedelta(microseconds=start_us), time_us, min(span_start_us, end_us)


def _load_zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else EPOCH.tzinfo if name == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise StreamfuseError(f"{name!r:.100} is not a time zone such as Europe/Paris") from None
