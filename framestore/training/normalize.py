"""A Loader's `dtype`, `mean` and `std`: a batch's pixels become (x / 255 - mean) / std."""

import math
from typing import Any

import torch
from torch import Tensor

from framestore.common.text import some
from framestore.errors import InputError, OptionError, warn_at_caller
from framestore.training import nesting
from framestore.training.memory import Pool, map_leaves

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_CHANNEL_AXIS = {"THWC": -1, "TCHW": -3, "CTHW": -4}
_CHUNK = 1 << 18  # Values that are converted at once on the CPU, to be scaled while in the cache.


class Normalizer:
    """Converts the outputs that are declared as pixels, wherever a batch has their names."""

    def __init__(self, dataset: Any, dtype: Any, mean: Any, std: Any) -> None:
        self._dtype = torch.float32 if dtype is None else dtype
        if self._dtype not in _DTYPES:
            raise OptionError(
                f"dtype must be a floating type, such as torch.float32; got {dtype!r}."
            )
        mean, std = _three("mean", mean, 0), _three("std", std, 1)
        if min(std) <= 0:
            raise OptionError(f"std must be three numbers above 0; got {std}.")
        if min(mean) > 1:
            warn_at_caller(f"mean is {mean}, but pixels are from 0 to 1. Divide it and std by 255.")
        self._terms = [(1 / (255 * s), -m / s) for m, s in zip(mean, std)]  # Scale and shift.
        self._on_device: dict[torch.device, Tensor] = {}
        leaves = list(nesting.leaves(dataset, stacks=True))
        self._layout = leaves[0].layout if leaves else "THWC"
        # By name: the axes that come before time, which are the batch's and any of views.
        self._leading = {
            name: 1 for leaf in leaves for name, kind in leaf.kinds.items() if kind == "pixels"
        }
        if not leaves:  # A wrapper hides them.
            self._leading = {"frames": 1}
        if not self._leading:
            raise OptionError(
                "dtype, mean and std are for pixels, but the dataset has none. Name a camera in "
                "its fields, or leave them out."
            )

    def __call__(self, batch: Any, pool: Pool) -> Any:
        found = []

        def convert(value: Any, name: Any) -> Any:
            if name not in self._leading or not isinstance(value, Tensor):
                return value
            found.append(name)
            return self._converted(name, value, pool)

        batch = map_leaves(convert, batch)
        if not found:
            raise InputError(
                f"dtype, mean and std are for {some(map(repr, self._leading))}, but the batch has "
                "no such tensor. Keep that name in the transform and collate_fn, or leave them out."
            )
        return batch

    def _converted(self, name: str, pixels: Tensor, pool: Pool) -> Tensor:
        if pixels.dtype != torch.uint8:
            raise InputError(
                f"dtype, mean and std are for uint8 pixels, but {name!r} is {pixels.dtype}. "
                "Convert it either in the transform or in the Loader."
            )
        axis, (scale, shift) = self._channel_axis(name, pixels), self._constants(pixels.device)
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

    def _channel_axis(self, name: str, pixels: Tensor) -> int:
        """A transform may have changed the layout, so the shape has the first word."""
        ndim = pixels.ndim
        if len(set(self._terms)) == 1:
            return ndim - 1  # Any will do.
        axes = [ndim + n for n in _CHANNEL_AXIS.values() if ndim >= -n and pixels.shape[n] == 3]
        # There are several in a batch of three, or a clip of three frames. Colour is stored last.
        axes = [axis for axis in axes if pixels.stride(axis) == 1] or axes
        axes = [axis for axis in axes if axis >= self._leading[name]] or axes
        axes = [axis for axis in axes if axis == ndim + _CHANNEL_AXIS[self._layout]] or axes
        if len(axes) != 1:
            raise InputError(
                f"mean and std need one axis of three channels, but {name!r} has the shape "
                f"{tuple(pixels.shape)}. Give the Dataset the layout that the batch has."
            )
        return axes[0]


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
