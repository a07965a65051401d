import pytest

from streamfuse.datasets.clips import read_clips
from streamfuse.datasets.labelled_clip import TRAINING_FOLD
from streamfuse.errors import StreamfuseError

SCENES = {"a1_0_30": "bus", "a2_0_30": "cafe/restaurant", "b1_0_30": "bus", "b2_0_30": "park"}


def write_listing(path, names, header="", columns=2, ending="\n", encoding="utf-8"):
    rows = [[f"audio/{name}.wav", SCENES[name], name[:2], "a"][:columns] for name in names]
    lines = [header] * bool(header) + ["\t".join(row) for row in rows]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes("".join(line + ending for line in lines).encode(encoding))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "audio").mkdir()
    for name in SCENES:
        (tmp_path / "audio" / f"{name}.wav").touch()
    return tmp_path


def summarise_clips(path):
    return [(clip.path.stem[:2], clip.label, clip.fold) for clip in read_clips(path)]


@pytest.mark.parametrize("saved", [{}, {"ending": "\r\n", "encoding": "utf-8-sig"}])
@pytest.mark.parametrize("columns", [2, 3], ids=["2016", "2017"])
def test_tut_folds_come_from_the_evaluation_setup(root, columns, saved):
    names, setup = list(SCENES), root / "evaluation_setup"
    write_listing(root / "meta.txt", names, columns=columns, **saved)
    for fold, (test, train) in enumerate([(names[:2], names[2:]), (names[2:], names[:2])], 1):
        write_listing(setup / f"fold{fold}_train.txt", train, **saved)
        write_listing(setup / f"fold{fold}_test.txt", test, columns=1, **saved)
        write_listing(setup / f"fold{fold}_evaluate.txt", test, **saved)
    expected = [("a1", "bus", "1"), ("a2", "cafe_restaurant", "1")]
    expected += [("b1", "bus", "2"), ("b2", "park", "2")]
    assert summarise_clips(root) == summarise_clips(root / "meta.txt") == expected


def test_tau_has_one_split_and_files_outside_it(root, caplog):
    names, setup = list(SCENES), root / "evaluation_setup"
    write_listing(root / "meta.csv", names, "filename\tscene_label\tidentifier\tsource_label", 4)
    write_listing(setup / "fold1_train.csv", names[:2], "filename\tscene_label")
    write_listing(setup / "fold1_test.csv", names[2:3], "filename", 1)
    write_listing(setup / "fold1_evaluate.csv", names[2:3], "filename\tscene_label")
    assert [fold for *_, fold in summarise_clips(root)] == [TRAINING_FOLD, TRAINING_FOLD, "1"]
    assert "left out 1 files" in caplog.text


def test_a_recording_identifier_is_not_taken_for_a_fold(root):
    write_listing(root / "meta.txt", SCENES, columns=3)
    assert {fold for *_, fold in summarise_clips(root)} == {None}


def test_a_manifest_named_meta_stays_a_manifest(root):
    (root / "meta.csv").write_text("path,label,fold\naudio/a1_0_30.wav,bus,3\n")
    assert summarise_clips(root / "meta.csv") == [("a1", "bus", "3")]


def test_an_archive_left_packed_is_named(root):
    write_listing(root / "meta.txt", SCENES)
    (root / "audio" / "b1_0_30.wav").unlink()
    with pytest.raises(StreamfuseError, match=r"line 3: .*b1_0_30.*unpack"):
        read_clips(root)


def test_a_file_tested_twice_is_refused(root):
    write_listing(root / "meta.txt", SCENES)
    for fold in "12":
        write_listing(root / "evaluation_setup" / f"fold{fold}_evaluate.txt", SCENES)
    with pytest.raises(StreamfuseError, match="fold 1 tests on this file too"):
        read_clips(root)
