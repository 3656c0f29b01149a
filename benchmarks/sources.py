"""Building from a store, from images and from a tar, and a Writer's memory.

    python -m benchmarks.sources FOLDER_OF_VIDEOS

Builds run in this process, so Python's start counts on neither side.
"""

import multiprocessing
import os
import shutil
import tarfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import framestore as fs
from benchmarks import measure, report, workload
from benchmarks.targets import Target, ratios
from framestore.common import cores

_VIDEOS, _IMAGE_FOLDERS = 8, 12
_SIDE = 224  # Smaller than the images, so that each is resized.
_MIN_STORE_BYTES = 1 << 29  # Of the store that is copied.


def targets(videos: Path, work: Path, rounds: int) -> Iterator[Target]:
    work = workload.empty_folder(work / "sources")
    clips, out = work / "videos", work / "out"
    workload.copy(videos, clips, _VIDEOS)

    def build(source: Path, **options: Any) -> float:
        workload.empty_folder(out)
        return measure.seconds(lambda: fs.build(source, out, quiet=True, **options))

    def time_ratios(ours: Callable[[], float], baseline: Callable[[], float]) -> list[float]:
        took = measure.interleave({"ours": ours, "baseline": baseline}, rounds)
        return ratios(took["ours"], took["baseline"])

    for codec in ("raw", "jpeg", "h264"):
        store = _large_store(clips, work, codec)
        found = time_ratios(partial(build, store), partial(_cp, store, out))
        yield Target(f"copying a store, {codec}: time over `cp -r` and `sync`", found, at_most=1.5)
        shutil.rmtree(store)

    images = _image_folders(clips, work)
    found = time_ratios(
        partial(build, images, images=30, size=_SIDE), partial(_bare_opencv, images)
    )
    yield Target("images to raw: time over a bare OpenCV read and resize", found, at_most=1.3)

    with tarfile.open(packed := work / "videos.tar", "w") as archive:
        archive.add(clips, ".")
    found = time_ratios(partial(build, packed, size=128), partial(build, clips, size=128))
    yield Target("a tar: time over the same videos in a folder", found, at_most=1.15)

    # Memory does not vary with the machine's load, so once is enough.
    short, long = (_writer_peak_memory(out, 1, frames) for frames in (1_000, 10_000))
    yield Target("a Writer's peak memory: 10,000 frames over 1,000", [long / short], at_most=1.25)
    few, many = (_writer_peak_memory(out, count, 10) for count in (1_000, 10_000))
    yield Target("a Writer's peak memory: 10,000 videos over 1,000", [many / few], at_most=1.25)
    yield Target("its growth for each video, from the index", [(many - few) / 9_000], "bytes")
    shutil.rmtree(work)


def _large_store(clips: Path, work: Path, codec: str) -> Path:
    half, large = work / "half", work / "large"
    fs.build(clips, large, size=workload.SIZE, codec=codec, quiet=True)
    while (size := measure.size(large)) < _MIN_STORE_BYTES:
        shutil.copytree(large, half, copy_function=os.link)
        fs.build(half, large, prefix=f"{size}/", quiet=True)
        shutil.rmtree(half)
    measure.warm_page_cache(large)
    return large


def _cp(store: Path, out: Path) -> float:
    workload.empty_folder(out)
    return measure.run("cp", "-r", store, out).seconds + measure.seconds(os.sync)


def _image_folders(clips: Path, work: Path) -> Path:
    once, images = work / "once", workload.empty_folder(work / "images")
    workload.jpeg_folder(clips, once)
    folders = sorted(once.iterdir())
    for n in range(_IMAGE_FOLDERS):
        shutil.copytree(folders[n % len(folders)], images / str(n), copy_function=os.link)
    return images


def _bare_opencv(images: Path) -> float:
    """Read and resize the images, one folder on each core, and write nothing."""

    def read(folder: Path) -> None:
        for name in sorted(os.listdir(folder)):
            picture = cv2.imread(f"{folder}/{name}")
            assert picture is not None
            size = round(picture.shape[1] * _SIDE / picture.shape[0]), _SIDE
            cv2.resize(picture, size, interpolation=cv2.INTER_AREA)

    with ThreadPoolExecutor(cores.available()) as pool:
        return measure.seconds(lambda: list(pool.map(read, images.iterdir())))


def _writer_peak_memory(out: Path, videos: int, frames: int) -> int:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_record, workload.empty_folder(out), videos, frames).result()


def _record(out: Path, videos: int, frames: int) -> int:
    with fs.Writer(out) as writer:
        for n in range(videos):
            drawn = (np.full((64, 64, 3), t % 256, np.uint8) for t in range(frames))
            writer.add(f"episode-{n}", drawn, fps=10, arrays={"action": np.zeros(frames)})
    return measure.memory("VmHWM")


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    found = report.targets(targets(videos, work, min(rounds, 3)))
    return {"sources": f"{report.setting('opencv-python-headless')}\n\n{found}"}


if __name__ == "__main__":
    report.main(__doc__, sections)
