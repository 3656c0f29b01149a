"""Stores from frames that a program makes."""

import errno
import gc
import os
import shutil
import signal
import sys
import tracemalloc
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import torch

import cards
import framestore as fs
from framestore.format import disk
from originals import frames, intact, named

CLIP = frames(3)


def keys(folder):
    return [video.key for video in fs.FrameStore(folder)]


def drawn_in_place(length):
    screen = np.empty((64, 96, 3), np.uint8)
    for n in range(length):
        screen[:] = cards.card(n % 64)
        yield screen


def test_what_is_added_is_read_back_in_its_order(codec, out):
    with fs.Writer(out, codec=codec) as writer:
        action = torch.arange(80.0).reshape(40, 2)
        writer.add("z/1", drawn_in_place(40), fps=20, label="won", arrays={"action": action})
        meta = {"seed": np.int64(3), "goal": np.ones(2)}
        writer.add("a", torch.tensor(CLIP), times=[5, 5.1, 7], label="lost", split="Val", meta=meta)
        writer.add("tall", frames(2, size=(48, 80))[:, :, ::-1], fps=1)
    first, second, third = store = fs.FrameStore(out)
    assert named(store) == [("z/1", "won", None), ("a", "lost", "val"), ("tall", None, None)]
    assert cards.numbers(first[:]) == list(range(40)) and (first.fps, first.times[1]) == (20, 0.05)
    assert (first.arrays["action"] == action.numpy()).all() and store.classes == ["lost", "won"]
    assert second.times.tolist() == [0, 0.1, 2] and second.meta == {"seed": 3, "goal": [1, 1]}
    assert third.shape == (2, 80, 48, 3) and intact(out)
    cards.assert_tidy(out)


def test_it_adds_to_a_store_with_that_stores_settings(videos, out):
    cards.build(videos, out, size=32, fps=5, codec="jpeg", audio=8000)
    with pytest.raises(fs.BuildError, match="built with --codec jpeg"):
        fs.Writer(out, codec="raw")
    with fs.Writer(out) as writer:
        writer.add("new", frames(6), fps=10, label="A", arrays={"n": range(6)})
        writer.add("old", CLIP, fps=10, label=1)
    new, old = (store := cards.build(videos, out))[5:]
    assert store.classes == ["a", "b", "c", "A"] and (new.label, old.label) == (3, 1)
    assert cards.numbers(new[:]) == new.arrays["n"].tolist() == [0, 2, 4]
    assert (new.shape, new.audio.shape) == ((3, 32, 48, 3), (1, 0)) and intact(out)


def test_its_keys_do_not_decide_whether_later_folders_are_splits(videos, tmp_path, out):
    with fs.Writer(out) as writer:
        writer.add("run/0", CLIP, fps=10)
    shutil.copytree(videos / "c", tmp_path / "in/val/c")
    store = cards.build(tmp_path / "in", out)
    assert named(store) == [("run/0", None, None), ("val/c/4.mp4", "c", "val")]


def test_numbers_as_labels_stay_as_they_are(out):
    for key, label in {"a": np.int64(4), "b": 1}.items():
        with fs.Writer(out) as writer:
            writer.add(key, CLIP, fps=10, label=label)
            with pytest.raises(fs.InputError, match="the store's are numbers"):
                writer.add("c", CLIP, fps=10, label="won")
    assert [video.label for video in fs.FrameStore(out)] == [4, 1]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"frames": CLIP / 255}, "frame 0 is float64; it must be uint8, and is never scaled"),
        ({"frames": CLIP.transpose(0, 3, 1, 2)}, r"shape \(3, 64, 96\)"),
        ({"frames": CLIP[0]}, r"must be \(T, H, W, 3\)"),
        ({"frames": [CLIP[0], CLIP[1, :9]]}, "frame 1 is 96×9, and the first is 96×64"),
        ({"frames": []}, "no frames"),
        ({"frames": "clip.mp4"}, "an array or an iterable"),
        ({"fps": None}, "fps or times"),
        ({"fps": None, "times": [0, 1]}, "more frames than its 2 times"),
        ({"fps": None, "times": [0, 1, 2, 3]}, "3 frames and 4 times"),
        ({"fps": None, "times": [0, 2, 1]}, "never go back"),
        ({"arrays": {"action": np.zeros(2)}}, "2 rows, and it has 3 frames"),
        ({"arrays": {"../x": np.zeros(3)}}, "an array's name"),
        ({"arrays": {"x": [[1], [1, 2], []]}}, "no array"),
        ({"key": "first"}, r"has that key; choose another\.$"),
        ({"key": 7}, "key must be text"),
        ({"label": ["a", "b"]}, "label"),
        ({"label": 0}, "give its name"),
        ({"meta": {"x": object()}}, "JSON can hold"),
    ],
)
def test_a_wrong_video_is_refused_at_once_and_the_writer_stays_usable(wrong, message, out):
    with fs.Writer(out) as writer:
        writer.add("first", CLIP, fps=10, label="x")
        with pytest.raises(fs.FrameStoreError, match=message):
            writer.add(**{"key": "second", "frames": CLIP, "fps": 10} | wrong)
        writer.add("second", CLIP[::-1], fps=10)
    assert [cards.numbers(video[:]) for video in fs.FrameStore(out)] == [[0, 1, 2], [2, 1, 0]]
    assert intact(out)
    cards.assert_tidy(out)


@pytest.mark.parametrize("overwrite", [False, True])
def test_after_an_exception_the_last_commit_stands(overwrite, out):
    with pytest.raises(KeyboardInterrupt), fs.Writer(out, shard_size=1) as writer:
        writer.add("lost", CLIP, fps=10)
        raise KeyboardInterrupt
    assert not out.exists()
    with fs.Writer(out, shard_size=1) as writer:
        writer.add("kept", CLIP, fps=10)
    before = cards.files(out)
    with pytest.raises(ZeroDivisionError), fs.Writer(out, overwrite=overwrite) as writer:
        writer.add("lost", CLIP, fps=10)
        writer.add("broken", (CLIP[0] + 1 // n for n in (1, 0)), fps=10)
    assert cards.files(out) == before


@pytest.mark.parametrize("commits", [0, 1])
@pytest.mark.parametrize("then", ["Writer", "build"])
def test_after_a_kill_the_last_commit_stands_and_the_rest_is_cleared(commits, then, videos, out):
    def killed():
        with fs.Writer(out, shard_size=1) as writer:
            for n in range(3):
                writer.add(str(n), CLIP, fps=10)
                if n < commits:
                    writer.commit()
            os.kill(os.getpid(), signal.SIGKILL)

    assert cards.forked(killed) == -signal.SIGKILL
    if then == "build":
        cards.build(videos / "c", out)
    else:
        with fs.Writer(out) as writer:
            writer.add("4.mp4", CLIP, fps=10)
    assert [video.key for video in fs.FrameStore(out)] == ["0"] * commits + ["4.mp4"]
    cards.assert_tidy(out, 1 + commits)


def test_overwrite_replaces_the_store_once_and_the_lock_is_held_throughout(copied):
    with (
        pytest.warns(fs.FrameStoreWarning, match="5 videos will lose a label"),
        fs.Writer(copied, overwrite=True) as writer,
    ):
        for key in "ab":
            writer.add(key, CLIP, fps=10)
            writer.commit()
            with pytest.raises(fs.BuildError, match="holds its lock"):
                fs.Writer(copied)
    with pytest.raises(fs.BuildError, match="block has ended"):
        writer.add("late", CLIP, fps=10)
    assert named(fs.FrameStore(copied)) == [("a", None, None), ("b", None, None)]


def test_a_shard_that_could_not_be_written_is_never_passed_over(out, monkeypatch):
    def full(fd):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = fs.Writer(out, shard_size=1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(disk, "sync", full)
        writer.add("a", CLIP, fps=10)
    with pytest.raises(fs.BuildError, match="since the last commit are lost"):
        writer.commit()
    writer.add("a", CLIP, fps=10)
    writer.commit()
    assert len(fs.FrameStore(out)) == 1


@pytest.mark.parametrize("at", ["append", "sync", "rename"])
def test_whichever_write_fails_no_commit_pretends_and_the_store_is_tidy(at, tmp_path, monkeypatch):
    real = getattr(disk, at)

    def failing(*arguments):
        if next(countdown) == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    for step in count():
        added, countdown = ["old"], count(step, -1)
        writer = fs.Writer(out := tmp_path / str(step))
        writer.add("old", CLIP[:1], fps=10)
        writer.commit()
        with monkeypatch.context() as patch, suppress(fs.BuildError):
            patch.setattr(disk, at, failing)
            writer.add("new", CLIP[:1], fps=10)
            added.append("new")
            writer.commit()
        try:
            writer.commit()
        except fs.BuildError as error:
            assert "are lost" in str(error) and keys(out)[0] == "old"
        else:
            assert keys(out) == added
        assert len(os.listdir(out / "shards")) == len(keys(out)) and intact(out)
        if next(countdown) >= 0:
            break
    assert step > 2


def test_the_callers_own_errors_pass_as_they_are(out):
    def unreadable():
        yield CLIP[0]
        raise FileNotFoundError("1.png")

    with fs.Writer(out) as writer, pytest.raises(FileNotFoundError):
        writer.add("a", unreadable(), fps=10)


def test_a_commit_after_a_block_that_lost_videos_refuses(out):
    with pytest.raises(KeyboardInterrupt), fs.Writer(out) as writer:
        writer.add("a", CLIP, fps=10)
        raise KeyboardInterrupt
    with pytest.raises(fs.BuildError, match="are lost"):
        writer.commit()


@pytest.mark.parametrize("exits", [False, True])
def test_a_commit_from_a_signal_handler_saves_the_whole_videos(exits, codec, out):
    def handler(*_):
        writer.commit()
        if exits:
            sys.exit()

    def interrupted():
        yield from frames(60)
        signal.raise_signal(signal.SIGUSR1)
        yield from CLIP

    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with suppress(SystemExit), fs.Writer(out, codec=codec) as writer:
            writer.add("whole", CLIP, fps=10)
            with pytest.raises(fs.BuildError, match="commit interrupted"):
                writer.add("cut", interrupted(), fps=10)
            writer.add("cut", CLIP, fps=10)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert keys(out) == ["whole"] + ["cut"] * (not exits) and intact(out)
    assert cards.numbers(fs.FrameStore(out)[0][:]) == [0, 1, 2]
    cards.assert_tidy(out, 2 - exits)


def test_a_commit_between_any_two_lines_of_add_saves_whole_videos_or_refuses(tmp_path):
    def trace(frame, event, _):
        nonlocal saved
        if not frame.f_code.co_filename.endswith(("writer.py", "pending.py", "disk.py")):
            return None
        if event == "line" and next(countdown) == 0:
            with suppress(fs.BuildError):
                writer.commit()
                saved = keys(out)
        return trace

    for step in count(0, 3):
        saved, countdown, added = None, count(step, -1), ["whole"]
        with fs.Writer(out := tmp_path / str(step)) as writer:
            writer.add("whole", CLIP[:1], fps=10)
            earlier = sys.gettrace()
            sys.settrace(trace)
            with suppress(fs.BuildError):
                writer.add("next", CLIP[:1], fps=10)
                added.append("next")
            sys.settrace(earlier)
        assert saved in (None, ["whole"], added) and keys(out) == added and intact(out)
        if next(countdown) >= 0:
            break
    assert step > 50


def test_an_add_inside_an_add_is_refused(out):
    def nesting():
        yield CLIP[0]
        with pytest.raises(fs.BuildError, match="inside add"):
            writer.add("inner", CLIP, fps=10)
        yield CLIP[1]

    with fs.Writer(out) as writer:
        writer.add("outer", nesting(), fps=10)
    assert [cards.numbers(video[:]) for video in fs.FrameStore(out)] == [[0, 1]]


def test_a_forked_child_can_neither_use_the_writer_nor_harm_it_by_exiting(out):
    program = """if True:
        import os, sys, numpy, framestore as fs
        clip = numpy.ones((2, 8, 8, 3), "uint8")
        with fs.Writer(sys.argv[1]) as writer:
            writer.add("before", clip, fps=10)
            if os.fork() == 0:
                sys.exit()
            os.wait()
            writer.add("after", clip, fps=10)"""
    cards.python(program, out)
    with fs.Writer(out) as writer:
        writer.add("parent", CLIP, fps=10)
        assert (
            cards.forked(lambda: writer.add("child", CLIP, fps=10))
            == cards.forked(writer.commit)
            == 2
        )
    assert keys(out) == ["before", "after", "parent"] and intact(out)


def test_a_writer_that_is_dropped_with_videos_says_so(out):
    writer = fs.Writer(out)
    writer.add("a", CLIP, fps=10)
    with pytest.warns(fs.FrameStoreWarning, match="1 video not committed"):
        del writer
        gc.collect()
    assert not out.exists()


def test_an_unfinished_build_is_untouched_until_a_writer_replaces_it(source, out):
    np.save(source / "c/4.action.npy", [1])  # Its length shows only in decoding.
    with pytest.raises(fs.BuildError, match="--strict"):
        cards.build(source, out, sidecars="action.npy", strict=True)
    before = cards.files(out)
    with pytest.raises(fs.BuildError, match="unfinished build"):
        fs.Writer(out)
    with pytest.raises(KeyError), fs.Writer(out, overwrite=True, shard_size=1) as writer:
        writer.add("a", CLIP, fps=10)
        raise KeyError
    assert cards.files(out) == before
    with fs.Writer(out, overwrite=True) as writer:
        writer.add("a", CLIP, fps=10)
    cards.assert_tidy(out)


def test_many_episodes_share_shards_and_many_sizes_do_not_use_up_the_files(out):
    with fs.Writer(out) as writer:
        for n in range(1030):
            writer.add(str(n), CLIP[:1, :2, :2], fps=10)
    assert len(os.listdir(out / "shards")) == 2
    with fs.Writer(out) as writer:
        before = len(os.listdir("/dev/fd"))
        for n in range(1, 25):
            writer.add(f"wide {n}", CLIP[:, :, :n], fps=10)
        assert len(os.listdir("/dev/fd")) - before <= 3 * 16
    assert [video.shape[2] for video in fs.FrameStore(out)[1030:]] == list(range(1, 25))


def test_a_long_video_is_not_held_in_memory(codec, out):
    with fs.Writer(out, codec=codec) as writer:
        writer.add("warm", CLIP, fps=10)
        tracemalloc.start()
        writer.add("long", (CLIP[0] for _ in range(1000)), fps=10)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < CLIP[0].nbytes * 33 * (2 * os.cpu_count() + 4)
