"""Reading a shard: where the bytes of some frames or rows lie, and what those bytes mean."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Ints, Size
from framestore.common.text import quoted
from framestore.errors import StoreError
from framestore.format import contents, layout
from framestore.format.codecs.codec import Codec, Coded
from framestore.format.contents import Contents
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.storage.storage import (
    Bytes,
    FetchError,
    Pieces,
    Ranges,
    Storage,
    UnreachableError,
    answer,
    wrong_length,
)

READ_ERRORS = (
    OSError,
    ValueError,
    KeyError,
    TypeError,
    RecursionError,
)  # What reading damage raises.
_BAD_TABLE = "its frames file has the wrong length or a damaged table of offsets"


class DamageError(StoreError):
    """A shard is not as it was written. Its `cause` is one clause."""

    cause = ""


def damage(storage: Storage, name: str, error: Exception) -> StoreError:
    """Why a shard cannot be read: a DamageError, unless it is the way to it that failed."""
    if isinstance(error, StoreError):
        return error
    if isinstance(error, FetchError):
        error = error.error
    if isinstance(error, UnreachableError):
        path = quoted(storage.describe(error.filename))
        return StoreError(f"Cannot read {path}: {error.strerror}.")
    cause = getattr(error, "strerror", None) or str(error)
    if isinstance(error, FileNotFoundError):
        cause = (
            f"a file is missing{answer(error)}, perhaps because the store was overwritten since "
            "it was opened"
        )
    harm = DamageError(
        f"Cannot read shard {quoted(storage.describe(f'{layout.SHARDS}/{name}'))}: {cause}.\n"
        f"Run `framestore verify STORE`. {storage.remedy}"
    )
    harm.cause = cause
    return harm


@contextmanager
def reading(storage: Storage, name: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise damage(storage, name, error) from error


def document(storage: Storage, name: str, folder: str = "") -> Any:
    """The zarr.json of the shard `name`, or of a folder in it."""
    try:
        path = filter(None, (layout.SHARDS, name, folder, layout.METADATA))
        return json.loads(storage.read("/".join(path)))
    except ValueError:
        raise ValueError(f"its {layout.METADATA} is not JSON") from None


def attributes(storage: Storage, name: str) -> dict[str, Any]:
    """What the shard says of itself: its build, its index rows and its failures."""
    with reading(storage, name):
        return dict(document(storage, name)["attributes"])


def _ask_version_1(storage: Storage, name: str, codec: Codec, size: Size) -> Contents:
    """Version 1's index does not say what a shard holds, so its files must."""
    said = document(storage, name, layout.FRAMES)
    length = storage.size(f"{layout.SHARDS}/{name}/{layout.chunk_name(layout.FRAMES, 4)}")
    found = Contents(codec, size, int(said["shape"][0]), length, version=1)
    if said != found.documents()[layout.FRAMES]:
        raise ValueError(f"its {layout.METADATA} does not agree with the index")
    return found


class Shard:
    """It holds no bytes. It says which to fetch, so that a batch can ask for all at once."""

    def __init__(self, storage: Storage, settings: Settings, row: Row) -> None:
        """`row` is the index's row of any video in the shard."""
        self.storage, self.name = storage, row["shard"]
        self.folder = f"{layout.SHARDS}/{self.name}"
        codec, size = settings.coder, Size(row["height"], row["width"])
        with reading(storage, self.name):
            if row.get("shard_frames") is None:
                self.contents = held = _ask_version_1(storage, self.name, codec, size)
            else:
                self.contents = held = Contents(
                    codec,
                    size,
                    row["shard_frames"],
                    row["shard_bytes"],
                    row["chunk_frames"],
                    contents.decode_arrays(row["arrays"]),
                    settings.audio_channels,
                    row["shard_samples"] or 0,
                )
            self._chunk_bytes = codec.chunk_bytes(size)
            if (
                held.group < 1
                or held.chunks_bytes < 1
                or (self._chunk_bytes and held.chunks_bytes != self._chunk_bytes * held.frames)
            ):
                raise ValueError(_BAD_TABLE)
        self.files = {a: (f"{self.folder}/{f.name}", f.size) for a, f in held.files.items()}
        time, frames = self.files[layout.TIME], self.files[layout.FRAMES]
        table = [held.chunks_bytes], [held.frames_bytes - held.chunks_bytes - 4]
        self._table = Ranges(*frames, *table, often=True)
        # What says when each frame is shown and, unless arithmetic can, where each chunk lies.
        self.guides = [Ranges(*time, [0], [time[1]], often=True)]
        if not self._chunk_bytes:
            self.guides.append(self._table)

    def locate(
        self, frames: Sequence[int], table: Ints, again: bool = False
    ) -> tuple[Ranges, Sequence[Sequence[int]]]:
        """The chunks that hold `frames`, and which frames of each those are.

        `table` is the second of the `guides`, as int64, if there is one. With four frames in a
        chunk, frames 2, 3 and 9 are [2, 3] of chunk 0 and [1] of chunk 2.
        `again` is as in `Ranges`.
        """
        group, chunks = self.contents.group, frames
        picks: Sequence[Sequence[int]] = [(0,)] * len(frames)
        if group > 1:
            parts = [
                (n, [f % group for f in part]) for n, part in groupby(frames, lambda f: f // group)
            ]
            chunks, picks = zip(*parts)
        if self._chunk_bytes:
            return self._even(layout.FRAMES, chunks, self._chunk_bytes, again), picks
        offsets, lengths, end = [], [], self.contents.chunks_bytes
        for chunk in chunks:
            # The table's own checksum would take too long, so an entry must meet its neighbour.
            offset, length, *following = table[2 * chunk : 2 * chunk + 3].tolist()
            if not 0 <= offset < offset + length == (following or [end])[0] <= end:
                raise ValueError(_BAD_TABLE)
            offsets.append(offset)
            lengths.append(length)
        return Ranges(*self.files[layout.FRAMES], offsets, lengths, again=again), picks

    def coded(self, chunks: Pieces, picks: Sequence[Sequence[int]]) -> Coded:
        """What was fetched for `locate`, as the codec takes it."""
        if self.contents.codec.checked:
            chunks = [_without_crc(chunk) for chunk in chunks]
        return Coded(self.contents.size, chunks, picks)

    def _even(self, array: str, rows: Sequence[int], length: int, again: bool = False) -> Ranges:
        offsets: Sequence[int]
        if isinstance(rows, range):
            offsets = range(rows.start * length, rows.stop * length, rows.step * length)
        else:
            offsets = [row * length for row in rows]
        return Ranges(*self.files[array], offsets, [length] * len(rows), again=again)

    def locate_rows(self, array: str, rows: Sequence[int]) -> Ranges:
        """Some rows of an array beside the frames. A stretch of them is one piece."""
        length = self.contents.columns[array].bytes
        if not 0 <= min(rows[0], rows[-1]) <= max(rows[0], rows[-1]) < self.contents.rows(array):
            raise ValueError("it does not hold what the index says")
        if isinstance(rows, range) and rows.step == 1:
            return Ranges(*self.files[array], [rows.start * length], [len(rows) * length])
        return self._even(array, rows, length)

    def rows(self, array: str, pieces: Pieces) -> NDArray[Any]:
        """What was fetched for `locate_rows`, as an array of that type. It may be read-only."""
        column = self.contents.columns[array]
        data = pieces[0] if len(pieces) == 1 else np.ascontiguousarray(pieces)
        return data.view(column.stored).reshape(-1, *column.shape)

    def read_rows(self, array: str, rows: range) -> NDArray[Any]:
        with reading(self.storage, self.name):
            ranges = self.locate_rows(array, rows)
            if array == layout.TIME:  # The storage keeps these at hand.
                return self.times()[rows.start : rows.stop : rows.step]
            return self.rows(array, *self.storage.fetch([ranges]))

    def times(self) -> NDArray[np.float64]:
        """Of all its frames, read-only."""
        with reading(self.storage, self.name):
            return self.rows(layout.TIME, *self.storage.fetch(self.guides[:1]))

    def table(self) -> Ints:
        """The offset and length of each chunk in turn, read-only."""
        with reading(self.storage, self.name):
            [[table]] = self.storage.fetch([self._table])
        found: Ints = table.view("<i8")
        return found

    def check_lengths(self) -> None:
        with reading(self.storage, self.name):
            for name, size in self.files.values():
                if size and (found := self.storage.size(name)) != size:
                    raise wrong_length(name, found, size)

    def check_metadata(self) -> Ints:
        """Check the parts that belong to no one video, and return the table as in `locate`."""
        held = self.contents
        self.check_lengths()
        with reading(self.storage, self.name):
            attributes(self.storage, self.name)
            for folder, expected in held.documents().items():
                if document(self.storage, self.name, folder) != expected:
                    raise ValueError(f"its {layout.METADATA} was changed")
            length = held.frames_bytes - held.chunks_bytes
            data = self.storage.read(self.files[layout.FRAMES][0], held.chunks_bytes, length)
            table = np.frombuffer(data[:-4], "<i8")
            if data != contents.table(table[1::2]) or table[1::2].sum() != held.chunks_bytes:
                raise ValueError(_BAD_TABLE)
        return table


def _without_crc(chunk: Bytes) -> Bytes:
    data = chunk[:-4].tobytes()  # What is decoded is then the very copy that was checked.
    if not data or contents.crc(data) != chunk[-4:].tobytes():
        raise ValueError("a chunk of frames does not match its checksum")
    return np.frombuffer(data, np.uint8)
