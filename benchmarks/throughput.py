"""Reading speed: check that all readers agree, find each one's best settings, and time them."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import measure
from benchmarks.competitors import Competitor
from benchmarks.fidelity import psnr
from benchmarks.readers import CORES, Epoch, Pattern
from benchmarks.targets import format_rounds

WARM = {
    "clips": Pattern("random", 40),
    "stripes": Pattern("stripes"),
    "frames": Pattern("random", 320, rows=64, frames=1),
}
# One epoch in which no frame comes twice, as in a data set far larger than memory.
COLD = Pattern("uniform", 2)
TURN_SECONDS = 0.7
PASS_SECONDS = 1.5  # Of a pass that is timed whole.
_MIN_PSNR = 28
_MIN_SAMPLES, _MOST_SECONDS = 96, 2.5


@dataclass
class Result:
    """One reader's figures. Each dict is keyed by the kind of reading, such as "clips"."""

    decibels: float = math.inf
    best: dict[str, str] = field(default_factory=dict)  # The name of its fastest setting.
    warm: dict[str, list[float]] = field(default_factory=dict)  # Samples a second, by round.
    cold: dict[str, list[float]] = field(default_factory=dict)
    from_disk: dict[str, list[float]] = field(default_factory=dict)  # Bytes for each byte used.


def frames_psnr(one: Any, other: Any) -> float:
    error = np.square(np.asarray(one, np.float32) - np.asarray(other, np.float32)).mean()
    return psnr(error)


def first_batch_psnr(
    make: Callable[[Pattern], Epoch], competitor: Competitor, raw: Path, pattern: Pattern
) -> float:
    """The PSNR of a first batch against the raw store's, or 0 if its frames are off by one."""
    pattern = replace(pattern, max_batches=1)
    dataset = pattern.dataset(raw, competitor.crop)
    expected, [found] = dataset[pattern.batches(dataset)[0]], make(pattern)()
    if competitor.crop:
        return frames_psnr(found, expected["frames"])
    ids = expected["video_id"].reshape(len(found), -1).expand_as(expected["frame"])

    def shifted(by: int) -> float:
        places = zip(map(dataset.store.by_id, ids.flatten()), expected["frame"].flatten().tolist())
        frames = np.array([video[(frame + by) % len(video)] for video, frame in places])
        return frames_psnr(found, frames.reshape(found.shape))

    before, same, after = map(shifted, (-1, 0, 1))
    return same if same >= max(before, after) else 0.0


def samples_per_second(epoch: Epoch, seconds: float) -> float:
    """Read for at least `seconds`, and on to a dozen batches unless that takes long.

    Batches that are half read at the end do not count, which would be unfair to a slow reader
    if it had finished only a few.
    """
    time.sleep(0.1)  # Let the previous reader's workers finish what they prefetched.
    samples, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds or not samples:
        with closing(epoch()) as batches:
            for frames in batches:
                samples += len(frames)
                spent = time.perf_counter() - began
                if spent > (seconds if samples >= _MIN_SAMPLES else _MOST_SECONDS):
                    return samples / spent
    return samples / spent


def whole_passes(epoch: Epoch, seconds: float = 0) -> float:
    """Samples a second, in one pass or more. So nothing is read ahead while the clock stands."""
    samples, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds or not samples:
        samples += sum(map(len, epoch()))
    return samples / spent


def sized(make: Callable[[Pattern], Epoch], pattern: Pattern, readers: int) -> Epoch:
    """An epoch of about PASS_SECONDS whose workers have started.

    Each of so many readers gets the same number of batches, and at least three.
    """
    trial = make(replace(pattern, max_batches=readers))
    batches = max(whole_passes(trial) for _ in range(2)) * PASS_SECONDS / pattern.rows
    epoch = make(replace(pattern, max_batches=max(math.ceil(batches / readers), 3) * readers))
    whole_passes(epoch)
    return epoch


def _cold_epoch(make: Callable[[], Epoch], folder: Path) -> tuple[float, float]:
    """Samples a second, and the bytes read from disk for each byte of pixels."""
    gc.collect()  # Unmaps the previous reader's files, so that they can leave the page cache.
    epoch = make()
    measure.drop_page_cache(folder)
    before, began = measure.bytes_from_disk(), time.perf_counter()
    shapes = [frames.shape for frames in epoch()]
    spent = time.perf_counter() - began
    del epoch  # A worker process's disk reads are counted only once it has ended.
    read = measure.bytes_from_disk() - before
    return sum(shape[0] for shape in shapes) / spent, read / sum(map(math.prod, shapes))


def best_setting(
    name: str, competitor: Competitor, pattern: Pattern, raw: Path
) -> tuple[str, float]:
    """The fastest of the settings that return the right frames, and its PSNR."""
    found = {
        s: first_batch_psnr(make, competitor, raw, pattern)
        for s, make in competitor.settings.items()
    }
    right = [s for s in found if found[s] >= _MIN_PSNR]
    if not right:
        raise SystemExit(f"{name} returns other frames than the store: PSNR {found}.")

    def speed(setting: str) -> float:
        epoch = competitor.settings[setting](replace(pattern, max_batches=CORES))
        return max(whole_passes(epoch, 0.2) for _ in range(2))  # The first opens the files.

    best = max(right, key=speed) if len(right) > 1 else right[0]
    return best, found[best]


def measure_warm(
    competitors: Mapping[str, Competitor], raw: Path, patterns: Mapping[str, Pattern], rounds: int
) -> dict[str, Result]:
    """Choose each reader's best setting, and time it with its files in the page cache."""
    results = {name: Result() for name in competitors}
    for folder in {competitor.folder for competitor in competitors.values()}:
        measure.warm_page_cache(folder)
    for kind, pattern in patterns.items():
        turns = {}
        for name, competitor in competitors.items():
            if kind in competitor.kinds:
                best, found = best_setting(name, competitor, pattern, raw)
                results[name].best[kind] = best
                results[name].decibels = min(results[name].decibels, found)
                measure.log(f"Checked {kind}: {name}: {found:.1f} dB {best}")
                epoch = competitor.settings[best](pattern)
                turns[name] = partial(samples_per_second, epoch, TURN_SECONDS)
        measure.interleave(turns, 1)  # Starts the workers and opens the files.
        for name, speeds in measure.interleave(turns, rounds).items():
            results[name].warm[kind] = speeds
            measure.log(f"Warm {kind}: {name}: {format_rounds(speeds)} a second")
    return results


def measure_cold(
    competitors: Mapping[str, Competitor], results: Mapping[str, Result], rounds: int
) -> None:
    """Add figures for clips from the disk to `results`, with the settings chosen there."""
    turns = {}
    for name, competitor in competitors.items():
        if competitor.cold:
            make = competitor.settings[results[name].best["clips"]]
            turns[name] = partial(_cold_epoch, partial(make, COLD), competitor.folder)
    for name, runs in measure.interleave(turns, rounds).items():
        results[name].cold["clips"], results[name].from_disk["clips"] = map(list, zip(*runs))
        measure.log(f"Cold clips: {name}: {format_rounds(results[name].cold['clips'])} a second")
