"""A build only adds, unless the command asks for more. Then one warning counts what goes."""

import json
import os
import shutil
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import cards
import framestore as fs
import originals
from framestore.sources.file import InputFile

CLIP = originals.frames(2, size=(24, 16))


def video(folder, key, first=0, **sidecars):
    """A folder of two images, and the text of each sidecar by suffix."""
    for n in range(2):
        originals.image(folder / key / f"{n}.png", cards.card(first + n, 24, 16))
    for suffix, content in sidecars.items():
        (folder / f"{key}.{suffix}").write_text(content)
    return folder


def build(source, store, **options):
    """Returns the warnings."""
    if isinstance(source, Path) and not (source / "manifest.json").exists():
        options["images"] = 10
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", fs.FrameStoreWarning)
        fs.build(source, store, size="native", workers=1, quiet=True, **options)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def held(folder):
    """Each video's label, split, members of meta and arrays, by (key, name)."""
    store, found = fs.FrameStore(folder), {}
    for stored, (key, label, split) in zip(store, originals.named(store)):
        arrays = {name: rows.tolist() for name, rows in stored.arrays.items()}
        values = {"label": label, "split": split} | stored.meta | arrays
        found |= {(key, name): value for name, value in values.items() if value is not None}
    return found


def update(folder, key, label=None, split=None, **meta):
    fs.update(folder, [{"key": key, "label": label, "split": split, **meta}])


def table(folder, content):
    (folder / "labels.csv").write_text(content)
    return folder / "labels.csv"


def test_a_second_copy_keeps_the_split_and_meta_that_its_source_lacks(tmp_path, out):
    source, first = video(tmp_path / "in", "owl/1"), tmp_path / "first"
    build(source, first)
    with fs.Writer(first) as writer:
        writer.add("run", CLIP, fps=10)
    build(fs.FrameStore(first).annotate([{"video": "owl/1", "note": "at dusk"}]), out)
    update(out, "owl/1", split="val")
    assert build(first, out) == [] and len(fs.FrameStore(out)) == 2
    assert (held(out)["owl/1", "split"], held(out)["owl/1", "note"]) == ("val", "at dusk")


def test_arrays_from_a_merge_outlast_builds_that_do_not_look_for_them(tmp_path, out):
    source = video(tmp_path / "in", "a")
    np.save(source / "a.action.npy", [4, 5])
    build(source, tmp_path / "first", sidecars="action.npy")
    build(video(tmp_path / "other", "b"), out)
    build(tmp_path / "first", out)
    before = cards.files(out)
    assert build(source, out) == [] and cards.files(out) == before

    np.save(source / "a.reward.npy", [0, 1])
    report = fs.build(source, out, images=10, sidecars="reward.npy", quiet=True)
    assert "action.npy in --sidecars" in report.failed[0]["reason"]
    assert held(out) == {("a", "action"): [4, 5]}
    assert build(source, out, sidecars="action.npy,reward.npy") == []
    assert held(out) == {("a", "action"): [4, 5], ("a", "reward"): [0, 1]}

    (source / "a.action.npy").unlink()
    assert build(source, out) == [] and len(held(out)) == 2
    video(source, "a", first=9)
    for dry_run in (True, False):
        [warning] = build(source, out, replace=True, dry_run=dry_run)
        assert warning.startswith("1 video will lose arrays ('action'): 'a'. A video that is repl")
    assert held(out) == {("a", "reward"): [0, 1]}


def test_overwrite_warns_of_what_the_new_store_lacks_and_of_nothing_else(tmp_path, out):
    shutil.copytree(cards.ROOT / "tests/format/version_2/raw", out)
    source = video(tmp_path / "in", "owl/1")
    [warning] = build(source, out, overwrite=True)
    for loss in ("a label", "a split", "sound", "meta ('txt')", "arrays ('action')"):
        assert f"will lose {loss}: '" in warning
    assert build(source, out, overwrite=True) == []


def test_an_update_to_what_is_stored_writes_nothing(tmp_path, out):
    build(video(tmp_path / "in", "owl/1", txt="hoot"), out, sidecars="txt")
    before = cards.files(out)
    update(out, "owl/1", label="owl", txt="hoot")
    assert cards.files(out) == before


@pytest.mark.parametrize("strict", [False, True])
def test_a_refused_repair_from_a_smaller_copy_leaves_nothing_to_accept(strict, tmp_path, out):
    source, small = video(tmp_path / "in", "a"), tmp_path / "small"
    build(source, out)
    before = cards.contents(fs.FrameStore(out))
    fs.build(out, small, size=8, quiet=True)
    exact = shutil.copytree(out, tmp_path / "exact")
    cards.flip(cards.frames_file(out, 0), 0)
    assert fs.build(exact, out, repair=True, dry_run=True, quiet=True).decoded == 1
    with pytest.raises(fs.BuildError, match=r"another size|could not be repaired"):
        build(small, out, repair=True, strict=strict)
    build(source, out, repair=True)
    assert cards.contents(fs.FrameStore(out)) == before and originals.intact(out)


def test_the_shards_of_an_unfinished_copy_do_not_pass_for_the_videos(tmp_path, out):
    source, small = video(video(tmp_path / "in", "a"), "b"), tmp_path / "small"
    fs.build(source, small, images=10, size=8, quiet=True)
    cards.flip(cards.frames_file(small, 1), 0)
    with pytest.raises(fs.BuildError, match="--strict"):
        build(small, out, strict=True)
    with pytest.raises(fs.BuildError, match="unfinished build"):
        build(source, out)


def refused(source, store, words, **options):
    before = cards.files(store)
    for dry_run in (True, False):
        with pytest.raises(fs.FrameStoreError, match=words):
            build(source, store, dry_run=dry_run, **options)
    assert cards.files(store) == before


@pytest.mark.parametrize("first", ["files", "a writer", "a lossy copy", "removed"])
@pytest.mark.parametrize("second", ["files", "a store"])
def test_a_namesake_replaces_nothing_unasked(first, second, tmp_path, out):
    monday = video(video(tmp_path / "monday", "0001"), "0002")
    if first == "a writer":
        with fs.Writer(out) as writer:
            writer.add("0001", CLIP, fps=10)
    elif first == "a lossy copy":
        build(monday, tmp_path / "exact")
        build(tmp_path / "exact", out, codec="jpeg")
    else:
        build(monday, out)
    if first == "removed":
        fs.remove(out, "0001")
    tuesday = video(video(tmp_path / "tuesday", "0001", first=9), "0003")
    if second == "a store":
        build(tuesday, tuesday := tmp_path / "tuesday.store")
    refused(tuesday, out, r"1 stored video: '0001'.\nPass --replace .* --prefix")
    build(tuesday, out, replace=True)
    assert build(tuesday, out) == [] and ("0001" in fs.FrameStore(out)) == (first != "removed")
    fs.remove(out, "0001", undo=True)
    assert cards.numbers(fs.FrameStore(out).by_id(0)[:]) == [9, 10]


def test_a_file_with_a_new_time_is_compared_whole_and_only_once(tmp_path, out, monkeypatch):
    def hashed(file, heartbeat):
        read.append(Path(file.path).name)
        return real(file, heartbeat)

    path = cards.video(tmp_path / "in/a.y4m", 40, "-pix_fmt yuv420p")
    cards.build(path.parent, out)
    read, real = [], InputFile.content_hash
    monkeypatch.setattr(InputFile, "content_hash", hashed)
    cards.video(tmp_path / "in/new.mp4", 2)
    cards.build(path.parent, out)
    assert read == ["new.mp4"]
    os.utime(path, (5, 5))
    for _ in range(2):
        assert fs.build(path.parent, out, quiet=True).decoded == 0
    assert read == ["new.mp4", "a.y4m"]
    cards.flip(path, path.stat().st_size // 2)
    with pytest.raises(fs.BuildError, match=r"'a\.y4m'"):
        fs.build(path.parent, out)


def test_a_sidecar_adds_members_and_changes_them_only_under_replace(tmp_path, out):
    source = video(tmp_path / "in", "a", json='{"n": 1, "gone": 1}')
    build(source, out, sidecars="json")
    video(source, "a", json='{"n": 1, "new": 1}')
    assert build(source, out) == []
    video(source, "a", json='{"n": 2}')
    refused(source, out, "'a'.\nPass --replace")
    assert fs.build(source, out, images=10, replace=True, quiet=True).replaced == ["a"]
    (source / "a.json").unlink()
    assert build(source, out, replace=True) == []
    assert fs.FrameStore(out)[0].meta == {"n": 2, "gone": 1, "new": 1}


def test_a_changed_array_needs_replace(tmp_path, out):
    source = video(tmp_path / "in", "a")
    np.save(source / "a.action.npy", [4, 5])
    build(source, out, sidecars="action.npy,reward.npy")
    np.save(source / "a.action.npy", [4, 6])
    np.save(source / "a.reward.npy", [0, 1])
    refused(source, out, "--replace")
    build(source, out, replace=True)
    assert held(out) == {("a", "action"): [4, 6], ("a", "reward"): [0, 1]}


@pytest.mark.parametrize("in_a_copy", [False, True])
def test_a_correction_lasts_until_its_sidecar_changes(in_a_copy, tmp_path, out):
    source = video(tmp_path / "in", "owl/1", json='{"note": "old", "n": 1}')
    first = tmp_path / "first" if in_a_copy else out
    build(source, first, sidecars="json")
    update(first, "owl/1", label="hawk", note="mine", extra=2)
    if in_a_copy:
        build(first, out)
    corrected = held(out)
    assert corrected["owl/1", "note"] == "mine"
    for replace in (False, True):
        assert fs.build(source, out, images=10, replace=replace, quiet=True).differing == []
        assert held(out) == corrected
    video(source, "owl/1", json='{"note": "new", "n": 1}')
    refused(source, out, "--replace")
    build(source, out, replace=True)
    assert held(out) == corrected | {("owl/1", "note"): "new"}


def test_a_new_sidecar_leaves_a_value_that_differs_and_says_so(tmp_path, out):
    source = video(tmp_path / "in", "a", json='{"score": 1}')
    build(source, out)
    update(out, "a", score=9)
    said = cards.run("build", source, out, "--images=10", "--sidecars=json").stdout
    assert "values of 1 video, which differ from SOURCE's: a. --replace" in said
    assert held(out) == {("a", "score"): 9}
    assert cards.run("build", source, out, "--images=10", "--replace").returncode == 0
    assert held(out) == {("a", "score"): 1}


def test_a_source_stores_other_values_are_taken_only_under_replace(tmp_path, out):
    first = tmp_path / "first"
    build(video(video(tmp_path / "in", "owl/1", txt="hoot"), "2"), first, sidecars="txt")
    build(first, out)
    before = held(out)
    update(first, "owl/1", label="hawk", txt="mew")
    update(first, "2", label="kite", split="val", n=1)
    added = {("2", "label"): "kite", ("2", "split"): "val", ("2", "n"): 1}
    assert fs.build(first, out, quiet=True).differing == ["owl/1"]
    assert held(out) == before | added
    assert fs.build(first, out, replace=True, quiet=True).replaced == ["owl/1"]
    assert held(out) == held(first)


@pytest.mark.parametrize("option", ["labels", "add_labels"])
@pytest.mark.parametrize("in_a_copy", [False, True])
def test_label_files_set_only_the_columns_that_they_have(option, in_a_copy, tmp_path, out):
    source = video(tmp_path / "in", "a")
    build(source, out, labels=table(tmp_path, "video,label,split,note\na,owl,val,at dusk\n"))
    expected = held(out)
    for name, value in {"label": "hawk", "score": "high", "split": "test"}.items():
        if in_a_copy:
            source, out = out, tmp_path / name
        assert build(source, out, **{option: table(tmp_path, f"video,{name}\na,{value}\n")}) == []
        expected["a", name] = value
        assert held(out) == expected


def test_labels_takes_the_label_and_split_of_other_videos_and_says_so(tmp_path, out):
    source = video(video(tmp_path / "in", "a"), "b")
    build(source, out, labels=table(tmp_path, "video,label,split,note\na,owl,val,at dusk\n"))
    labels, before = table(tmp_path, "video,label\nb,hawk\n"), held(out)
    with pytest.raises(fs.FrameStoreWarning):  # A warning that is an error stops the commit.
        fs.build(source, out, images=10, labels=labels, quiet=True)
    foreseen = build(source, out, labels=labels, dry_run=True)
    assert held(out) == before and build(source, out, labels=labels) == foreseen
    assert "1 video will lose a label: 'a'. 1 video will lose a split: 'a'." in foreseen[0]
    assert held(out) == {("a", "note"): "at dusk", ("b", "label"): "hawk"}


def test_a_member_keeps_its_type_unless_a_table_sets_it_for_all(tmp_path, out):
    def scores():
        return [each.meta.get("score") for each in fs.FrameStore(out)]

    source = video(video(tmp_path / "in", "a"), "b")
    build(source, out, labels=table(tmp_path, "video,score\na,0.75\nb,12.5\n"))
    fs.update(out, table(tmp_path, "video,score\na,0.80\n"))
    assert scores() == ["0.80", "12.5"]
    with pytest.raises(fs.InputError, match=r"'a' the 'score' 1, and other videos have text"):
        update(out, "a", score=1)
    fs.update(out, table(tmp_path, "video,score\na,1\nb,2\n"))
    update(out, "a", score=0.5)
    video(video(source, "c"), "d")
    high = table(tmp_path, "video,score\nc,high\n")
    refused(source, out, "other videos have a number", add_labels=high)
    build(source, out, add_labels=table(tmp_path, "video;score\nc;3,5\nd;n/a\n"))
    assert scores() == [0.5, 2, 3.5, None]


def test_a_copy_keeps_ids_and_removed_keys_without_their_bytes(tmp_path, out):
    source, first = tmp_path / "in", tmp_path / "first"
    for number, key in enumerate("abc"):
        video(source, key, first=number, txt=f"of {key}")
    build(source, first, sidecars="txt")
    fs.remove(first, "a")
    build(first, tmp_path / "second")
    build(tmp_path / "second", out)
    before = cards.files(out)
    assert build(source, out) == build(first, out) == [] and cards.files(out) == before
    assert [(each.key, each.id) for each in fs.FrameStore(out)] == [("b", 1), ("c", 2)]
    shown = json.loads(cards.run("inspect", out, "--json").stdout)
    assert (shown["removed"], shown["unused_bytes"]) == (["a"], 0) and originals.intact(out)
    with pytest.raises(fs.InputError, match="'a' was removed before this store was copied"):
        fs.remove(out, "a", undo=True)


@pytest.mark.parametrize("only_listed", [False, True])
def test_a_copy_treats_unlisted_videos_as_its_source_does(only_listed, tmp_path, out):
    source, first = video(video(tmp_path / "in", "x/a"), "y/junk"), tmp_path / "first"
    build(source, first, labels=table(tmp_path, "video,label\nx/a,0\n"), only_listed=only_listed)
    build(first, out)
    video(source, "y/new")
    assert build(source, first) == build(source, out) == []
    assert originals.named(fs.FrameStore(out)) == originals.named(fs.FrameStore(first))


def test_a_table_with_no_labels_gives_none_and_a_list_leaves_them_to_folders(tmp_path, out):
    source = video(video(tmp_path / "in", "owl/1"), "kite/2")
    build(source, out, labels=table(tmp_path, "video,label\nowl/1,kite\n"))
    build(source, out, add_labels=table(tmp_path, "video,note\nowl/1,a\nkite/2,b\n"))
    assert [each.label for each in fs.FrameStore(out)] == [None, 0]
    build(source, out, add_labels=table(tmp_path, "kite/2\n"))
    assert [each.label for each in fs.FrameStore(out)] == [0, 0]


def test_a_video_that_cannot_be_replaced_keeps_its_own_sidecars(tmp_path, out):
    source = video(tmp_path / "in", "a", txt="old")
    np.save(source / "a.action.npy", [4, 5])
    build(source, out, sidecars="txt,action.npy")
    before = held(out)
    originals.image(video(source, "a", txt="new") / "a/2.png", cards.card(2, 24, 16))
    report = fs.build(source, out, images=10, replace=True, quiet=True)
    assert (len(report.failed), report.replaced, held(out)) == (1, [], before)


def test_a_later_copy_brings_what_tells_a_correction_from_a_change(tmp_path, out):
    source, first = video(tmp_path / "in", "a", txt="one"), tmp_path / "first"
    build(source, first, sidecars="txt")
    build(first, out)
    build(video(source, "a", txt="two"), first, replace=True)
    update(first, "a", txt="corrected")
    build(first, out, replace=True)
    assert build(source, out) == [] and held(out) == {("a", "txt"): "corrected"}


def test_a_new_array_costs_no_frames(tmp_path, out):
    """As where an earlier release kept the frames after a camera's end."""
    for camera, count in ("top", 4), ("wrist", 2):
        originals.images(tmp_path / "in/a" / camera, range(count))
    with mock.patch("framestore.sources.in_step.TOLERANCE", -9):
        build(tmp_path / "in", out, cameras="top,wrist")
    np.save(tmp_path / "in/a/action.npy", np.arange(4))
    for replace, frames in (False, 4), (True, 2):
        options = {"images": 10, "sidecars": "action.npy", "replace": replace, "quiet": True}
        report = fs.build(tmp_path / "in", out, **options)
        assert (report.frames, len(report.failed)) == (frames, not replace)
