"""One baseline JPEG a frame, with 4:2:0 chroma."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import simplejpeg

from framestore.common.shapes import Box, Pixels
from framestore.format.codecs.codec import Codec, Coded, Option


class Jpeg(Codec):
    name = "jpeg"
    options: ClassVar[Mapping[str, Option]] = {"quality": Option(90, 1, 100)}
    typical_ratio = 16

    def encode(self, frames: Sequence[Pixels]) -> bytes:
        quality = self.settings["quality"]
        return bytes(simplejpeg.encode_jpeg(frames[0], quality, colorsubsampling="420"))

    def decode(self, coded: Coded, box: Box, out: Pixels | None = None) -> Pixels:
        out, shape = coded.room(box) if out is None else out, (*coded.size, 3)
        whole = None if out.shape[1:] == shape else np.empty(shape, np.uint8)
        for chunk, target in zip(coded.chunks, out):
            if (
                simplejpeg.decode_jpeg(chunk, buffer=target if whole is None else whole).shape
                != shape
            ):
                raise ValueError("a frame has the wrong size")
            if whole is not None:
                np.copyto(target, whole[box.slices])
        return out
