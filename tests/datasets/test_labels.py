from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfuse.datasets import text_table
from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labels import read_labels
from streamfuse.errors import StreamfuseError

CLEAN = "0.5\t1.25\tcafé door\n62\t63.5\tknock\n"
EVENTS = [(0.5, 1.25, "café door"), (62, 63.5, "knock")]


def read_label_content(directory, content):
    path = directory / "room.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace(".", ","),
        CLEAN.replace(".", ",").replace("\t", ";"),
        CLEAN.replace("\t", ", "),
        CLEAN.replace("\t", "  "),
        CLEAN.replace("\t", " ", 2),
        CLEAN.replace("\t", ";", 2),
        CLEAN.replace("\t", ",").replace(",", "\t", 2),
        "Session 3\n" + CLEAN,
        CLEAN.replace("\n", "\n\\\t100.0\t4000.0\n"),
        "Kitchen, Monday\n\t\t\n# checked\n" + CLEAN + "\n\t\t\n",
        'sep=;\nMine;;\nLabel;Start (s);End (s);Who\nknock;1:02;1:03,5;x\n"café door";,5;1,25;',
        "onset_ms,offset_ms,label\n500,1250,café door\n62000,63500,knock",
        "filename\tonset\toffset\tevent_label\nother.wav\t1\t2\tx\n"
        + "".join(f"a\\Room.wav\t{line}\n" for line in CLEAN.splitlines()),
        "".join(f"a/b.wav\thome\t{line}\tm\n" for line in CLEAN.splitlines()),
    ],
)
def test_label_files_read_alike_however_they_were_saved(tmp_path, content):
    assert read_label_content(tmp_path, content) == EVENTS


@pytest.mark.parametrize("content", ["", "\ufeff", "\r\n\t\r\n", "# none", "onset,offset,label\n"])
def test_a_file_may_hold_no_event(tmp_path, content):
    assert read_label_content(tmp_path, content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,5,1,25,knock", "line 1: commas separate both"),
        ("onset,offset,label\n0,5,1,25,knock", "line 2: commas separate both"),
        ("1.5\t2\tknock\n1,234\t1,240\tknock", "line 2: '1,234' is ambiguous"),
        ("1\t2\tknock\n\n5\t3\tknock", "line 3: the sound ends at 3 s"),
        ("1\t2\t\n", "line 1: the label is missing"),
        ("1\tnan\tknock\n3\t4\tknock", "line 1: expected a time"),
        ("#REF!\t2\tknock\n3\t4\tknock", "line 1: expected a time"),
        ("-1\t2\tknock\n3\t4\tknock", "line 1: expected a time"),
        ("-0.01 2.0 cough\n3\t4\tknock", "line 1: expected a time"),
        ("-0.01 2.0 cough\n3 4 knock", "line 1: expected a time"),
        ("l.5 2.0 cough\n3 4 knock", "line 1: expected a time"),
        ("1 2 cough\nonset,offset,label\n3,4,knock", "line 1: this row stands above the header"),
        ("1\t2\t=cmd()\n", "line 1: .* cannot name a label"),
        ('1\t2\t"knock\n3\t4\tknock', "line 1: .* cannot name a label"),
        ("Dear \x1b[2J reader", r"line 1: expected onset, offset and label, not 'Dear \\x1b"),
        (b"PK\x03\x04\x00\x00\x08", "not a text file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(StreamfuseError, match=message):
        read_label_content(tmp_path, content)


@pytest.mark.parametrize("limit", ["MAX_TABLE_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_an_oversized_file_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(text_table, limit, 1)
    with pytest.raises(StreamfuseError, match="split it"):
        read_label_content(tmp_path, CLEAN)


DELIMITERS = st.sampled_from("\t;,| ")
ROWS = st.tuples(st.sampled_from(["1", "0.5", "-0.01", "nan", "x", ""]), DELIMITERS, DELIMITERS)


@given(st.lists(ROWS, min_size=1, max_size=4))
def test_no_row_of_data_is_silently_dropped(tmp_path_factory, rows):
    content = "".join(f"{onset}{first}2.5{second}knock\n" for onset, first, second in rows)
    with suppress(StreamfuseError):
        assert len(read_label_content(tmp_path_factory.getbasetemp(), content)) == len(rows)


WORDS = 'path label fold onset offset a.wav A.WAV 1 2.5 1,234 1e999 ² .. / \\ " # : x \0 \ufeff'
FRAGMENTS = [word.encode() for word in [*WORDS.split(" "), *"\t\t,,;\n\n\r ", "y" * 300]] + [
    b"\xff"
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map(b"".join), st.integers(0, 3))
def test_any_content_gives_a_result_or_a_message(tmp_path_factory, content, start):
    directory = tmp_path_factory.getbasetemp()
    (directory / "a.wav").touch()
    head = [b"", b"1\t2\tx\n", b"path,label,fold\na.wav,", b"a.wav\t1\t2\tx\n"][start]
    with suppress(StreamfuseError):
        assert all(
            0 <= onset <= offset and name
            for onset, offset, name in read_label_content(directory, head + content)
        )
    with suppress(StreamfuseError):
        assert all(
            clip.path.is_file() and clip.label for clip in read_clips(directory / "room.txt")
        )
