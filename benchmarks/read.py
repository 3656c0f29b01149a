"""Reading speed: check that all readers agree, find each one's best settings, then race them."""

import gc
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

import framestore as fs
from benchmarks import measure, peers, readers
from benchmarks.readers import CORES, Epoch, Pattern
from framestore.text import count

COPY, COPIES = "bare copy (the ceiling)", "bare copy, into four batches in turn"
RAW, CROPPED = "framestore raw, Loader", "framestore raw, Loader, random crop and flip"
NO_WORKERS, WORKERS = "framestore raw, DataLoader", "framestore raw, DataLoader with workers"
JPEG, JPEG_WORKERS = "framestore JPEG, Loader", "framestore JPEG, DataLoader with workers"
FOLDER = "folder of JPEGs"
TORCHCODEC, DECORD, SHORT_GOP = "torchcodec", "decord", "torchcodec, keyframe every 2 frames"

WARM = {"clips": Pattern("random", 40), "stripes": Pattern("stripes")}
# One epoch in which no frame comes twice, as in a data set far larger than memory.
COLD = {"clips": Pattern("uniform", 4), "stripes": Pattern("stripes")}
_LEAST_DECIBELS, _COLD_ROUNDS = 30, 3


class Reader(NamedTuple):
    form: str  # The folder that it reads.
    settings: dict[str, Callable[[Pattern], Epoch]]


@dataclass
class Result:
    form: str
    decibels: float = math.inf
    best: dict[str, str] = field(default_factory=dict)  # By pattern, as are the rest.
    warm: dict[str, float] = field(default_factory=dict)  # Samples a second.
    cold: dict[str, float] = field(default_factory=dict)
    from_disk: dict[str, float] = field(default_factory=dict)  # Bytes for each byte of pixels.


def field_of(work: Path) -> dict[str, Reader]:
    raw, jpeg = work / "raw", work / "jpeg"
    crop = fs.RandomCrop(min(224, *fs.FrameStore(raw)[0].shape[1:3]), flip=True)
    splits = {(CORES, 1), (1, CORES), (CORES, CORES)}  # Our threads, and each decoder's own.

    def peer(opener: Callable[[], peers.Opener], threads: int) -> Callable[[Pattern], Epoch]:
        return lambda pattern: readers.peer(raw, pattern, opener(), threads)

    def plain(form: str, opener: Callable[[Path], peers.Opener]) -> Reader:
        made = partial(opener, work / form)
        return Reader(form, {count(n, "thread"): peer(made, n) for n in {1, CORES}})

    def torchcodec(form: str) -> Reader:
        settings = {
            f"{n}×{own} threads, {mode}": peer(partial(peers.torchcodec, work / form, mode, own), n)
            for n, own in splits
            for mode in ("exact", "approximate")
        }
        return Reader(form, settings)

    decord = {
        f"{n}×{own} threads": peer(partial(peers.decord, work / "videos", own), n)
        for n, own in splits
    }
    return {
        COPY: plain("raw", peers.bare_copy),
        COPIES: Reader(
            "raw", {"": lambda p: readers.peer(raw, p, peers.bare_copy(raw), buffers=4)}
        ),
        RAW: Reader("raw", {"": partial(readers.loader, raw)}),
        CROPPED: Reader("raw", {"": partial(readers.loader, raw, crop=crop)}),
        NO_WORKERS: Reader("raw", {"": partial(readers.dataloader, raw, workers=0)}),
        WORKERS: Reader("raw", {"": partial(readers.dataloader, raw, workers=CORES)}),
        JPEG: Reader("jpeg", {"": partial(readers.loader, jpeg)}),
        JPEG_WORKERS: Reader("jpeg", {"": partial(readers.dataloader, jpeg, workers=CORES)}),
        FOLDER: plain("frames", peers.jpeg_folder),
        "zarr's own reader": plain("raw", peers.stock_zarr),
        SHORT_GOP: torchcodec("short-gop"),
        TORCHCODEC: torchcodec("videos"),
        DECORD: Reader("videos", decord),
    }


def decibels(one: Any, other: Any) -> float:
    error = np.square(np.asarray(one, np.float32) - np.asarray(other, np.float32)).mean()
    return 10 * math.log10(255**2 / error) if error else math.inf


def agreement(make: Callable[[Pattern], Epoch], raw: Path, sampling: str) -> float:
    """The PSNR of a first batch against the store's. Zero if it is nearer to the frames beside."""
    pattern = Pattern(sampling, most_batches=1)
    dataset = pattern.dataset(raw)
    wanted, [found] = dataset[pattern.batches(dataset)[0]], make(pattern)()
    ids = wanted["video_id"].reshape(len(found), -1).expand_as(wanted["frame"])

    def shifted(by: int) -> float:
        places = zip(map(dataset.store.by_id, ids.flatten()), wanted["frame"].flatten().tolist())
        frames = np.array([video[(frame + by) % len(video)] for video, frame in places])
        return decibels(found, frames.reshape(found.shape))

    return shifted(0) * (shifted(0) >= max(shifted(-1), shifted(1)))


def rate(epoch: Epoch, seconds: float, least: int) -> float:
    """Samples a second, for at least `seconds` and `least` samples.

    What is half read at the end does not count, so a slow reader needs many batches to be fair.
    """
    samples, began = 0, time.perf_counter()
    while True:
        with closing(epoch()) as batches:
            for frames in batches:
                samples += len(frames)
                if (spent := time.perf_counter() - began) > seconds and samples >= least:
                    return samples / spent


def _cold(make: Callable[[], Epoch], folder: Path) -> tuple[float, float]:
    gc.collect()  # Unmaps what the last reader mapped.
    epoch = make()
    measure.empty_cache(folder)
    before, began = measure.bytes_from_disk(), time.perf_counter()
    shapes = [frames.shape for frames in epoch()]
    spent = time.perf_counter() - began
    del epoch  # Worker processes report their reading when they end.
    read = measure.bytes_from_disk() - before
    return sum(shape[0] for shape in shapes) / spent, read / sum(map(math.prod, shapes))


def _warm_turn(epoch: Epoch, seconds: float) -> float:
    time.sleep(0.15)  # For the last reader's workers to finish what they prefetched.
    return rate(epoch, seconds, 160)


def _best(name: str, reader: Reader, kind: str, raw: Path, seconds: float) -> tuple[str, float]:
    """The fastest of the settings that return the right frames, and its PSNR."""
    if name == CROPPED:  # Other pixels by design. The tests check them.
        return "", math.inf
    found = {s: agreement(make, raw, WARM[kind].sampling) for s, make in reader.settings.items()}
    right = [s for s in found if found[s] >= _LEAST_DECIBELS]
    if not right:
        raise SystemExit(f"{name} returns other frames than the store: PSNR {found}.")

    def speed(setting: str) -> float:
        epoch = reader.settings[setting](WARM[kind])
        return max(rate(epoch, seconds, 40) for _ in range(2))  # The first opens the files.

    best = max(right, key=speed) if len(right) > 1 else right[0]
    return best, found[best]


def race(work: Path, rounds: int, seconds: float) -> dict[str, Result]:
    rivals = field_of(work)
    results = {name: Result(reader.form) for name, reader in rivals.items()}
    for form in {reader.form for reader in rivals.values()}:
        measure.fill_cache(work / form)
    for kind in WARM:
        for name, result in results.items():
            result.best[kind], found = _best(name, rivals[name], kind, work / "raw", seconds / 2)
            result.decibels = min(result.decibels, found)
            measure.say(f"Checked {kind}: {name}: {found:.1f} dB {result.best[kind]}")

    def chosen(name: str, kind: str, patterns: dict[str, Pattern]) -> Epoch:
        return rivals[name].settings[results[name].best[kind]](patterns[kind])

    for kind in WARM:
        turns = {n: partial(_warm_turn, chosen(n, kind, WARM), seconds) for n in rivals}
        measure.in_turns(turns, 1)  # Starts the workers and opens the files.
        for name, speed in measure.in_turns(turns, rounds).items():
            results[name].warm[kind] = speed
            measure.say(f"Warm {kind}: {name}: {speed:,.0f} a second")
        del turns
    for kind in COLD:
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in rivals}
        for name in list(rivals) * min(rounds, _COLD_ROUNDS):
            runs[name].append(_cold(partial(chosen, name, kind, COLD), work / rivals[name].form))
        for name, result in results.items():
            result.cold[kind], result.from_disk[kind] = map(median, zip(*runs[name]))
            measure.say(f"Cold {kind}: {name}: {result.cold[kind]:,.0f} a second")
    return results
