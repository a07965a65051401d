"""Zones and directions in the history, its exports and the replay report."""

import csv

import pytest
from msgspec import structs

from streamfuse.audio.source_files import SourceFile
from streamfuse.messaging.client import HistoryReader
from streamfuse.messaging.history import History
from streamfuse.messaging.protocol import Filter
from streamfuse.messaging.publisher import Publisher
from streamfuse.messaging.raven import RavenTable
from streamfuse.outputs.reports.locations import render_location_sections
from tools.support.sample_messages import CHANNEL_SCORES, build_event

MICROPHONES = [
    structs.replace(microphone, level_db=level_db, snr_db=level_db + 60)
    for microphone, level_db in zip(CHANNEL_SCORES, (-40.0, -36.5, -30.0, -42.0), strict=True)
]


def create_events():
    return [
        build_event("dog_bark", zone="television", azimuth_deg=42.0, microphones=MICROPHONES),
        build_event("speech", zone="television", azimuth_deg=38.0),
        build_event("knock", zone="door"),
        build_event("cough", azimuth_deg=356.0),
        build_event("sneeze"),
    ]


@pytest.fixture
def reader(tmp_path):
    with Publisher(None, history=History(tmp_path / "history.sqlite3")) as publisher:
        publisher.publish(*create_events())
    with History(tmp_path / "history.sqlite3") as history:
        yield HistoryReader(history)


@pytest.mark.parametrize(
    ("conditions", "expected_labels"),
    [
        ({"zones": ("television", "door")}, ["dog_bark", "knock", "speech"]),
        ({"zones": ("television",), "labels": ("speech",)}, ["speech"]),
        ({"ignore_zones": ("television",)}, ["cough", "knock", "sneeze"]),
        ({"azimuth_deg": (40, 90)}, ["dog_bark"]),
        ({"azimuth_deg": (350, 40)}, ["cough", "speech"]),
        ({"azimuth_deg": (0, 360), "ignore_zones": ("television",)}, ["cough"]),
    ],
)
def test_pages_and_counts_are_filtered_by_location(reader, conditions, expected_labels):
    selection = Filter(**conditions)
    assert sorted(message.label for message in reader.messages(selection)) == expected_labels
    assert [count.label for count in reader.counts(selection)] == expected_labels


def test_zones_are_listed_and_directions_counted(reader):
    assert reader.names().zones == ["door", "television"]
    assert [structs.astuple(count) for count in reader.count_directions()] == [
        ("kitchen", None, 0, 1),
        ("kitchen", "television", 40, 2),
    ]


def test_exports_have_the_location_each_level_and_the_best_channel(reader):
    row = next(csv.DictReader(reader.export(format="csv")))
    assert (row["azimuth_deg"], row["zone"]) == ("42.0", "television")
    assert row["microphone_levels_db"] == "mic1: -40.0; mic2: -36.5; mic3: -30.0; mic4: -42.0"
    row = next(csv.DictReader(reader.export(format="raven"), delimiter="\t"))
    assert (row["Channel"], row["Azimuth (deg)"], row["Zone"]) == ("3", "42.0", "television")


def test_ravens_channel_is_one_that_the_file_has():
    files = [SourceFile("/first.wav", 0, 10, channel_count=2)]
    assert RavenTable().format_row(create_events()[0], files).split("\t")[2] == "2"


def test_the_report_shows_locations_only_if_there_are_any():
    directions, zones = render_location_sections(create_events())
    assert 'alt="Directions of the events in kitchen" src="data:image/png' in directions
    assert "television" in zones
    assert render_location_sections([build_event()]) == []
