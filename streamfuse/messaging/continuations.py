"""Joins an event with its continuations."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import structs

from streamfuse.messaging.messages import Event, TableRow

_MAX_GAP_S = 60.0  # between an event's end and its continuation's start; it bounds the buffer

Row = TypeVar("Row", Event, TableRow)


@dataclass
class _Chain(Generic[Row]):
    event: Row
    correction: str | None
    last_id: str | None

    @property
    def end_s(self) -> float:
        return self.event.time.timestamp() + self.event.offset - self.event.onset


def join_continuations(rows: Iterable[tuple[Row, str | None]]) -> Iterator[tuple[Row, str | None]]:
    """Takes and yields (event, corrected label) in time order.

    An event joins the one that it `continues` if their labels are equal after correction. The
    result has the first one's id and detected label, the highest score and level, and the sum of
    the counts.
    """
    queue: deque[_Chain[Row]] = deque()
    open_chains: dict[str | None, _Chain[Row]] = {}
    for event, correction in rows:
        while queue and queue[0].end_s + _MAX_GAP_S < event.time.timestamp():
            closed = queue.popleft()
            open_chains.pop(closed.last_id, None)
            yield closed.event, closed.correction
        chain = open_chains.pop(event.continues, None) if event.continues else None
        if chain and (chain.correction or chain.event.label) == (correction or event.label):
            chain.event = _merge_events(chain.event, event)
            chain.correction, chain.last_id = chain.correction or correction, event.id
        else:
            queue.append(chain := _Chain(event, correction, event.id))
        open_chains[event.id] = chain
    yield from ((chain.event, chain.correction) for chain in queue)


def _merge_events(first: Row, second: Row) -> Row:
    counts = [event.count for event in (first, second) if event.count is not None]
    levels_db = [event.level_db for event in (first, second) if event.level_db is not None]
    return structs.replace(
        first,
        offset=max(first.offset, second.offset),
        score=max(first.score, second.score),
        level_db=max(levels_db, default=None),
        zone=first.zone if first.zone == second.zone else None,
        kind=first.kind or second.kind,
        count=sum(counts) if counts else None,
    )
