"""The codec seam: frames to chunks and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from framestore.common.shapes import Box, Pixels, Size
from framestore.storage.storage import Bytes


class Option(NamedTuple):
    default: int
    least: int
    most: int


class Codec(ABC):
    """Reading takes two steps, `decode` and `to_rgb`, so that only a crop is ever converted.

    What passes between them is the codec's own affair. In both, damage is a ValueError.
    """

    name: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}  # Each is a flag of `build`, and a setting.
    group = 1  # Frames in a new chunk. A reader takes it from the shard.
    checked: ClassVar[bool] = False  # Whether a CRC-32C follows each chunk in a shard.
    typical_ratio: int  # Raw size over stored size, good enough to plan shards by.

    def __init__(self, settings: Mapping[str, int]) -> None:
        """`settings` has a value for each of `options`."""
        self.settings: dict[str, Any] = dict(settings)
        self.group = settings.get("group", self.group)

    def zarr_entry(self) -> dict[str, Any]:
        """zarr has the group in the chunk's shape."""
        configuration = {name: value for name, value in self.settings.items() if name != "group"}
        return {"name": f"framestore.{self.name}", "configuration": configuration}

    def chunk_bytes(self, size: Size) -> int | None:
        """The length of every chunk, if a chunk is just a frame's RGB pixels."""
        return None

    def count(self, chunk: Bytes) -> int:
        """The frames in a chunk. A video's last may have fewer than the others."""
        return 1

    @abstractmethod
    def encode(self, frames: Sequence[Pixels]) -> bytes | memoryview:
        """One chunk, from at most `group` contiguous frames of (H, W, 3)."""

    def decode(self, chunk: Bytes, picks: Sequence[int]) -> Iterable[tuple[int, Any]]:
        """(number, frame) for each of `picks`, which are distinct frames of the chunk.

        By default a chunk is one frame, and all the work is left to `to_rgb`.
        """
        return [(0, chunk)]

    @abstractmethod
    def to_rgb(self, frame: Any, size: Size, box: Box, out: Pixels | None = None) -> Pixels:
        """`box` of a frame of `size`, written to `out`. With none, it may be a read-only view."""
