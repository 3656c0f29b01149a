"""A shard as a reader sees it: a few named streams, and the errors for damage to them."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from framestore.common.shapes import Ints, Size
from framestore.common.text import quoted
from framestore.errors import StoreError
from framestore.format import contents, layout
from framestore.format.codecs.codec import Codec
from framestore.format.contents import Camera, Contents
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.storage.storage import (
    Bytes,
    FetchError,
    Ranges,
    Storage,
    StoredFile,
    UnreachableError,
    answer,
    wrong_length,
)

READ_ERRORS = OSError, ValueError, KeyError, TypeError, RecursionError  # What damage raises.
BAD_TABLE = "its frames file has the wrong length or a damaged table of offsets"
TOO_FEW_ROWS = "it does not hold what the index says"
_HASHED_AT_ONCE = 4 << 20


class Stream(NamedTuple):
    """One array of a shard: a camera's frames, their times, an array beside them, or the sound.

    Its rows lie back to back from `file.table_start`, unless it has a codec. Then each `group` of
    them is a chunk, and the chunks are followed by a table of their offsets and lengths.
    """

    file: StoredFile
    rows: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # Of a row.
    row_bytes: int  # 0 where they are compressed.
    codec: Codec | None = None
    group: int = 1
    is_table: bool = False  # Each batch looks up a little of it, so it is worth keeping in memory.


def camera_stream(name: str) -> str:
    return f"{layout.CAMERAS}/{name}"


def offsets_of(name: str) -> str:
    """The name of the stream that is another's table of offsets."""
    return f"{name}#offsets"


def is_bad_entry(offsets: Ints, lengths: Ints, following: Ints, end: Ints | int) -> NDArray[Any]:
    """A table's own checksum would take too long, so each entry must meet the next one's offset."""
    stops = offsets + lengths
    return np.asarray((offsets < 0) | (stops <= offsets) | (stops != following) | (stops > end))


def without_crc(chunk: Bytes) -> Bytes:
    data = chunk[:-4].tobytes()  # What is decoded is then the very copy that was checked.
    if not data or contents.crc(data) != chunk[-4:].tobytes():
        raise ValueError("a chunk of frames does not match its checksum")
    return np.frombuffer(data, np.uint8)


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
    damaged = DamageError(
        f"Cannot read shard {quoted(storage.describe(f'{layout.SHARDS}/{name}'))}: {cause}.\n"
        f"Run `framestore verify STORE`. {storage.remedy}"
    )
    damaged.cause = cause
    return damaged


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


def _contents_of_version_1(storage: Storage, name: str, codec: Codec, size: Size) -> Contents:
    """Version 1's index does not say what a shard holds, so its files must."""
    saved = document(storage, name, layout.FRAMES)
    length = storage.size(f"{layout.SHARDS}/{name}/{layout.chunk_name(layout.FRAMES, 4)}")
    found = Contents(
        codec, {layout.FRAMES: Camera(size, length)}, int(saved["shape"][0]), version=1
    )
    if saved != found.documents()[layout.FRAMES]:
        raise ValueError(f"its {layout.METADATA} does not agree with the index")
    return found


def _streams(folder: str, held: Contents) -> dict[str, Stream]:
    """By their folders in the shard. The first camera is also there under its own name."""
    if held.group < 1:
        raise ValueError(BAD_TABLE)
    files = {
        name: StoredFile(f"{folder}/{file.name}", file.size) for name, file in held.files.items()
    }
    streams = {}
    for name, (folder, (size, length)) in zip(held.cameras, held.camera_folders.items()):
        file = files[folder]._replace(table_start=length - held.table_bytes)
        frame_bytes = held.codec.chunk_bytes(size) or 0
        if file.table_start < 1 or (frame_bytes and file.table_start != frame_bytes * held.frames):
            raise ValueError(BAD_TABLE)
        pixels = np.dtype(np.uint8), (*size, 3), frame_bytes
        entries = np.dtype("<i8"), (2,), 16
        for alias in (folder, camera_stream(name)):
            streams[alias] = Stream(file, held.frames, *pixels, held.codec, held.group)
            table = Stream(file, held.frames // held.group, *entries, is_table=True)
            streams[offsets_of(alias)] = table
    for name, column in held.columns.items():
        row = column.stored, column.shape, column.bytes
        streams[name] = Stream(files[name], held.rows(name), *row, is_table=name == layout.TIME)
    return streams


class Shard:
    """It holds no bytes. Its `streams` say where they are."""

    def __init__(self, storage: Storage, settings: Settings, row: Row) -> None:
        """`row` is the index's row of any video in the shard."""
        self.storage, self.name = storage, row["shard"]
        codec, size = settings.coder, Size(row["height"], row["width"])
        with reading(storage, self.name):
            if row.get("shard_frames") is None:
                self.contents = _contents_of_version_1(storage, self.name, codec, size)
            else:
                self.contents = Contents(
                    codec,
                    contents.decode_cameras(row),
                    row["shard_frames"],
                    row["chunk_frames"],
                    contents.decode_arrays(row["arrays"]),
                    settings.audio_channels,
                    row["shard_samples"] or 0,
                )
            self.streams = _streams(f"{layout.SHARDS}/{self.name}", self.contents)

    def whole(self, name: str) -> NDArray[Any]:
        """All the rows of a stream that has no codec, read-only."""
        stream = self.streams[name]
        span = np.array([[0], [stream.file.table_start], [stream.rows * stream.row_bytes]])
        ranges = Ranges(
            [stream.file], span[0], span[1], span[2], "table" if stream.is_table else None
        )
        with reading(self.storage, self.name):
            [([buffer], _, offsets)] = self.storage.fetch([ranges])
        return np.ndarray((stream.rows, *stream.shape), stream.dtype, buffer, offsets.item())

    def times(self) -> NDArray[np.float64]:
        return self.whole(layout.TIME)

    def table(self, camera: str = layout.FRAMES) -> Ints:
        """(chunks, 2): the offset and the length of each chunk in a camera's stream."""
        return self.whole(offsets_of(camera))

    def tables(self) -> dict[str, Ints]:
        return {folder: self.table(folder) for folder in self.contents.camera_folders}

    def checksum(
        self,
        tables: Mapping[str, Ints],
        frames: range,
        samples: range,
        advance: Callable[[int], None],
    ) -> str:
        """A video's: of its first camera's chunks; its rows, filler too, in each other array; and
        the hash of each other camera's chunks. `advance` is told of the frames done.
        """
        held, hashed = self.contents, xxhash.xxh3_64()
        first, last = frames[0] // held.group, frames[-1] // held.group
        chunks = {name: (t.item(first, 0), int(t[last].sum())) for name, t in tables.items()}
        spans = {layout.FRAMES: chunks.pop(layout.FRAMES)}
        for name, column in held.columns.items():
            rows = samples if name == layout.AUDIO else range(frames[0], (last + 1) * held.group)
            spans[name] = rows.start * column.bytes, rows.stop * column.bytes
        spans |= chunks
        total, done = sum(stop - start for start, stop in spans.values()), 0
        with reading(self.storage, self.name):
            for name, (start, stop) in spans.items():
                part = xxhash.xxh3_64() if name in chunks else hashed
                for offset in range(start, stop, _HASHED_AT_ONCE):
                    length = min(_HASHED_AT_ONCE, stop - offset)
                    part.update(self.storage.read(self.streams[name].file.name, offset, length))
                    advance(len(frames) * (done + length) // total - len(frames) * done // total)
                    done += length
                if part is not hashed:
                    hashed.update(part.digest())
        return hashed.hexdigest()

    def check_lengths(self) -> None:
        with reading(self.storage, self.name):
            for name, size, _ in dict.fromkeys(stream.file for stream in self.streams.values()):
                if size and (found := self.storage.size(name)) != size:
                    raise wrong_length(name, found, size)

    def check_metadata(self) -> dict[str, Ints]:
        """Check the parts that belong to no one video, and return the `tables` as they are now."""
        tables = {}
        self.check_lengths()
        with reading(self.storage, self.name):
            attributes(self.storage, self.name)
            for folder, expected in self.contents.documents().items():
                if document(self.storage, self.name, folder) != expected:
                    raise ValueError(f"its {layout.METADATA} was changed")
            for folder in self.contents.camera_folders:
                name, size, start = self.streams[folder].file
                data = self.storage.read(name, start, size - start)
                tables[folder] = np.frombuffer(data[:-4], "<i8").reshape(-1, 2)
                lengths = tables[folder][:, 1]
                if data != contents.table(lengths) or lengths.sum() != start:
                    raise ValueError(BAD_TABLE)
        return tables
