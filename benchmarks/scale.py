"""`python -m benchmarks.scale`: how time and memory grow with the number and length of videos."""

import argparse
import multiprocessing
import pickle
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow.parquet as pq
from torch.utils.data import DataLoader, RandomSampler

import framestore as fs
from benchmarks import measure, report, synthetic, workload
from benchmarks.targets import Target, ratios

T = TypeVar("T")
MB = 1e6


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """Call it in a new process, so that nothing is cached and its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _loader(store: Path, kind: str) -> fs.Loader:
    if kind == "stripes":
        return fs.Loader(fs.StripeDataset(fs.FrameStore(store), 8, 16, shuffle=True))
    return fs.Loader(fs.ClipDataset(fs.FrameStore(store), 4), 8, shuffle=True)


def _first_batch(store: Path, small: Path, kind: str) -> tuple[float, int]:
    next(iter(_loader(small, kind)))  # So that imports are not timed.
    return measure.seconds(lambda: next(iter(_loader(store, kind)))), measure.memory("VmHWM")


def _read_index(store: Path, small: Path) -> float:
    pq.read_table(small / "index-1.parquet")
    return measure.seconds(lambda: pq.read_table(store / "index-1.parquet"))


def _forever(loader: fs.Loader) -> Iterator[Any]:
    while True:
        yield from loader


def _batch_time_ratios(stores: list[Path], kind: str) -> list[float]:
    def cost(batches: Iterator[Any]) -> float:
        return measure.seconds(lambda: sum(1 for _ in islice(batches, 300)))

    for store in stores:
        measure.warm_page_cache(store)
    turns = {store: partial(cost, _forever(_loader(store, kind))) for store in stores}
    measure.interleave(turns, 3)  # Maps the shards.
    small, large = measure.interleave(turns, 7).values()
    return ratios(large, small)


def _workers_memory(store: Path) -> list[int]:
    dataset = fs.ClipDataset(fs.FrameStore(store), 4)
    loader = DataLoader(
        dataset,
        64,
        sampler=RandomSampler(dataset, replacement=True, num_samples=50_000),
        collate_fn=fs.collate,
        num_workers=2,
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    used = []
    for _ in range(6):
        sum(1 for _ in loader)
        workers = multiprocessing.active_children()
        used.append(max(measure.private_memory(worker.pid or 0) for worker in workers))
    return used


def many_videos(work: Path) -> Iterator[Target]:
    small, large = work / "thousand", work / "million"
    synthetic.write(small, 1, 1000)
    synthetic.write(large, 1000, 1000)
    for kind, limit in (("stripes", 1.2), ("clips", 1.5)):
        turns: dict[str, Callable[[], float]] = {
            "index": partial(in_new_process, _read_index, large, small),
            "ours": partial(lambda kind: in_new_process(_first_batch, large, small, kind)[0], kind),
        }
        took = measure.interleave(turns, 3)
        what = f"1,000,000 videos, {kind}"
        opening = ratios(took["ours"], took["index"])
        yield Target(f"{what}: first batch, over pyarrow reading the index", opening, at_most=10)
        low, high = (
            in_new_process(_first_batch, store, small, kind)[1] for store in (small, large)
        )
        yield Target(
            f"{what}: peak memory above 1,000 videos'", (high - low) / MB, "MB", at_most=300
        )
        cost = in_new_process(_batch_time_ratios, [small, large], kind)
        yield Target(f"{what}: time of a batch, over 1,000 videos'", cost, at_most=limit)
    pickled = len(pickle.dumps(fs.ClipDataset(fs.FrameStore(large), 4)))
    yield Target("the pickled Dataset, for each video", pickled / 1e6, "bytes")
    used = in_new_process(_workers_memory, large)
    yield Target("a worker's private memory, epoch 6 over 2", used[5] / used[1], at_most=1.05)


def _shards_read(store: Path) -> int:
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    loader = fs.Loader(fs.VideoDataset(fs.FrameStore(store)), 50, shuffle=True)
    return sum(int((b["frames"][:, 0, 0, 0, 0] == b["video_id"] % 256).sum()) for b in loader)


def many_shards(work: Path) -> Iterator[Target]:
    synthetic.write(work / "shards", 5000, 1)
    right = in_new_process(_shards_read, work / "shards")
    yield Target("shards read correctly under `ulimit -n 256`", right, "shards", at_least=5000)
    synthetic.write(work / "five", 5, 1000, "jpeg")
    synthetic.write(work / "many", 5000, 1, "jpeg")
    cost = in_new_process(_batch_time_ratios, [work / "five", work / "many"], "clips")
    yield Target(
        "JPEG, 5,000 videos: time of a batch in 5,000 shards, over five", cost, at_most=1.2
    )


def _build_peak_memory(source: Path, store: Path) -> float:
    """A build's peak memory: Python's or its ffmpeg's, whichever is higher."""
    code = (
        "import resource, sys, framestore as fs; from benchmarks import measure;"
        "fs.build(*sys.argv[1:], quiet=True);"
        "ffmpeg = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "print(max(measure.memory('VmHWM'), ffmpeg))"
    )
    command = [sys.executable, "-c", code, str(source), str(workload.empty_folder(store))]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def building(work: Path) -> Iterator[Target]:
    store = work / "built"
    for frames in (10, 600, 6000):
        options = "-frames:v", frames, *workload.H264, "-preset", "veryfast"
        workload.ffmpeg("-f", "lavfi", "-i", "testsrc2=340x256", *options, work / f"{frames}.mp4")
    short, long = (_build_peak_memory(work / f"{frames}.mp4", store) for frames in (600, 6000))
    yield Target("build of 6,000 frames: peak memory over 600 frames'", long / short, at_most=1.2)
    for count in (40, 400):
        folder = workload.empty_folder(work / str(count))
        for n in range(count):
            shutil.copy(work / "10.mp4", folder / f"{n}.mp4")

    def build(count: int) -> float:
        workload.empty_folder(store)
        return measure.seconds(lambda: fs.build(work / str(count), store, quiet=True))

    few, many = measure.interleave({n: partial(build, n) for n in (40, 400)}, 3).values()
    yield Target("build of 400 videos: time over 40 videos'", ratios(many, few), at_most=11)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=report.ROOT, help="for the pages")
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    found = []
    with TemporaryDirectory(".store", "bench-", ".") as name:
        for part in (many_shards, many_videos, building):
            for target in part(Path(name).resolve()):
                measure.log(" ".join(target.row()))
                found.append(target)
    report.publish(out, {"scale": f"{report.setting('pyarrow')}\n\n{report.targets(found)}"})


if __name__ == "__main__":
    main()
