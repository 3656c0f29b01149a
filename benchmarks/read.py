"""Reading speed: check that all readers agree, find each one's best settings, then race them."""

import gc
import math
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import measure
from benchmarks.fidelity import psnr
from benchmarks.readers import Epoch, Pattern
from benchmarks.rivals import Rival
from benchmarks.targets import spread

WARM = {"clips": Pattern("random", 40), "stripes": Pattern("stripes")}
# One epoch in which no frame comes twice, as in a data set far larger than memory.
COLD = {"clips": Pattern("uniform", 4), "stripes": Pattern("stripes")}
_LEAST_DECIBELS, _COLD_ROUNDS, _LEAST_SAMPLES = 28, 3, 96


@dataclass
class Result:
    decibels: float = math.inf
    best: dict[str, str] = field(default_factory=dict)  # By pattern, as are the rest.
    warm: dict[str, list[float]] = field(default_factory=dict)  # Samples a second, by round.
    cold: dict[str, list[float]] = field(default_factory=dict)
    from_disk: dict[str, list[float]] = field(default_factory=dict)  # For each byte of pixels.


def decibels(one: Any, other: Any) -> float:
    error = np.square(np.asarray(one, np.float32) - np.asarray(other, np.float32)).mean()
    return psnr(error)


def agreement(make: Callable[[Pattern], Epoch], rival: Rival, raw: Path, sampling: str) -> float:
    """The PSNR of a first batch against the store's. Zero if it is nearer to the frames beside."""
    pattern = Pattern(sampling, most_batches=1)
    dataset = pattern.dataset(raw, rival.crop)
    wanted, [found] = dataset[pattern.batches(dataset)[0]], make(pattern)()
    if rival.crop:
        return decibels(found, wanted["frames"])
    ids = wanted["video_id"].reshape(len(found), -1).expand_as(wanted["frame"])

    def shifted(by: int) -> float:
        places = zip(map(dataset.store.by_id, ids.flatten()), wanted["frame"].flatten().tolist())
        frames = np.array([video[(frame + by) % len(video)] for video, frame in places])
        return decibels(found, frames.reshape(found.shape))

    before, same, after = map(shifted, (-1, 0, 1))
    return same * (same >= max(before, after))


def rate(epoch: Epoch, seconds: float) -> float:
    """Samples a second: for a whole epoch, or for `seconds` and a dozen batches.

    What is half read at the end does not count, so a slow reader needs many batches to be fair.
    """
    time.sleep(0.1)  # For the last reader's workers to finish what they prefetched.
    samples, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds or not samples:
        with closing(epoch()) as batches:
            for frames in batches:
                samples += len(frames)
                if (spent := time.perf_counter() - began) > seconds and samples >= _LEAST_SAMPLES:
                    return samples / spent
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


def _best(name: str, rival: Rival, pattern: Pattern, raw: Path) -> tuple[str, float]:
    """The fastest of the settings that return the right frames, and its PSNR."""
    found = {s: agreement(make, rival, raw, pattern.sampling) for s, make in rival.settings.items()}
    right = [s for s in found if found[s] >= _LEAST_DECIBELS]
    if not right:
        raise SystemExit(f"{name} returns other frames than the store: PSNR {found}.")

    def speed(setting: str) -> float:
        few = Pattern(pattern.sampling, pattern.clips_per_video, min(pattern.most_batches or 4, 4))
        epoch = rival.settings[setting](few)
        return max(rate(epoch, 0.3) for _ in range(2))  # The first opens the files.

    best = max(right, key=speed) if len(right) > 1 else right[0]
    return best, found[best]


def race(
    rivals: Mapping[str, Rival], raw: Path, patterns: Mapping[str, Pattern], rounds: int
) -> dict[str, Result]:
    """With a warm cache."""
    results = {name: Result() for name in rivals}
    for folder in {rival.folder for rival in rivals.values()}:
        measure.fill_cache(folder)
    for kind, pattern in patterns.items():
        turns = {}
        for name, rival in rivals.items():
            if kind == "clips" or rival.reads_stripes:
                best, found = _best(name, rival, pattern, raw)
                results[name].best[kind] = best
                results[name].decibels = min(results[name].decibels, found)
                measure.say(f"Checked {kind}: {name}: {found:.1f} dB {best}")
                turns[name] = partial(rate, rival.settings[best](pattern), 1.0)
        measure.in_turns(turns, 1)  # Starts the workers and opens the files.
        for name, speeds in measure.in_turns(turns, rounds).items():
            results[name].warm[kind] = speeds
            measure.say(f"Warm {kind}: {name}: {spread(speeds)} a second")
    return results


def race_cold(rivals: Mapping[str, Rival], results: Mapping[str, Result]) -> None:
    for kind, pattern in COLD.items():
        turns = {
            name: partial(_cold, partial(rival.settings[best], pattern), rival.folder)
            for name, rival in rivals.items()
            if rival.cold and (best := results[name].best.get(kind)) is not None
        }
        for name, runs in measure.in_turns(turns, _COLD_ROUNDS).items():
            results[name].cold[kind], results[name].from_disk[kind] = map(list, zip(*runs))
            measure.say(f"Cold {kind}: {name}: {spread(results[name].cold[kind])} a second")
