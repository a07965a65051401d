"""The replay report's sections on where events came from."""

import base64
import html
import io
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfuse import html_page
from streamfuse.messaging.messages import Event
from streamfuse.messaging.protocol import SECTOR_DEG

_MAX_PLOTTED_ROOMS = 12
_MAX_PLOTTED_LABELS = 8


def render_location_sections(events: Sequence[Event]) -> list[str]:
    """A polar histogram for each room with azimuths, and a table if there are zones."""
    sections = []
    events_by_room: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.azimuth_deg is not None:
            events_by_room[event.room].append(event)
    if events_by_room:
        rooms = sorted(events_by_room, key=lambda room: -len(events_by_room[room]))
        note = f"Events in each sector of {SECTOR_DEG} degrees, counter-clockwise from the x axis."
        if len(rooms) > _MAX_PLOTTED_ROOMS:
            note += f" Only the {_MAX_PLOTTED_ROOMS} rooms with the most events are shown."
        images = (_plot_room(room, events_by_room[room]) for room in rooms[:_MAX_PLOTTED_ROOMS])
        sections.append(html_page.render_section("Directions", note, "".join(images)))
    if counts := Counter((event.room, event.zone, event.label) for event in events if event.zone):
        rows = (
            html_page.render_cells([*key, f"{count:,}"]) for key, count in sorted(counts.items())
        )
        table = html_page.render_table(["Room", "Zone", "Label", "Events"], rows, "text")
        sections.append(html_page.render_section("Zones", "", table))
    return sections


def _plot_room(room: str, events: Sequence[Event]) -> str:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    label_counts = Counter(event.label for event in events).most_common(_MAX_PLOTTED_LABELS)
    sector_count = 360 // SECTOR_DEG
    histograms = {label: np.zeros(sector_count) for label, _ in label_counts}
    for event in events:
        label = event.label if event.label in histograms else "other labels"
        sector = int((event.azimuth_deg or 0) / SECTOR_DEG + 0.5) % sector_count
        histograms.setdefault(label, np.zeros(sector_count))[sector] += 1
    image_buffer = io.BytesIO()
    with rc_context({"text.parse_math": False, "font.size": 10}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((4.5, 5.2), 140, layout="constrained")
        axes = figure.add_subplot(projection="polar", title=room, axisbelow=True)
        angles, totals = np.radians(np.arange(0, 360, SECTOR_DEG)), np.zeros(sector_count)
        bars: list[Any] = []  # `legend` accepts containers, but its stubs do not
        for histogram in histograms.values():
            is_nonzero = histogram > 0
            bars.append(
                axes.bar(angles[is_nonzero], histogram[is_nonzero], angles[1], totals[is_nonzero])
            )
            totals += histogram
        axes.set_ylim(0, totals.max())
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.grid(color="0.9")
        figure.legend(
            bars, [*map(str, histograms)], loc="outside lower center", ncols=3, frameon=False
        )
        figure.savefig(image_buffer, format="png")
    return (
        f'<img style="max-width: 26rem" alt="Directions of the events in {html.escape(room)}" '
        f'src="data:image/png;base64,{base64.b64encode(image_buffer.getvalue()).decode()}">'
    )
