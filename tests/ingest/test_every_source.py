"""Each kind of source gets all that video files get."""

import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import cards
import framestore as fs
import originals
from framestore.format.writer import ShardWriter
from originals import REFERENCE


@pytest.fixture(
    scope="module",
    params=["images", "tar", "sidecars", "store", pytest.param("cameras", marks=pytest.mark.slow)],
)
def kind(request, videos, tmp_path_factory):
    """SOURCE, and the options that it needs."""
    folder, options = tmp_path_factory.mktemp(request.param) / "source", {}
    if request.param == "images":
        for n, (name, count) in enumerate(REFERENCE.items()):
            originals.images(folder / name, range(count), first=7 * n)
        options = {"images": 10}
    elif request.param == "tar":
        members = {f"{name}.mp4": videos / f"{name}.mp4" for name in REFERENCE}
        folder = originals.tar(folder.with_suffix(".tar"), members)
    elif request.param == "sidecars":
        shutil.copytree(videos, folder)
        for name, count in REFERENCE.items():
            np.save(folder / f"{name}.action.npy", np.arange(count))
        options = {"sidecars": "action.npy"}
    elif request.param == "cameras":
        for camera in ("top", "wrist"):
            shutil.copytree(videos, folder / camera)
        options = {"cameras": "top,wrist"}
    else:
        cards.build(videos, folder)
    return folder, options


def assert_reference(store, step=1):
    assert [video.label for video in store] == [0, 0, 1, 1, 2] and store.classes == ["a", "b", "c"]
    for n, (video, count) in enumerate(zip(store, REFERENCE.values(), strict=True)):
        shown = np.arange(0, count, step)
        for camera in video.cameras.values():
            assert cards.numbers(camera[:]) == ((7 * n + shown) % 64).tolist()
        assert video.source_frames.tolist() == shown.tolist()
        np.testing.assert_allclose(video.times, shown / 10, atol=1e-6)
        assert (video.fps, video.source_size) == (10 / step, (64, 96))
        assert all(rows.tolist() == shown.tolist() for rows in video.arrays.values())


@pytest.mark.filterwarnings("ignore:SOURCE gives no sound")
def test_it_takes_every_codec_with_a_size_a_rate_and_sound(kind, codec, out):
    source, options = kind
    options = options | {"codec": codec, "size": 48, "fps": 5, "audio": 8000, "quiet": True}
    planned = fs.build(source, out, dry_run=True, **options)
    report = fs.build(source, out, **options)
    assert (planned.frames, planned.sizes) == (report.frames, {"72x48": 5})
    assert 0.5 < planned.estimated_bytes / report.bytes < 2
    assert_reference(store := fs.FrameStore(out), step=2)
    assert store[0].audio.shape == (1, 0) and originals.intact(out)
    before = cards.files(out)
    assert fs.build(source, out, **options).decoded == 0 and cards.files(out) == before


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_it_is_fitted_as_a_video_file_is(kind, fit, videos, out, tmp_path):
    source, options = kind
    fitting = {"size": "48x48", "fit": fit, "exclude": "*[ab]/*"}
    ours = cards.build(source, out, **fitting, **options)
    theirs = cards.build(videos, tmp_path / "files", **fitting)
    assert abs(ours[0][:].astype(int) - theirs[0][:]).mean() < 4
    scaling = ["scale_x", "scale_y", "shift_x", "shift_y"]
    assert ours.table.select(scaling) == theirs.table.select(scaling)


def test_it_is_appended_to_labelled_and_repaired(kind, out, tmp_path):
    source, options = kind
    assert len(cards.build(source, out, exclude="*c/*", **options)) == 4
    assert fs.build(source, out, quiet=True, **options).decoded == 1
    cards.flip(cards.frames_file(out, 2), 100)
    assert fs.build(source, out, quiet=True, repair=True, **options).decoded == 1
    assert_reference(fs.FrameStore(out))
    assert originals.intact(out)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{k},x\n" for k in REFERENCE))
    assert cards.build(source, out, labels=tmp_path / "labels.csv", **options).classes == ["x"]


def test_it_goes_on_after_a_kill_with_no_options(kind, out):
    source, options = kind
    finish, done = ShardWriter.finish, []

    def counted(*arguments):
        done.append(finish(*arguments))
        if len(done) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    def killed():
        ShardWriter.finish = counted
        fs.build(source, out, size="native", prefix="p/", executor=ThreadPoolExecutor(1), **options)

    assert cards.forked(killed) == -signal.SIGKILL
    assert fs.build(source, out, quiet=True).decoded == 3
    assert_reference(store := fs.FrameStore(out))
    assert all(video.key.startswith("p/") for video in store)
    cards.assert_tidy(out)


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


def test_it_travels_to_workers_in_other_processes(kind, processes, out):
    source, options = kind
    assert_reference(cards.build(source, out, codec="jpeg", executor=processes, **options))
