"""A Loader's `dtype`, `mean` and `std`: a batch's pixels become (x / 255 - mean) / std."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from framestore.common.text import some
from framestore.errors import InputError, OptionError
from framestore.training.memory import Pool, map_leaves
from framestore.training.sample import Sample, SampleSpec, colour_axis

# By name: the layout of pixels, if it is known, and their axes in a sample, less any of views.
PixelFields = dict[str, tuple[str | None, int]]
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_CHUNK = 1 << 18  # Values that are converted at once on the CPU, to be scaled while in the cache.


def pixel_fields(sample: Any, spec: SampleSpec, collate_options: Mapping[str, Any]) -> PixelFields:
    """What a sample says is pixels. The Dataset's `spec` and `collate`'s options say more."""
    layout, given = collate_options.get("layout"), collate_options.get("kinds") or {}

    def names(spec: SampleSpec) -> Iterator[str]:
        return (name for name, kind in (*spec.kinds.items(), *given.items()) if kind == "pixels")

    found: PixelFields = {}
    for fields in _dicts(sample):
        own = fields.sample_spec if isinstance(fields, Sample) else spec
        for name in names(own):
            if hasattr(fields.get(name), "ndim"):
                entry = layout or own.layout, min(fields[name].ndim, 4)
                if found.setdefault(name, entry) != entry:  # Two stacked samples have this name.
                    found[name] = None, 4
    return dict.fromkeys(names(spec), (layout or spec.layout, 4)) | found


def _dicts(value: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _dicts(item)


class Normalizer:
    """Converts the fields that are pixels, wherever a batch has their names."""

    def __init__(self, dtype: Any, mean: Any, std: Any) -> None:
        self._dtype = torch.float32 if dtype is None else dtype
        if self._dtype not in _DTYPES:
            raise OptionError(
                f"dtype must be a floating type, such as torch.float32; got {dtype!r}."
            )
        mean, std = _three("mean", mean, 0), _three("std", std, 1)
        if min(std) <= 0:
            raise OptionError(f"std must be three numbers above 0; got {std}.")
        if max(mean) > 1:
            raise OptionError(
                f"mean is {mean}, but it is for pixels from 0 to 1. Divide it and std by 255."
            )
        self._terms = [(1 / (255 * s), -m / s) for m, s in zip(mean, std)]  # Scale and shift.
        self._on_device: dict[torch.device, Tensor] = {}

    def __call__(self, batch: Any, fields: PixelFields, pool: Pool) -> Any:
        found = []

        def convert(value: Any, name: Any) -> Any:
            if name not in fields or not isinstance(value, Tensor):
                return value
            found.append(name)
            return self._converted(
                name, value, self._channel_axis(name, value, *fields[name]), pool
            )

        batch = map_leaves(convert, batch)
        if not found:
            raise InputError(
                f"dtype, mean and std are for {some(map(repr, fields))}, but the batch has no such "
                'tensor. Keep that name, or pass collate kinds={NAME: "pixels"} for yours.'
            )
        return batch

    def _converted(self, name: str, pixels: Tensor, axis: int, pool: Pool) -> Tensor:
        if pixels.dtype != torch.uint8:
            raise InputError(
                f"dtype, mean and std are for uint8 pixels, but {name!r} is {pixels.dtype}. "
                "Convert it either in the transform or in the Loader."
            )
        scale, shift = self._constants(pixels.device)
        if pixels.is_cpu:
            out = pool.empty_like(pixels, self._dtype)
            _convert_in_chunks(pixels, axis, scale, shift, out)
            return out
        shape = -1, *[1] * (pixels.ndim - 1 - axis)
        out = torch.empty_like(pixels, dtype=self._dtype)
        return torch.addcmul(shift.view(shape), pixels, scale.view(shape), out=out)  # One kernel.

    def _constants(self, device: torch.device) -> Tensor:
        """(2, 3), or (2, 1) if the channels are treated alike. They are copied to a GPU once."""
        if device not in self._on_device:
            terms = self._terms if len(set(self._terms)) > 1 else self._terms[:1]
            dtype = torch.promote_types(self._dtype, torch.float32)
            self._on_device[device] = torch.tensor(list(zip(*terms)), dtype=dtype, device=device)
        return self._on_device[device]

    def _channel_axis(self, name: str, pixels: Tensor, layout: str | None, ndim: int) -> int:
        if len(set(self._terms)) == 1:
            return pixels.ndim - 1  # Any will do.
        axis = colour_axis(name, [pixels], layout, ndim)
        if pixels.shape[axis] != 3:
            raise InputError(
                f"mean and std need one axis of three channels, but {name!r} has the shape "
                f"{tuple(pixels.shape)}. Give the Dataset the layout that the batch has."
            )
        return pixels.ndim + axis


def _convert_in_chunks(
    pixels: Tensor, axis: int, scale: Tensor, shift: Tensor, out: Tensor
) -> None:
    """torch is quick only along a long last axis, so this goes through memory in rows."""
    if not out.numel():
        return
    order = sorted(range(out.ndim), key=lambda each: -out.stride()[each])
    pixels, out, axis = pixels.permute(order), out.permute(order), order.index(axis)
    if len(scale) == 1:
        row: tuple[int, ...] = (1,)
    elif axis < out.ndim - 1:  # A plane for each channel.
        row, scale, shift = (3, math.prod(out.shape[axis + 1 :])), scale[:, None], shift[:, None]
    else:
        width = out.shape[-2]
        row, scale, shift = (width * 3,), scale.repeat(width), shift.repeat(width)
    rows = max(_CHUNK // math.prod(row), 1)
    for source, target in zip(pixels.reshape(-1, *row).split(rows), out.view(-1, *row).split(rows)):
        torch.addcmul(shift, target.copy_(source), scale, out=target)


def _three(name: str, value: Any, default: float) -> list[float]:
    if value is None:
        return [default] * 3
    try:
        numbers = torch.as_tensor(value, dtype=torch.float64, device="cpu").flatten().tolist()
    except (TypeError, ValueError, RuntimeError):
        numbers = []
    if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
        raise OptionError(f"{name} must be three numbers, for red, green and blue; got {value!r}.")
    return numbers
