"""Crops. Each only says which pixels; the read path applies it while it copies them."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple

from framestore import checks
from framestore.errors import OptionError

Size = tuple[int, int]  # Height and width.


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice, slice]:
        """For an array of shape (T, H, W, 3)."""
        rows, columns = (
            slice(self.top, self.top + self.height),
            slice(self.left, self.left + self.width),
        )
        return slice(None), rows, columns


class Window(NamedTuple):
    """Take `source`, resize it to `resized`, take `box`, then flip. The first two are optional."""

    box: Box
    flip: bool = False
    source: Box | None = None
    resized: Size | None = None


def scaled(height: int, width: int, short: int) -> Size:
    """The size whose short side is `short`. The long one is rounded to the nearest, halves up."""
    least = min(height, width)
    return (2 * height * short + least) // (2 * least), (2 * width * short + least) // (2 * least)


def _size(size: Any) -> Size:
    size = size.tolist() if hasattr(size, "tolist") else size
    pair = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(pair) != 2:
        raise OptionError(f"A crop's size must be a number or (height, width); got {size!r}.")
    return checks.whole("A crop's size", pair[0]), checks.whole("A crop's size", pair[1])


@dataclass(init=False)
class Crop:
    size: Size
    views: ClassVar[int] = 1  # Samples for each clip.
    random: ClassVar[bool] = False

    def check(self, height: int, width: int) -> None:
        """Refuse a frame that this crop does not fit."""
        if self.size[0] > height or self.size[1] > width:
            raise OptionError(
                f"A crop of {self.size[1]}×{self.size[0]} does not fit frames of {width}×{height}. "
                f"Use a crop of at most ({height}, {width}), or CenterCrop's resize."
            )

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        """The pixels to take from a frame. A random crop is a pure function of `draw`."""
        raise NotImplementedError


@dataclass(init=False)
class CenterCrop(Crop):
    """The centre of the frame, after its short side is resized to `resize`, if that is given."""

    resize: int | None

    def __init__(self, size: int | Size, resize: int | None = None) -> None:
        self.size = _size(size)
        self.resize = None if resize is None else checks.whole("resize", resize)
        if resize is not None and resize < min(self.size):
            raise OptionError(
                f"A crop of {size} does not fit after resize={resize}. "
                f"Use a resize of at least {min(self.size)}."
            )

    def _resized(self, height: int, width: int) -> Size:
        return scaled(height, width, self.resize) if self.resize else (height, width)

    def _corner(self, down: int, across: int, view: int) -> tuple[int, int]:
        return down // 2, across // 2

    def check(self, height: int, width: int) -> None:
        super().check(*self._resized(height, width))

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        resized = self._resized(height, width)
        corner = self._corner(resized[0] - self.size[0], resized[1] - self.size[1], view)
        return Window(
            Box(*corner, *self.size), resized=None if resized == (height, width) else resized
        )


@dataclass(init=False)
class ThreeCrop(CenterCrop):
    """Three samples for each clip: the start, the centre and the end of the side with most room."""

    views = 3

    def _corner(self, down: int, across: int, view: int) -> tuple[int, int]:
        return (down * view // 2, across // 2) if down > across else (down // 2, across * view // 2)


@dataclass(init=False)
class RandomCrop(Crop):
    """A window at a random place, mirrored half of the time if `flip`."""

    flip: bool
    random = True

    def __init__(self, size: int | Size, flip: bool = False) -> None:
        self.size, self.flip = _size(size), checks.flag("flip", flip)

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        random = Random(draw)
        return Window(_place(self.size, height, width, random), self.flip and random.random() < 0.5)


@dataclass(init=False)
class RandomResizedCrop(Crop):
    """A window with a random share `scale` of the area and a random aspect `ratio`, resized."""

    scale: tuple[float, float]
    ratio: tuple[float, float]
    flip: bool
    random = True

    def __init__(
        self,
        size: int | Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: bool = False,
    ) -> None:
        self.size, self.flip = _size(size), checks.flag("flip", flip)
        self.scale, self.ratio = checks.interval("scale", scale, 1), checks.interval("ratio", ratio)

    def check(self, height: int, width: int) -> None:
        """Any frame will do, since the window is resized."""

    def window(self, height: int, width: int, draw: int, view: int) -> Window:
        random = Random(draw)
        source = _place(self._shape(height, width, random), height, width, random)
        return Window(Box(0, 0, *self.size), self.flip and random.random() < 0.5, source, self.size)

    def _shape(self, height: int, width: int, random: Random) -> Size:
        for _ in range(10):
            area = height * width * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(*map(math.log, self.ratio)))
            h, w = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < h <= height and 0 < w <= width:
                return h, w
        # Nothing fitted: take the largest window of the nearest allowed ratio.
        ratio = min(max(width / height, self.ratio[0]), self.ratio[1])
        return max(min(height, round(width / ratio)), 1), max(min(width, round(height * ratio)), 1)


def _place(size: Size, height: int, width: int, random: Random) -> Box:
    # Python promises to keep the sequence of random(), and not that of randrange().
    top = int(random.random() * (height - size[0] + 1))
    return Box(top, int(random.random() * (width - size[1] + 1)), *size)


def parse(crop: Crop | int | Size | None) -> Crop | None:
    return crop if crop is None or isinstance(crop, Crop) else CenterCrop(crop)
