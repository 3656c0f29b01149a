"""Our type of tensor, and the kernels that torchvision's v2 transforms run for it.

A kernel takes contiguous uint8 (T, H, W, 3) and the functional's arguments. It returns a new array,
or None to leave these arguments to torchvision, which also refuses the wrong ones.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional

from framestore.common.shapes import Pixels
from framestore.training import colour_kernels, warp_kernels

Kernel = Callable[..., Pixels | None]
KERNELS: dict[str, Kernel] = {
    "adjust_brightness": colour_kernels.brightness,
    "adjust_contrast": colour_kernels.contrast,
    "adjust_hue": colour_kernels.hue,
    "adjust_saturation": colour_kernels.saturation,
    "adjust_sharpness": colour_kernels.sharpness,
    "autocontrast": colour_kernels.autocontrast,
    "equalize": colour_kernels.equalize,
    "gaussian_blur": colour_kernels.gaussian_blur,
    "rgb_to_grayscale": colour_kernels.grayscale,
    "solarize": colour_kernels.solarize,
    "affine": warp_kernels.affine,
    "horizontal_flip": warp_kernels.horizontal_flip,
    "rotate": warp_kernels.rotate,
}


class Frames(tv_tensors.Video):  # type: ignore[misc]
    """As a Video, it gets one draw for all its frames, and torchvision's kernel for the rest."""


TYPES: tuple[type[Tensor], ...] = Frames, tv_tensors.Video, tv_tensors.Image, Tensor


def _register(name: str, kernel: Kernel | None) -> None:
    theirs = getattr(functional, name)

    def run(frames: Tensor, *args: Any, **options: Any) -> Tensor:
        plain, pixels = frames.as_subclass(Tensor), None
        if kernel and _is_rgb_bytes(plain):
            clip = plain.flatten(0, -4) if plain.ndim > 3 else plain[None]
            pixels = kernel(clip.movedim(1, 3).contiguous().numpy(), *args, **options)
        if pixels is None:
            result: Tensor = theirs(plain, *args, **options)
        else:
            result = torch.from_numpy(pixels).movedim(3, 1)
            result = result.view(*plain.shape[:-3], *result.shape[1:])
        return result.as_subclass(Frames)

    functional.register_kernel(theirs, Frames)(run)


def _is_rgb_bytes(frames: Tensor) -> bool:
    is_rgb = frames.ndim >= 3 and frames.shape[-3] == 3 and frames.numel() > 0
    return is_rgb and frames.dtype == torch.uint8 and frames.is_cpu


for _name, _kernel in KERNELS.items():
    _register(_name, _kernel)
_register("grayscale_to_rgb", None)  # torchvision would pass a Video through it unchanged.
