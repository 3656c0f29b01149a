"""Label files in real builds."""

import pytest

import cards
import framestore as fs


@pytest.fixture(scope="module")
def built(videos, tmp_path_factory):
    """One codec, since labels are the same in all."""
    folder = tmp_path_factory.mktemp("stores") / "raw"
    cards.build(videos, folder)
    return folder


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("path,label,split,who\n0.mp4,z,train,me\n2.mp4,,val,\n9.mp4,y,val,\n")
    return path


def labels(folder):
    store = fs.FrameStore(folder)
    return [None if video.label is None else store.classes[video.label] for video in store]


def test_other_labels_decode_nothing_and_no_labels_keep_them(source, copied, table):
    with pytest.warns(fs.FrameStoreWarning, match="4 videos will lose a label"):
        report = fs.build(source, copied, labels=table, quiet=True)
    assert (report.decoded, report.unlisted, report.rows_without_video) == (0, 3, 1)
    assert labels(copied) == ["z", None, None, None, None]
    assert fs.FrameStore(copied).select(split="train")[0].meta == {"who": "me"}
    before = fs.FrameStore(copied).table
    cards.video(source / "a/new.mp4", 2)
    assert cards.build(source, copied).table[:5] == before
    assert labels(copied)[5] is None


def test_only_listed_videos_are_decoded_and_the_rest_can_follow(videos, out, table):
    report = fs.build(videos, out, size=16, labels=[table], only_listed=True, quiet=True)
    assert (report.videos, report.unlisted) == (2, 3)
    assert fs.build(videos, out, quiet=True).decoded == 0
    assert fs.build(videos, out, labels=table, quiet=True).decoded == 3


def test_classes_alone_renumber_the_folders(videos, copied, tmp_path):
    (tmp_path / "classes.txt").write_text("c\nunused\nb\na\n")
    store = cards.build(videos, copied, classes=tmp_path / "classes.txt")
    assert [video.label for video in store] == [3, 3, 2, 2, 0]
    assert cards.build(videos, copied).table == store.table


@pytest.mark.filterwarnings("ignore:.*will lose a label")
def test_the_class_file_is_remembered_for_other_labels(videos, copied, tmp_path, table):
    (tmp_path / "classes.txt").write_text("1 z\n2 y\n")
    table.write_text("0.mp4 1\n")
    cards.build(videos, copied, labels=table, classes=tmp_path / "classes.txt")
    for content in ("0.mp4 2\n1.mp4 1\n", "0.mp4 y\n1.mp4 z\n"):
        table.write_text(content)
        store = cards.build(videos, copied, labels=table)
        assert (store.classes, store[0].label, store[1].label) == (["z", "y"], 1, 0)
    table.write_text("0.mp4 other\n")
    assert cards.build(videos, copied, labels=table).classes == ["other"]


def test_a_bad_label_file_changes_nothing(videos, copied, table):
    table.write_text("path,label\n0.mp4,p\n0.mp4,q\n")
    before = cards.files(copied)
    for spec in (table, "train=no*.csv"):
        with pytest.raises(fs.FrameStoreError, match=r"conflict|no label file"):
            fs.build(videos, copied, labels=spec)
    assert cards.files(copied) == before


def test_an_append_with_its_own_label_file_keeps_the_other_labels(source, out, table, tmp_path):
    old = cards.build(source, out, size=16, labels=table).table
    cards.video(source / "new.mp4", 2)
    (more := tmp_path / "more.csv").write_text("clip,verb\nnew,a\n")
    flags = [more, "--video-column", "clip", "--label-column", "verb"]
    before = cards.files(out)
    done = cards.run("build", source, out, "--labels", *flags)
    assert (done.returncode > 0, "--add-labels" in done.stderr) == (True, True)
    assert cards.files(out) == before
    assert cards.run("build", source, out, "--add-labels", *flags).returncode == 0
    store = fs.FrameStore(out)
    assert (store.table[:5], store.classes, store[5].label) == (old, ["y", "z", "a"], 2)
    before = cards.files(out)
    fs.build(source, out, add_labels=table, quiet=True)
    assert cards.files(out) == before


def test_the_kinetics_mirror_gives_one_whole_copy_of_each_clip(out, tmp_path):
    root, clip = tmp_path / "k400", "-aaaaaaaaaa_000005_000015.mp4"
    mended = f"replacement/replacement_for_corrupted_k400/{clip}"
    for key in (mended, "val/bbbbbbbbbbb_000000_000010.mp4", "test/ccccccccccc_000000_000010.mp4"):
        cards.video(root / key, 2)
    for name, content in {
        f"train/{clip}": "cut short",
        "annotations/train.csv": "label,youtube_id,time_start,time_end\nyoga,-aaaaaaaaaa,5,15\n",
        "annotations/val.csv": "label,youtube_id,time_start,time_end\nzumba,bbbbbbbbbbb,0,10\n",
    }.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(content)
    specs = [f"{split}={root}/annotations/{split}.csv" for split in ("train", "val")]
    report = fs.build(root, out, size=16, labels=specs, strict=True, quiet=True)
    assert (report.unlisted, report.classes) == (1, ["yoga", "zumba"])
    found = [(video.key[:3], video.label, video.split) for video in fs.FrameStore(out)]
    assert found == [("rep", 0, "train"), ("tes", None, "test"), ("val", 1, "val")]
    before = cards.files(out)
    for again in (specs, None):
        fs.build(root, out, labels=again, strict=True, quiet=True)
        assert cards.files(out) == before


def test_an_empty_class_folder_is_warned_of_once(source, out):
    (source / "aa").mkdir()
    with pytest.warns(fs.FrameStoreWarning, match="'aa'.*--classes"):
        fs.build(source, out, size=16, quiet=True)
    assert fs.build(source, out, quiet=True).classes == ["a", "b", "c"]
