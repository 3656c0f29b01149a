"""Samples to a batch: stack what is equal, and pad what is ragged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from framestore import checks
from framestore.errors import InputError, OptionError
from framestore.format.index import NO_LABEL
from framestore.text import some
from framestore.training import memory
from framestore.training.block import LAYOUTS, Sample
from framestore.training.memory import Pool

PADDING = {"frame": -1, "video_id": -1, "label": NO_LABEL}
_NEVER_TIMED = ("size", "index")


class Samples(list[Any]):
    """Samples as we read them, and the pool that their batch should come from.

    If their frames are the rows of `whole`, `collate` need not copy them.
    """

    def __init__(self, samples: Iterable[Any], pool: Pool, whole: Tensor | None = None) -> None:
        super().__init__(map(memory.sendable, samples))
        self.pool, self._whole = pool, whole
        self._rows = [] if whole is None else [sample and sample["frames"] for sample in self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def stacked(self, frames: list[Tensor], shape: list[int]) -> Tensor | None:
        """The batch, if it has this shape and `frames` are still its rows."""
        same = list(map(id, frames)) == list(map(id, self._rows))
        whole = self._whole
        return whole if same and whole is not None and list(whole.shape[1:]) == shape else None


def collate(
    samples: Iterable[Any],
    *,
    length: int | None = None,
    pad_space: bool = False,
    layout: str = "THWC",
    transform: Callable[[Sample], Any] | None = None,
) -> Any:
    """Make a batch of samples: stack what is equal, and pad what is ragged in time.

    Of the fields that a transform adds, numbers and arrays become tensors, and those as long as
    the sample are padded and truncated with it. Strings, and tensors that are ragged in another
    way, become lists. Samples that are not dicts go to torch's `default_collate`.

    Args:
        samples: A Dataset's samples. `None` is skipped.
        length: Pad and truncate time to this. By default it is padded to the longest sample.
        pad_space: Pad frames of different sizes at the bottom and right, rather than refuse them.
        layout: The Dataset's. A `Loader` passes it for you.
        transform: Takes the batch, and returns what to give instead.

    Returns:
        The samples' fields with a first axis of B, so `frames` is uint8 (B, T, H, W, 3), and
        `length`: int64 (B,), each sample's real frames.

    Example:
        >>> videos = fs.VideoDataset(fs.FrameStore("videos.store"), crop=224)
        >>> batch = fs.collate([videos[0], videos[1]], length=30)
        >>> batch["frames"].shape, batch["length"].tolist()
        (torch.Size([2, 30, 224, 224, 3]), [30, 22])
    """
    checks.one_of("layout", layout, LAYOUTS)
    length = None if length is None else checks.whole("length", length)
    if isinstance(samples, Mapping):
        raise InputError("collate takes a list of samples; got one sample. Pass [sample].")
    present = [sample for sample in samples if sample is not None]
    if not present:
        raise InputError("There is no sample to collate. Pass at least one that is not None.")
    if isinstance(present[0], Mapping):
        read = samples if isinstance(samples, Samples) else Samples([], memory.COMMON)
        batch = _Batch(present, length, pad_space, layout, read).make()
    elif length is not None or pad_space:
        raise OptionError("length and pad_space need samples that are dicts. Keep them so.")
    else:
        try:
            batch = default_collate(present)
        except RuntimeError as error:
            raise InputError(f"Only samples that are dicts can be padded: {error}") from error
    return memory.sendable(batch if transform is None else transform(batch))


class _Batch:
    def __init__(
        self,
        samples: list[Sample],
        length: int | None,
        pad_space: bool,
        layout: str,
        read: Samples,
    ) -> None:
        self._samples, self._length, self._pad_space = samples, length, pad_space
        self._layout, self._read = layout, read
        self._times = self._lengths()
        if length is not None and self._times is None:
            raise OptionError(
                f"length={length} needs samples with a time axis. Give the dataset a clip_len."
            )
        if self._times and (length or len(set(self._times)) > 1):
            for sample, time in zip(samples, self._times):
                if len(shape := np.shape(sample.get("frames", ()))) == 4 and time not in shape:
                    raise InputError(
                        f"A sample has frames of shape {tuple(shape)} and a mask of {time}. A "
                        "transform that changes time must change mask, frame and time alike."
                    )

    def _lengths(self) -> list[int] | None:
        """The slots of each sample in time, or None where samples are single frames."""
        for name, ndim, axis in (("mask", 1, 0), ("frames", 4, self._layout.index("T"))):
            shapes = [np.shape(sample[name]) for sample in self._samples if name in sample]
            if shapes:
                return [s[axis] for s in shapes] if all(len(s) == ndim for s in shapes) else None
        return None

    def make(self) -> Sample:
        batch: Sample = self._field("", self._samples)
        count = len(self._samples)
        if isinstance(batch.get("mask"), Tensor) and batch["mask"].ndim <= 2:
            batch["length"] = batch["mask"].reshape(count, -1).count_nonzero(1)
        elif self._times:
            batch["length"] = torch.tensor(self._times).clamp(0, self._length)
        return batch

    def _field(self, name: str, values: list[Any]) -> Any:
        if all(isinstance(value, Mapping) for value in values):
            for value in values:
                if odd := value.keys() ^ values[0].keys():
                    raise InputError(
                        f"Only some samples have {some(map(repr, odd))}. Give all the same fields."
                    )
            return {key: self._field(key, [value[key] for value in values]) for key in values[0]}
        if all(isinstance(value, Number | np.bool_) for value in values):
            return torch.from_numpy(np.array(values))
        if all(isinstance(v, np.ndarray) and v.dtype.kind in "biufc" for v in values):
            values = [torch.from_numpy(np.array(value)) for value in values]
        if all(isinstance(value, Tensor) and value.ndim == values[0].ndim for value in values):
            return self._tensors(name, values)
        return values

    def _axes(self, name: str, tensors: list[Tensor]) -> str:
        """A letter for each axis: T for time, H and W for space, and any other for the rest."""
        ndim, times = tensors[0].ndim, self._times
        layouts = [self._layout, *LAYOUTS]
        if times is None:
            layouts = [layout.replace("T", "") for layout in layouts]

        def is_time(axis: int) -> bool:
            return [tensor.shape[axis] for tensor in tensors] == times

        # A transform may have changed the layout, so the shapes have the last word.
        pictures = [
            layout
            for layout in layouts
            if len(layout) == ndim and (times is None or is_time(layout.index("T")))
        ]
        coloured = [p for p in pictures if all(t.shape[p.index("C")] in (1, 3) for t in tensors)]
        if self._length and len(coloured) > 1 and self._layout not in coloured:
            raise InputError(
                f"{name!r} of shape {tuple(tensors[0].shape)} could be {' or '.join(coloured)}. "
                "Pass collate the layout."
            )
        if pictures or (name == "frames" and ndim == len(layouts[0])):
            return (coloured or pictures or layouts)[0]
        if name not in _NEVER_TIMED:
            ragged = times is not None and len(set(times)) > 1
            for axis in range(ndim if ragged else min(ndim, 1)):
                if is_time(axis):
                    is_mask = ndim == 3 and not axis
                    return "THW" if is_mask else ("." * axis + "T").ljust(ndim, ".")
        return "." * ndim

    def _tensors(self, name: str, tensors: list[Tensor]) -> Tensor | list[Tensor]:
        first = tensors[0]
        equal = all(tensor.shape == first.shape for tensor in tensors)
        shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors))]
        if not equal or self._length is not None:
            for axis, letter in enumerate(self._axes(name, tensors)):
                if letter == "T":
                    shape[axis] = self._length or shape[axis]
                elif any(tensor.shape[axis] != shape[axis] for tensor in tensors):
                    if letter in "HW" and self._pad_space:
                        continue
                    if name != "frames":
                        return tensors  # Boxes or tokens, say: ragged, but not in time.
                    raise InputError(
                        "The frames of this batch differ in size: "
                        f"{some(dict.fromkeys(str(tuple(t.shape)) for t in tensors))}.\n"
                        "Give the dataset a crop, batch with BucketSampler, or pass pad_space=True."
                    )
        if name == "frames" and (whole := self._read.stacked(tensors, shape)) is not None:
            return whole
        if equal and shape == list(first.shape) and (first.ndim < 3 or not first.is_cpu):
            return torch.stack(tensors)
        return _padded(tensors, shape, PADDING.get(name, 0), self._read.pool)


def _padded(tensors: Sequence[Tensor], shape: list[int], fill: int, pool: Pool) -> Tensor:
    first = tensors[0]
    dtype = first.dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    # Keep the samples' order in memory: a real transpose runs at a third of the speed.
    order = sorted(range(first.ndim), key=lambda axis: -first.stride()[axis])
    stored = [len(tensors), *(shape[axis] for axis in order)]
    out = pool.empty(stored, dtype) if first.is_cpu else first.new_empty(stored, dtype=dtype)
    out = out.permute(0, *(1 + order.index(axis) for axis in range(first.ndim)))
    for row, tensor in enumerate(tensors):
        kept = tuple(slice(min(a, b)) for a, b in zip(tensor.shape, shape))
        out[row][kept] = tensor[kept]
        for axis, part in enumerate(kept):
            if part.stop < shape[axis]:
                out[row].narrow(axis, part.stop, shape[axis] - part.stop).fill_(fill)
    return out
