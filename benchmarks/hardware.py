"""`python -m benchmarks.hardware SOURCE`: scaling with workers and threads, and feeding a GPU.

SOURCE is a folder of videos, or a store.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import framestore as fs
from benchmarks import competitors, measure, readers, report, throughput, workload
from benchmarks.feeding import Recipe
from benchmarks.readers import CROP, Pattern
from benchmarks.recipes import RECIPES
from benchmarks.targets import format_rounds, ratios

_COUNTS = [n for n in (1, 2, 4, 8, 16) if n <= readers.CORES]
_CODECS = list(competitors.STORES.values())
_COPIES = 6  # So that raw frames outgrow the processor's cache.
_WARM_UP, _STEPS = 16, 48
_CLASSES = 400


def scaling(work: Path, rounds: int) -> str:
    rows = []
    for codec, option in product(_CODECS, ("workers", "threads")):
        turns = {}
        for count in _COUNTS:
            options: dict[str, Any] = {option: count}
            make = partial(readers.loader, work / codec, crop=CROP, **options)
            turns[count] = throughput.warmed(make, Pattern("random", 1000), count)
        rates = measure.interleave(turns, rounds).values()
        rows.append([f"{codec}, {option}", *map(format_rounds, rates)])
        measure.log(" ".join(rows[-1]))
    return report.table(["clips a second", *map(str, _COUNTS)], rows)


def _transformer(width: int, layers: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, batch_first=True)
    return nn.TransformerEncoder(layer, layers)


class _VideoTransformer(nn.Module):
    """It has 1,568 tokens of 2×16×16 pixels."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(2 * 16 * 16 * 3, width), nn.Linear(width, _CLASSES)
        self.layers = _transformer(width, layers)

    def forward(self, frames: Tensor) -> Any:
        cubes = frames.reshape(-1, 8, 2, 14, 16, 14, 16, 3).permute(0, 1, 3, 5, 2, 4, 6, 7)
        return self.head(self.layers(self.embed(cubes.flatten(4).flatten(1, 3))).mean(1))


class _Policy(nn.Module):
    """One frame goes through 5 convolutions, and its 49 tokens through 4 layers of width 256."""

    def __init__(self) -> None:
        super().__init__()
        self.see = nn.Sequential()
        for narrow, wide in ((3, 32), (32, 64), (64, 128), (128, 256), (256, 256)):
            self.see.extend([nn.Conv2d(narrow, wide, 3, 2, 1), nn.BatchNorm2d(wide), nn.ReLU()])
        self.layers, self.head = _transformer(256, 4), nn.Linear(256, _CLASSES)

    def forward(self, frames: Tensor) -> Any:
        tokens = self.see(frames[:, 0].permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)
        return self.head(self.layers(tokens).mean(1))


class _Task(NamedTuple):
    model: Callable[[], nn.Module]
    batch_size: int
    frames: int
    transform: Recipe | None = None


_TASKS = {
    "ViT-B, fine-tuning": _Task(
        partial(_VideoTransformer, 768, 12), 16, 16, RECIPES["fine-tuning"]
    ),
    "small video transformer": _Task(partial(_VideoTransformer, 384, 6), 32, 16),
    "policy": _Task(_Policy, 64, 1),
}


def _training_rows(name: str, work: Path, rounds: int, device: str) -> Iterable[list[str]]:
    task = _TASKS[name]
    model = task.model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    synchronize = torch.get_device_module(device).synchronize

    def rate(batches: Iterable[Any]) -> float:
        for number, batch in enumerate(batches):
            if number == _WARM_UP:
                synchronize()
                began = time.perf_counter()
            with torch.autocast(device, torch.bfloat16):
                scores = model(batch["frames"])
                loss = nn.functional.cross_entropy(scores, batch["video_id"] % _CLASSES)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        synchronize()
        return _STEPS * task.batch_size / (time.perf_counter() - began)

    def loader(codec: str, **options: Any) -> fs.Loader:
        pattern = Pattern("random", 1000, _WARM_UP + _STEPS, task.batch_size, task.frames)
        clips = pattern.dataset(work / codec, crop=CROP, transform=task.transform)
        options |= {"batch_sampler": pattern.batches(clips), "device": device}
        return fs.Loader(clips, dtype=torch.bfloat16, persistent_workers=True, **options)

    resident = [next(iter(loader("raw")))] * (_WARM_UP + _STEPS)
    for codec in _CODECS:
        sources: list[Iterable[Any]] = [resident]
        sources += (loader(codec, **{option: n}) for option, n in _feeders())
        turns = {n: partial(rate, batches) for n, batches in enumerate(sources)}
        measure.interleave(turns, 1)
        own, *fed = measure.interleave(turns, rounds).values()
        shares = (format_rounds(ratios(rates, own), "%") for rates in fed)
        yield [name, codec, format_rounds(own), *shares]


def _feeders() -> list[tuple[str, int]]:
    few = min(4, _COUNTS[-1])
    return [("threads", few), *(("num_workers", n) for n in sorted({few, _COUNTS[-1]}))]


def training(work: Path, rounds: int, device: str) -> str:
    """The share of its own rate that each model keeps when a Loader feeds it."""
    header = ["model", "store", "its own samples a second", *(f"`{o}={n}`" for o, n in _feeders())]
    rows = [row for name in _TASKS for row in _training_rows(name, work, rounds, device)]
    return report.table(header, rows)


def sections(source: Path, work: Path, rounds: int) -> dict[str, str]:
    for codec, copy in product(_CODECS, range(_COPIES)):
        fs.build(
            source, work / codec, size=workload.SIZE, codec=codec, prefix=f"{copy}/", quiet=True
        )
    found = {"threads": f"{report.setting('av')}\n\n{scaling(work, rounds)}"}
    if torch.cuda.is_available():
        found["gpu"] = f"On an {torch.cuda.get_device_name()}:\n\n{training(work, rounds, 'cuda')}"
    return found


if __name__ == "__main__":
    report.main(__doc__, sections, rounds=3)
