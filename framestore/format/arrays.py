"""The zarr v3 side of a shard: its metadata documents, and the table that ends a frames file.

They are spelled out here rather than asked of zarr, whose import takes half a second and whose
defaults may change.
"""

from typing import Any

import google_crc32c
import numpy as np
import xxhash

from framestore.checks import Floats, Ints
from framestore.format.codecs import Codec

_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
BYTES_BESIDE_A_FRAME = 32  # Its offset, length, time and source frame.


def group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def metadata(frames: int, height: int, width: int, codec: Codec) -> dict[str, dict[str, Any]]:
    """The zarr.json of each array in a shard."""
    sharding = {
        "name": "sharding_indexed",
        "configuration": {
            "chunk_shape": [1, height, width, 3],
            "codecs": [codec.metadata()],
            "index_codecs": [_LITTLE, {"name": "crc32c"}],
            "index_location": "end",
        },
    }
    return {
        "frames": _array([frames, height, width, 3], "uint8", sharding),
        "time": _array([frames], "float64", _LITTLE),
        "source_frame": _array([frames], "int64", _LITTLE),
    }


def _array(shape: list[int], data_type: str, codec: dict[str, Any]) -> dict[str, Any]:
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [codec],
    }


def table(lengths: Ints) -> bytes:
    """(offset, length) of each frame, then the CRC-32C of those pairs."""
    pairs = np.stack([np.cumsum(lengths) - lengths, lengths], axis=1).astype("<u8").tobytes()
    return pairs + int(google_crc32c.value(pairs)).to_bytes(4, "little")


def table_size(frames: int) -> int:
    return 16 * frames + 4


def checksum(frames: xxhash.xxh3_64, times: Floats, source_frames: Ints) -> str:
    """Finish a video's checksum, given the hash of its frames' stored bytes."""
    frames.update(times.astype("<f8").tobytes())
    frames.update(source_frames.astype("<i8").tobytes())
    return frames.hexdigest()
