"""A store, or a selection of one, as SOURCE."""

import shutil

import numpy as np
import pytest

import cards
import framestore as fs
import originals
from framestore.sources.stored import original
from originals import named

pytestmark = pytest.mark.one_codec


def copy(source, out, **options):
    fs.build(source, out, quiet=True, **options)
    return fs.FrameStore(out)


@pytest.mark.all_codecs
def test_a_copy_has_the_sources_settings_bytes_and_index(built, store, out, videos):
    before, planned = cards.files(built), fs.build(built, out, dry_run=True, quiet=True)
    copied = copy(built, out)
    assert copied.table.drop_columns("shard") == store.table.drop_columns("shard")
    assert planned.estimated_bytes == sum(store.table["bytes"].to_pylist())
    assert originals.intact(out) and cards.files(built) == before
    assert fs.build(videos, out, quiet=True).decoded == 0


@pytest.mark.parametrize("other", ["raw", "jpeg", "h264"])
@pytest.mark.all_codecs
def test_any_codec_becomes_any_other(built, store, other, out):
    for new, old in zip(copy(built, out, codec=other, size=32), store, strict=True):
        assert new.shape == (len(old), 32, 48, 3) and cards.numbers(new[:]) == cards.numbers(old[:])


def test_options_that_are_left_out_are_the_sources_where_they_apply(videos, tmp_path):
    first = {"size": "40x40", "fit": "pad", "fps": 5.0, "codec": "jpeg", "quality": 50}
    cards.build(videos / "c", tmp_path / "first", **first)
    for n, (given, changed) in enumerate(
        [({}, {}), ({"size": "20"}, {"fit": "crop"}), ({"codec": "h264"}, {"quality": None})]
    ):
        new = copy(tmp_path / "first", tmp_path / str(n), **given)
        expected = first | given | changed
        assert expected.items() <= vars(new.selection.snapshot.manifest.settings).items()


def test_scaling_is_from_the_first_source(videos, tmp_path, out):
    cards.build(videos / "c", tmp_path / "first", size="48x48", fit="pad")
    [row] = copy(tmp_path / "first", out, size="12x24", fit="crop").table.to_pylist()
    assert (row["source_width"], row["scale_x"], row["shift_x"], row["shift_y"]) == (
        96,
        0.25,
        -6,
        4,
    )


@pytest.mark.parametrize("fps", [4, 25])
@pytest.mark.all_codecs
def test_resampling_gives_what_a_build_from_the_videos_does(built, store, fps, videos, out, codec):
    new, direct = copy(built, out, fps=fps), cards.build(videos, out.with_name("x"), fps=fps)
    for ours, theirs, old in zip(new, direct, store):
        assert ours.source_frames.tolist() == theirs.source_frames.tolist()
        assert ours.times.tolist() == theirs.times.tolist()
        assert cards.numbers(ours[:]) == cards.numbers(theirs[:])
        assert codec == "h264" or (ours[:] == old[ours.source_frames]).all()  # Not encoded twice.
    assert new.table["duration"] == direct.table["duration"]


@pytest.mark.parametrize("fps", [None, 3, 25])
@pytest.mark.all_codecs
def test_a_video_of_many_pieces_is_as_one_of_one(fps, codec, tmp_path, out, monkeypatch):
    with fs.Writer(tmp_path / "first", codec=codec) as writer:
        writer.add("v", originals.frames(60), fps=10, arrays={"n": np.arange(60)})
    whole = copy(tmp_path / "first", tmp_path / "whole", fps=fps)
    monkeypatch.setattr(original, "_PIECE", 40)
    [video] = pieces = copy(tmp_path / "first", out, fps=fps)
    assert pieces.table["checksum"] == whole.table["checksum"]
    assert video.arrays["n"].tolist() == cards.numbers(video[:]) and originals.intact(out)


def test_a_selection_keeps_its_order_splits_and_the_numbers_of_all_classes(mixed, out):
    new = copy(mixed[[2, 1]], out)
    assert named(new) == named(mixed[[2, 1]]) and new.classes == ["x", "y"]
    assert cards.contents(new) == cards.contents(mixed[[2, 1]])


@pytest.mark.all_codecs
def test_a_segment_becomes_a_video_with_times_from_zero(store, out, codec):
    parts = store.segments(["a/0.mp4"] * 2, [5, 30], [38, 41], ["c", "b"])
    new = copy(parts, out)
    assert named(new) == [("a/0.mp4#5-38", "c", None), ("a/0.mp4#30-41", "b", None)]
    assert new.table["duration"].to_pylist() == pytest.approx([3.3, 1.1])
    assert new[1].times.tolist() == [n / 10 for n in range(11)]
    assert new[1].source_frames.tolist() == cards.numbers(new[1][:]) == list(range(30, 41))
    assert codec == "h264" or (new[0][:] == parts[0][:]).all()
    assert fs.build(parts, out, quiet=True).decoded == 0 and originals.intact(out)


def test_segments_with_their_own_numbers_keep_them(store, out):
    new = copy(store.segments(["a/0.mp4"] * 2, [0, 5], [5, 9], [7, 0]), out)
    assert [video.label for video in new] == [7, 0] and len(new.classes) == 8


def test_annotations_come_along_but_lists_as_labels_and_repeats_are_refused(store, out):
    rows = [
        {"video": "a/0.mp4", "start": 1, "stop": 2, "verb": "run", "tags": ["x", "y"]},
        {"video": "b/2.mp4", "start": 0, "stop": 0.5, "verb": "hop", "tags": ["y"]},
    ]
    columns = {"video": "video", "start": "start", "stop": "stop"}
    with pytest.raises(fs.InputError, match="lists as labels"):
        copy(store.annotate(rows, label="tags", **columns), out)
    with pytest.raises(fs.InputError, match=r"'a/0\.mp4' more than once"):
        copy(store[[0, 0]], out)
    assert not out.exists()
    new = copy(store.annotate(rows, label="verb", **columns), out)
    assert named(new) == [("a/0.mp4#10-20", "run", None), ("b/2.mp4#0-5", "hop", None)]
    assert new.classes == ["hop", "run"] and new[0].meta["tags"] == ["x", "y"]


def test_stores_merge_by_class_name_and_a_taken_key_asks_for_a_prefix(built, tmp_path, out):
    with fs.Writer(other := tmp_path / "other") as writer:
        writer.add("a/0.mp4", originals.frames(3), fps=10, label="c", meta={"n": 1})
        writer.add("z", originals.frames(3), fps=10, label="A", split="val")
    copy(built, out)
    before = cards.files(out)
    with pytest.raises(fs.BuildError, match=r"'a/0\.mp4'.*\n.*--prefix"):
        copy(other, out)
    assert cards.files(out) == before
    merged = copy(other, out, prefix="new/")
    assert merged.classes == ["a", "b", "c", "A"] and merged[5].meta == {"n": 1}
    assert named(merged)[5:] == [("new/a/0.mp4", "c", None), ("new/z", "A", "val")]


@pytest.mark.parametrize("options", [{}, {"size": 32}, {"fps": 5}])
@pytest.mark.parametrize("array", ["frames/c.0.0.0.0", "time/c.0"])
def test_damage_is_reported_and_not_copied(copied, out, options, array):
    cards.flip(cards.frames_file(copied, 1).parent.parent / array, 47)
    cards.frames_file(copied, 3).unlink()
    report = fs.build(copied, out, quiet=True, **options)
    assert [problem["key"] for problem in report.failed] == ["a/1.mp4", "b/3.mp4"]
    assert all("damaged in SOURCE" in problem["reason"] for problem in report.failed)
    assert report.videos == 3 and originals.intact(out)


def test_unused_bytes_are_left_behind(tmp_path, out):
    with fs.Writer(first := tmp_path / "first") as writer:
        for n in range(3):
            writer.add(str(n), originals.frames(10, n), fps=10)
    shutil.copytree(first, backup := tmp_path / "backup")
    cards.flip(cards.frames_file(first, 0), 0)
    assert fs.build(backup, first, repair=True, quiet=True).decoded == 1
    assert cards.contents(copy(first, out)) == cards.contents(fs.FrameStore(backup))

    def size(folder):
        return sum(path.stat().st_size for path in folder.rglob("c.0.0.0.0"))

    assert size(first) > 1.3 * size(out)


@pytest.mark.parametrize("old", sorted((cards.ROOT / "tests/format/version_1").glob("*/shards")))
def test_a_version_1_store_will_do(old, out):
    before, new = cards.files(old.parent), copy(old.parent, out)
    assert cards.contents(new) == cards.contents(fs.FrameStore(old.parent))
    assert new[0].source_size is None and originals.intact(out)
    assert len(copy(old.parent, out.with_name("small"), size=8)) == len(new)
    assert cards.files(old.parent) == before


def test_a_store_is_not_its_own_source(copied, tmp_path):
    (tmp_path / "link").symlink_to(copied)
    before = cards.files(copied)
    for source in (copied, tmp_path / "link", fs.FrameStore(copied)[:2]):
        with pytest.raises(fs.OptionError, match="its own SOURCE"):
            fs.build(source, copied, overwrite=True)
    assert cards.files(copied) == before


def test_a_folder_of_videos_with_a_manifest_of_its_own_is_no_store(source, out):
    (source / "manifest.json").write_text("{}")
    assert len(cards.build(source, out, include="c/*")) == 1


def test_sound_comes_along_converted_or_cut(tmp_path, out):
    tone = "-f lavfi -i aevalsrc=0.5*sin(2*PI*440*t)*gte(t\\,1):s=16000:d=2"
    cards.ffmpeg("-i", cards.video(tmp_path / "v.mp4"), tone, "-c:a pcm_s16le", tmp_path / "v.mkv")
    old = cards.build(tmp_path / "v.mkv", tmp_path / "old", audio=16000)
    assert old[0].audio.shape == (1, 32000) and (copy(old, out)[0].audio == old[0].audio).all()
    [part] = copy(old.segments(["v.mkv"], [5], [15]), tmp_path / "part")
    assert (part.audio == old[0].audio[:, 8000:24000]).all()
    [other] = copy(old, tmp_path / "other", audio=8000, audio_channels=2)
    assert other.audio.shape == (2, 16000) and originals.intact(tmp_path / "other")
    assert np.corrcoef(other.audio[1], old[0].audio[0, ::2])[0, 1] > 0.999
    cards.build(tmp_path / "v.mp4", tmp_path / "silent")
    assert copy(old, tmp_path / "silent")[1].audio_rate is None


def test_a_copy_of_numbered_classes_takes_added_numbers(copied, videos, out, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("0.mp4 3\n1.mp4 0\n2.mp4 0\n3.mp4 0\n4.mp4 1")
    copy(videos, copied, labels=labels)
    assert [video.label for video in copy(copied, out)] == [3, 0, 0, 0, 1]
    labels.write_text("0.mp4 5\n")
    assert copy(copied, out, add_labels=labels)[0].label == 5
    assert [video.label for video in copy(copied, out)] == [5, 0, 0, 0, 1]
