"""Each reader feeds a training step with augmented clips, through the loader that its docs advise.

torchcodec and decord are read by a DataLoader's workers, and SPDL by a pipeline of threads. As in
a data set of any size, a file is opened for each clip.
"""

from collections.abc import Callable, Generator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision.transforms.v2 import functional

from benchmarks import competitors, measure, peers, readers, throughput
from benchmarks.competitors import Settings
from benchmarks.readers import CORES, CROP, ROWS, Epoch, Pattern
from benchmarks.step import EagerStep
from benchmarks.throughput import CLIPS, Rates
from framestore.common.shapes import Box, Size
from framestore.training.epoch import BatchContext

Recipe = Callable[[Tensor], Tensor]
OURS: dict[str, Any] = {"crop": CROP, "layout": "TCHW"}  # What gives the peers' frames.


class Clip(NamedTuple):
    """One sample, as a reader of files needs it."""

    path: Path
    frames: range
    box: Box  # In the file's own pixels.
    size: Size
    flip: bool


def clips_of(work: Path, pattern: Pattern) -> list[Clip]:
    """The frames and crops that framestore gives, in its order."""
    dataset, paths = pattern.dataset(work / "raw", crop=CROP), measure.files(work / "videos")
    rows = dataset.store.table.to_pylist()
    plan = dataset.plan_batch(np.concatenate(pattern.batches(dataset)), BatchContext(0))
    clips = []
    for sample, _, video, frames in readers.stretches(plan):
        row = rows[video]
        window = CROP.window(row["height"], row["width"], plan.draws.item(sample, 0), 0)
        box = _in_source(window.source, row)
        clips.append(Clip(paths[video], frames, box, window.size, window.flip))
    return clips


def _in_source(box: Box, row: Mapping[str, Any]) -> Box:
    """A box of a stored frame, in the frame of the file that it was scaled and cut from."""
    top, left = box.top - row["shift_y"], box.left - row["shift_x"]
    down, across = row["scale_y"], row["scale_x"]
    return Box(*map(round, (top / down, left / across, box.height / down, box.width / across)))


def cropped(decoder: peers.Decoder, clip: Clip) -> Tensor:
    """(T, 3, H, W), with colour last in memory, which is torchvision's fast path to resize."""
    frames = torch.from_numpy(decoder(clip.path, None)(clip.frames)).permute(0, 3, 1, 2)
    resized: Tensor = functional.resized_crop(frames, *clip.box, list(clip.size))
    return resized.flip(-1) if clip.flip else resized


class _Clips(Dataset[Tensor]):
    def __init__(self, clips: list[Clip], decoder: peers.Decoder, recipe: Recipe) -> None:
        self._clips, self._decoder, self._recipe = clips, decoder, recipe

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: int) -> Tensor:
        return self._recipe(cropped(self._decoder, self._clips[index]))


def _dataloader(decoder: peers.Decoder, recipe: Recipe, clips: list[Clip]) -> Epoch:
    dataset = _Clips(clips, decoder, recipe)
    loader = DataLoader(dataset, ROWS, num_workers=CORES, persistent_workers=True)
    return lambda: (frames for frames in loader)


def _spdl_pipeline(recipe: Recipe, clips: list[Clip]) -> Epoch:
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
        return recipe(io.to_torch(io.convert_frames(frames)).permute(0, 3, 1, 2))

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


def _entrants(work: Path, recipe: Recipe | None) -> dict[str, Settings]:
    def peer(loader: Callable[[Recipe, list[Clip]], Epoch], pattern: Pattern) -> Epoch:
        return loader(recipe or torch.nn.Identity(), clips_of(work, pattern))

    def in_dataloader(decoder: Callable[..., peers.Decode], **options: str) -> throughput.Make:
        return partial(peer, partial(_dataloader, partial(decoder, threads=1, **options)))

    ours: dict[str, Settings] = {
        name: {"": partial(readers.loader, work / codec, workers=CORES, transform=recipe, **OURS)}
        for name, codec in competitors.STORES.items()
    }
    modes = competitors.SEEK_MODES
    return ours | {
        competitors.TORCHCODEC: {m: in_dataloader(peers.torchcodec, seek_mode=m) for m in modes},
        competitors.DECORD: {"": in_dataloader(peers.decord)},
        competitors.SPDL: {"": partial(peer, _spdl_pipeline)},
    }


def rates(work: Path, recipes: Mapping[str, Recipe], rounds: int) -> dict[str, Rates]:
    """For each recipe, the clips a second that each reader brings through the step."""
    step, found = EagerStep(), {}

    def training(make: throughput.Make, pattern: Pattern) -> Epoch:
        batches = make(pattern)

        def epoch() -> Generator[Any, None, None]:
            for frames in batches():
                step(frames)
                yield frames

        return epoch

    best = {
        name: throughput.best_setting(name, settings, work / "raw", CLIPS, **OURS)
        for name, settings in _entrants(work, None).items()
    }
    for recipe_name, recipe in recipes.items():
        measure.log(f"Feeding a step: {recipe_name}")
        turns = {
            name: throughput.warmed(partial(training, settings[best[name]]), CLIPS)
            for name, settings in _entrants(work, recipe).items()
        }
        found[recipe_name] = measure.interleave(turns, rounds)
    return found
