"""What a shard holds, and all that follows from it: its files, their lengths, its zarr.json's.

The documents are spelled out here rather than asked of zarr, whose import takes half a second and
whose defaults may change.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from framestore.common.shapes import Ints, Size
from framestore.format import layout
from framestore.format.codecs.codec import Codec

_LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC = {"name": "crc32c"}
BYTES_BESIDE_A_FRAME = 32  # At most: its offset, length, time and source frame.
ARRAY_NAME = re.compile(r"(?!zarr\.json$|__)\w[\w.+-]{0,99}")
ARRAY_TYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")
TEXT = "text"  # The type of an array of strings. It is stored as numbers into each video's list.


class Column(NamedTuple):
    """One row of an uncompressed array: a frame's time, its action, or a sample of sound."""

    dtype: str
    shape: tuple[int, ...] = ()

    @property
    def stored(self) -> np.dtype[Any]:
        return np.dtype("int32" if self.dtype == TEXT else self.dtype).newbyteorder("<")

    @property
    def bytes(self) -> int:
        return self.stored.itemsize * math.prod(self.shape)


def encode_arrays(arrays: Mapping[str, Column]) -> str | None:
    """The index's column `arrays`."""
    return json.dumps({name: arrays[name]._asdict() for name in sorted(arrays)}) if arrays else None


def decode_arrays(cell: str | None) -> dict[str, Column]:
    found = {n: Column(c["dtype"], tuple(c["shape"])) for n, c in json.loads(cell or "{}").items()}
    for name, (dtype, shape) in found.items():
        named = ARRAY_NAME.fullmatch(name) and (dtype == TEXT or ARRAY_TYPES.fullmatch(dtype))
        if not named or min(shape, default=1) < 1:
            raise ValueError(f"array {name!r} has an invalid name, dtype or shape")
    return found


class Camera(NamedTuple):
    size: Size
    bytes: int = 0  # The length of its file in a shard.


def encode_cameras(cameras: Mapping[str, Camera]) -> str | None:
    """The index's column `cameras`."""
    if list(cameras) == [layout.FRAMES]:
        return None
    listed = [
        {"name": name, "height": size.height, "width": size.width, "shard_bytes": length}
        for name, (size, length) in cameras.items()
    ]
    return json.dumps(listed)


def decode_cameras(row: Mapping[str, Any]) -> dict[str, Camera]:
    """The cameras of an index row, in their order. A plain video has one, called "frames"."""
    first = Camera(Size(row["height"], row["width"]), row.get("shard_bytes") or 0)
    if not row.get("cameras"):
        return {layout.FRAMES: first}
    cameras = {
        each["name"]: Camera(Size(int(each["height"]), int(each["width"])), each["shard_bytes"])
        for each in json.loads(row["cameras"])
    }
    for name, camera in cameras.items():
        if not ARRAY_NAME.fullmatch(name) or min(camera.size) < 1:
            raise ValueError(f"camera {name!r} has an invalid name or size")
    return cameras | {next(iter(cameras)): first}


class DataFile(NamedTuple):
    name: str  # Below the shard's folder.
    size: int


@dataclass(frozen=True)
class Contents:
    codec: Codec
    cameras: Mapping[str, Camera]  # By name, in order.
    frames: int  # With the filler that ends each video's last chunk.
    group: int = 1
    arrays: Mapping[str, Column] = field(default_factory=dict)
    channels: int | None = None  # Of the sound, if the store has any.
    samples: int = 0
    version: int = layout.FORMAT_VERSION

    @cached_property
    def camera_folders(self) -> dict[str, Camera]:
        """The same cameras, by their folders."""
        folders = [layout.FRAMES, *(f"{layout.CAMERAS}/{name}" for name in list(self.cameras)[1:])]
        return dict(zip(folders, self.cameras.values()))

    @property
    def size(self) -> Size:
        """Of the first camera."""
        return self.camera_folders[layout.FRAMES].size

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The arrays beside the frames by their folders, in the order of a video's checksum."""
        columns = {layout.TIME: Column("float64"), layout.SOURCE_FRAME: Column("int64")}
        columns |= {f"{layout.ARRAYS}/{name}": self.arrays[name] for name in sorted(self.arrays)}
        return columns | (
            {layout.AUDIO: Column("int16", (self.channels,))} if self.channels else {}
        )

    def rows(self, array: str) -> int:
        return self.samples if array == layout.AUDIO else self.frames

    @cached_property
    def files(self) -> dict[str, DataFile]:
        """Each array's one file of data, by its folder."""
        files = {
            folder: DataFile(layout.chunk_name(folder, 4), camera.bytes)
            for folder, camera in self.camera_folders.items()
        }
        for name, column in self.columns.items():
            path = layout.chunk_name(name, 1 + len(column.shape))
            files[name] = DataFile(path, self.rows(name) * column.bytes)
        return files

    @property
    def bytes(self) -> int:
        """The sum of its videos' `bytes`: all but the CRC of each camera's table."""
        return sum(file.size for file in self.files.values()) - 4 * len(self.cameras)

    @property
    def table_bytes(self) -> int:
        """Of the table of offsets that ends each camera's file, with its CRC."""
        return 16 * (self.frames // self.group) + 4

    def documents(self) -> dict[str, dict[str, Any]]:
        """The zarr.json of each folder in the shard."""
        documents = {name: self._camera(size) for name, (size, _) in self.camera_folders.items()}
        for path, column in self.columns.items():
            name = path.rpartition("/")[2]
            names = ["frame", *(f"{name}_{axis + 1}" for axis in range(len(column.shape)))]
            names = ["sample", "channel"] if path == layout.AUDIO else names
            axes = dict(zip(names, (self.rows(path), *column.shape)))
            documents[path] = self._array(axes, column.stored.name, _LITTLE)
        if self.arrays:
            documents[layout.ARRAYS] = group({})
        if len(self.cameras) > 1:
            documents[layout.CAMERAS] = group({})
        return documents

    def _camera(self, size: Size) -> dict[str, Any]:
        sharding = {
            "name": "sharding_indexed",
            "configuration": {
                "chunk_shape": [self.group, *size, 3],
                "codecs": [self.codec.zarr_entry(), *[_CRC] * self.codec.checked],
                "index_codecs": [_LITTLE, _CRC],
                "index_location": "end",
            },
        }
        axes = {"frame": self.frames, "y": size.height, "x": size.width, "rgb": 3}
        return self._array(axes, "uint8", sharding)

    def _array(self, axes: dict[str, int], data_type: str, codec: dict[str, Any]) -> dict[str, Any]:
        chunk = [max(length, 1) for length in axes.values()]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(axes.values()),
            "data_type": data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"b": False, "c": [0, 0]}.get(data_type[0], 0),
            "codecs": [codec],
        } | ({"dimension_names": list(axes)} if self.version > 1 else {})


def group(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def crc(data: bytes) -> bytes:
    """What zarr's `crc32c` codec puts after `data`."""
    return int(google_crc32c.value(data)).to_bytes(4, "little")


def table(lengths: Ints) -> bytes:
    """What ends a frames file: the (offset, length) of each chunk, then their CRC."""
    pairs = np.stack([np.cumsum(lengths) - lengths, lengths], axis=1).astype("<u8").tobytes()
    return pairs + crc(pairs)
