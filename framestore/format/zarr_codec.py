"""Lets stock zarr read our compressed chunks. zarr finds this class through entry points."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from framestore.common.shapes import Box, Size
from framestore.format import codecs
from framestore.format.codecs.codec import Codec


@dataclass(frozen=True)
class ZarrCodec(ArrayBytesCodec):
    """Chunks of shape (G, H, W, 3). Frames that a chunk does not code are zeros."""

    is_fixed_size = False
    name: str
    settings: tuple[tuple[str, int], ...]

    @property
    def _codec(self) -> Codec:
        return codecs.named(self.name, dict(self.settings))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(data["name"].removeprefix("framestore."), tuple(data["configuration"].items()))

    def to_dict(self) -> dict[str, Any]:
        return self._codec.zarr_entry()

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        chunk, size = chunk_data.as_numpy_array(), Size(*chunk_spec.shape[1:3])
        codec, pixels = self._codec, np.zeros(chunk_spec.shape, np.uint8)
        for number, frame in codec.decode(chunk, range(codec.count(chunk))):
            codec.to_rgb(frame, size, Box(0, 0, *size), pixels[number])
        return chunk_spec.prototype.nd_buffer.from_numpy_array(pixels)

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        frames = list(np.ascontiguousarray(chunk_data.as_numpy_array()))
        return chunk_spec.prototype.buffer.from_bytes(self._codec.encode(frames))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("The size of a chunk depends on its pictures.")
