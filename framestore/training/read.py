"""The one read path: from a Plan to pixels and fields, a batch at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framestore.checks import Ints
from framestore.errors import StoreError
from framestore.format import readahead
from framestore.format.index import NO_LABEL
from framestore.sampling.crops import Crop
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan
from framestore.store.framestore import FrameStore
from framestore.training import pixels
from framestore.training.memory import Pool

Sample = dict[str, Any]
LAYOUTS = ("THWC", "TCHW", "CTHW")


@dataclass(frozen=True)
class Block:
    """B samples, read into one padded batch, which can also be handed out sample by sample."""

    frames: Tensor  # (B, T, H, W, 3) permuted by the layout, perhaps without the T.
    timed: dict[str, NDArray[Any]]  # The other fields that are (B, T), or (B,) without the T.
    single: dict[str, NDArray[Any]]
    length: Ints
    time_axis: int | None  # In a sample's frames.

    @property
    def is_tight(self) -> bool:
        """Whether `collate` would keep every row and every slot."""
        lengths = self.length.tolist()
        return 0 not in lengths and self.timed["mask"][0].size in lengths

    def batch(self) -> Sample:
        """What `collate` would make of the `samples()` of a tight block."""
        fields = {**self.timed, **self.single}
        fields["length"] = self.timed["mask"].reshape(len(self.length), -1).sum(1)
        return {"frames": self.frames} | {k: torch.from_numpy(v) for k, v in fields.items()}

    def samples(self) -> list[Sample | None]:
        columns = {"frames": self.frames.unbind()} | {
            name: torch.from_numpy(values).unbind()
            for name, values in (self.timed | self.single).items()
        }
        samples: list[Sample | None] = []
        for row, length in enumerate(self.length.tolist()):
            sample = {name: column[row] for name, column in columns.items()}
            if self.time_axis is not None and length < len(sample["mask"]):
                sample |= {name: sample[name][:length] for name in self.timed}
                sample["frames"] = sample["frames"].narrow(self.time_axis, 0, length)
            samples.append(sample if length else None)
        return samples


@dataclass(frozen=True)
class Reader:
    """Reads the plans of one Dataset."""

    store: FrameStore
    crop: Crop | None
    layout: str
    time_axis: bool = True

    def sizes(self, videos: Ints) -> Ints:
        """(B, 2): the height and width that the frames of these videos are read at."""
        if self.crop:
            return np.array([self.crop.size]).repeat(len(videos), 0)
        index, ids = self.store.selection.snapshot.index, self.store.selection.ids[videos]
        return np.array([index.height[ids], index.width[ids]]).T.copy()

    def read(self, plan: Plan, indices: Ints, draws: Hashes, sizes: Ints, pool: Pool) -> Block:
        """Read samples of one frame size. `draws` decides the random crop of each slot."""
        chosen = self.store.selection
        frames, out = pool.bytes((*plan.frame.shape, *sizes[0].tolist(), 3))
        times = np.zeros(plan.frame.shape, np.float32)
        self._fill(plan, indices, draws, out, times)

        real = plan.frame >= 0
        number = np.where(real, plan.frame + chosen.first[plan.video], -1)
        timed: dict[str, NDArray[Any]] = {"mask": plan.mask, "frame": number, "time": times}
        single = {"index": indices.copy(), "size": sizes}
        if plan.reset is None:
            video = plan.video[:, 0]
            single |= {"video_id": chosen.ids[video], "label": chosen.labels[video]}
        else:
            timed["video_id"] = np.where(real, chosen.ids[plan.video], -1)
            timed["label"] = np.where(real, chosen.labels[plan.video], NO_LABEL)
            timed["reset"] = plan.reset
        if self.layout != "THWC":
            frames = frames.permute(0, *(1 + "THWC".index(axis) for axis in self.layout))
        axis = self.layout.index("T")
        if self.time_axis:
            return Block(frames, timed, single, plan.length, axis)
        timed = {name: values[:, 0] for name, values in timed.items()}
        return Block(frames.select(1 + axis, 0), timed, single, plan.length, None)

    def _fill(
        self, plan: Plan, indices: Ints, draws: Hashes, out: NDArray[Any], times: NDArray[Any]
    ) -> None:
        snapshot, chosen, crop = self.store.selection.snapshot, self.store.selection, self.crop
        copies, video, announce = [], 0, readahead.pays()
        try:
            # Ask for the whole batch before copying any of it, so that the disk has a queue.
            for row, slots, video, frames in plan.runs():
                if frames is None:
                    out[row, slots] = 0
                    continue
                shard, start = snapshot.locate(chosen.ids.item(video))
                start += chosen.first.item(video)
                frames = range(start + frames.start, start + frames.stop, frames.step)
                if announce:
                    shard.will_need(frames)
                copies.append((row, slots, video, shard, frames))
            for row, slots, video, shard, frames in copies:  # noqa: B007  The error names `video`.
                window = None
                if crop:
                    draw, view = draws.item(row, slots.start), indices.item(row) % crop.views
                    window = crop.window(shard.height, shard.width, draw, view)
                pixels.copy(shard, frames, window, out[row, slots])
                times[row, slots] = shard.times[frames.start : frames.stop : frames.step]
        except StoreError as error:
            raise StoreError(f"{self.store[video].key!r}: {error}") from error
