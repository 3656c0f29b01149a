"""`python -m benchmarks.hardware SOURCE`: scaling with threads, and feeding a GPU.

SOURCE is a folder of videos, or a store.
"""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import nn

import framestore as fs
from benchmarks import competitors, measure, readers, report, throughput, workload
from benchmarks.targets import format_rounds, ratios

_THREADS = [n for n in (1, 2, 4, 8, 16) if n <= readers.CORES]
_BATCH, _STEPS = 32, 40


def scaling(work: Path, rounds: int) -> str:
    pattern, rows = readers.Pattern("random", 1000), []
    for codec in competitors.STORES.values():
        for crop in (None, fs.RandomResizedCrop(224, flip=True)):
            epochs = {n: readers.loader(work / codec, pattern, crop, threads=n) for n in _THREADS}
            turns = {
                n: partial(throughput.samples_per_second, epoch, 1.5) for n, epoch in epochs.items()
            }
            measure.interleave(turns, 1)
            rates = measure.interleave(turns, rounds).values()
            rows.append([f"{codec}, resized" if crop else codec, *map(format_rounds, rates)])
            measure.log(" ".join(rows[-1]))
    return report.table(["threads", *map(str, _THREADS)], rows)


class _Model(nn.Module):
    """A small video transformer: 1,568 tokens of 2×16×16 pixels, 6 layers of width 384."""

    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(384, 6, 1536, 0.0, batch_first=True)
        self.embed, self.head = nn.Linear(2 * 16 * 16 * 3, 384), nn.Linear(384, 400)
        self.layers = nn.TransformerEncoder(layer, 6)

    def forward(self, frames: torch.Tensor) -> Any:
        cubes = frames.reshape(-1, 8, 2, 14, 16, 14, 16, 3).permute(0, 1, 3, 5, 2, 4, 6, 7)
        tokens = self.embed(cubes.flatten(4).flatten(1, 3).bfloat16() / 255)
        return self.head(self.layers(tokens).mean(1))


def training(work: Path, rounds: int) -> str:
    model = _Model().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def rate(batches: Iterator[Any]) -> float:
        for number, batch in enumerate(islice(batches, _STEPS + _STEPS // 2)):
            if number == _STEPS // 2:  # By now, what was read ahead during the pause is used up.
                torch.cuda.synchronize()
                began = time.perf_counter()
            frames, target = (batch[n].cuda(non_blocking=True) for n in ("frames", "video_id"))
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(model(frames), target)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return _STEPS * _BATCH / (time.perf_counter() - began)

    def loader(codec: str, pinned: bool) -> Iterator[Any]:
        clips = readers.Pattern("random", 200).dataset(
            work / codec, fs.RandomResizedCrop(224, flip=True)
        )
        return iter(fs.Loader(clips, _BATCH, shuffle=True, threads=_THREADS[-1], pin_memory=pinned))

    resident = {name: field.cuda() for name, field in next(loader("raw", False)).items()}
    turns = {("", False): lambda: rate(iter(lambda: resident, None))} | {
        (codec, pinned): partial(lambda *how: rate(loader(*how)), codec, pinned)
        for codec in competitors.STORES.values()
        for pinned in (False, True)
    }
    measure.interleave(turns, 1)
    rates = measure.interleave(turns, rounds)
    rows = [
        [
            codec,
            *(
                format_rounds(ratios(rates[codec, pinned], rates["", False]), "%")
                for pinned in (False, True)
            ),
        ]
        for codec in competitors.STORES.values()
    ]
    ceiling = f"With its batch on the {torch.cuda.get_device_name()} already, the step takes "
    ceiling += f"{format_rounds(rates['', False])} clips a second. Fed by a Loader, it keeps:"
    return f"{ceiling}\n\n{report.table(['store', 'unpinned', '`pin_memory=True`'], rows)}"


def sections(source: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    for codec in competitors.STORES.values():
        for copy in range(6):  # So that raw frames outgrow the processor's cache.
            fs.build(
                source, work / codec, size=workload.SIZE, codec=codec, prefix=f"{copy}/", quiet=True
            )
    found = {"threads": f"{report.setting('av')}\n\n{scaling(work, rounds)}"}
    return found | ({"gpu": training(work, rounds)} if torch.cuda.is_available() else {})


if __name__ == "__main__":
    report.main(__doc__, sections)
