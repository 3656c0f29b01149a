"""`remove` and `update`."""

import datetime
import decimal
import itertools
import json
import os
import pickle
import shutil
import signal
import unicodedata
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import cards
import framestore as fs
import originals

CLIP = originals.frames(2, size=(24, 16))


def keys(folder):
    return fs.FrameStore(folder).table["key"].to_pylist()


def written(folder, names, **options):
    with fs.Writer(folder) as writer:
        for name in names:
            writer.add(name, CLIP, fps=10, **options)
    return folder


def file(folder, content, name="rows.csv"):
    (folder / name).write_text(content)
    return folder / name


def test_a_removed_video_is_in_no_selection_and_the_others_keep_their_ids(copied, store):
    opened, shards = fs.FrameStore(copied), cards.files(copied / "shards")
    done = cards.run("remove", copied, "a/1.mp4")
    assert done.stdout.startswith("Removed 1 video: 'a/1.mp4'.") and "holds 4 videos" in done.stdout
    after = pickle.loads(pickle.dumps(fs.FrameStore(copied)))
    assert [video.id for video in after] == [0, 2, 3, 4] and after.num_frames == 136 - 22
    assert cards.contents(after) == cards.contents(store[[0, 2, 3, 4]])
    assert "a/1.mp4" not in after and len(after.table) == 4
    for refused in (
        lambda: after.by_id(1),
        lambda: after["a/1.mp4"],
        lambda: after.select(ids=[1]),
        lambda: after.segments(["a/1.mp4"], [0], [2]),
    ):
        with pytest.raises(KeyError, match=r"'a/1\.mp4', was removed"):
            refused()
    rows = after.annotate([{"video": key} for key in ("a/1.mp4", "c/4.mp4", "c/4.mp4")])
    assert [video.id for video in rows.annotate([{"video": "c/4"}])] == [4]
    assert {int(sample["video_id"]) for sample in fs.ClipDataset(after, 8)} == {0, 2, 3, 4}
    assert cards.contents(pickle.loads(pickle.dumps(opened))) == cards.contents(store)
    assert cards.files(copied / "shards") == shards

    assert fs.remove(copied, ["a/1.mp4", "c/4.mp4"], undo=True).unchanged == 1
    assert fs.FrameStore(copied).table.equals(store.table)


def test_inspect_verify_and_copies_pass_over_a_removed_video(copied, out):
    fs.remove(copied, "a/0.mp4")
    shown = json.loads(cards.run("inspect", copied, "--json", "--videos").stdout)
    assert (shown["videos"], shown["removed"], shown["class_counts"]["a"]) == (4, ["a/0.mp4"], 1)
    assert [video["id"] for video in shown["video_list"]] == [1, 2, 3, 4]
    assert shown["unused_bytes"] >= 41 * 96 * 64 * 3
    assert "removed      1 more: a/0.mp4" in cards.run("inspect", copied).stdout
    assert cards.run("verify", copied).stdout == "Intact: 4 videos, 95 frames.\n"
    assert cards.contents(cards.build(copied, out)) == cards.contents(fs.FrameStore(copied))
    assert json.loads(cards.run("inspect", out, "--json").stdout)["removed"] == ["a/0.mp4"]


def test_verify_names_the_damaged_video_beside_a_removed_one(out):
    written(out, "abc")
    cards.flip(cards.frames_file(out, 0), 0)
    cards.flip(cards.frames_file(out, 0), 2 * np.asarray(CLIP).size)
    fs.remove(out, "a")
    assert [p["key"] for p in json.loads(cards.run("verify", out, "--json").stdout)["damaged"]] == [
        "c"
    ]


def test_builds_leave_a_removed_key_out_and_a_writer_refuses_it(source, copied, tmp_path):
    fs.remove(copied, "a/1.mp4")
    (source / "a/1.mp4").write_text("no longer a video")
    report = fs.build(source, copied, strict=True, repair=True, quiet=True)
    assert (report.removed, report.videos, report.frames, report.decoded) == (1, 4, 114, 0)
    assert "1 removed video left out." in str(report)
    listed = file(tmp_path, "".join(f"{key},x\n" for key in keys(copied)))
    with pytest.warns(fs.FrameStoreWarning, match="1 video will lose a label"):
        report = fs.build(source, copied, labels=listed, quiet=True)
    assert (report.unlisted, report.unlabelled, len(keys(copied))) == (0, 0, 4)
    with fs.Writer(copied) as writer:
        with pytest.raises(fs.InputError, match="was removed"):
            writer.add("a/1.mp4", CLIP, fps=10)
        writer.add("new", CLIP, fps=10)
    assert [video.id for video in fs.FrameStore(copied)] == [0, 2, 3, 4, 5]


def test_overwrite_says_that_removed_videos_come_back(out, tmp_path):
    first = written(tmp_path / "first", "ab")
    cards.build(first, out)
    fs.remove(out, "a")
    assert len(cards.build(first, out)) == 1
    with pytest.warns(fs.FrameStoreWarning, match="come back: 'a'"):
        assert len(cards.build(first, out, overwrite=True)) == 2


def test_removing_moves_no_video_to_the_other_side_of_a_random_split(out):
    def parts(lengths):
        return [{v.key for v in part} for part in fs.FrameStore(out).random_split(lengths, seed=3)]

    written(out, map(str, range(20)))
    before, gone = parts([0.7, 0.3]), {"0", "7", "8", "19"}
    fs.remove(out, gone)
    assert parts([0.7, 0.3]) == [part - gone for part in before]
    assert list(map(len, parts([10, 6]))) == [10, 6]
    fs.remove(out, before[1])
    with pytest.raises(fs.OptionError, match="leaves a part empty"):
        parts([0.7, 0.3])


def test_a_saved_state_resumes_only_while_its_videos_are_the_same(copied):
    def loader():
        return fs.Loader(fs.ClipDataset(fs.FrameStore(copied), 2), 2, shuffle=True)

    state = loader().state_dict()
    fs.update(copied, {"key": ["a/0.mp4"], "score": [1]})
    loader().load_state_dict(state)
    fs.remove(copied, "a/0.mp4")
    with pytest.raises(fs.OptionError, match="another dataset"):
        loader().load_state_dict(state)
    fs.remove(copied, "a/0.mp4", undo=True)
    loader().load_state_dict(state)


def test_a_key_is_no_pattern_and_a_refusal_changes_nothing(out):
    written(out, ["a[1].mp4", "a1.mp4", "*", "café"])
    before = cards.files(out)
    for words, status, message in (
        (["a1.mp4", "a*"], 1, "No video has the key 'a*'"),
        (keys(out), 1, "every video"),
        ([], 2, "No video is named"),
        (["a1.mp4", "--dry-run"], 0, "Dry run: would have removed 1 video"),
    ):
        done = cards.run("remove", out, *words)
        assert done.returncode == status and message in done.stdout + done.stderr
    with pytest.raises(fs.OptionError, match="A key is text"):
        fs.remove(out, fs.FrameStore(out)[:1])
    with pytest.raises(fs.OptionError, match="from_file="):
        fs.remove(out, out / "list.txt")
    with pytest.raises(fs.OptionError, match="the store's path"):
        fs.remove(fs.FrameStore(out), "*")
    assert fs.remove(out, []).changed == [] and cards.files(out) == before
    fs.remove(out, ["a[1].mp4", "*", unicodedata.normalize("NFD", "café")])
    assert keys(out) == ["a1.mp4"]


@pytest.mark.parametrize(
    "content",
    [
        "a/1.mp4\r\nc/4.mp4\r\n\r\n",
        "\ufeffD:\\videos\\a\\1.mp4 0\nD:\\videos\\c\\4.mp4 2\n",
        "1\n4\n",
        "why;Video\nblurred;a/1.mp4\ndark;c/4.mp4\nblack;c/4.mp4\n",
        '{"path": "a/1.mp4"}\n{"path": "c/4"}\n',
    ],
)
def test_keys_from_a_file_are_read_as_label_lists_are(content, copied, tmp_path):
    assert cards.run("remove", copied, "--from", file(tmp_path, content)).returncode == 0
    assert keys(copied) == ["a/0.mp4", "b/2.mp4", "b/3.mp4"]


@pytest.mark.parametrize("line", ["b/*", "b/9.mp4", "c/0.mp4"])
def test_a_line_with_no_video_is_refused(line, copied, tmp_path):
    with pytest.raises(fs.InputError, match="line 2"):
        fs.remove(copied, from_file=file(tmp_path, f"a/1.mp4\n{line}\n"))
    assert len(keys(copied)) == 5


COMMANDS = {
    "remove": lambda store, **options: fs.remove(store, "b", **options),
    "update": lambda store, **options: fs.update(store, [{"key": "b", "label": "x"}], **options),
}


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_both_need_a_store_and_its_lock_but_a_dry_run_does_not_lock(command, out):
    with pytest.raises(fs.StoreError, match="does not exist"):
        command(out)
    assert not out.exists()
    with fs.Writer(written(out, "ab")):
        with pytest.raises(fs.BuildError, match="holds its lock"):
            command(out)
        before = cards.files(out)
        assert command(out, dry_run=True).changed == ["b"] and cards.files(out) == before


def test_the_shards_of_an_unfinished_build_are_not_given_up(out, tmp_path):
    other = written(tmp_path / "other", "cd")
    cards.flip(cards.frames_file(other, 0), 0)
    with pytest.raises(fs.BuildError, match="--strict"):
        cards.build(other, written(out, "ab"), strict=True)
    for command in COMMANDS.values():
        with pytest.raises(fs.BuildError, match="unfinished build"):
            command(out)


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_kill_at_any_moment_leaves_the_old_store_or_the_new(command, out, tmp_path):
    """The child dies before its first, second, third, ... change to the file system."""

    def killed(folder, step):
        def dying(real):
            return lambda *a, **k: (
                os.kill(os.getpid(), signal.SIGKILL) if next(steps) == step else real(*a, **k)
            )

        steps = itertools.count()
        for name in ("mkdir", "fsync", "rename", "replace", "unlink", "rmdir"):
            setattr(os, name, dying(getattr(os, name)))
        command(folder)

    old, outcomes = originals.named(fs.FrameStore(written(out, "ab"))), set()
    for step in itertools.count():
        folder = shutil.copytree(out, tmp_path / str(step))
        status = cards.forked(lambda folder=folder, step=step: killed(folder, step))
        if status == 0:
            break
        assert status == -signal.SIGKILL
        found = originals.named(fs.FrameStore(folder))
        command(folder)
        new = originals.named(fs.FrameStore(folder))
        assert found in (old, new) and old != new
        cards.assert_tidy(folder, indexes=2)
        outcomes.add(found == new)
    assert outcomes == {False, True}


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_store_becomes_version_4_only_if_it_changes(version, out, capsys):
    shutil.copytree(cards.ROOT / f"tests/format/version_{version}/raw", out)
    before, [first, *others] = cards.files(out), keys(out)
    fs.remove(out, first, undo=True)
    assert cards.files(out) == before
    fs.remove(out, first)
    assert keys(out) == others and "format version 4" in capsys.readouterr().err


def test_update_sets_labels_splits_and_meta_and_a_build_keeps_them(source, copied, tmp_path):
    rows = "Video,Label,split,score,note\na/0.mp4,z,Val,0.5,007\n1,,,2,\nb/2.mp4,aa,,,\n"
    done = cards.run("update", copied, file(tmp_path, rows))
    assert "Set: label (2 videos), split (1), meta.score (2), meta.note (1)" in done.stdout
    fs.update(
        copied, {"clip": ["a/0", "a/1"], "score": [np.nan, 3], "ok": [True, None]}, video="clip"
    )
    cards.video(source / "d/5.mp4", 2)
    after = cards.build(source, copied)
    assert after.classes == ["a", "b", "c", "aa", "z", "d"]
    assert [(v.label, v.split, v.meta) for v in after[:4]] == [
        (4, "val", {"score": 0.5, "note": "007", "ok": True}),
        (0, None, {"score": 3}),
        (3, None, {}),
        (1, None, {}),
    ]


def test_any_value_arrives_as_json_holds_it_and_a_second_update_writes_nothing(out, monkeypatch):
    monkeypatch.setattr("framestore.labels.members.BATCH", 2)
    written(out, "abc", meta={"old": {"n": [1]}, "flag": False})
    columns = {
        "key": ["c", "a", "b"],
        "text": ['"}, {"\n', " ", "é"],
        "flag": [True, None, None],
        "day": [datetime.date(2024, 1, 2), None, None],
        "price": [decimal.Decimal("1.5"), None, None],
        "boxes": [[[1, 2]], None, []],
    }
    assert fs.update(out, pa.table(columns)).changed == ["c", "b"]
    a, b, c = (video.meta for video in fs.FrameStore(out))
    assert a == {"old": {"n": [1]}, "flag": False} and b == a | {"text": "é", "boxes": []}
    others = {"text": '"}, {"\n', "day": "2024-01-02", "price": 1.5, "boxes": [[1, 2]]}
    assert c == a | others | {"flag": True}
    before = cards.files(out)
    assert fs.update(out, columns).unchanged == 3 and cards.files(out) == before


@pytest.mark.parametrize(
    ("stored", "given", "classes"),
    [
        (None, "2", ["0", "1", "2"]),
        (0, "2.0", ["0", "1", "2"]),
        ("cat", "0", ["cat"]),
        ("10", "0", ["10", "0"]),
        (0, "cat", "the store's are numbers"),
        ("cat", "1", "no class 1"),
        ("cat", "Cat", "Spell both one way"),
        (None, "0.7", "is no class"),
    ],
)
def test_a_label_is_a_name_or_a_number_as_the_stores_are(stored, given, classes, out):
    written(out, "ab", label=stored)
    if isinstance(classes, str):
        with pytest.raises(fs.InputError, match=classes):
            fs.update(out, [{"key": "b", "label": given}])
        return
    fs.update(out, [{"key": "b", "label": given}])
    after = fs.FrameStore(out)
    assert after.classes == classes and after["b"].label == len(classes) - 1


def test_a_number_is_refused_where_the_class_file_counted_from_1(videos, copied, tmp_path):
    cards.build(videos, copied, classes=file(tmp_path, "1 a\n2 b\n3 c\n"))
    with pytest.raises(fs.InputError, match="Give the class's name"):
        fs.update(copied, [{"key": "a/0.mp4", "label": 1}])


def test_rows_with_no_video_are_counted_and_two_for_one_are_refused(copied):
    with pytest.warns(fs.FrameStoreWarning, match="Left out 1 of 2 rows") as caught:
        assert fs.update(copied, {"key": ["x/9.mp4", "a/0.mp4"], "n": [1, 2]}).changed == [
            "a/0.mp4"
        ]
    assert caught[0].filename == __file__
    with pytest.raises(fs.InputError, match=r"row 0 .* and .* row 2 .* are for one video"):
        fs.update(copied, {"key": ["a/0.mp4", "a/1.mp4", "a/0"], "n": [1, 2, 3]})
    with pytest.raises(fs.InputError, match="only names videos"):
        fs.update(copied, {"key": ["a/0.mp4"]})


@pytest.mark.parametrize(
    ("cell", "words", "stored"),
    [("#DIV/0!", "whole column is text", "7"), ("1.200", "not as thousands", 7.0)],
)
def test_a_doubtful_column_of_numbers_draws_a_warning(cell, words, stored, copied, tmp_path):
    rows = f"video;n;caption\na/0;7;42\na/1;{cell};a cat\nb/2;8;a dog\n"
    with pytest.warns(fs.FrameStoreWarning, match=f"line 3: '{cell}' in 'n' .*{words}"):
        fs.update(copied, file(tmp_path, rows))
    assert fs.FrameStore(copied)[0].meta == {"n": stored, "caption": "42"}
    with pytest.warns(fs.FrameStoreWarning, match=f"line 3: '{cell}' in 'n' .*{words}"):
        assert fs.FrameStore(copied).annotate(file(tmp_path, rows))[0].meta["n"] == stored


def test_times_between_semicolons_are_seconds_with_no_warning(store, tmp_path):
    rows = store.annotate(
        file(tmp_path, "video;from;to\na/0;1.000;1.500\n"), start="from", stop="to"
    )
    assert rows[0].meta["to"] == 1.5


def test_a_hugging_face_datasets_class_labels_are_taken_by_name(tmp_path):
    class Dataset:
        def __init__(self):
            self.features = {
                "label": SimpleNamespace(names=["dog", "cat"]),
                "split": SimpleNamespace(names=["test", "train"]),
            }

        def __len__(self):
            return 3

        def with_format(self, name):
            return pa.table({"video": ["a", "b", "c"], "label": [0, 1, -1], "split": [1, 1, 0]})

    folder = written(tmp_path / "store", "abc", label="cat")
    fs.update(folder, Dataset())
    after = fs.FrameStore(folder)
    assert [after.classes[video.label] for video in after] == ["dog", "cat", "cat"]
    assert [video.split for video in after] == ["train", "train", "test"]
