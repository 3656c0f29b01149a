"""Test videos whose pixels spell their frame number, and helpers that many tests share.

A card is four flat colours, with a band of six blocks across its middle quarter that spells a
number from 0 to 63 (white is 1, high bit first).
"""

import hashlib
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from typer.testing import CliRunner

import framestore as fs
from framestore_cli.main import app, show_warnings

ROOT = Path(__file__).parent.parent
BUNDLED = imageio_ffmpeg.get_ffmpeg_exe()
QUADRANTS = np.array([[200, 40, 40], [40, 190, 60], [40, 60, 200], [210, 200, 50]])
H264 = "-c:v libx264 -preset veryfast -crf 12 -pix_fmt yuv420p"
CLI = [sys.executable, "-m", "framestore_cli"]


def card(number, width=96, height=64):
    y, x = np.indices((height, width))
    picture = QUADRANTS[2 * (2 * y // height) + 2 * x // width].astype(np.uint8)
    band = (8 * y // height == 3) | (8 * y // height == 4)
    picture[band] = (255 * (number >> (5 - 6 * x // width) & 1))[band, None]
    return picture


def numbers(frames):
    """What each of (..., H, W, 3) frames spells."""
    frames = np.asarray(frames)
    height, width = frames.shape[-3:-1]
    bits = frames[..., height // 2, (2 * np.arange(6) + 1) * width // 12, 1] > 128
    return (bits @ (1 << np.arange(5, -1, -1))).tolist()


def quadrants(frames):
    height, width = frames.shape[-3:-1]
    rows, columns = np.array([1, 1, 5, 5]) * height // 6, np.array([1, 3, 1, 3]) * width // 4
    return np.asarray(frames)[..., rows, columns, :].astype(int)


def ffmpeg(*arguments, data=b""):
    """Strings are split into words; paths are not."""
    words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [f"file:{a}"])]
    subprocess.run([BUNDLED, "-v", "error", "-y", *words], input=data, check=True)


def encode(path, frames, options=H264, rate=10):
    frames = np.asarray(frames, np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    source = f"-f rawvideo -pix_fmt rgb24 -s {frames.shape[2]}x{frames.shape[1]} -r {rate} -i -"
    ffmpeg(source, options, path, data=frames.tobytes())
    return path


def video(path, count=20, options=H264, first=0, size=(96, 64), rate=10):
    return encode(path, [card((first + n) % 64, *size) for n in range(count)], options, rate)


def build(source, store, **options):
    """Build quietly, at the videos' own size unless told otherwise, and open the store."""
    if not (Path(store) / "manifest.json").exists() or options.get("overwrite"):
        options.setdefault("size", "native")
    fs.build(source, store, quiet=True, **options)
    return fs.FrameStore(store)


def contents(store):
    """All that a reader can see of each video, in id order."""
    return [
        (v.key, v.label, v.shape, hashlib.md5(v[:].tobytes()).hexdigest(), v.times.tolist())
        for v in store
    ]


def files(folder):
    return {
        str(path.relative_to(folder)): hashlib.md5(path.read_bytes()).hexdigest()
        for path in Path(folder).rglob("*")
        if path.is_file()
    }


def assert_tidy(folder, indexes=1):
    """The folder holds its indexes, the shards in use, and nothing else."""
    names = sorted(os.listdir(folder))
    assert [name.split("-")[0] for name in names] == ["index"] * indexes + [
        "manifest.json",
        "shards",
    ]
    used = set(fs.FrameStore(folder).table["shard"].to_pylist())
    assert set(os.listdir(folder / "shards")) == used


def frames_file(folder, video_id):
    shard = fs.FrameStore(folder).table["shard"][video_id].as_py()
    return folder / "shards" / shard / "frames" / "c.0.0.0.0"


def run(*arguments):
    """The command line, in this process."""
    with warnings.catch_warnings():
        show_warnings()
        result = CliRunner().invoke(
            app, list(map(str, arguments)), prog_name="framestore", catch_exceptions=False
        )
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def run_process(*arguments, **options):
    """The command line in a process of its own: for signals, terminals and the environment."""
    return subprocess.run([*CLI, *map(str, arguments)], capture_output=True, text=True, **options)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def forked(function):
    """Run it in a child, which starts at once. Returns the exit code: 2 after a refusal."""
    if (child := os.fork()) == 0:
        try:
            function()
        except BaseException as error:
            os._exit(2 if isinstance(error, fs.FrameStoreError) else 1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def wrapped_ffmpeg(folder, name, action):
    """A program that is ffmpeg, but first runs the shell command `action` on the video `name`."""
    path = folder / "wrapped-ffmpeg"
    path.write_text(f'#!/bin/sh\ncase "$*" in *{name}*) {action};; esac\nexec "{BUNDLED}" "$@"\n')
    path.chmod(0o755)
    return str(path)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return bool(state.strip()) and b"Z" not in state


def assert_same(one, other):
    """Two samples or batches, or lists of them."""
    if isinstance(one, list):
        assert len(one) == len(other)
        for pair in zip(one, other):
            assert_same(*pair)
    elif isinstance(one, dict):
        assert one.keys() == other.keys()
        for name in one:
            assert one[name].dtype == other[name].dtype, name
            assert one[name].equal(other[name]), name
    else:
        assert one is other is None


def flip(path, offset):
    """Change one bit of a file."""
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def places(batches, real=False):
    """The (video, frame) of each slot of an epoch of stripes, row after row."""
    ids, frames, mask = (
        np.stack([batch[name] for batch in batches], 1).ravel().tolist()
        for name in ("video_id", "frame", "mask")
    )
    return [(v, f) for v, f, kept in zip(ids, frames, mask) if kept or not real]


def assert_true_to_its_fields(batch):
    """A batch of the reference videos has the pixels and times of the frames that it names."""
    frame, pixels = batch["frame"].numpy(), batch["frames"].numpy()
    ids = batch["video_id"].numpy().reshape(len(frame), *[-1] * (frame.ndim - 1))
    shown = frame >= 0
    assert numbers(pixels[shown]) == ((7 * ids + frame) % 64)[shown].tolist()
    np.testing.assert_allclose(batch["time"].numpy()[shown], frame[shown] / 10, atol=1e-5)
    assert not pixels[~shown].any() and not batch["mask"].numpy()[~shown].any()


class Wrapper:
    """A user's dataset around one of ours."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]
