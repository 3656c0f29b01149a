"""`python -m benchmarks.trainer FOLDER`: what a Loader costs the training loop that it feeds."""

import multiprocessing
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import av
import torch
from torch import Tensor

from benchmarks import measure, readers, report, throughput, workload
from benchmarks.readers import CROP, ROWS, Epoch, Pattern
from benchmarks.step import EagerStep
from benchmarks.targets import Target, ratios
from framestore.training.memory import Pool
from framestore.training.normalize import Normalizer, PixelFields

_PATTERN = Pattern("random", 400)
_VIDEOS = 12  # So that raw frames outgrow the processor's cache.
_NAMES = {"raw": "raw", "jpeg": "JPEG", "h264": "H.264"}
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _loader(store: Path, **options: Any) -> Epoch:
    return throughput.sized(partial(readers.loader, store, crop=CROP, **options), _PATTERN, 2)


def trainers_share(store: Path, rounds: int) -> Iterator[Target]:
    """Of the CPU time of all processes, while the trainer only touches each page of a batch."""

    def workers_seconds() -> float:
        return sum(measure.cpu_seconds(child) for child in multiprocessing.active_children())

    def share(epoch: Epoch) -> float:
        workers, own = workers_seconds(), time.process_time()
        for frames in epoch():
            readers.touch_pages(frames)
        own = time.process_time() - own
        return own / (own + workers_seconds() - workers)

    ours = _loader(store, num_workers=2)
    stock = throughput.sized(partial(readers.dataloader, store, workers=2, crop=CROP), _PATTERN, 2)
    shares = measure.interleave({0: partial(share, ours), 1: partial(share, stock)}, rounds)
    what = f"{_NAMES[store.name]}, workers: CPU time in the trainer's process, of all"
    yield Target(what, shares[0], "%", at_most=0.03)
    yield Target("the same, with a DataLoader", shares[1], "%")


@contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def _reading(epoch: Epoch) -> Iterator[None]:
    """A thread takes each batch as it comes, so that the reader never rests."""
    batches, stop = epoch(), threading.Event()
    next(batches)

    def take() -> None:
        while not stop.is_set():
            next(batches)

    thread = threading.Thread(target=take)
    thread.start()
    try:
        yield
        if not thread.is_alive():
            raise SystemExit("The reader stopped before the step did.")
    finally:
        stop.set()
        thread.join()
        batches.close()


def step_rates(work: Path, rounds: int) -> Iterator[Target]:
    step, frames = EagerStep(), _PATTERN.dataset(work / "raw", CROP)[list(range(ROWS))]["frames"]

    def rate(beside: Callable[[], AbstractContextManager[None]]) -> float:
        with beside():
            steps, began = 0, time.perf_counter()
            while (spent := time.perf_counter() - began) < throughput.PASS_SECONDS:
                step(frames)
                steps += 1
        return steps / spent

    step(frames)
    for codec, name in _NAMES.items():
        loader = partial(readers.loader, work / codec, _PATTERN, CROP)
        turns = {
            "worker": partial(rate, partial(_reading, loader(num_workers=1))),
            "busy": partial(rate, _busy_process),
            "thread": partial(rate, partial(_reading, loader(threads=1))),
        }
        rates = measure.interleave(turns, rounds)
        what = f"{name}: the step's rate beside one worker, of that beside a busy process"
        yield Target(what, ratios(rates["worker"], rates["busy"]), "%", 0.9)
        yield Target("the same, beside one thread", ratios(rates["thread"], rates["busy"]), "%")


def workers_rate(store: Path, rounds: int) -> Target:
    epochs = _loader(store, num_workers=2), _loader(store, threads=2)
    turns = {n: partial(throughput.whole_passes, epoch) for n, epoch in enumerate(epochs)}
    shares = ratios(*measure.interleave(turns, rounds).values())
    what = f"{_NAMES[store.name]}: two workers' rate, of two threads'"
    return Target(what, shares, "%", 0.8 if store.name == "raw" else 0.95)


def _bare_conversions(frames: Tensor) -> dict[str, Callable[[], None]]:
    """Plain ways to fill one reused tensor. The constants are as long as a row, which is faster."""
    mean, std = (torch.tensor(numbers).repeat(frames.shape[-2]) for numbers in (_MEAN, _STD))
    scale, shift = 1 / (255 * std), -mean / std
    rows = frames.view(-1, len(scale))
    out = torch.empty(rows.shape)
    ways: dict[str, Callable[[Tensor, Tensor], object]] = {
        "in place": lambda x, y: y.copy_(x).mul_(scale).add_(shift),
        "addcmul": lambda x, y: torch.addcmul(shift, x, scale, out=y),
        "copy, addcmul": lambda x, y: torch.addcmul(shift, y.copy_(x), scale, out=y),
    }

    def loop(way: Callable[[Tensor, Tensor], object], parts: int) -> None:
        for source, target in zip(rows.chunk(parts), out.chunk(parts)):
            way(source, target)

    batch, clip = frames.shape[:2]
    return {
        f"{name}, in {parts}": partial(loop, way, parts)
        for name, way in ways.items()
        for parts in (1, batch, batch * clip)
    }


def conversion(raw: Path, rounds: int) -> Iterator[Target]:
    """The Loader's converter alone, on one thread, so that reading does not hide its time."""
    torch.set_num_threads(1)
    dataset = _PATTERN.dataset(raw, CROP)
    batch = dataset[list(range(ROWS))]
    frames, mean, std = batch["frames"], torch.tensor(_MEAN), torch.tensor(_STD)
    pixels: PixelFields = {"frames": ("THWC", 4)}
    ours = partial(Normalizer(torch.float32, _MEAN, _STD), batch, pixels, Pool(spare=2))
    bare = _bare_conversions(frames)
    ways: dict[str, Callable[[], object]] = {**bare, "ours": ours}
    ways["formula"] = lambda: (frames / 255 - mean) / std

    def seconds(way: Callable[[], object]) -> float:
        return median(measure.seconds(way) for _ in range(3))

    took = measure.interleave({name: partial(seconds, way) for name, way in ways.items()}, rounds)
    best = min((took[name] for name in bare), key=median)
    what = "`dtype`, `mean` and `std` on the CPU: time over the fastest bare loop's"
    yield Target(what, ratios(took["ours"], best), at_most=1.2)
    yield Target("the same, for `(frames / 255 - mean) / std`", ratios(took["formula"], best))


class _TimedDecoder:
    """Stands in for PyAV's decoder, and adds the CPU time of each call to `seconds`."""

    def __init__(self, seconds: list[float], *arguments: Any) -> None:
        self._seconds, self._decoder = seconds, av.codec.CodecContext.create(*arguments)
        self._decoder.thread_count = 1
        self.flush_buffers = self._decoder.flush_buffers

    def decode(self, packet: Any) -> Any:
        began = time.thread_time()
        frames = self._decoder.decode(packet)
        self._seconds.append(time.thread_time() - began)
        return frames


def outside_the_decoder(h264: Path, rounds: int) -> Target:
    epoch = throughput.sized(partial(readers.loader, h264, threads=1), _PATTERN, 1)

    def share() -> float:
        seconds: list[float] = []
        # Each pass has a new thread, which makes its own decoder.
        with patch("av.CodecContext", SimpleNamespace(create=partial(_TimedDecoder, seconds))):
            began = time.process_time()
            throughput.whole_passes(epoch)
            return 1 - sum(seconds) / (time.process_time() - began)

    what = "H.264, no crop: CPU time outside FFmpeg's decoder, of all"
    return Target(what, [share() for _ in range(rounds)], "%", at_most=0.2)


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    workload.copy(videos, work / "videos", _VIDEOS)
    for codec in _NAMES:
        workload.build(work / "videos", work / codec, "--codec", codec)
        measure.warm_page_cache(work / codec)
    found = [
        *trainers_share(work / "jpeg", rounds),
        *trainers_share(work / "h264", rounds),
        *step_rates(work, rounds),
        *(workers_rate(work / codec, rounds) for codec in _NAMES),
        *conversion(work / "raw", rounds),
        outside_the_decoder(work / "h264", rounds),
    ]
    setting = report.setting("av", "opencv-python-headless")
    figures = report.table(["what", "measured"], (target.row()[:2] for target in found))
    return {"trainer": f"{setting}\n\n{figures}", "trainer targets": report.targets(found)}


if __name__ == "__main__":
    report.main(__doc__, sections)
