"""Samples to a batch: stack what is equal, and pad what is ragged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from framestore.common import checks
from framestore.common.text import some
from framestore.errors import InputError, OptionError
from framestore.format.index import NO_LABEL
from framestore.store.fields import FieldSpec, SoundExtent
from framestore.training import memory
from framestore.training.memory import Pool
from framestore.training.samples import (
    LAYOUTS,
    DecodedBatch,
    Sample,
    Samples,
    SampleSpec,
    sendable,
)

KINDS = ("stack", "list", "time")
# For samples whose specs were lost on the way.
_PADDING = {"frame": -1, "video_id": -1, "label": NO_LABEL}
_NEVER_TIMED = ("size", "index")


def collate(
    samples: Iterable[Any],
    *,
    length: int | None = None,
    pad_space: bool = False,
    layout: str = "THWC",
    kinds: Mapping[str, str] | None = None,
    transform: Callable[[Sample], Any] | None = None,
) -> Any:
    """Make a batch of samples: stack what is equal, and pad what is ragged in time.

    A field that a transform adds, and that `kinds` does not name, is guessed at. Numbers and arrays
    become tensors, and those as long as the sample are padded and truncated with it. Strings, and
    tensors that are ragged in another way, become lists. Samples that are not dicts go to torch's
    `default_collate`.

    Args:
        samples: A Dataset's samples. `None` is skipped.
        length: Pad and truncate time to this. By default it is padded to the longest sample.
        pad_space: Pad frames of different sizes at the bottom and right, rather than refuse them.
        layout: The Dataset's. A `Loader` passes it for you.
        kinds: How to batch a field, by its name: "stack" values of one shape, make a "list" of
            them, or pad and truncate them with "time".
        transform: Takes the batch, and returns what to give instead.

    Returns:
        The samples' fields with a first axis of B, so `frames` is uint8 (B, T, H, W, 3), and
        `length`: int64 (B,), each sample's real frames. With sound, `audio_length` counts the
        samples of it that go with those.

    Example:
        >>> videos = fs.VideoDataset(fs.FrameStore("videos.store"), crop=224)
        >>> batch = fs.collate([videos[0], videos[1]], length=30)
        >>> batch["frames"].shape, batch["length"].tolist()
        (torch.Size([2, 30, 224, 224, 3]), [30, 22])
    """
    checks.one_of("layout", layout, LAYOUTS)
    length = None if length is None else checks.integer("length", length)
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise OptionError(f'kinds must be a dict, such as {{"boxes": "list"}}; got {kinds!r}.')
    for name, kind in kinds.items():
        checks.one_of(f"The kind of {name!r}", kind, KINDS)
    if isinstance(samples, Mapping):
        raise InputError("collate takes a list of samples; got one sample. Pass [sample].")
    if isinstance(samples, DecodedBatch) and (length or kinds or not _is_complete(samples)):
        samples = Samples(samples.samples(), samples.sample_specs(), samples.pool, samples)
    if isinstance(samples, DecodedBatch):
        batch = _as_decoded(samples)
    else:
        batch = _of_samples(samples, length, pad_space, layout, kinds)
    return sendable(batch if transform is None else transform(batch))


def _is_complete(decoded: DecodedBatch) -> bool:
    """Whether every row is a sample, and all have one size."""
    pixels = (
        decoded.columns[name] for name, spec in decoded.specs.items() if spec.kind == "pixels"
    )
    return bool(decoded.slots.all()) and all(isinstance(column, Tensor) for column in pixels)


def _as_decoded(decoded: DecodedBatch) -> Sample:
    """The reader has stacked and padded it all, so only the lengths are lacking."""
    batch = dict(decoded.columns)
    if decoded.real is not None:
        batch["length"] = torch.from_numpy(decoded.real)
    for name, extents in decoded.sounds.items():
        batch[f"{name}_length"] = torch.tensor([extent.real for extent in extents], device="cpu")
    return batch


def _of_samples(
    samples: Iterable[Any],
    length: int | None,
    pad_space: bool,
    layout: str,
    kinds: Mapping[str, str],
) -> Any:
    present = [sample for sample in samples if sample is not None]
    if not present:
        raise InputError("There is no sample to collate. Pass at least one that is not None.")
    if isinstance(present[0], Mapping):
        read = samples if isinstance(samples, Samples) else Samples([], [], memory.COMMON)
        return _Collator(present, length, pad_space, layout, kinds, read).batch()
    if length is not None or pad_space or kinds:
        raise OptionError("kinds, length and pad_space need samples that are dicts. Keep them so.")
    try:
        return default_collate(present)
    except RuntimeError as error:
        raise InputError(f"Only samples that are dicts can be padded: {error}") from error


class _Collator:
    """Batches dicts: a field by its spec where that still holds, and otherwise by a guess."""

    def __init__(
        self,
        samples: list[Sample],
        length: int | None,
        pad_space: bool,
        layout: str,
        kinds: Mapping[str, str],
        read: Samples,
    ) -> None:
        self._samples, self._length, self._pad_space = samples, length, pad_space
        self._layout, self._kinds, self._read = layout, kinds, read
        self._specs = [read.spec_of(sample) for sample in samples]
        self._names: dict[str, None] = {}  # Of the fields so far, nested ones too.
        self._has_length = not all(spec and spec.length is None for spec in self._specs)
        self._has_mask = self._has_length and all(map(_has_time_mask, samples))
        self._times = self._lengths() if self._has_length else None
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
        candidates = [("frames", 4, self._layout.index("T"))]
        if self._has_mask:
            candidates.insert(0, ("mask", 1, 0))
        elif "mask" in self._samples[0]:
            candidates.insert(0, ("frame", 1, 0))
        for name, ndim, axis in candidates:
            shapes = [np.shape(sample[name]) for sample in self._samples if name in sample]
            if shapes:
                return [s[axis] for s in shapes] if all(len(s) == ndim for s in shapes) else None
        return None

    def batch(self) -> Sample:
        batch = self._fields(self._samples, self._specs, None)
        if unknown := self._kinds.keys() - self._names.keys():
            raise OptionError(
                f"kinds names {some(map(repr, unknown))}, but the samples have "
                f"{some(map(repr, self._names), 40)}."
            )
        if self._has_mask and isinstance(batch["mask"], Tensor):
            batch["length"] = batch["mask"].reshape(len(self._samples), -1).count_nonzero(1)
        elif self._times:
            lengths = self._times
            if "mask" in batch and not self._has_mask:  # A mask of the user's has replaced ours.
                each = zip(self._specs, self._times)
                lengths = [min(spec.length or time, time) if spec else time for spec, time in each]
            batch["length"] = torch.tensor(lengths).clamp(0, self._length)
        return batch

    def _fields(
        self, samples: list[Sample], specs: list[SampleSpec | None], outer: str | None
    ) -> Sample:
        """`outer` is the kind of the field that these dicts are the values of."""
        for sample in samples:
            if odd := sample.keys() ^ samples[0].keys():
                raise InputError(
                    f"Only some samples have {some(map(repr, odd))}. Give all the same fields."
                )
        self._names |= dict.fromkeys(samples[0])
        batch = {}
        for name in samples[0]:
            values = [sample[name] for sample in samples]
            spec = self._declared(name, values, specs)
            kind = self._kinds.get(name, spec.kind if spec else outer)
            if spec and spec.kind == "audio" and kind in ("audio", "time"):
                extents = [each.sounds[name] for each in specs if each]
                batch[name], batch[f"{name}_length"] = self._sound(name, values, extents)
                continue
            if name == "frames" and spec is None:
                spec = FieldSpec("pixels")
            if spec and spec.kind == "pixels" and kind in ("pixels", "time"):
                kind = None  # The layout says which axis is time, where two are as long.
            batch[name] = self._field(name, values, kind, spec)
        return batch

    def _declared(
        self, name: str, values: list[Any], specs: list[SampleSpec | None]
    ) -> FieldSpec | None:
        """The field's spec, unless users' code has given it another shape or type."""
        found = []
        for row, (value, spec) in enumerate(zip(values, specs)):
            if not spec or name not in spec.fields:
                return None
            if not _fits(value, name, spec, self._times[row] if self._times else None):
                return None
            found.append(spec.fields[name])
        if name == "label" and len({spec.shape for spec in found}) > 1:
            raise InputError(
                "This batch mixes single labels with lists of labels, or lists from different "
                "classes. Annotate all the datasets with lists and the same classes=, or none."
            )
        return found[0] if len({spec.kind for spec in found}) == 1 else None

    def _field(self, name: str, values: list[Any], kind: str | None, spec: FieldSpec | None) -> Any:
        if kind == "list":
            return values
        if all(isinstance(value, Mapping) for value in values):
            return self._fields(values, list(map(self._read.spec_of, values)), kind)
        if all(isinstance(value, Number | np.bool_) for value in values):
            return torch.from_numpy(np.array(values))
        if kind:  # Lists of numbers too, as a tokenizer gives.
            with suppress(ValueError):
                values = [v if isinstance(v, Tensor) else np.asarray(v) for v in values]
        if all(isinstance(v, np.ndarray) and v.dtype.kind in "biufc" for v in values):
            values = [torch.from_numpy(np.array(value)) for value in values]
        if all(isinstance(value, Tensor) and value.ndim == values[0].ndim for value in values):
            return self._tensors(name, values, kind, spec)
        if kind:
            raise _misfit(name, kind, "does not hold numbers of one shape")
        return values

    def _sound(self, name: str, tensors: list[Tensor], extents: list[SoundExtent]) -> list[Tensor]:
        """The batch, and how much of each row goes with real frames."""
        if len({tensor.shape[:-1] for tensor in tensors}) > 1:
            raise InputError(f"{name!r} differs in its channels. Build the stores alike.")
        room = [round(self._length * e.per_slot) if self._length else e.length for e in extents]
        kept = [tensor[..., :most] for tensor, most in zip(tensors, room)]
        real = [min(extent.real, most) for extent, most in zip(extents, room)]
        shape = [*tensors[0].shape[:-1], max(room)]
        return [_padded(kept, shape, 0, self._read.pool), torch.tensor(real, device="cpu")]

    def _is_time(self, tensors: list[Tensor], axis: int) -> bool:
        return [tensor.shape[axis] for tensor in tensors] == self._times

    def _declared_axes(self, name: str, tensors: list[Tensor], kind: str) -> str:
        """As `_axes`, with no guess. Beside time, `pad_space` may pad any axis."""
        ndim = tensors[0].ndim
        if kind == "stack" or self._times is None:
            return "." * ndim
        for axis in range(ndim):
            if self._is_time(tensors, axis):
                return ("H" * axis + "T").ljust(ndim, "H")
        raise _misfit(name, kind, f"has the shapes {_shapes(tensors)} for {self._times} frames")

    def _axes(self, name: str, tensors: list[Tensor], is_pixels: bool) -> str:
        """A letter for each axis: T for time, H and W for space, and any other for the rest."""
        ndim, times = tensors[0].ndim, self._times
        layouts = [self._layout, *LAYOUTS]
        if times is None:
            layouts = [layout.replace("T", "") for layout in layouts]
        is_time = partial(self._is_time, tensors)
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
        if pictures or (is_pixels and ndim == len(layouts[0])):
            return (coloured or pictures or layouts)[0]
        if name not in _NEVER_TIMED:
            ragged = times is not None and len(set(times)) > 1
            for axis in range(ndim if ragged else min(ndim, 1)):
                if is_time(axis):
                    is_mask = ndim == 3 and not axis
                    return "THW" if is_mask else ("." * axis + "T").ljust(ndim, ".")
        return "." * ndim

    def _tensors(
        self, name: str, tensors: list[Tensor], kind: str | None, spec: FieldSpec | None
    ) -> Any:
        first, is_pixels = tensors[0], bool(spec and spec.kind == "pixels")
        equal = all(tensor.shape == first.shape for tensor in tensors)
        shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors))]
        if not equal or self._length is not None:
            if kind:
                axes = self._declared_axes(name, tensors, kind)
            elif spec and is_pixels and spec.shape and first.ndim == 5:  # A list of views.
                axes = "." + self._axes(name, [tensor[0] for tensor in tensors], is_pixels)
            else:
                axes = self._axes(name, tensors, is_pixels)
            for axis, letter in enumerate(axes):
                if letter == "T":
                    shape[axis] = self._length or shape[axis]
                elif any(tensor.shape[axis] != shape[axis] for tensor in tensors):
                    if letter in "HW" and self._pad_space:
                        continue
                    if kind:
                        raise _misfit(name, kind, f"has the shapes {_shapes(tensors)}")
                    if not is_pixels:
                        return tensors  # Boxes or tokens, say: ragged, but not in time.
                    raise InputError(
                        f"The frames of this batch differ in size: {_shapes(tensors)}.\n"
                        "Give the dataset a crop, batch with BucketSampler, or pass pad_space=True."
                    )
        if (whole := self._read.stacked(name, tensors, shape)) is not None:
            return whole
        if equal and shape == list(first.shape) and (first.ndim < 3 or not first.is_cpu):
            return torch.stack(tensors)
        fill = spec.padding if spec else _PADDING.get(name, 0)
        return _padded(tensors, shape, fill, self._read.pool)


def _fits(value: Any, name: str, sample: SampleSpec, slots: int | None) -> bool:
    """Whether a value is still what the sample's spec declares."""
    spec = sample.fields[name]
    if spec.kind == "list":
        return type(value).__name__ in spec.types
    if not isinstance(value, Tensor):
        return False
    if spec.kind == "audio":
        return value.shape[-1:] == (sample.sounds[name].length,)
    if spec.kind == "time":
        return value.shape == (slots, *spec.shape)
    return spec.kind == "pixels" or value.shape == spec.shape


def _has_time_mask(sample: Sample) -> bool:
    """Whether its `mask` runs along time. VideoMAE's code, for one, calls its tube mask that."""
    if "mask" not in sample or len(mask := np.shape(sample["mask"])) > 1:
        return False
    if not mask or "frame" not in sample or np.shape(sample["frame"]) == mask:
        return True
    frames = np.shape(sample.get("frames", ()))
    return len(frames) == 4 and mask[0] in frames[:2]


def _shapes(tensors: list[Tensor]) -> str:
    return some(dict.fromkeys(str(tuple(tensor.shape)) for tensor in tensors))


def _misfit(name: str, kind: str, fault: str) -> InputError:
    return InputError(
        f"{name!r} is of the kind {kind!r}, but {fault}. Change it in the transform, or pass "
        f"collate kinds={ {name: 'list'} }."
    )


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
