"""How one frame becomes bytes and back. Only this package knows that there are two ways."""

from typing import Any, Protocol

import simplejpeg

from framestore.checks import Pixels


class Codec(Protocol):
    compressed: bool
    typical_ratio: int  # Raw size over stored size, good enough to plan shards by.

    def metadata(self) -> dict[str, Any]:
        """The codec's entry in zarr.json."""

    def encode(self, frame: Pixels) -> bytes | memoryview: ...


class Raw:
    """A frame's bytes are its pixels, so a shard file is a plain C array."""

    compressed = False
    typical_ratio = 1

    def metadata(self) -> dict[str, Any]:
        return {"name": "bytes"}

    def encode(self, frame: Pixels) -> bytes | memoryview:
        return frame.data


class Jpeg:
    """One baseline JPEG a frame, with 4:2:0 chroma."""

    compressed = True
    typical_ratio = 16

    def __init__(self, quality: int | None) -> None:
        self.quality = quality

    def metadata(self) -> dict[str, Any]:
        return {"name": "framestore.jpeg", "configuration": {"quality": self.quality}}

    def encode(self, frame: Pixels) -> bytes:
        return bytes(simplejpeg.encode_jpeg(frame, self.quality, colorsubsampling="420"))

    @staticmethod
    def decode(data: Pixels, out: Pixels) -> None:
        """Decode into the contiguous (H, W, 3) `out`, without the GIL. Damage is a ValueError."""
        if simplejpeg.decode_jpeg(data, buffer=out).shape != out.shape:
            raise ValueError("a frame has the wrong size")


CODECS = ("raw", "jpeg")


def named(name: str, quality: int | None) -> Codec:
    return Jpeg(quality) if name == "jpeg" else Raw()
