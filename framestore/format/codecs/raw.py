"""No compression: a frame's bytes are its pixels, so a shard file is a plain C array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from framestore.common.shapes import Box, Pixels, Size
from framestore.format.codecs.codec import Codec, Coded
from framestore.storage.storage import Pieces


class Raw(Codec):
    name = "raw"
    typical_ratio = 1

    def zarr_entry(self) -> dict[str, Any]:
        return {"name": "bytes"}

    def chunk_bytes(self, size: Size) -> int:
        return size.height * size.width * 3

    def as_pixels(self, chunks: Pieces) -> Pixels | None:
        return chunks if isinstance(chunks, np.ndarray) else None

    def encode(self, frames: Sequence[Pixels]) -> memoryview:
        return frames[0].data

    def decode(self, coded: Coded, box: Box, out: Pixels | None = None) -> Pixels:
        size, chunks, _ = coded
        if not isinstance(chunks, np.ndarray):
            out = coded.room(box) if out is None else out
            for chunk, target in zip(chunks, out):
                np.copyto(target, chunk.reshape(*size, 3)[box.slices])
            return out
        view: Pixels = chunks.reshape(-1, *size, 3)[:, *box.slices]
        if out is None:
            return view
        np.copyto(out, view)
        return out
