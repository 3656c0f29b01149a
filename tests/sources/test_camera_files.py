"""`--cameras`: files, tars' members and folders of images as the cameras of one video."""

import json
import shutil

import numpy as np
import pytest

import cards
import framestore as fs
import originals

BOTH = {"cameras": "top,wrist", "quiet": True}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {
        "top": cards.video(folder / "top.mp4", 8),
        "wrist": cards.video(folder / "wrist.mp4", 8, first=20, size=(48, 48)),
    }


@pytest.fixture
def lay_out(clips, tmp_path):
    """Makes SOURCE from paths. Those with "wrist" in them show that camera."""

    def files(*paths):
        for path in paths:
            (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(clips["wrist" if "wrist" in path else "top"], tmp_path / "in" / path)
        return tmp_path / "in"

    return files


def seen(video):
    return {name: cards.numbers(camera[:]) for name, camera in video.cameras.items()}


EXPECTED = {"top": list(range(8)), "wrist": list(range(20, 28))}


def test_the_key_is_the_path_without_the_camera(lay_out, out):
    patterns = "{}.mp4", "{}/a.mp4", "pour/ep1/{}.mp4", "pour/{0}/ep2/{0}.mp4"
    paths = [pattern.format(name) for pattern in patterns for name in ("wrist", "top")]
    source = lay_out(*paths, "pour/ep1/side.mp4", "ep1_top.mp4")
    report = fs.build(source, out, size=48, **BOTH)
    assert (report.passed_over, report.failed, report.warnings) == ({".mp4": 2}, [], [])
    store = fs.FrameStore(out)
    assert [(v.key, v.label) for v in store] == [
        ("a.mp4", None), ("in", None), ("pour/ep1", 0), ("pour/ep2", 0)
    ]  # fmt: skip
    assert all(seen(video) == EXPECTED for video in store)
    top, wrist = store[0].cameras.values()
    assert (top.shape[1:3], wrist.shape[1:3]) == ((48, 72), (48, 48))
    assert (top.source_size, wrist.source_size) == ((64, 96), (48, 48))


def test_members_of_a_tar_are_cameras(clips, tmp_path, out):
    members = {f"ep.1/{name}.mp4": path for name, path in clips.items()}
    members |= {"ep.1.txt": b"pour", "ep.json": b'{"other": 1}'}
    source = originals.tar(tmp_path / "s.tar", members)
    [video] = cards.build(source, out, cameras=["top", "wrist"], sidecars="txt,json")
    assert (video.key, video.meta, seen(video)) == ("s.tar/ep.1", {"txt": "pour"}, EXPECTED)


def test_folders_of_images_are_cameras(tmp_path, out):
    for name, first in ("top", 0), ("wrist", 20), ("depth", 40):
        originals.images(tmp_path / "in/ep1" / name, range(8), first=first)
    assert fs.build(tmp_path / "in", out, images=10, size=48, **BOTH).passed_over == {".png": 8}
    assert seen(fs.FrameStore(out)["ep1"]) == EXPECTED


def test_sidecars_and_labels_go_by_the_key(lay_out, tmp_path, out):
    source = lay_out(*(f"ep{n}/{name}.mp4" for n in (1, 2) for name in ("top", "wrist")))
    np.save(source / "ep1/action.npy", np.arange(8))
    np.save(source / "ep2.action.npy", np.array(list("abcdefgh")))
    (labels := tmp_path / "labels.txt").write_text("ep1 won\nep2 lost\n")
    options = {"size": 48, "fps": 5, "sidecars": "action.npy", "labels": labels}
    report = fs.build(source, out, **options, **BOTH)
    assert (report.missing_sidecars, report.passed_over) == ({}, {})
    store = fs.FrameStore(out)
    assert originals.named(store) == [("ep1", "won", None), ("ep2", "lost", None)]
    assert [v.arrays["action"].tolist() for v in store] == [[0, 2, 4, 6], list("aceg")]


def test_the_first_camera_gives_the_sound(lay_out, clips, tmp_path):
    source = lay_out("wrist.mp4")
    cards.ffmpeg("-i", clips["top"], "-f lavfi -i sine=d=1 -c:v copy", source / "top.mp4")
    for order, samples in ("top,wrist", 6400), ("wrist,top", 0):
        [video] = cards.build(source, tmp_path / order, cameras=order, audio=8000)
        assert video.audio.shape == (1, samples) and list(video.cameras) == order.split(",")


def test_a_bad_camera_is_named_and_stops_no_other_video(lay_out, out):
    whole = [f"{key}/{name}.mp4" for key in "abcd" for name in ("top", "wrist")]
    source = lay_out(*whole, "b/wrist.mkv", "e/top.mp4", "top/wrist.mp4")
    (source / "c/wrist.mp4").write_text("nothing")
    shutil.copy(cards.ROOT / "tests/sources/cases/damaged.mp4", source / "d/wrist.mp4")
    report = fs.build(source, out, size=48, **BOTH)
    expected = {
        "b": "its camera 'wrist' may be 'b/wrist.mkv', 'b/wrist.mp4'",
        "c": "its camera 'wrist': not a video",
        "e": "its camera 'wrist' is missing",
        "top/wrist.mp4": "its path names more than one camera",
        "d": "its camera 'wrist': damaged",
    }
    problems = report.failed + report.warnings
    assert {p["key"]: p["reason"][: len(expected[p["key"]])] for p in problems} == expected
    assert [video.key for video in fs.FrameStore(out)] == ["a", "d"]
    assert not fs.build(source, out, exclude=["[ce]", "*.mkv", "top/"], quiet=True).failed


def test_the_store_keeps_its_cameras_and_follows_each(lay_out, clips, out):
    source = lay_out("a/top.mp4", "a/wrist.mp4")
    options = ["--cameras", "top", "--cameras", "wrist", "--size", "48"]
    assert cards.run("build", source, out, *options).returncode == 0
    lay_out("b/top.mp4", "b/wrist.mp4")
    shutil.copy(clips["top"], source / "a/wrist.mp4")
    assert fs.build(source, out, replace=True, quiet=True).replaced == ["a"]
    assert [seen(video)["wrist"][0] for video in fs.FrameStore(out)] == [0, 20]
    with pytest.raises(fs.BuildError, match="built with --cameras top,wrist"):
        fs.build(source, out, cameras="wrist,top")
    with pytest.warns(fs.FrameStoreWarning, match=r"2 videos will lose cameras \('wrist'\)"):
        fs.build(source, out, cameras="top", size=16, overwrite=True, quiet=True)


def test_a_store_with_no_cameras_has_the_settings_of_version_2(lay_out, out):
    cards.build(lay_out("a.mp4"), out, codec="h264", group=25)
    settings = json.loads((out / "manifest.json").read_text())["settings"]
    assert " ".join(settings) == "size fit fps codec quality crf audio audio_channels sidecars"


@pytest.mark.parametrize(
    ("cameras", "words"),
    [
        ("top,top", "each camera once"),
        ("", "each camera once"),
        ("top,frames", "only a first camera"),
        ("a/b", "a camera's name has"),
        ("left", r"no videos .* for --cameras left. Passed over: 1 .mp4"),
    ],
)
def test_bad_names_are_refused(cameras, words, lay_out, out):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.build(lay_out("top.mp4"), out, cameras=cameras)
    assert not out.exists()


@pytest.mark.parametrize(
    ("start", "lost", "clock", "top", "wrist"),
    [
        (0, "wrist/0", "shared", [1, 2, 3], [1, 2, 3]),
        (0, "top/0", "shared", [1, 2, 3], [1, 2, 3]),
        (0, "wrist/0", "own", [0, 1, 2], [1, 2, 3]),
        (1700000000, "wrist/1700000003", "own", [0, 1, 2], [0, 1, 2]),
    ],
)
def test_images_that_may_be_out_of_step_need_a_clock(start, lost, clock, top, wrist, tmp_path, out):
    for name in "top", "wrist":
        originals.images(tmp_path / "in/ep1" / name, range(start, start + 4), first=-start)
    (tmp_path / f"in/ep1/{lost}.png").unlink()
    with pytest.raises(fs.BuildError, match="--camera-clock"):
        fs.build(tmp_path / "in", out, images=10, **BOTH)
    [video] = cards.build(tmp_path / "in", out, images=10, cameras="top,wrist", camera_clock=clock)
    assert seen(video) == {"top": top, "wrist": wrist}


@pytest.mark.parametrize(
    ("count", "rate", "expected", "warning"),
    [
        (60, 25, [t * 25 // 10 for t in range(20)], None),
        (6, 4, [min(round(t * 0.4), 5) for t in range(15)], None),
        (5, 10, list(range(5)), "its camera 'wrist' ends 1.5 s early, and the video with it"),
    ],
)
def test_another_camera_gives_its_nearest_frame_and_may_end_the_video(
    count, rate, expected, warning, tmp_path, out
):
    cards.video(tmp_path / "in/ep/top.mp4", 20)
    cards.video(tmp_path / "in/ep/wrist.mp4", count, rate=rate)
    np.save(tmp_path / "in/ep/action.npy", np.arange(20))
    report = fs.build(tmp_path / "in", out, size=48, sidecars="action.npy", **BOTH)
    [video], top = fs.FrameStore(out), list(range(len(expected)))
    assert seen(video) == {"top": top, "wrist": expected} and video.fps == 10
    assert video.arrays["action"].tolist() == top
    assert fs.FrameStore(out).table["duration"].to_pylist() == [len(top) / 10]
    assert [p["reason"] for p in report.warnings] == [warning] * bool(warning)


@pytest.mark.parametrize(("late", "fps", "failed"), [(0.2, 2, 1), (0.03, 30, 0)])
def test_half_a_frame_is_the_files_own(late, fps, failed, lay_out, out):
    source = lay_out("a/top.mp4", "a/wrist.mp4", "b/top.mp4")
    cards.video(source / "b/wrist.mkv", 8, f"{cards.H264} -bf 0 -output_ts_offset {late}")
    assert len(fs.build(source, out, size=48, fps=fps, **BOTH).failed) == failed


@pytest.mark.parametrize("fps", [None, 5])
def test_files_that_start_apart_wait_for_a_clock_which_the_store_keeps(fps, tmp_path, out):
    def record(key, late):
        top = cards.video(tmp_path / "top.mp4", 12)
        ramp = "-f lavfi -i aevalsrc=t/2:s=8000:d=1.2 -c:v copy -c:a pcm_s16le"
        options = f"{cards.H264} -bf 0 -output_ts_offset {late / 10}"
        cards.video(source / key / "wrist.mkv", 8, options, first=late)
        cards.ffmpeg("-i", top, ramp, source / key / "top.mov")

    source = tmp_path / "in"
    record("a", 0)
    record("b", 2)
    [problem] = fs.build(source, out, size=48, audio=8000, fps=fps, **BOTH).failed
    assert problem["key"] == "b" and "'wrist' at 0.200 s" in problem["reason"]
    assert cards.run("build", source, out, "--camera-clock=shared").returncode == 0
    record("c", 2)
    store, expected = cards.build(source, out), list(range(2, 10, 2 if fps else 1))
    for video in store[1:]:
        assert seen(video) == {"top": expected, "wrist": expected}
        assert (video.times[0], video.source_frames.tolist()) == (0, expected)
        np.testing.assert_allclose(video.audio[0], (1600 + np.arange(6400)) / 16000, atol=1e-3)
    with pytest.raises(fs.BuildError, match="built with --camera-clock shared"):
        fs.build(source, out, camera_clock="own")


def write(folder, key, *names):
    with fs.Writer(folder) as writer:
        firsts = {"top": 0, "wrist": 20, "side": 40}
        writer.add(key, {name: originals.frames(2, firsts[name]) for name in names}, fps=10)


def test_writers_and_merges_take_the_stores_order_of_cameras(tmp_path, out):
    write(out, "a", "top", "wrist")
    write(out, "b", "side", "wrist", "top")
    write(tmp_path / "more", "c", "wrist", "top")
    store = cards.build(tmp_path / "more", out)
    assert [cards.numbers(video[:]) for video in store] == [[0, 1]] * 3
    assert seen(store["b"]) == {"top": [0, 1], "wrist": [20, 21], "side": [40, 41]}


def test_a_merge_drops_a_camera_only_if_the_command_names_the_others(lay_out, tmp_path, out):
    fs.build(lay_out("a/top.mp4", "a/wrist.mp4"), out, size=48, **BOTH)
    write(tmp_path / "more", "b", "top", "wrist", "side")
    with pytest.raises(fs.BuildError, match="'b' would lose its camera 'side'"):
        fs.build(tmp_path / "more", out)
    assert fs.build(tmp_path / "more", out, **BOTH).videos == 2
