"""One baseline JPEG a frame, with 4:2:0 chroma."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import simplejpeg

from framestore.common.shapes import Box, Pixels, Size
from framestore.format.codecs.codec import Codec, Option
from framestore.storage.storage import Bytes


class Jpeg(Codec):
    name = "jpeg"
    options: ClassVar[Mapping[str, Option]] = {"quality": Option(90, 1, 100)}
    typical_ratio = 16

    def encode(self, frames: Sequence[Pixels]) -> bytes:
        quality = self.settings["quality"]
        return bytes(simplejpeg.encode_jpeg(frames[0], quality, colorsubsampling="420"))

    def to_rgb(self, frame: Bytes, size: Size, box: Box, out: Pixels | None = None) -> Pixels:
        shape = (*size, 3)
        whole = out if out is not None and out.shape == shape else np.empty(shape, np.uint8)
        if simplejpeg.decode_jpeg(frame, buffer=whole).shape != shape:
            raise ValueError("a frame has the wrong size")
        if out is None:
            return whole[box.slices]
        if out is not whole:
            np.copyto(out, whole[box.slices])
        return out
