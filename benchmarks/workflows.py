"""`python -m benchmarks.workflows VIDEOS`: views, the stand-ins for decoders, remove and update."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import decord
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from torch.utils.data import DataLoader
from torchcodec.decoders import VideoDecoder

import framestore as fs
from benchmarks import measure, report, synthetic, workload
from benchmarks.targets import Target, ratios
from framestore.common.shapes import Floats

CLIP, STRIDE = 16, 4
SHARDS, IN_A_SHARD = 1000, 1000
_CLIPS_A_TURN = 16
_MADE_A_TURN = 2000


def views(work: Path, rounds: int) -> Iterator[Target]:
    large = fs.RandomResizedCrop(224, scale=(0.4, 1), flip=True)
    small = fs.RandomResizedCrop(96, scale=(0.05, 0.4), flip=True)
    crops: dict[str, Any] = {"crop": large, "views": {"second": large, "local": [small] * 8}}

    def clips(codec: str, **options: Any) -> fs.ClipDataset:
        """With one seed, all read the same frames and take the same crops."""
        store = fs.FrameStore(work / codec)
        each = -(-2 * _CLIPS_A_TURN // len(store))
        return fs.ClipDataset(store, CLIP, stride=STRIDE, clips_per_video=each, seed=0, **options)

    datasets = clips("h264", **crops), clips("h264"), clips("raw", **crops)

    def one_round() -> Floats:
        """They take turns clip by clip, since the target is finer than the machine's drift."""
        took = [
            [measure.seconds(partial(dataset.__getitem__, n)) for dataset in datasets]
            for n in range(len(datasets[0]))
        ]
        return np.asarray(np.sum(took, axis=0))

    one_round()
    together, plain, from_raw = np.array([one_round() for _ in range(rounds)]).T
    name = "ten views from H.264: time over a plain read plus the same views from raw"
    yield Target(name, (together / (plain + from_raw)).tolist(), at_most=1.15)
    yield Target("the same, over a plain read", (together / plain).tolist())


def _with_torchcodec(
    make: Callable[..., Any], path: Path, frames: list[int], **options: Any
) -> Any:
    return make(path, dimension_order="NHWC", **options).get_frames_at(frames).data.numpy()


def _with_decord(make: Callable[..., Any], path: Path, frames: list[int], **options: Any) -> Any:
    return make(str(path), num_threads=1, **options).get_batch(frames).asnumpy()


def stand_ins(videos: Path, work: Path, rounds: int) -> Iterator[Target]:
    store, random = fs.FrameStore(work / "raw"), np.random.default_rng(0)
    clips = []
    for n in range(_CLIPS_A_TURN):
        video = store[n % len(store)]
        first = int(random.integers(len(video) - CLIP * STRIDE))
        clips.append((videos / video.key, list(range(first, first + CLIP * STRIDE, STRIDE))))

    def turn(read: Callable[[Path, list[int]], Any]) -> Callable[[], float]:
        path, frames = clips[0]
        errors = [
            np.abs(read(path, frames) - store[0][np.add(frames, k)].astype(int)) for k in (0, 1)
        ]
        if errors[0].mean() >= errors[1].mean():
            raise SystemExit(f"{read} did not give the frames that it was asked for.")
        return lambda: measure.seconds(lambda: sum(len(read(*clip)) for clip in clips))

    modes = ("exact", "approximate")
    for peer, read, real, ours, settings in (
        ("torchcodec", _with_torchcodec, VideoDecoder, fs.VideoDecoder, modes),
        ("decord", _with_decord, decord.VideoReader, fs.VideoReader, ("",)),
    ):
        turns = {c: turn(partial(read, ours, store=work / c)) for c in ("raw", "h264")}
        for mode in settings:
            turns[mode] = turn(partial(read, partial(real, seek_mode=mode) if mode else real))
        took = measure.interleave(turns, min(rounds, 3))
        fastest = min((took[mode] for mode in settings), key=median)
        for codec, name in (("raw", "raw"), ("h264", "H.264")):
            what = f"`fs.{ours.__name__}`, {name}: clips a second, over {peer}'s"
            yield Target(what, ratios(fastest, took[codec]))


def _in_a_worker(function: Callable[[], list[float]]) -> list[float]:
    one_sample: Any = [0]
    loader = DataLoader(
        one_sample, collate_fn=lambda _: function(), num_workers=1, multiprocessing_context="fork"
    )
    return list(next(iter(loader)))


def making(small: Path, large: Path, rounds: int) -> Iterator[Target]:
    def turn(store: Path, use: Callable[[Any], object]) -> Callable[[], float]:
        """Each turn has other videos, as an epoch does."""
        keys, random = fs.FrameStore(store).table["key"], np.random.default_rng(0)

        def make() -> float:
            chosen = keys.take(random.integers(len(keys), size=_MADE_A_TURN)).to_pylist()
            decoders = (fs.VideoDecoder(f"/data/videos/{key}", store=store) for key in chosen)
            return measure.seconds(lambda: list(map(use, decoders)))

        return make

    def cost(use: Callable[[Any], object]) -> list[float]:
        turns = {store: turn(store, use) for store in (small, large)}
        measure.interleave(turns, 3)  # Opens the stores, and maps the shards.
        took = measure.interleave(turns, rounds)
        return ratios(took[large], took[small])

    what = f"making a stand-in in a worker, among {SHARDS * IN_A_SHARD:,} videos"
    yield Target(f"{what}: time over 1,000 videos'", _in_a_worker(partial(cost, len)), at_most=1.25)
    reading = partial(cost, lambda decoder: decoder.get_all_frames())
    yield Target("the same, with reading its frames", _in_a_worker(reading))


def _rewrite_index(store: Path, out: Path) -> float:
    index = store / fs.FrameStore(store).selection.snapshot.manifest.index

    def rewrite() -> None:
        with open(out, "wb") as file:
            pq.write_table(pq.read_table(index), file)
            os.fsync(file.fileno())

    return measure.seconds(rewrite)


def curating(large: Path, work: Path, rounds: int) -> Iterator[Target]:
    keys, random = fs.FrameStore(large).table["key"], np.random.default_rng(0)
    count, store = len(keys), work / "curated"

    def table(name: str, **columns: object) -> Path:
        pyarrow.csv.write_csv(pa.table({"key": keys, **columns}), work / name)
        return work / name

    (work / "list").write_text("\n".join(keys.to_pylist()[::10]))
    labels = [f"class{n}" for n in random.integers(400, size=count).tolist()]
    scores = table("scores.csv", score=random.random(count))
    again = table("again.csv", score=random.random(count), label=labels)
    commands: dict[str, tuple[Callable[[], object], float]] = {
        "`remove` of one": (partial(fs.remove, store, keys[1].as_py()), 5),
        "`remove` of a tenth": (partial(fs.remove, store, from_file=work / "list"), 5),
        "`update` of every row with a new score": (partial(fs.update, store, scores), 15),
        "`update` of every row's score and label": (partial(fs.update, store, again), 15),
    }
    found: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(min(rounds, 3)):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(large, store, copy_function=os.link)  # A commit changes no file in place.
        for name, (command, _) in commands.items():
            bare = _rewrite_index(store, work / "index.parquet")
            found[name].append(measure.seconds(command) / bare)
    for name, (_, most) in commands.items():
        what = f"{count:,} videos, {name}: time over reading and writing the index"
        yield Target(what, found[name], at_most=most)


def sections(videos: Path, work: Path, rounds: int, charts: Path) -> dict[str, str]:
    workload.copy(videos, work / "videos", at_least=1)
    fs.build(work / "videos", work / "raw", size="native", quiet=True)
    fs.build(work / "raw", work / "h264", codec="h264", quiet=True)
    small, large = work / "thousand", work / "million"
    synthetic.write_linked(small, 1, 1000)
    synthetic.write_linked(large, SHARDS, IN_A_SHARD)
    found = []
    for part in (
        making(small, large, rounds),  # First, since it forks and decord starts threads.
        views(work, rounds),
        stand_ins(work / "videos", work, rounds),
        curating(large, work, rounds),
    ):
        for target in part:
            measure.log(" ".join(target.row()))
            found.append(target)
    setting = report.setting("pyarrow", "torchcodec", "decord")
    return {"workflows": f"{setting}\n\n{report.targets(found)}"}


if __name__ == "__main__":
    report.main(__doc__, sections)
