"""Lets stock zarr read JPEG shards. zarr finds this class through an entry point."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from framestore.format.codecs import Jpeg


@dataclass(frozen=True)
class JpegCodec(ArrayBytesCodec):
    """Chunks of shape (1, H, W, 3) as one JPEG each."""

    is_fixed_size = False
    quality: int

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(data["configuration"]["quality"])

    def to_dict(self) -> dict[str, Any]:
        return Jpeg(self.quality).metadata()

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        pixels = np.empty(chunk_spec.shape, np.uint8)
        Jpeg.decode(chunk_data.as_numpy_array(), pixels[0])
        return chunk_spec.prototype.nd_buffer.from_numpy_array(pixels)

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        frame = np.ascontiguousarray(chunk_data.as_numpy_array()[0])
        return chunk_spec.prototype.buffer.from_bytes(Jpeg(self.quality).encode(frame))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("The size of a JPEG depends on its picture.")
