"""`python -m benchmarks.scale FOLDER`: a million tiny videos, which it makes itself."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow.parquet as pq

import framestore as fs
from benchmarks import measure, report, synthetic, targets
from benchmarks.targets import format_rounds, ratios

T = TypeVar("T")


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


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    small, large, rows = work / "thousand", work / "million", []
    synthetic.write(small, 1, 1000)
    synthetic.write(large, 1000, 1000)
    for kind in "clips", "stripes":
        turns: dict[str, Callable[[], Any]] = {
            "index": partial(in_new_process, _read_index, large, small),
            "large": partial(in_new_process, _first_batch, large, small, kind),
            "small": partial(in_new_process, _first_batch, small, small, kind),
        }
        took = measure.interleave(turns, rounds)
        seconds = [first for first, _ in took["large"]]
        more = [(high - low) / 1e6 for (_, high), (_, low) in zip(took["large"], took["small"])]
        if kind == "clips":
            name = "a million videos: time to the first clips, over pyarrow's to read the index"
            targets.check(name, ratios(seconds, took["index"]))
            targets.check("a million videos: MB of memory for clips", more)
        slower = in_new_process(_batch_time_ratios, [small, large], kind)
        rows.append([kind, *map(format_rounds, (seconds, more, slower), ("s", "MB", "×"))])
    header = ["reading", "to the first batch", "more memory at the peak", "time of a batch"]
    return {"scale": report.table(header, rows)}


if __name__ == "__main__":
    report.main(__doc__, sections, rounds=3)
