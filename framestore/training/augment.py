"""Runs a torchvision pipeline on a sample's cameras and views, in the layout that it expects."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from framestore.common.text import some
from framestore.errors import InputError, OptionError, UnknownNameError
from framestore.training.sample import Sample, SampleSpec, colour_axis, spec_of

Pipeline = Callable[[Tensor], Any]
_GLUE = nn.Identity, nn.ModuleList, nn.Sequential


class Augment:
    """Applies your torchvision pipeline to a sample's frames, on faster kernels.

    Each camera and each view gets a call of its own, as (T, 3, H, W) whatever the Dataset's layout,
    so one draw serves all frames of a clip. Plain tensors come back, in that layout, and their
    size, channels and type may have changed. A Dataset's `transform=pipeline` is short for
    `transform=fs.Augment(pipeline)` if all its parts are torchvision's.

    Call it with a sample, or with a bare (..., 3, H, W) tensor. It returns a new one.

    Args:
        pipeline: A `torchvision.transforms.v2` transform, or any function of frames. A dict of
            them, by the sample's names, leaves the other cameras and views alone.

    Example:
        >>> mirror = fs.Augment(lambda frames: frames.flip(-1))  # Or v2.RandAugment(4, 7).
        >>> clip = fs.ClipDataset(fs.FrameStore("videos.store"), 4, crop=224)[0]
        >>> mirror(clip)["frames"].equal(clip["frames"].flip(2))
        True
    """

    def __init__(self, pipeline: Pipeline | Mapping[str, Pipeline]) -> None:
        self.pipeline = pipeline
        for each in pipeline.values() if isinstance(pipeline, Mapping) else [pipeline]:
            if not callable(each):
                raise OptionError(
                    f"Augment takes a transform, or a dict of them; got {each!r:.80}. Join several "
                    "with v2.Compose."
                )
            if any(type(part).__name__ == "ToPILImage" for part in _parts(each)):
                raise OptionError("A PIL image holds no clip. Leave ToPILImage and ToTensor out.")
            _share_options_by_type(each)

    def __repr__(self) -> str:
        return f"Augment({self.pipeline!r})"

    def __call__(self, sample: Any) -> Any:
        if isinstance(sample, Tensor):
            return self._bare(sample)
        if not hasattr(sample, "sample_spec"):
            raise InputError(
                f"Augment takes a Dataset's sample or a tensor; got a {type(sample).__name__}, "
                "which does not say where its pixels are. Add to a sample with `sample | {...}`."
            )
        spec = spec_of(sample)
        result = Sample.of(sample, spec)
        for name, pipeline in self._by_name(spec).items():
            if name in sample:
                axis = colour_axis(name, [sample[name]], spec.layout)
                result[name] = _field(pipeline, name, sample[name], axis)
        return result

    def _by_name(self, spec: SampleSpec) -> Mapping[str, Pipeline]:
        """In the sample's order, which is that of the draws."""
        names = [name for name, kind in spec.kinds.items() if kind == "pixels"]
        if not isinstance(self.pipeline, Mapping):
            if not names:
                raise OptionError("Augment is for pixels, but the sample has no camera. Name one.")
            return dict.fromkeys(names, self.pipeline)
        if unknown := self.pipeline.keys() - set(names):
            raise UnknownNameError(
                f"Augment names {some(map(repr, sorted(unknown)))}, which is no camera or view. "
                f"The sample has {some(map(repr, names), 20) or 'none'}."
            )
        return {name: self.pipeline[name] for name in names if name in self.pipeline}

    def _bare(self, frames: Tensor) -> Tensor:
        if isinstance(self.pipeline, Mapping):
            raise InputError("An Augment of a dict needs a sample, with those names; got a tensor.")
        if frames.ndim < 3 or frames.shape[-3] not in (1, 3):
            raise InputError(
                f"Augment takes a bare tensor as (..., 3, H, W); got {tuple(frames.shape)}. Move "
                "its colour axis, or pass the whole sample."
            )
        return _field(self.pipeline, "frames", frames.as_subclass(Tensor), -3)


def _field(pipeline: Pipeline, name: str, pixels: Tensor, axis: int) -> Tensor:
    """A frame, a clip, or several clips, with colour on `axis`."""
    return _clips(pipeline, name, pixels.movedim(axis, -3)).movedim(-3, axis)


def _clips(pipeline: Pipeline, name: str, frames: Tensor) -> Tensor:
    """Of (..., 3, H, W). In memory colour comes last, as in frames that were not augmented."""
    if frames.ndim == 3:
        clip = _clips(pipeline, name, frames[None])
        if len(clip) != 1:
            raise InputError(f"The pipeline made {len(clip)} frames of {name!r}, which is one.")
        return clip[0]
    if frames.ndim > 4:
        clips = [_clips(pipeline, name, clip).movedim(-3, -1) for clip in frames]
        if len({clip.shape for clip in clips}) > 1:
            raise InputError(f"The pipeline gave the views of {name!r} several sizes. Give it one.")
        return torch.stack(clips).movedim(-1, -3)
    result = _run(pipeline, frames)
    if not isinstance(result, Tensor) or result.ndim != 4 or _has_moved_colour(frames, result):
        found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(
            f"The pipeline got {name!r} as {tuple(frames.shape)} and returned {found}. It must "
            "return one tensor of frames, (T, C, H, W). The Dataset's `layout` orders the axes."
        )
    return result.as_subclass(Tensor).contiguous(memory_format=torch.channels_last)


def _run(pipeline: Pipeline, frames: Any) -> Any:
    """Each step of a Compose gets our type, even after a function that returned a plain tensor."""
    if type(pipeline).__name__ == "Compose" and _is_torchvisions_own(pipeline):
        for step in pipeline.transforms:  # type: ignore[attr-defined]
            frames = _run(step, frames)
        return frames
    return pipeline(frames.as_subclass(_types()[0]) if type(frames) is Tensor else frames)


def _has_moved_colour(frames: Tensor, result: Tensor) -> bool:
    is_elsewhere = any(result.shape[axis] == 3 != frames.shape[axis] for axis in (0, 3))
    return is_elsewhere and result.shape[1] not in (1, 3)


@cache
def _types() -> tuple[type[Tensor], ...]:
    """Ours, and then those that users may have meant for their frames."""
    if find_spec("torchvision") is None:
        return (Tensor,)
    from framestore.training.kernels import TYPES

    return TYPES


def _share_options_by_type(pipeline: Pipeline) -> None:
    """torchvision looks up options such as `fill={Video: 127}` by the exact type of its input."""
    types = _types()
    for part in _parts(pipeline):
        for option in getattr(part, "fill", None), getattr(part, "dtype", None):
            if isinstance(option, dict) and (known := [each for each in types if each in option]):
                option[types[0]] = option[known[0]]


def _parts(transform: Any) -> Iterator[Any]:
    """It, and what it holds: as Compose, as nn.Sequential or as Lambda does."""
    yield transform
    inner = list(transform.children()) if isinstance(transform, nn.Module) else []
    if isinstance(listed := getattr(transform, "transforms", None), list | tuple):
        inner += listed
    if hasattr(transform, "lambd"):
        inner.append(transform.lambd)
    for each in inner:
        yield from _parts(each)


def _is_torchvisions_own(part: Any) -> bool:
    return type(part).__module__.startswith("torchvision.")


def is_torchvisions(transform: Any) -> bool:
    """Whether it is made of torchvision's transforms, and of no code that may expect the sample."""
    parts = [part for part in _parts(transform) if type(part) not in _GLUE]
    return bool(parts) and all(map(_is_torchvisions_own, parts))
