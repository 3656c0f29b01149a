"""The types of arrays, and the sizes and parts of pictures."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Pixels = NDArray[np.uint8]


class Size(NamedTuple):
    """Of a picture, in NumPy's order. It prints as people write it: 340×256 is 340 wide."""

    height: int
    width: int

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"


class Box(NamedTuple):
    """A rectangle of pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)
