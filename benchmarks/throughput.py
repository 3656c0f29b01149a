"""Reading speed: check that all readers agree, find each one's best settings, and time them."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks import measure
from benchmarks.competitors import Competitor, Settings
from benchmarks.fidelity import psnr
from benchmarks.readers import CORES, Epoch, Pattern
from benchmarks.targets import Rounds, format_rounds

CLIPS, STRIPES = Pattern("random", 400), Pattern("stripes")
# One epoch in which no frame comes twice, as in a data set far larger than memory.
_COLD = Pattern("uniform", 2)
_PASS_SECONDS = 1.5
_MIN_PSNR = 28
Make = Callable[[Pattern], Epoch]
Rates = dict[str, list[float]]  # By reader: samples a second in each round.


def fastest(rates: Rates, names: Iterable[str]) -> Rounds:
    return max((rates[name] for name in names if name in rates), key=median)


def _frames_psnr(one: Any, other: Any) -> float:
    return psnr(np.square(np.asarray(one, np.float32) - np.asarray(other, np.float32)).mean())


def _first_batch_psnr(make: Make, raw: Path, pattern: Pattern, **options: Any) -> float:
    """The PSNR of a first batch against the raw store's, or 0 if its frames are off by one."""
    pattern = replace(pattern, max_batches=1)
    dataset = pattern.dataset(raw, **options)
    expected, [found] = dataset[pattern.batches(dataset)[0]], make(pattern)()
    if options:  # The store has no such frames to compare with.
        return _frames_psnr(found, expected["frames"])
    ids = expected["video_id"].reshape(len(found), -1).expand_as(expected["frame"])

    def shifted(by: int) -> float:
        places = zip(map(dataset.store.by_id, ids.flatten()), expected["frame"].flatten().tolist())
        frames = np.array([video[(frame + by) % len(video)] for video, frame in places])
        return _frames_psnr(found, frames.reshape(found.shape))

    before, same, after = map(shifted, (-1, 0, 1))
    return same if same >= max(before, after) else 0.0


def best_setting(name: str, settings: Settings, raw: Path, pattern: Pattern, **options: Any) -> str:
    """The fastest of those that return the frames that a Dataset with these `options` does."""
    found = {s: _first_batch_psnr(make, raw, pattern, **options) for s, make in settings.items()}
    right = [s for s in found if found[s] >= _MIN_PSNR]
    if not right:
        raise SystemExit(f"{name} returns other frames than the store: PSNR {found}.")

    def speed(setting: str) -> float:
        epoch = settings[setting](replace(pattern, max_batches=CORES))
        return max(whole_passes(epoch, 0.2) for _ in range(2))  # The first opens the files.

    best = max(right, key=speed) if len(right) > 1 else right[0]
    measure.log(f"Checked {name}: {found[best]:.1f} dB {best}")
    return best


def whole_passes(epoch: Epoch, seconds: float = 0) -> float:
    """Samples a second, in one pass or more. So nothing is read ahead while the clock stands."""
    samples, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds or not samples:
        samples += sum(map(len, epoch()))
    return samples / spent


def warmed(make: Make, pattern: Pattern, readers: int = CORES) -> Callable[[], float]:
    """A function that times whole passes, after one that starts workers and maps or opens files.

    Clips are cut down to about _PASS_SECONDS, with three batches or more for each of the readers.
    """
    if pattern != STRIPES:
        trial = make(replace(pattern, max_batches=readers))
        batches = max(whole_passes(trial) for _ in range(2)) * _PASS_SECONDS / pattern.rows
        pattern = replace(pattern, max_batches=max(math.ceil(batches / readers), 3) * readers)
    epoch = make(pattern)
    whole_passes(epoch)
    return partial(whole_passes, epoch, _PASS_SECONDS / 2)


def _cold_pass(make: Make, folder: Path) -> float:
    gc.collect()  # Unmaps the previous reader's files, so that they can leave the page cache.
    epoch = make(_COLD)
    measure.drop_page_cache(folder)
    return whole_passes(epoch)


def measure_rates(
    competitors: Mapping[str, Competitor], raw: Path, kind: str, rounds: int
) -> Rates:
    """`kind` is "clips" or "stripes" from the page cache, or "cold" clips from the disk."""
    pattern, turns = STRIPES if kind == "stripes" else CLIPS, {}
    for name, (folder, settings, kinds) in competitors.items():
        if kind in kinds:
            measure.warm_page_cache(folder)
            make = settings[best_setting(name, settings, raw, pattern)]
            turns[name] = (
                partial(_cold_pass, make, folder) if kind == "cold" else warmed(make, pattern)
            )
    rates = measure.interleave(turns, rounds)
    for name, speeds in rates.items():
        measure.log(f"{kind}: {name}: {format_rounds(speeds)} a second")
    return rates
