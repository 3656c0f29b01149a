"""Cameras and text through a Writer, copies, repairs and the commands; and H.264's group."""

import json
import shutil

import cv2
import numpy as np
import pytest
import zarr

import cards
import episodes
import framestore as fs
import originals

pytestmark = pytest.mark.one_codec
FRAMES = originals.frames(3)


def location(store):
    return store.selection.snapshot.storage.describe()


def assert_episode(video, n, cameras=tuple(episodes.SIZES), shown=None):
    shown = range(episodes.LENGTHS[n]) if shown is None else shown
    assert list(video.cameras) == list(cameras)
    for name, camera in video.cameras.items():
        assert cards.numbers(camera[:]) == [episodes.card_of(name, n, t) for t in shown]
    assert video.arrays["phase"].tolist() == [episodes.arrays(n)["phase"][t] for t in shown]


def test_a_writers_cameras_may_share_a_simulator_and_its_buffer(out):
    buffer, state = cards.card(0), {"step": 0}

    def camera(first, steps):
        for _ in range(30):
            state["step"] += steps
            buffer[:] = cards.card(first + state["step"])
            yield buffer

    with fs.Writer(out, codec="h264") as writer:
        writer.add("run", {"top": camera(0, 1), "wrist": camera(30, 0)}, fps=10)
    top, wrist = fs.FrameStore(out)[0].cameras.values()
    assert cards.numbers(top[:]) + cards.numbers(wrist[:]) == list(range(1, 61))


@pytest.mark.parametrize(
    ("frames", "phase", "words"),
    [
        ({}, "abc", "it has no cameras"),
        ({"a": FRAMES, "b": FRAMES[:2]}, "abc", "camera 'b' has 2 frames, and another has more"),
        ({"a": FRAMES[:2], "b": FRAMES}, "abc", "camera 'a' has 2 frames, and another has more"),
        ({"a": FRAMES, "b": []}, "abc", "camera 'b': it has no frames"),
        ({"a": FRAMES, "b": FRAMES / 255}, "abc", "camera 'b': frame 0 is float64"),
        ({"a": FRAMES, "frames": FRAMES}, "abc", "only a first camera"),
        ({"a": FRAMES, 2: FRAMES}, "abc", "a camera's name has"),
        ({"a": FRAMES, "b": FRAMES}, "ab", "'phase' has 2 rows, and it has 3 frames"),
        (FRAMES, ["a", None, 3], "give a str for every frame"),
        (FRAMES, [["a"]] * 3, "one str a frame"),
    ],
)
def test_a_writer_refuses_bad_cameras_and_text_and_stays_usable(frames, phase, words, out):
    with fs.Writer(out) as writer:
        with pytest.raises(fs.InputError, match=words):
            writer.add("bad", frames, fps=10, arrays={"phase": list(phase)})
        text = ["", "é\0", "x" * 1000]
        writer.add("good", {"a": FRAMES, "b": FRAMES[::-1]}, fps=10, arrays={"phase": text})
    [video] = fs.FrameStore(out)
    assert cards.numbers(video.cameras["b"][:]) == [2, 1, 0] and originals.intact(out)
    assert video.arrays["phase"].tolist() == text


def test_a_writer_keeps_to_the_stores_cameras_and_rate(robot, out):
    fs.build(robot[1:2], out, cameras="wrist,top", fps=5, quiet=True)
    frames, arrays = episodes.frames(0), episodes.arrays(0)
    with fs.Writer(out) as writer:
        with pytest.raises(fs.InputError, match="--cameras wrist,top; leave 'side' out"):
            writer.add("new", frames, fps=10)
        del frames["side"]
        writer.add("new", frames, fps=10, arrays=arrays)
    assert_episode(fs.FrameStore(out)["new"], 0, ["wrist", "top"], range(0, 9, 2))


@pytest.mark.all_codecs
def test_a_copy_has_the_same_bytes(robot, out):
    report = fs.build(robot, out, quiet=True)
    copy, same = fs.FrameStore(out), ["checksum", "texts", "bytes"]
    assert copy.table.select(same) == robot.table.select(same) and originals.intact(out)
    assert report.estimated_bytes == report.bytes
    assert_episode(copy[2], 2)


@pytest.mark.slow
@pytest.mark.all_codecs
@pytest.mark.parametrize(
    ("options", "shown"),
    [({"size": 48}, None), ({"fps": 4}, [0, 2, 5, 7]), ({"codec": "h264", "group": 4}, None)],
)
def test_a_changed_copy_has_every_camera(options, shown, robot, out):
    report = fs.build(robot[:1], out, quiet=True, **options)
    assert_episode(fs.FrameStore(out)[0], 0, shown=shown)
    assert 0.5 < report.estimated_bytes / report.bytes < 2 and originals.intact(out)


@pytest.mark.all_codecs
def test_a_copy_takes_the_chosen_cameras_in_their_order(robot, tmp_path):
    fs.build(robot.segments(["episode 2"], [4], [9]), tmp_path / "a", quiet=True)
    assert_episode(fs.FrameStore(tmp_path / "a")[0], 2, shown=range(4, 9))
    fs.build(robot.select(camera="wrist"), tmp_path / "b", quiet=True)
    assert_episode(fs.FrameStore(tmp_path / "b")[2], 2, ["wrist", "top", "side"])
    fs.build(tmp_path / "b", tmp_path / "c", cameras="side,wrist", quiet=True)
    assert_episode(fs.FrameStore(tmp_path / "c")[2], 2, ["side", "wrist"])
    fs.build(fs.FrameStore(tmp_path / "c").select(camera="wrist"), tmp_path / "d", quiet=True)
    assert_episode(fs.FrameStore(tmp_path / "d")[2], 2, ["wrist", "side"])
    assert all(originals.intact(tmp_path / name) for name in "abcd")


def test_a_camera_is_chosen_by_the_last_part_of_its_name_if_that_is_unique(tmp_path, out):
    with fs.Writer(tmp_path / "a") as writer:
        writer.add("run", dict.fromkeys(["left.rgb", "right.rgb", "images.top"], FRAMES), fps=10)
    for cameras, words in ("rgb", "may mean 'left.rgb', 'right.rgb'"), ("op", "no camera 'op'"):
        with pytest.raises(fs.BuildError, match=words):
            fs.build(tmp_path / "a", out, cameras=cameras, quiet=True)
    assert list(cards.build(tmp_path / "a", out, cameras="top")[0].cameras) == ["images.top"]


def test_each_camera_keeps_its_own_affine_through_copies(robot, tmp_path, out):
    fs.build(robot[:1], tmp_path / "a", size="24x24", fit="pad", quiet=True)
    fs.build(tmp_path / "a", out, size="48x48", cameras="wrist,top", quiet=True)
    for camera, scale in ("top", 0.5), ("wrist", 1):
        chosen = fs.FrameStore(out).select(camera=camera)
        affine = fs.ClipDataset(chosen, 1, fields=["affine"])[0]["affine"]
        assert affine[:2].tolist() == [[scale, 0, 0], [0, scale, 8]]
        assert chosen[0].source_size == episodes.SIZES[camera]


@pytest.mark.all_codecs
@pytest.mark.parametrize("file", ["cameras/wrist/c.0.0.0.0", "arrays/phase/c.0"])
def test_damage_beside_the_first_camera_is_found_and_repaired(file, robot, tmp_path, out):
    shutil.copytree(location(robot), out)
    cards.flip(out / "shards" / robot.table["shard"][1].as_py() / file, 2)
    done = cards.run("verify", out, "--json")
    assert [problem["key"] for problem in json.loads(done.stdout)["damaged"]] == ["episode 1"]
    if "cameras" in file:
        [problem] = fs.build(out, tmp_path / "copy", quiet=True).failed
        assert problem["key"] == "episode 1" and "damaged in SOURCE" in problem["reason"]
    assert fs.build(robot, out, repair=True, quiet=True).decoded == 1 and originals.intact(out)
    assert_episode(fs.FrameStore(out)[1], 1)


def test_inspect_and_preview_show_every_camera(robot, tmp_path):
    lines = cards.run("inspect", location(robot)).stdout.splitlines()
    assert "camera       wrist: 48×32 (3 videos)" in lines
    assert "arrays       action float32[2], index int64, phase text" in lines
    cards.run("preview", location(robot), tmp_path / "sheet.png", "--video", "episode 1")
    sheet = cv2.imread(str(tmp_path / "sheet.png"))
    firsts = [cards.numbers(sheet[top : top + 100, 6:156]) for top in (23, 163, 303)]
    assert firsts == [episodes.card_of(name, 1, 0) for name in episodes.SIZES]


@pytest.mark.parametrize("group", [1, 2, 9, 250])
def test_every_group_reads_back(group, out):
    with fs.Writer(out, codec="h264", group=group) as writer:
        for n in (0, 2):
            writer.add(str(n), episodes.frames(n), fps=10, arrays=episodes.arrays(n))
    store = fs.FrameStore(out)
    assert_episode(store[1], 2)
    assert [cards.numbers(store[1][t]) for t in range(30)] == list(range(14, 44))
    clips = fs.ClipDataset(store[1:], 3, sampling="sliding")
    for batch in fs.Loader(clips, batch_size=2, shuffle=False):
        assert cards.numbers(batch["frames"]) == (batch["frame"] + 14).tolist()
    wrist = zarr.open_array(out / "shards" / store.table["shard"][0].as_py() / "cameras/wrist")
    assert wrist.chunks[0] == group and cards.numbers(wrist[:9]) == list(range(20, 29))
    assert originals.intact(out)


def test_the_store_keeps_its_group(videos, tmp_path, out):
    options = ["--codec", "h264", "--group", "4", "--size", "32", "--include"]
    assert cards.run("build", videos, out, *options, "c/*").returncode == 0
    assert cards.build(videos, out, include="b/3*").table["chunk_frames"].to_pylist() == [4, 4]
    for store, options, words in (
        (out, {"group": 25}, "built with --group 4"),
        (tmp_path / "new", {"group": 4}, "--group 4 needs --codec h264"),
        (tmp_path / "new", {"group": 251, "codec": "h264"}, "250"),
    ):
        with pytest.raises(fs.FrameStoreError, match=words):
            fs.build(videos, store, **options)
    fs.build(out, tmp_path / "raw", codec="raw", quiet=True)
    assert np.array_equal(fs.FrameStore(tmp_path / "raw")[1][:], fs.FrameStore(out)[1][:])
