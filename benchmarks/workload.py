"""The same videos in each form that a reader needs, and what each form costs to make."""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import measure
from framestore import machine
from framestore.format import codecs
from framestore.format.manifest import Settings
from framestore.sources import discover
from framestore.sources.source import BadVideoError
from framestore.sources.video import command, ffmpeg_binary
from framestore.sources.video.decode import Decoder
from framestore.sources.video.probe import probe
from framestore.sources.video.properties import Properties

CLIPS, FRAMES, WIDTH, HEIGHT = 24, 300, 340, 256
H264 = ["-an", "-c:v", "libx264", "-pix_fmt", "yuv420p"]


def ffmpeg(*arguments: object) -> None:
    words = [ffmpeg_binary.find(), "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(words, check=True)


def each(action: Callable[[Path], object], videos: Path) -> None:
    """One video a core."""
    with ThreadPoolExecutor(machine.cores()) as pool:
        list(pool.map(action, measure.files(videos)))


def _readable(source: Path) -> dict[str, Properties]:
    found = {}
    for path in discover.discover(source).paths.values():
        try:
            found[path] = probe(path)
        except BadVideoError as error:
            measure.say(f"Leaving out {path!r}: {error}")
    if not found:
        raise SystemExit(f"No video in {str(source)!r} can be read.")
    return found


def cut(source: Path, videos: Path) -> None:
    """Make the standard clips from the videos that are long enough, or else by looping them."""
    found = {path: properties.frames for path, properties in _readable(source).items()}
    paths = [path for path, frames in found.items() if frames >= FRAMES] or list(found)
    videos.mkdir()
    for n in range(CLIPS):
        path = paths[n % len(paths)]
        first = max(found[path] - FRAMES, 0) * n // (CLIPS - 1)
        graph = f"trim=start_frame={first},setpts=N/30/TB,scale={WIDTH}:{HEIGHT},setsar=1"
        options = "-vf", graph, "-r", 30, "-frames:v", FRAMES, *H264
        ffmpeg("-stream_loop", -1, "-i", f"file:{path}", *options, videos / f"{n:04}.mp4")


def take(source: Path, videos: Path) -> None:
    """Copy the videos of the commonest frame size as they are."""
    found = _readable(source)
    sizes = {path: (properties.width, properties.height) for path, properties in found.items()}
    [(commonest, _)] = Counter(sizes.values()).most_common(1)
    videos.mkdir()
    for n, path in enumerate(path for path, size in sizes.items() if size == commonest):
        shutil.copyfile(path, videos / f"{n:04}{Path(path).suffix}")


def fresh(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    return folder


def build(videos: Path, store: Path, *options: object) -> measure.Cost:
    """Through the command line, so that Python's start counts."""
    arguments = videos, fresh(store), "--size", "native", "--quiet", *options
    return measure.run(measure.FRAMESTORE, "build", *arguments)


def bare_build(videos: Path, out: Path, exact: bool) -> float:
    """Bare ffmpegs that write and sync raw frames: ours if `exact`, else of its default colours."""
    graphs = {
        video: ",".join(command.filters(probe(str(video)), Settings("native"))) if exact else "null"
        for video in measure.files(videos)
    }

    def decode(video: Path) -> None:
        options = "-vf", graphs[video], "-f", "rawvideo", "-pix_fmt", "rgb24"
        ffmpeg("-threads", 1, "-filter_threads", 1, "-i", video, *options, out / video.stem)
        with open(out / video.stem, "rb") as file:
            os.fsync(file.fileno())

    fresh(out)
    return measure.seconds(lambda: each(decode, videos))


def reencode(videos: Path, out: Path) -> float:
    def encode(video: Path) -> None:
        options = "-fps_mode", "passthrough", *H264, "-g", 2, "-threads", 1
        ffmpeg("-threads", 1, "-i", video, *options, out / f"{video.stem}.mp4")

    fresh(out)
    return measure.seconds(lambda: each(encode, videos))


def jpeg_folder(videos: Path, out: Path) -> float:
    """One file a frame, encoded as the JPEG store's are, from the frames that ffmpeg pipes."""

    def extract(video: Path) -> None:
        (out / video.stem).mkdir()
        decoder = Decoder("", str(video), probe(str(video)), Settings("native"), 1, lambda: None)
        for n, (frame, _) in enumerate(decoder.frames()):
            (out / video.stem / f"{n:06}.jpg").write_bytes(codecs.named("jpeg", {}).encode([frame]))

    fresh(out)
    return measure.seconds(lambda: each(extract, videos))
