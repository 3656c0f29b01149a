"""No compression: a frame's bytes are its pixels, so a shard file is a plain C array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.format.codecs.codec import Codec
from framestore.storage.storage import Bytes


class Raw(Codec):
    name = "raw"
    typical_ratio = 1

    def zarr_entry(self) -> dict[str, Any]:
        return {"name": "bytes"}

    def chunk_bytes(self, size: Size) -> int:
        return size.height * size.width * 3

    def encode(self, frames: Sequence[Pixels]) -> memoryview:
        return frames[0].data

    def to_rgb(self, frame: Bytes, size: Size, box: Box, out: Pixels | None = None) -> Pixels:
        view = frame.reshape(*size, 3)[box.slices]
        if out is None:
            return view
        np.copyto(out, view)
        return out
