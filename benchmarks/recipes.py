"""`python -m benchmarks.recipes FOLDER`: reading with the augmentation that real training uses."""

import multiprocessing
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import torch
from torchvision.transforms import v2

import framestore as fs
from benchmarks import feeding, measure, peers, report, targets, throughput, workload
from benchmarks.competitors import DECODERS, STORES
from benchmarks.feeding import OURS, Recipe
from benchmarks.targets import format_rounds, ratios
from benchmarks.throughput import CLIPS

RECIPES: dict[str, Recipe] = {
    "fine-tuning": v2.Compose(
        [v2.RandAugment(4, 7, interpolation=v2.InterpolationMode.BILINEAR), v2.RandomErasing(0.25)]
    ),
    "self-supervised": v2.Compose(
        [
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9)], 0.5),
            v2.RandomSolarize(128, 0.2),
        ]
    ),
}
_TIMED = replace(CLIPS, max_batches=6)  # In each round.
_PEER = "torchcodec", "torchvision's"
_BATCHES = 5000


def cpu_times(work: Path, recipe: Recipe, rounds: int) -> dict[tuple[str, str], list[float]]:
    """Seconds for a clip, by reader and kernels. All take turns at each clip, with one draw."""
    clips = feeding.clips_of(work, _TIMED)
    order = [index for batch in _TIMED.batches(_TIMED.dataset(work / "raw")) for index in batch]
    torchcodec = partial(peers.torchcodec, seek_mode="approximate", threads=1)

    def from_file(pipeline: Recipe, n: int) -> object:
        return pipeline(feeding.cropped(torchcodec, clips[n]))

    def from_store(dataset: Any, n: int) -> object:
        return dataset[order[n]]

    def on_theirs(sample: Any) -> Any:
        return sample | {"frames": recipe(sample["frames"])}

    reads: dict[tuple[str, str], Callable[[int], object]] = {
        _PEER: partial(from_file, recipe),
        ("torchcodec", "ours"): partial(from_file, fs.Augment(recipe)),
    }
    for codec in STORES.values():
        for kernels, transform in ("torchvision's", on_theirs), ("ours", recipe):
            dataset = _TIMED.dataset(work / codec, transform=transform, **OURS)
            reads[codec, kernels] = partial(from_store, dataset)

    def one_round(number: int) -> dict[tuple[str, str], float]:
        spent = dict.fromkeys(reads, 0.0)
        for n in range(len(clips)):
            for name, read in reads.items():
                torch.manual_seed(number * len(clips) + n)
                spent[name] += measure.cpu_seconds(partial(read, n)) / len(clips)
        return spent

    _, *timed = map(one_round, range(1 + rounds))  # The first maps the files.
    return {name: [spent[name] for spent in timed] for name in reads}


def cpu_table(work: Path, rounds: int) -> str:
    took = {name: cpu_times(work, recipe, rounds) for name, recipe in RECIPES.items()}
    rows = [[*_PEER, *(format_rounds([1000 * s for s in t[_PEER]], "ms") for t in took.values())]]
    for way in list(took["fine-tuning"])[1:]:
        gains = {name: ratios(times[_PEER], times[way]) for name, times in took.items()}
        rows.append([*way, *(format_rounds(gain, "×") for gain in gains.values())])
        if way in (("raw", "ours"), ("h264", "ours")):
            for name, gain in gains.items():
                targets.check(f"{name}, {way[0]}: torchcodec's CPU time over ours", gain)
    return report.table(["read from", "kernels", *RECIPES], rows)


def workers_memory(raw: Path) -> str:
    clips = CLIPS.dataset(raw, transform=v2.Compose(list(RECIPES.values())), **OURS)
    sampler = torch.utils.data.RandomSampler(clips, num_samples=2 * _BATCHES + 8)
    others, used = set(multiprocessing.active_children()), []
    for number, _ in enumerate(fs.Loader(clips, 2, sampler=sampler, num_workers=1), 1):
        if number in (_BATCHES // 10, _BATCHES):
            [worker] = set(multiprocessing.active_children()) - others
            used.append(sum(measure.memory(f, str(worker.pid)) for f in ("RssAnon", "RssShmem")))
    name = "a worker's memory after 5,000 augmented batches, over that after 500"
    targets.check(name, [used[1] / used[0]])
    return (
        f"With both recipes on batches of two, a worker holds {used[0] / 1e6:.0f} MB after 500 "
        f"batches, and {used[1] / 1e6:.0f} MB after 5,000."
    )


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    torch.set_num_threads(1)  # As in a worker.
    cv2.setNumThreads(0)
    workload.copy(videos, work / "videos")
    for codec in STORES.values():
        workload.build(work / "videos", work / codec, "--codec", codec)
    measure.warm_page_cache(work)
    found = {"kernels": cpu_table(work, rounds)}
    fed = feeding.rates(work, RECIPES, rounds).values()
    gains = []
    for name, codec in STORES.items():
        each = (ratios(rates[name], throughput.fastest(rates, DECODERS)) for rates in fed)
        gains.append([f"`{codec}`", *(format_rounds(gain, "×") for gain in each)])
    found["recipes"] = report.table(["`--codec`", *RECIPES], gains)
    rows = ([name, *(format_rounds(rates[name]) for rates in fed)] for name in (*STORES, *DECODERS))
    found["feeding"] = report.table(["clips a second", *RECIPES], rows)
    return found | {"memory": workers_memory(work / "raw")}


if __name__ == "__main__":
    report.main(__doc__, sections)
