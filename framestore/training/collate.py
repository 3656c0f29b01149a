"""Samples to a batch: stack what is equal, and pad what is ragged."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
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
from framestore.store.audio import Extent
from framestore.training import memory
from framestore.training.sample import (
    LAYOUTS,
    Sample,
    colour_axis,
    sendable,
    spec_of,
    unknown_layout,
    user_code,
)

KINDS = ("stack", "list", "time", "pixels")
_PADDING = {"frame": -1, "video_id": -1, "label": NO_LABEL}  # Of integers. All else gets zeros.
_MOST_CHANNELS = 8  # Of stored sound.


def collate(
    samples: Iterable[Any],
    *,
    length: int | None = None,
    pad_space: bool = False,
    layout: str | None = None,
    kinds: Mapping[str, str] | None = None,
    transform: Callable[[dict[str, Any]], Any] | None = None,
) -> Any:
    """Make a batch of samples: stack what is equal, and pad what is ragged in time.

    A sample knows the kinds of the Dataset's fields. An array that your code adds runs along time
    if its first axis is as long as each sample. Otherwise it is stacked, or refused if its shapes
    differ. Numbers become a tensor, and text and other objects a list. Samples that are not dicts
    go to torch's `default_collate`.

    Args:
        samples: A Dataset's samples. `None` is skipped.
        length: Pad and truncate time to this. By default it is padded to the longest sample.
        pad_space: Pad frames of different sizes at the bottom and right, rather than refuse them.
        layout: Of the frames. By default the samples' own, or "THWC" for a dict that has none.
        kinds: How to batch a field, by its name: "stack" values of one shape, make a "list" of
            them, pad and truncate them with "time", or treat them as "pixels", like `frames`.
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
    layout = None if layout is None else checks.one_of("layout", layout, LAYOUTS)
    length = None if length is None else checks.integer("length", length)
    if not isinstance(kinds := {} if kinds is None else kinds, Mapping):
        raise OptionError(f'kinds must be a dict, such as {{"boxes": "list"}}; got {kinds!r}.')
    for name, kind in kinds.items():
        checks.one_of(f"The kind of {name!r}", kind, KINDS)
    if isinstance(samples, Mapping):
        raise InputError("collate takes a list of samples; got one sample. Pass [sample].")
    present = [sample for sample in samples if sample is not None]
    if not present:
        raise InputError("There is no sample to collate. Pass at least one that is not None.")
    if isinstance(present[0], Mapping):
        batch = _Collator(present, length, pad_space, layout, kinds).batch()
        _check_options_were_used(batch, length, kinds)
    elif length is not None or pad_space or kinds:
        raise OptionError("kinds, length and pad_space need samples that are dicts. Keep them so.")
    else:
        try:
            batch = default_collate(present)
        except RuntimeError as error:
            raise InputError(f"Only samples that are dicts can be padded: {error}") from error
    with user_code(()):
        return sendable(batch if transform is None else transform(batch))


class _Collator:
    """Batches dicts, a field at a time."""

    def __init__(
        self,
        samples: list[Any],
        length: int | None,
        pad_space: bool,
        layout: str | None,
        kinds: Mapping[str, str],
    ) -> None:
        self._samples, self._length, self._pad_space = samples, length, pad_space
        self._kinds = kinds
        self._uncopied: set[int] = set()  # The addresses of fields that keep their decoded memory.
        self._specs = [spec_of(sample) for sample in samples]
        layouts = sorted({layout or spec.layout or "" for spec in self._specs} - {""})
        if len(layouts) > 1:
            raise OptionError(f"These samples have the layouts {' and '.join(layouts)}. Use one.")
        self._layout = layouts[0] if layouts else None
        _check_names(samples)
        self._slots = None if self._specs[0].is_step else self._count_slots()
        self._pads_time = bool(self._slots and (length or len(set(self._slots)) > 1))

    def _shapes_of(self, name: str) -> list[tuple[int, ...]]:
        values = (sample.get(name) for sample in self._samples)
        return [tuple(value.shape) for value in values if isinstance(value, Tensor | np.ndarray)]

    def _count_slots(self) -> list[int] | None:
        """Each sample's length in time, filler included. None for single frames."""
        frame, mask = self._shapes_of("frame"), self._shapes_of("mask")
        given = (n for n, kind in self._kinds.items() if kind == "pixels" and self._shapes_of(n))
        name = "frames" if "frames" in self._samples[0] else next(given, "frames")
        frames = self._shapes_of(name)
        # Users' code may have dropped these two, or have put its own `mask` in place of ours.
        if frames and len(frames[0]) == 4 and (not frame or mask not in ([], frame)):
            pixels = [sample[name] for sample in self._samples]
            if not isinstance(pixels[0], Tensor):
                pixels = [torch.empty(shape, device="meta") for shape in frames]
            axis = _time_axis(name, pixels, self._layout or "THWC")
            return [shape[axis] for shape in frames]
        shapes = frame or mask
        return [shape[0] for shape in shapes] if shapes and len(shapes[0]) == 1 else None

    def batch(self) -> dict[str, Any]:
        batch, slots = self._fields(self._samples, self._kinds), self._slots
        of_slots = [(count,) for count in slots] if slots else [()] * len(self._samples)
        has_mask = isinstance(batch.get("mask"), Tensor) and self._shapes_of("mask") == of_slots
        if has_mask and not self._specs[0].is_step and (slots or not self._length):
            batch["length"] = batch["mask"].reshape(len(self._samples), -1).count_nonzero(1)
        elif slots:
            real = [min(spec.length or count, count) for spec, count in zip(self._specs, slots)]
            batch["length"] = torch.tensor(real, device="cpu").clamp(0, self._length)
        return batch

    def _fields(self, samples: list[Any], kinds: Mapping[str, str]) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for name in samples[0]:
            values = [sample[name] for sample in samples]
            given, kind = kinds.get(name), self._specs[0].kinds.get(name)
            if given and not (given == "time" and kind in ("pixels", "audio")):
                kind = given
            if kind == "list" and (given or not isinstance(values[0], Tensor)):
                batch[name] = values
            elif all(isinstance(value, Mapping) for value in values):
                inherited = dict.fromkeys(values[0], given) if given else {}
                batch[name] = self._nested(values, {**inherited, **kinds})
            elif all(isinstance(value, Number | np.bool_) for value in values):
                batch[name] = torch.from_numpy(np.array(values))
            elif not (tensors := _as_tensors(values, lists_too=bool(given))):
                if given:
                    raise _misfit(name, given, "does not hold numbers of one shape")
                batch[name] = values
            elif kind == "audio" and (extents := self._extents(tensors)):
                batch[name], batch[f"{name}_length"] = self._sound(name, tensors, extents)
            else:
                batch[name] = self._tensors(name, tensors, kind, given)
        return batch

    def _nested(self, values: list[Any], kinds: Mapping[str, str]) -> dict[str, Any]:
        """A dict in a sample shares its time, unless it is a sample itself."""
        if self._slots and not isinstance(values[0], Sample):
            _check_names(values)
            return self._fields(values, kinds)
        layout = None if isinstance(values[0], Sample) and self._specs[0].layout else self._layout
        return _Collator(values, self._length, self._pad_space, layout, kinds).batch()

    def _tensors(
        self, name: str, tensors: list[Tensor], kind: str | None, given: str | None
    ) -> Tensor:
        if len({tensor.ndim for tensor in tensors}) > 1:
            raise _ragged(name, tensors, kind, given)
        shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors))]
        ragged = [n for n, size in enumerate(shape) if any(t.shape[n] != size for t in tensors)]
        time = self._axis_to_pad(name, tensors, kind, given) if ragged or self._pads_time else None
        may_pad_space = self._pad_space and (time is not None or kind == "pixels")
        if any(axis != time for axis in ragged) and not may_pad_space:
            raise _ragged(name, tensors, kind, given)
        if time is not None and self._length:
            shape[time] = self._length
        first = tensors[0]
        whole = _as_decoded(tensors, shape) if kind == "pixels" else None
        if whole is not None and whole.data_ptr() not in self._uncopied:
            self._uncopied.add(whole.data_ptr())
            return whole
        if not ragged and shape == list(first.shape) and (first.ndim < 3 or not first.is_cpu):
            return torch.stack(tensors)
        return _padded(tensors, shape, 0 if first.is_floating_point() else _PADDING.get(name, 0))

    def _axis_to_pad(
        self, name: str, tensors: list[Tensor], kind: str | None, given: str | None
    ) -> int | None:
        """The axis that runs along time, if one does."""
        if not self._slots or kind == "stack":
            return None
        first, lengths = tensors[0], [list(sizes) for sizes in zip(*(t.shape for t in tensors))]
        if kind == "pixels" and first.ndim >= 4:
            if not self._pads_time:
                return None
            if self._layout is None and colour_axis(name, tensors, None) != -1:
                raise unknown_layout(name, first)
            axis = first.ndim + _time_axis(name, tensors, self._layout)
            if lengths[axis] != self._slots:
                raise InputError(
                    f"{name!r} has the shapes {_shapes(tensors)}, for a mask of "
                    f"{some(map(str, self._slots))}. A transform that changes time must change "
                    "mask, frame and time alike. After one that changes the layout, pass layout=."
                )
            return axis
        if given != "time":
            return 0 if lengths[:1] == [self._slots] else None
        if self._slots not in lengths:
            fault = f"has the shapes {_shapes(tensors)} for {self._slots} frames"
            raise _misfit(name, given, fault)
        return lengths.index(self._slots)

    def _extents(self, tensors: list[Tensor]) -> list[Extent] | None:
        """None where a transform has made something else of the sound, such as a spectrogram."""
        extents = []
        for row, (sound, spec) in enumerate(zip(tensors, self._specs)):
            if spec.sound and sound.shape[-1:] == spec.sound[:1]:
                extents.append(spec.sound)
            elif spec.sound or not self._slots or sound.ndim != 2 or len(sound) > _MOST_CHANNELS:
                return None
            else:  # The dict was made anew. Its sound lasts as long as its slots.
                per_slot = sound.shape[1] / self._slots[row]
                real = int(self._samples[row].get("mask", np.ones(self._slots[row])).sum())
                extents.append((sound.shape[1], round(real * per_slot), per_slot))
        return extents

    def _sound(self, name: str, tensors: list[Tensor], extents: list[Extent]) -> list[Tensor]:
        """The batch, and how much of each row goes with real frames."""
        if len({tensor.shape[:-1] for tensor in tensors}) > 1:
            raise InputError(f"{name!r} differs in its channels. Build the stores alike.")
        kept, real, longest = [], [], 0
        for tensor, (length, real_length, per_slot) in zip(tensors, extents):
            room = round(self._length * per_slot) if self._length else length
            kept.append(tensor[..., :room])
            real.append(min(real_length, room, length))
            longest = max(longest, room)
        return [_padded(kept, [*kept[0].shape[:-1], longest], 0), torch.tensor(real, device="cpu")]


def _time_axis(name: str, pixels: list[Tensor], layout: str | None) -> int:
    return -3 if colour_axis(name, pixels, layout) == -4 else -4


def _as_tensors(values: list[Any], lists_too: bool) -> list[Tensor] | None:
    """If all are arrays of numbers. Lists of numbers are what a tokenizer gives."""
    if all(isinstance(value, Tensor) for value in values):
        return values
    if lists_too:
        with suppress(ValueError):
            values = [np.asarray(value) for value in values]
    if all(isinstance(value, np.ndarray) and value.dtype.kind in "biufc" for value in values):
        return [torch.from_numpy(np.array(value)) for value in values]
    return None


def _as_decoded(tensors: list[Tensor], shape: list[int]) -> Tensor | None:
    """The batch with no copy, if these are still the rows of the buffer that they came in."""
    first, size = tensors[0], math.prod(shape)
    if len(tensors) < 2 or first.dtype != torch.uint8 or not first.is_cpu:
        return None
    storage = first.untyped_storage()
    if storage.nbytes() != len(tensors) * size:
        return None
    for row, tensor in enumerate(tensors):
        if (
            tensor.data_ptr() != storage.data_ptr() + row * size
            or tensor.stride() != first.stride()
        ):
            return None
    if 1 + sum((length - 1) * stride for length, stride in zip(shape, first.stride())) != size:
        return None
    whole = first.as_strided([len(tensors), *shape], [size, *first.stride()])
    is_padded_with_zeros = not any(
        padding.numpy().any()
        for row, each in zip(whole, tensors)
        for padding in _padding(row, each)
    )
    return whole if is_padded_with_zeros else None


def _padded(tensors: list[Tensor], shape: list[int], fill: int) -> Tensor:
    first = tensors[0]
    dtype = first.dtype
    for tensor in tensors:
        dtype = torch.promote_types(dtype, tensor.dtype)
    # Keep the samples' order in memory: a real transpose runs at a third of the speed.
    order = sorted(range(first.ndim), key=lambda axis: -first.stride()[axis])
    stored = [len(tensors), *(shape[axis] for axis in order)]
    pool = memory.current_pool()
    out = pool.empty(stored, dtype) if first.is_cpu else first.new_empty(stored, dtype=dtype)
    out = out.permute(0, *(1 + order.index(axis) for axis in range(first.ndim)))
    for row, tensor in enumerate(tensors):
        kept = tuple(slice(min(a, b)) for a, b in zip(tensor.shape, shape))
        out[row][kept] = tensor[kept]
        for padding in _padding(out[row], tensor):
            padding.fill_(fill)
    return out


def _padding(row: Tensor, tensor: Tensor) -> Iterator[Tensor]:
    """The parts of a batch's row that `tensor` does not cover."""
    for axis, (room, used) in enumerate(zip(row.shape, tensor.shape)):
        if used < room:
            yield row.narrow(axis, used, room - used)


def _check_names(samples: list[Any]) -> None:
    for sample in samples:
        if odd := sample.keys() ^ samples[0].keys():
            raise InputError(
                f"Only some samples have {some(map(repr, odd))}. Give all the same fields or, for "
                'a dict within a sample, pass collate kinds={NAME: "list"}.'
            )


def _check_options_were_used(
    batch: dict[str, Any], length: int | None, kinds: Mapping[str, str]
) -> None:
    names = dict.fromkeys(_names(batch))
    if length and "length" not in names:
        raise OptionError(
            f"length={length} needs samples with a time axis. Give the dataset a clip_len."
        )
    if unknown := kinds.keys() - names.keys():
        raise OptionError(
            f"kinds names {some(map(repr, unknown))}, but the samples have "
            f"{some(map(repr, names), 40)}."
        )


def _names(batch: dict[str, Any]) -> Iterator[str]:
    for name, value in batch.items():
        yield name
        if isinstance(value, dict):
            yield from _names(value)


def _shapes(tensors: list[Tensor]) -> str:
    return some(dict.fromkeys(str(tuple(tensor.shape)) for tensor in tensors))


def _ragged(name: str, tensors: list[Tensor], kind: str | None, given: str | None) -> InputError:
    if kind == "pixels":
        return InputError(
            f"The frames of this batch differ in size: {_shapes(tensors)}.\n"
            "Give the dataset a crop, batch with BucketSampler, or pass pad_space=True."
        )
    if given:
        return _misfit(name, given, f"has the shapes {_shapes(tensors)}")
    if name == "label" and all(tensor.ndim < 2 for tensor in tensors):
        return InputError(
            "This batch mixes single labels with lists of labels, or lists from different "
            "classes. Annotate all the datasets with lists and the same classes=, or none."
        )
    return InputError(
        f"{name!r} cannot be stacked: it has the shapes {_shapes(tensors)}. Say how to batch it, "
        f"as in collate_fn=partial(fs.collate, kinds={ {name: 'list'} }). "
        "Frames are 'pixels', and what else runs along time is 'time'."
    )


def _misfit(name: str, kind: str, fault: str) -> InputError:
    return InputError(
        f"{name!r} is of the kind {kind!r}, but {fault}. Change it in the transform, or pass "
        f"collate kinds={ {name: 'list'} }."
    )
