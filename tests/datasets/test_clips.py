import pytest

from streamfuse.datasets.clips import LabelledRecording, read_clips, read_recordings
from streamfuse.datasets.labelled_clip import LabelledClip
from streamfuse.errors import StreamfuseError

CLEAN = "path,label,fold\ncough/a.wav,cough,1\ncough/b.wav,cough,2\nbébé/c.WAV,bébé,2\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def sounds(tmp_path):
    write_files(
        tmp_path, dict.fromkeys(["cough/a.wav", "cough/b.wav", "be\u0301be\u0301/c.WAV"], "")
    )
    return tmp_path


def summarise_clips(clips):
    return [(clip.path.name, clip.label, clip.fold) for clip in clips]


def test_a_directory_per_label_ignores_system_files(sounds):
    system_files = [
        ".DS_Store",
        "cough/._a.wav",
        "cough/Thumbs.db",
        "__MACOSX/cough/a.wav",
        "README.txt",
    ]
    write_files(sounds, dict.fromkeys([*system_files, "cough/monday/d.flac"], ""))
    (sounds / "cough/loop").symlink_to(sounds / "cough")
    assert summarise_clips(read_clips([sounds])) == [
        ("c.WAV", "bébé", None),
        *[(name, "cough", None) for name in ("a.wav", "b.wav", "d.flac")],
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("/", "\\").replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.partition("\n")[2],
        "My sounds, 2024,\n,,\n" + CLEAN + ",,\n" + CLEAN,
        "Fold;Class;File Name;Notes\n1,0;cough;COUGH/A.WAV;\n02;Cough;.\\cough\\b.wav;x\n"
        '2.0; bébé ;"Bébé/c.wav"',
    ],
)
def test_manifests_read_alike_however_they_were_saved(sounds, content):
    write_files(sounds, {"clips.csv": content})
    clips = read_clips(sounds / "clips.csv")
    assert summarise_clips(clips) == [
        ("a.wav", "cough", "1"),
        ("b.wav", "cough", "2"),
        ("c.WAV", "bébé", "2"),
    ]
    assert all(clip.path.is_file() for clip in clips)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "cough/z.wav,cough,1", "line 5: there is no file 'cough/z.wav'"),
        (CLEAN + "cough/a.wav,knock,1", "line 5: line 2 gives this file another label"),
        (CLEAN.replace("cough,2", "cough,"), "line 3: the fold is missing"),
        (CLEAN.replace("cough,2", ",2"), "line 3: the label is missing"),
        (CLEAN.replace("cough,2", "cough, loud,2"), "line 3: more cells than the header"),
        (CLEAN.replace("fold", "Label"), "line 1: two columns are named"),
        (CLEAN.replace("label", "who"), "line 1: no column is named 'label'"),
        (CLEAN.replace("cough,1", "cough,#N/A"), "line 2: the fold is missing"),
        ("path,label\n", "lists no clips"),
        ("cough/a.wav\n", "line 1: expected the columns path,label"),
    ],
)
def test_a_wrong_manifest_is_named_with_its_line(sounds, content, message):
    write_files(sounds, {"clips.csv": content})
    with pytest.raises(StreamfuseError, match=message):
        read_clips(sounds / "clips.csv")


def test_recordings_with_label_files_or_a_dcase_table(tmp_path):
    table = "filename\tonset\toffset\tevent_label\nday.flac\t1\t2\tknock\nnight.WAV\t\t\t\n"
    write_files(
        tmp_path, {"day.flac": "", "day.txt": "1\t2\tknock", "night.WAV": "", "Night.TXT": ""}
    )
    write_files(tmp_path, {"meta.tsv": table})
    day, night = tmp_path / "day.flac", tmp_path / "night.WAV"
    for data in (tmp_path, tmp_path / "meta.tsv", [day, night]):
        assert read_clips(data) == [LabelledClip(day, "knock", None, 1, 2)]
        assert read_recordings(data) == [
            LabelledRecording(day, [(1, 2, "knock")]),
            LabelledRecording(night, []),
        ]
    write_files(tmp_path, {"dusk.wav": ""})
    with pytest.raises(StreamfuseError, match=r"dusk\.wav has no label"):
        read_clips(tmp_path)


def test_missing_and_empty_directories_are_named(tmp_path):
    with pytest.raises(StreamfuseError, match="holds no audio"):
        read_clips(tmp_path)
    with pytest.raises(StreamfuseError, match="no file or directory"):
        read_clips(tmp_path / "absent")
