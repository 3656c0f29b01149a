"""Decoding one image with OpenCV, and correcting for what it gets wrong in silence."""

import struct
from contextlib import suppress

import numpy as np

from framestore.common.shapes import Pixels, Size
from framestore.errors import BadVideoError
from framestore.sources.file import InputFile
from framestore.sources.geometry import check_size

LARGEST_FILE = 2**31 - 1  # OpenCV's limit.
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # Those with a plus are BigTIFF.
_BITS_PER_SAMPLE, _EXTRA_SAMPLES, _SAMPLE_FORMAT = 258, 338, 339  # TIFF's tags.
_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA = 1, 2
_FLOATING_POINT = 3


def decode(path: str) -> Pixels:
    return decode_bytes(InputFile(path).head(LARGEST_FILE))


def decode_bytes(data: bytes) -> Pixels:
    """As 8-bit BGR, rotated as its EXIF says, and without alpha."""
    import cv2  # It is slow to import.

    if data.startswith(_JPEG_START) and _is_truncated_jpeg(data):
        raise BadVideoError("truncated")  # The decoder would fill the rest with grey.
    with suppress(cv2.error, struct.error, OverflowError):
        if data.startswith(_TIFF_STARTS):
            data = _prepared_tiff(data)
        picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        if picture is not None:
            check_size(Size(*picture.shape[:2]))
            return np.asarray(picture, np.uint8)
    raise BadVideoError("not an image, or a damaged one")


def _is_truncated_jpeg(jpeg: bytes) -> bool:
    if jpeg.endswith(_JPEG_END):
        return False
    # The segments before the first scan may hold a whole thumbnail, with an end of its own.
    at = len(_JPEG_START)
    while jpeg[at : at + 1] == b"\xff" and jpeg[at : at + 2] != _JPEG_SCAN:
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return jpeg.find(_JPEG_END, at) < 0


def _prepared_tiff(tiff: bytes) -> bytes:
    """Refuse samples that have no known range, and keep libtiff from multiplying by alpha."""
    short = struct.Struct("<H" if tiff.startswith(b"II") else ">H")
    offsets = _tiff_value_offsets(tiff)

    def value(tag: int) -> int:
        return short.unpack_from(tiff, offsets[tag])[0] if tag in offsets else 0

    is_float = value(_SAMPLE_FORMAT) == _FLOATING_POINT
    if is_float or value(_BITS_PER_SAMPLE) > 16:
        kind = "floating point" if is_float else "integers"
        raise BadVideoError(
            f"its samples are {value(_BITS_PER_SAMPLE)}-bit {kind}, whose black and white are "
            "unknown; save it with 8 or 16-bit integers"
        )
    if value(_EXTRA_SAMPLES) == _STRAIGHT_ALPHA:
        at = offsets[_EXTRA_SAMPLES]
        return tiff[:at] + short.pack(_PREMULTIPLIED_ALPHA) + tiff[at + short.size :]
    return tiff


def _tiff_value_offsets(tiff: bytes) -> dict[int, int]:
    """For each of the first page's tags that hold 16-bit numbers, where the first number lies."""
    order = "<" if tiff.startswith(b"II") else ">"
    is_big = b"+" in tiff[2:4]
    pointer = struct.Struct(order + ("Q" if is_big else "I"))
    length = struct.Struct(order + ("Q" if is_big else "H"))
    entry = struct.Struct(order + ("HHQQ" if is_big else "HHII"))
    [directory] = pointer.unpack_from(tiff, pointer.size)
    offsets = {}
    for n in range(length.unpack_from(tiff, directory)[0]):
        at = directory + length.size + n * entry.size
        tag, kind, count, elsewhere = entry.unpack_from(tiff, at)
        if kind == 3:  # SHORT. Values that fit lie in the entry, in the place of a pointer.
            fits = 2 * count <= pointer.size
            offsets[tag] = at + entry.size - pointer.size if fits else elsewhere
    return offsets
