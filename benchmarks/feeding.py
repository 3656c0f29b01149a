"""The race: each reader feeds a training step with cropped clips, as its own docs would have it.

torchcodec, decord and a folder of JPEGs are read by a DataLoader's workers, and SPDL by a pipeline
of threads. As in a data set of any size, a file is opened for each clip.
"""

from collections.abc import Callable, Generator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate

import framestore as fs
from benchmarks import competitors, measure, peers, readers, throughput
from benchmarks.competitors import Competitor
from benchmarks.readers import CORES, CROP, ROWS, Epoch, Pattern
from benchmarks.step import EagerStep
from benchmarks.targets import format_rounds
from framestore.common.shapes import Box, Size
from framestore.training.epoch import BatchContext

KIND = "training"
_PATTERN = Pattern("random", 400)


class Clip(NamedTuple):
    """One sample, as a reader of files needs it."""

    path: Path
    frames: range
    box: Box  # In the file's own pixels.
    size: Size
    flip: bool


def _clips(raw: Path, folder: Path, pattern: Pattern, prescaled: bool) -> list[Clip]:
    """The frames and crops that framestore gives, in its order."""
    dataset, paths = pattern.dataset(raw, CROP), sorted(folder.iterdir())
    rows = fs.FrameStore(raw).table.to_pylist()
    plan = dataset.plan_batch(np.concatenate(pattern.batches(dataset)), BatchContext(0))
    clips = []
    for sample, _, video, frames in readers.stretches(plan):
        row = rows[video]
        window = CROP.window(row["height"], row["width"], plan.draws.item(sample, 0), 0)
        box = window.source if prescaled else _in_source(window.source, row)
        clips.append(Clip(paths[video], frames, box, window.size, window.flip))
    return clips


def _in_source(box: Box, row: Mapping[str, Any]) -> Box:
    """A box of a stored frame, in the frame of the file that it was scaled and cut from."""
    top, left = box.top - row["shift_y"], box.left - row["shift_x"]
    down, across = row["scale_y"], row["scale_x"]
    return Box(*map(round, (top / down, left / across, box.height / down, box.width / across)))


class _Clips(Dataset[Tensor]):
    def __init__(self, clips: list[Clip], decoder: peers.Decoder) -> None:
        self._clips, self._decoder = clips, decoder

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> Tensor:
        """The crop is torchvision's `resized_crop`, on uint8 with channels last: its fast path."""
        clip = self._clips[index]
        frames = torch.from_numpy(self._decoder(clip.path, None)(clip.frames))
        part = frames[:, *clip.box.slices].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(part, clip.size, mode="bilinear", antialias=True)
        pixels: Tensor = resized.permute(0, 2, 3, 1)
        return pixels.flip(2) if clip.flip else pixels


def _dataloader(decoder: peers.Decoder, clips: list[Clip]) -> Epoch:
    loader = DataLoader(_Clips(clips, decoder), ROWS, num_workers=CORES, persistent_workers=True)
    return lambda: (frames for frames in loader)


def _spdl_pipeline(clips: list[Clip]) -> Epoch:
    """FFmpeg's filters crop, before the frames become RGB."""
    from spdl import io
    from spdl.pipeline import PipelineBuilder

    def decode(clip: Clip) -> Any:
        (top, left, height, width), size = clip.box, clip.size
        filters = [
            f"crop={width}:{height}:{left}:{top}:exact=1",
            f"scale={size.width}:{size.height}:flags=bilinear",
            *["hflip"] * clip.flip,
            "format=rgb24",
        ]
        packets = io.demux_video(str(clip.path))
        frames = io.sample_decode_video(packets, list(clip.frames), filter_desc=",".join(filters))
        return io.to_torch(io.convert_frames(frames))

    def epoch() -> Generator[Any, None, None]:
        decoded = (
            PipelineBuilder()
            .add_source(clips)
            .pipe(decode, concurrency=CORES, output_order="input")
        )
        batches = decoded.aggregate(ROWS).pipe(default_collate).add_sink()
        pipeline = batches.build(num_threads=CORES + 1, max_failures=0)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch


def _entrants(work: Path) -> dict[str, Competitor]:
    def peer(folder: str, loaders: Mapping[str, Callable[[list[Clip]], Epoch]]) -> Competitor:
        def make(loader: Callable[[list[Clip]], Epoch], pattern: Pattern) -> Epoch:
            return loader(_clips(work / "raw", work / folder, pattern, folder != "videos"))

        return Competitor(work / folder, {n: partial(make, f) for n, f in loaders.items()}, CROP)

    def ours(store: Path) -> Competitor:
        make = partial(readers.loader, store, crop=CROP, num_workers=CORES)
        return Competitor(store, {"": make}, CROP)

    torchcodec = {
        mode: partial(_dataloader, partial(peers.torchcodec, seek_mode=mode, threads=1))
        for mode in competitors.SEEK_MODES
    }
    decord = partial(_dataloader, partial(peers.decord, threads=1))
    return {name: ours(work / codec) for name, codec in competitors.STORES.items()} | {
        competitors.TORCHCODEC: peer("videos", torchcodec),
        competitors.DECORD: peer("videos", {"": decord}),
        competitors.SPDL: peer("videos", {"": _spdl_pipeline}),
        competitors.SHORT_GOP: peer("short-gop", torchcodec),
        competitors.FOLDER: peer("frames", {"": partial(_dataloader, peers.jpeg_files)}),
    }


def run(work: Path, results: Mapping[str, throughput.Result], rounds: int) -> None:
    """Add to `results` the clips a second that each reader brings through the step."""
    step, turns = EagerStep(), {}

    def training(make: Callable[[Pattern], Epoch], pattern: Pattern) -> Epoch:
        batches = make(pattern)

        def epoch() -> Generator[Any, None, None]:
            for frames in batches():
                step(frames)
                yield frames

        return epoch

    for name, entrant in _entrants(work).items():
        measure.warm_page_cache(entrant.folder)
        best, decibels = throughput.best_setting(name, entrant, _PATTERN, work / "raw")
        measure.log(f"Checked {KIND}: {name}: {decibels:.1f} dB {best}")
        results[name].best[KIND] = best
        epoch = throughput.sized(partial(training, entrant.settings[best]), _PATTERN, CORES)
        turns[name] = partial(throughput.whole_passes, epoch)
    for name, speeds in measure.interleave(turns, rounds).items():
        results[name].warm[KIND] = speeds
        measure.log(f"Warm {KIND}: {name}: {format_rounds(speeds)} a second")
