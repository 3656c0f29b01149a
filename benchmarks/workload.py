"""Converts the videos to each format that a reader needs, and times the conversions."""

import os
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import measure
from framestore.common import cores
from framestore.common.names import is_video_name
from framestore.format import codecs
from framestore.format.manifest import Settings
from framestore.sources.file import InputFile
from framestore.sources.video import command, ffmpeg_binary
from framestore.sources.video.decode import Decoder
from framestore.sources.video.probe import probe

SIZE = "340x256"
_SETTINGS = Settings(SIZE)
H264 = ["-an", "-c:v", "libx264", "-pix_fmt", "yuv420p"]


def ffmpeg(*arguments: object) -> None:
    words = [ffmpeg_binary.find(), "-nostdin", "-v", "error", "-y", *map(str, arguments)]
    subprocess.run(words, check=True)


def for_each_video(action: Callable[[Path], object], videos: Path) -> None:
    """Run `action` on every video, one on each core at a time."""
    with ThreadPoolExecutor(cores.available()) as pool:
        list(pool.map(action, measure.files(videos)))


def originals(source: Path) -> list[Path]:
    found = [path for path in measure.files(source) if is_video_name(path.name)]
    if not found:
        raise SystemExit(f"There is no video in {str(source)!r}.")
    return found


def copy(source: Path, videos: Path, at_least: int = 24) -> None:
    """Copy the videos, repeating them all until there are at least `at_least`."""
    paths = originals(source)
    videos.mkdir()
    for n, path in enumerate(paths * -(-at_least // len(paths))):
        shutil.copyfile(path, videos / f"{n:04}{path.suffix}")


def empty_folder(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    return folder


def build(videos: Path, store: Path, *options: str, size: str = SIZE) -> float:
    """The seconds of a build through the command line, so that Python's start counts."""
    arguments = str(videos), str(empty_folder(store)), "--size", size, "--quiet", *options
    words = [measure.FRAMESTORE, "build", *arguments]
    return measure.seconds(lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL))


def bare_build(videos: Path, out: Path) -> float:
    """The seconds that plain ffmpeg processes take to write and sync the same raw frames."""
    graphs = {
        v: ",".join(command.filters(probe(InputFile(str(v))), _SETTINGS))
        for v in measure.files(videos)
    }

    def decode(video: Path) -> None:
        options = "-vf", graphs[video], "-f", "rawvideo", "-pix_fmt", "rgb24"
        ffmpeg("-threads", 1, "-filter_threads", 1, "-i", video, *options, out / video.stem)
        with open(out / video.stem, "rb") as file:
            os.fsync(file.fileno())

    empty_folder(out)
    return measure.seconds(lambda: for_each_video(decode, videos))


def reencode(videos: Path, out: Path) -> float:
    """Encode the videos at the store's size, with a keyframe every 2 frames."""
    size = SIZE.replace("x", ":")
    graph = f"scale={size}:force_original_aspect_ratio=increase,format=yuv444p,crop={size}"

    def encode(video: Path) -> None:
        options = "-vf", graph, "-fps_mode", "passthrough", *H264, "-g", 2, "-threads", 1
        ffmpeg("-threads", 1, "-i", video, *options, out / f"{video.stem}.mp4")

    empty_folder(out)
    return measure.seconds(lambda: for_each_video(encode, videos))


def jpeg_folder(videos: Path, out: Path) -> float:
    """Write one JPEG file for each frame, encoded like the JPEG store's."""

    def extract(video: Path) -> None:
        (out / video.stem).mkdir()
        decoder = Decoder(
            "", InputFile(str(video)), probe(InputFile(str(video))), _SETTINGS, 1, lambda: None
        )
        for n, (frame, _) in enumerate(decoder.frames()):
            (out / video.stem / f"{n:06}.jpg").write_bytes(codecs.named("jpeg", {}).encode([frame]))

    empty_folder(out)
    return measure.seconds(lambda: for_each_video(extract, videos))
