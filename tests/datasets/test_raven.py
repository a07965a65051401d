import pytest

from streamfuse.datasets.clips import read_recordings
from streamfuse.errors import StreamfuseError

TIMES = "Selection|View|Channel|Begin Time (s)|End Time (s)|Low Freq (Hz)|High Freq (Hz)"


def write_table(path, columns, *rows):
    path.write_text("\r\n".join([f"{TIMES}|{columns}", *rows]).replace("|", "\t"))
    return path


def read_events(path):
    return {recording.path.name: recording.events for recording in read_recordings(path)}


@pytest.fixture(autouse=True)
def empty_audio_files(tmp_path):
    for name in ("a.wav", "b.wav"):
        (tmp_path / name).touch()


def test_a_table_beside_its_recording_gives_each_selection_once(tmp_path):
    write_table(
        tmp_path / "a.Table.1.selections.txt",
        "Annotation|Species",
        "1|Waveform 1|1|1.5|2.5|0|8000||",
        "1|Spectrogram 1|1|1.5|2.5|0|8000||owl",
        "1|Spectrogram 1|2|1.5|2.5|0|8000||owl",
        "2|Spectrogram 1|1|4,25|5,0|0|8000||fox",
    )
    write_table(tmp_path / "b.BirdNET.selection.table.txt", "Delta Time (s)")
    assert read_events(tmp_path) == {"a.wav": [(1.5, 2.5, "owl"), (4.25, 5, "fox")], "b.wav": []}


@pytest.mark.parametrize("prefix", ["", "C:\\Users\\me\\sounds\\", "/moved/away/"])
def test_a_table_of_several_files_gives_times_within_each(tmp_path, prefix):
    (tmp_path / "c.wav").touch()
    table = write_table(
        tmp_path / "all.txt",
        "Common Name|Begin Path|File Offset (s)",
        f"1|Spectrogram 1|1|1|2|0|8000|owl|{prefix}a.wav|1",
        f"2|Spectrogram 1|1|2000603|2000605|0|8000|fox|{prefix}b.wav|3",
        f"3|Spectrogram 1|1|0|3|0|8000|nocall|{prefix}c.wav|0",
    )
    assert read_events(table) == {"a.wav": [(1, 2, "owl")], "b.wav": [(3, 5, "fox")], "c.wav": []}


@pytest.mark.parametrize(
    ("columns", "cells", "cause"),
    [
        ("Annotation|Begin File", ["owl|a.wav", "owl|b.wav"], "File Offset"),
        ("Begin File", ["a.wav"], "no label column"),
        ("Annotation|Begin File", ["|a.wav"], "line 2: the label is missing"),
        ("Annotation", ["owl"], "give the recording"),
    ],
)
def test_an_incomplete_table_is_refused_with_its_cause(tmp_path, columns, cells, cause):
    rows = (f"{n}|Spectrogram 1|1|{n}|{n + 1}|0|8000|{row}" for n, row in enumerate(cells, 1))
    with pytest.raises(StreamfuseError, match=cause):
        read_events(write_table(tmp_path / "all.txt", columns, *rows))


def test_full_width_brackets_in_the_header_are_read(tmp_path):
    table = write_table(tmp_path / "all.txt", "Annotation|Begin File", "1|S|1|1|2|0|8|owl|a.wav")
    table.write_text(table.read_text().replace("(s)", "\uff08s\uff09"), "utf-8")
    assert read_events(table) == {"a.wav": [(1, 2, "owl")]}
