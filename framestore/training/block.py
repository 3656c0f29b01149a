"""What the reader reads, as tensors: a whole batch, or its samples."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from framestore.common.shapes import Ints
from framestore.store import window  # noqa: F401  Now, and not again in each forked worker.
from framestore.store.fields.field import Extent
from framestore.store.reader import Fetched, Reader
from framestore.training import marks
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
    extents: dict[str, list[Extent]]  # Of those in `single` that run with time at their own rate.
    marked: Collection[str]  # The fields that `collate` does not know by their names.

    @property
    def is_tight(self) -> bool:
        """Whether `collate` would keep every row and every slot."""
        lengths = self.length.tolist()
        return 0 not in lengths and self.timed["mask"][0].size in lengths

    def batch(self) -> Sample:
        """What `collate` would make of the `samples()` of a tight block."""
        fields = {**self.timed, **self.single}
        fields["length"] = self.timed["mask"].reshape(len(self.length), -1).sum(1)
        for name, extents in self.extents.items():
            fields[f"{name}_length"] = np.array([extent.real for extent in extents], np.int64)
        return {"frames": self.frames} | {name: _column(v) for name, v in fields.items()}

    def samples(self) -> list[Sample | None]:
        columns = {"frames": self.frames.unbind()} | {
            name: list(_column(values)) for name, values in (self.timed | self.single).items()
        }
        samples: list[Sample | None] = []
        for row, length in enumerate(self.length.tolist()):
            sample = {name: column[row] for name, column in columns.items()}
            if self.time_axis is not None and length < len(sample["mask"]):
                sample |= {name: sample[name][:length] for name in self.timed}
                sample["frames"] = sample["frames"].narrow(self.time_axis, 0, length)
            for name, extents in self.extents.items():
                sample[name] = sample[name][..., : extents[row].length]
            marks.attach(
                sample, {name: self._mark(name, row, sample[name]) for name in self.marked}
            )
            samples.append(sample if length else None)
        return samples

    def _mark(self, name: str, row: int, value: Any) -> marks.Mark:
        if name in self.extents:
            return marks.mark(marks.PACED, value, (*self.extents[name][row],))
        if name in self.timed:
            return marks.mark("time", value)
        return marks.mark("stack" if isinstance(value, Tensor) else "list", value)


def _column(values: NDArray[Any]) -> Any:
    return values.tolist() if values.dtype == object else torch.from_numpy(values)


def decode(
    reader: Reader,
    fetched: Fetched,
    pool: Pool,
    layout: str,
    time_axis: bool,
    marked: Collection[str],
) -> Block:
    """Decode straight into memory from `pool`. Without a `time_axis`, samples have one slot."""
    plan, sizes = fetched.batch.plan, fetched.batch.sizes
    frames, out = pool.bytes((*plan.frame.shape, *sizes[0].tolist(), 3))
    single = reader.decode(fetched, out)
    timed = {name: single.pop(name) for name, field in reader.fields.items() if field.timed}
    extents = {n: e for n, field in reader.fields.items() if (e := field.extents(fetched.batch))}
    if layout != "THWC":
        frames = frames.permute(0, *(1 + "THWC".index(axis) for axis in layout))
    axis = layout.index("T")
    if time_axis:
        return Block(frames, timed, single, plan.length, axis, extents, marked)
    timed = {name: values[:, 0] for name, values in timed.items()}
    return Block(frames.select(1 + axis, 0), timed, single, plan.length, None, extents, marked)
