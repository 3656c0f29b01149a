"""The bytes of one stored video, read in large pieces."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from framestore.common.shapes import Ints, Size
from framestore.errors import BadVideoError
from framestore.format import contents, layout
from framestore.format.contents import TEXT
from framestore.format.index import GEOMETRY, Row
from framestore.format.manifest import Settings
from framestore.format.shard import (
    BAD_TABLE,
    TOO_FEW_ROWS,
    DamageError,
    Shard,
    camera_stream,
    is_bad_entry,
    reading,
)
from framestore.sources.arrays import Array
from framestore.sources.source import Heartbeat
from framestore.storage.storage import Bytes, Storage

_PIECE = 4 << 20


def reason(damage: DamageError) -> str:
    return f"damaged in SOURCE: {damage.cause}"


class Piece(NamedTuple):
    """Chunks that were read at once."""

    data: Bytes  # From the first one's start to the last one's end.
    chunks: list[Bytes]
    picks: list[Sequence[int]]


@dataclass(slots=True)
class Original:
    """Its index row says all that reading needs, so a worker loads no index.

    Frames are counted from its first. A map would turn a bad sector into a crash, so none is used
    for them.
    """

    storage: Storage
    settings: Settings
    row: Row
    verified: bool = False  # Its segments share this, so that it is checked once for all.

    def shard(self) -> Shard:
        return Shard(self.storage, self.settings, self.row)

    def sizes(self) -> dict[str, Size]:
        return {name: camera.size for name, camera in contents.decode_cameras(self.row).items()}

    def geometry(self, camera: str) -> Row:
        """The index's record of it, with None where there is none."""
        others = json.loads(self.row["camera_geometry"] or "{}")
        own = self.row if camera == next(iter(self.sizes())) else others.get(camera, {})
        return {name: own.get(name) for name in GEOMETRY}

    def approve(self, found: str) -> None:
        if found != self.row["checksum"]:
            raise BadVideoError("damaged in SOURCE: it does not match its checksum")

    def verify(self, shard: Shard, heartbeat: Heartbeat) -> None:
        if not self.verified:
            start, first = self.row["start"], self.row["audio_start"] or 0
            frames = range(start, start + self.row["frames"])
            samples = range(first, first + (self.row["audio_samples"] or 0))
            self.approve(shard.checksum(shard.tables(), frames, samples, lambda _: heartbeat()))
            self.verified = True

    def pieces(self, shard: Shard, camera: str, frames: Ints) -> Iterator[Piece]:
        """The camera's chunks that hold `frames`, which rise."""
        stream, table = shard.streams[camera_stream(camera)], shard.table(camera_stream(camera))
        numbers, picks = np.divmod(frames + self.row["start"], stream.group)
        numbers, firsts = np.unique(numbers, return_index=True)
        with reading(self.storage, shard.name):
            end = stream.file.table_start
            if numbers[-1] >= len(table):
                raise ValueError(TOO_FEW_ROWS)
            starts, sizes = table[numbers].T
            following = table[:, 0].take(numbers + 1, mode="clip")
            following[numbers + 1 == len(table)] = end
            if is_bad_entry(starts, sizes, following, end).any():
                raise ValueError(BAD_TABLE)
            places = zip(starts.tolist(), sizes.tolist(), np.split(picks, firsts[1:]))
            for _, near in groupby(places, lambda place: (place[0] - starts.item(0)) // _PIECE):
                offsets, lengths, wanted = zip(*near)
                first, length = offsets[0], offsets[-1] + lengths[-1] - offsets[0]
                data = np.frombuffer(self.storage.read(stream.file.name, first, length), np.uint8)
                chunks = [data[at - first : at - first + n] for at, n in zip(offsets, lengths)]
                yield Piece(data, chunks, [each.tolist() for each in wanted])

    def rows(self, shard: Shard, array: str, frames: Ints) -> Iterator[Array]:
        """For `frames`, which never go back."""
        rows = frames + self.row["start"]
        step = max(_PIECE // shard.contents.columns[array].bytes, 1)
        while len(rows):
            first = rows.item(0)
            near = rows[: rows[:step].searchsorted(first + step)]
            yield _rows(shard, array, range(first, near.item(-1) + 1))[near - first]
            rows = rows[len(near) :]

    def array(self, shard: Shard, name: str, frames: Ints) -> Iterator[Array]:
        blocks = self.rows(shard, f"{layout.ARRAYS}/{name}", frames)
        if shard.contents.arrays[name].dtype != TEXT:
            return blocks
        values = np.array(json.loads(self.row["texts"])[name], object)
        return (values.take(block, mode="clip") for block in blocks)  # The checksum shows damage.

    def sound(self, shard: Shard, samples: range) -> Iterator[Array]:
        step = _PIECE // 16
        for first in range(0, len(samples), step):
            yield _rows(shard, layout.AUDIO, samples[first : first + step])


def _rows(shard: Shard, name: str, rows: range) -> Array:
    stream = shard.streams[name]
    with reading(shard.storage, shard.name):
        if not 0 <= rows.start <= rows.stop <= stream.rows:
            raise ValueError(TOO_FEW_ROWS)
        offset, length = rows.start * stream.row_bytes, len(rows) * stream.row_bytes
        data = shard.storage.read(stream.file.name, offset, length)
    return np.frombuffer(data, stream.dtype).reshape(-1, *stream.shape)
