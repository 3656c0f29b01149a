"""Crops. Each only says which pixels; the reader applies it while it copies them."""

import math
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np

from framestore.common import checks
from framestore.common.shapes import Box, Ints, Size
from framestore.errors import OptionError

SizeOption = int | tuple[int, int]


class Window(NamedTuple):
    """Take `source` of a frame, resize it to `resized`, take `box` of that, then flip."""

    source: Box
    resized: Size
    box: Box
    flip: bool = False

    @classmethod
    def of(cls, source: Box, size: Size, flip: bool = False) -> "Window":
        """All of `source`, at `size`."""
        return cls(source, size, Box(0, 0, *size), flip)

    @classmethod
    def after_resizing(cls, frame: Size, resized: Size, box: Box) -> "Window":
        """`box` of the whole frame at the size `resized`."""
        return (
            cls.of(box, Size(*box[2:]))
            if resized == frame
            else cls(Box(0, 0, *frame), resized, box)
        )

    @staticmethod
    @lru_cache
    def whole(size: Size) -> "Window":
        return Window.of(Box(0, 0, *size), size)

    @property
    def size(self) -> Size:
        return Size(self.box.height, self.box.width)

    @property
    def is_resized(self) -> bool:
        return self.source[2:] != self.resized

    @property
    def is_plain(self) -> bool:
        """Whether the sample is `source` as it is."""
        return not (self.flip or self.is_resized)

    def affine(self) -> list[list[float]]:
        """From (x, y, 1) in the frame to (x, y) in the sample, both from the top left corner."""
        source, resized, box, flip = self
        across, down = resized.width / source.width, resized.height / source.height
        left, top = -source.left * across - box.left, -source.top * down - box.top
        return [[-across, 0, box.width - left] if flip else [across, 0, left], [0, down, top]]


def scaled(height: int, width: int, short: int) -> Size:
    """The size whose short side is `short`. The long one is rounded to the nearest, halves up."""
    least = min(height, width)
    return Size(*((2 * side * short + least) // (2 * least) for side in (height, width)))


def _size(size: Any) -> Size:
    size = size.tolist() if hasattr(size, "tolist") else size
    pair = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(pair) != 2:
        raise OptionError(f"A crop's size must be a number or (height, width); got {size!r}.")
    return Size(*(checks.integer("A crop's size", side) for side in pair))


@dataclass(init=False)
class Crop:
    views: ClassVar[int] = 1  # Samples for each clip.
    random: ClassVar[bool] = False

    def options(self) -> dict[str, object]:
        """Saved Loader states hold this, so its names and their order must never change."""
        raise NotImplementedError

    def sizes(self, frames: Ints) -> Ints:
        """(B, 2): the height and width that it makes of frames of these."""
        raise NotImplementedError

    def check(self, height: int, width: int) -> None:
        """Refuse a frame that this crop does not fit."""

    def doubts(self, sizes: Mapping[Size, int]) -> str | None:
        """A warning, if it suits a store badly. `sizes` counts the videos of each frame size."""
        return None

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        """The pixels to take from a frame. A random crop is a pure function of `draw`."""
        raise NotImplementedError


@dataclass(init=False)
class _OneSize(Crop):
    size: Size

    def sizes(self, frames: Ints) -> Ints:
        return np.full_like(frames, self.size)

    def check(self, height: int, width: int) -> None:
        if self.size[0] > height or self.size[1] > width:
            raise OptionError(
                f"A crop of {self.size} does not fit frames of {width}×{height}. "
                f"Use a crop of at most ({height}, {width}), or CenterCrop's resize."
            )


@dataclass(init=False)
class CenterCrop(_OneSize):
    """The centre of the frame. A Dataset's `crop=224` is short for `CenterCrop(224)`.

    Args:
        size: A number, or (height, width). Frames come out as uint8 (T, height, width, 3).
        resize: First resize the short side to this: bilinear, with antialiasing.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> fs.ClipDataset(store, 4, crop=fs.CenterCrop(112, resize=128))[0]["frames"].shape
        torch.Size([4, 112, 112, 3])
    """

    resize: int | None

    def __init__(self, size: SizeOption, resize: int | None = None) -> None:
        self.size = _size(size)
        self.resize = None if resize is None else checks.integer("resize", resize)
        if resize is not None and resize < min(self.size):
            raise OptionError(
                f"A crop of {size} does not fit after resize={resize}. "
                f"Use a resize of at least {min(self.size)}."
            )

    def options(self) -> dict[str, object]:
        return {"size": self.size, "resize": self.resize}

    def _resized(self, height: int, width: int) -> Size:
        return scaled(height, width, self.resize) if self.resize else Size(height, width)

    def _corner(self, down: int, across: int, view: int) -> tuple[int, int]:
        return down // 2, across // 2

    def check(self, height: int, width: int) -> None:
        super().check(*self._resized(height, width))

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        resized = self._resized(height, width)
        corner = self._corner(resized[0] - self.size[0], resized[1] - self.size[1], view)
        return Window.after_resizing(Size(height, width), resized, Box(*corner, *self.size))


@dataclass(init=False)
class ThreeCrop(CenterCrop):
    """Three samples in a row for each clip: the start, centre and end of the side with most room.

    Args:
        size: A number, or (height, width). Frames come out as uint8 (T, height, width, 3).
        resize: First resize the short side to this: bilinear, with antialiasing.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> len(fs.ClipDataset(store, 4, crop=fs.ThreeCrop(224, resize=224))) == 3 * len(store)
        True
    """

    views = 3

    def _corner(self, down: int, across: int, view: int) -> tuple[int, int]:
        return (down * view // 2, across // 2) if down > across else (down // 2, across * view // 2)


@dataclass(init=False)
class RandomCrop(_OneSize):
    """A window at a random place, drawn once a clip; in stripes, once a video an epoch.

    Args:
        size: A number, or (height, width). Frames come out as uint8 (T, height, width, 3).
        flip: Mirror half of the windows, left to right.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> fs.ClipDataset(store, 4, crop=fs.RandomCrop(224, flip=True))[0]["frames"].shape
        torch.Size([4, 224, 224, 3])
    """

    flip: bool
    random = True

    def __init__(self, size: SizeOption, flip: bool = False) -> None:
        self.size, self.flip = _size(size), checks.flag("flip", flip)

    def options(self) -> dict[str, object]:
        return {"size": self.size, "flip": self.flip}

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        random = Random(draw)
        source = _place(self.size, height, width, random)
        return Window.of(source, self.size, self.flip and random.random() < 0.5)


@dataclass(init=False)
class RandomResizedCrop(_OneSize):
    """A window of random size, shape and place, resized: bilinear, with antialiasing.

    It is drawn once a clip; in stripes, once a video an epoch.

    Args:
        size: A number, or (height, width). Frames come out as uint8 (T, height, width, 3).
        scale: The least and the largest share of the frame's area.
        ratio: The least and the largest width over height.
        flip: Mirror half of the windows, left to right.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> fs.ClipDataset(store, 4, crop=fs.RandomResizedCrop(224))[0]["frames"].shape
        torch.Size([4, 224, 224, 3])
    """

    scale: tuple[float, float]
    ratio: tuple[float, float]
    flip: bool
    random = True

    def __init__(
        self,
        size: SizeOption,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: bool = False,
    ) -> None:
        self.size, self.flip = _size(size), checks.flag("flip", flip)
        self.scale, self.ratio = checks.interval("scale", scale, 1), checks.interval("ratio", ratio)

    def options(self) -> dict[str, object]:
        return {"size": self.size, "scale": self.scale, "ratio": self.ratio, "flip": self.flip}

    def check(self, height: int, width: int) -> None:
        """Any frame will do, since the window is resized."""

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        random = Random(draw)
        source = _place(self._shape(height, width, random), height, width, random)
        return Window.of(source, self.size, self.flip and random.random() < 0.5)

    def _shape(self, height: int, width: int, random: Random) -> Size:
        for _ in range(10):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                return Size(h, w)
        # Nothing fitted: take the largest window of the nearest allowed ratio.
        ratio = min(max(width / height, self.ratio[0]), self.ratio[1])
        down, across = min(height, round(width / ratio)), min(width, round(height * ratio))
        return Size(max(down, 1), max(across, 1))


@dataclass(init=False)
class AspectCrop(Crop):
    """Aspect-ratio buckets: each video gets the size whose shape is nearest its own.

    It is resized to just cover that size (bilinear, with antialiasing), and the centre is taken.
    `BucketSampler` makes batches of one size.

    Args:
        sizes: (height, width) pairs. Of two that are equally near, the first is taken. Frames come
            out as uint8 (T, height, width, 3).

    Example:
        >>> crop = fs.AspectCrop([(128, 128), (96, 160), (160, 96)])
        >>> fs.ClipDataset(fs.FrameStore("videos.store"), 4, crop=crop)[0]["frames"].shape
        torch.Size([4, 96, 160, 3])
    """

    buckets: tuple[Size, ...]

    def __init__(self, sizes: Iterable[tuple[int, int]]) -> None:
        pairs = list(sizes) if isinstance(sizes, Iterable) else []
        if not pairs or not all(isinstance(pair, Sized) for pair in pairs):
            raise OptionError(
                f"sizes must be (height, width) pairs, as in [(64, 64), (48, 80)]; got {sizes!r}."
            )
        self.buckets = tuple(map(_size, pairs))

    def options(self) -> dict[str, object]:
        return {"buckets": self.buckets}

    def sizes(self, frames: Ints) -> Ints:
        buckets = np.array(self.buckets, np.int64)
        shapes, each = np.unique(frames[:, 1] / frames[:, 0], return_inverse=True)
        # Twice as wide is as far as twice as tall.
        distances = abs(np.log(shapes[:, None] * buckets[:, 0] / buckets[:, 1])).round(9)
        nearest: Ints = buckets[distances.argmin(1)[each]]
        return nearest

    def doubts(self, sizes: Mapping[Size, int]) -> str | None:
        buckets = self.sizes(np.array(list(sizes))).tolist()
        enlarged = {
            size: Size(*bucket)
            for size, bucket in zip(sizes, buckets)
            if bucket[0] > size.height or bucket[1] > size.width
        }
        count, total = sum(sizes[size] for size in enlarged), sum(sizes.values())
        if 2 * count <= total:
            return None
        stored, bucket = next(iter(enlarged.items()))
        return (
            f"AspectCrop enlarges {count:,} of {total:,} videos, such as from {stored} to cover "
            f"{bucket}, which blurs them. Build with a larger --size, or use smaller sizes."
        )

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        down, across = self.sizes(np.array([[height, width]]))[0].tolist()
        factor = max(down / height, across / width)
        resized = Size(round(height * factor), round(width * factor))
        box = Box((resized.height - down) // 2, (resized.width - across) // 2, down, across)
        return Window.after_resizing(Size(height, width), resized, box)


def _place(size: Size, height: int, width: int, random: Random) -> Box:
    # Python promises to keep the sequence of random(), and not that of randrange().
    top = int(random.random() * (height - size[0] + 1))
    return Box(top, int(random.random() * (width - size[1] + 1)), *size)


def parse(crop: Crop | SizeOption | None) -> Crop | None:
    return crop if crop is None or isinstance(crop, Crop) else CenterCrop(crop)
