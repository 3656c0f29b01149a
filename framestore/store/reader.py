"""The one reader, for the Datasets and for `Video`: `fetch`, and then `decode`.

It is asked for outputs by name, each of them some rows of one stream.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Ints
from framestore.format.shard import Stream, offsets_of
from framestore.format.snapshot import Snapshot
from framestore.sampling.crops import Window
from framestore.sampling.plan import SequentialHint
from framestore.storage.storage import Fetched, FetchError
from framestore.store import decode as decoding
from framestore.store import locate
from framestore.store.decode import Allocate, Chunks, DecodeError, EncodedFrames
from framestore.store.groups import GroupCache
from framestore.store.locate import Location


class Rows(NamedTuple):
    """One output: the row of a stream that goes into each of its slots.

    The arrays have one shape, whose first axis is the sample. The output has that shape too,
    followed by a row's.
    """

    stream: str
    video: Ints  # Ids.
    row: Ints  # Counted in the whole video; -1 is padding.
    lengths: Ints | None = None  # With these a slot takes so many rows, and the output is a list.
    windows: list[Window] | None = None  # For pixels: the crops,
    window: Ints | None = None  # and which of them each slot has.


def fetch(
    snapshot: Snapshot, outputs: Mapping[str, Rows], sequential: SequentialHint | None = None
) -> dict[str, Any]:
    """Each output as an array or, if it is pixels, as EncodedFrames.

    All streams come in one call to the storage, after one for the offsets of compressed frames.
    """
    by_stream: dict[str, dict[str, Rows]] = {}
    for name, rows in outputs.items():
        by_stream.setdefault(rows.stream, {})[name] = rows
    locations = [_locate(snapshot, list(each.values()), sequential) for each in by_stream.values()]
    found: dict[str, Any] = {}
    for named, location, fetched in zip(by_stream.values(), locations, _fetch(snapshot, locations)):
        first = next(iter(named.values()))
        stream = locate.stream_of(snapshot, first.stream, first.video.item(0))
        if first.windows is not None:
            chunks = _chunks(first.stream, stream, location, fetched, sequential)
            for name, rows, slots in _slots(named):
                found[name] = _encoded_frames(chunks, location, rows, slots)
        elif first.lengths is not None:
            spans = [*_spans(location, fetched), np.zeros((0, *stream.shape), stream.dtype)]
            for name, _, slots in _slots(named):
                found[name] = [spans[source] for source in location.source[slots].tolist()]
        else:
            values = _rows(location, fetched, np.zeros((1, *stream.shape), stream.dtype))
            for name, rows, slots in _slots(named):
                found[name] = values[slots].reshape(*rows.row.shape, *stream.shape)
    return found


def decode(
    snapshot: Snapshot,
    outputs: list[EncodedFrames],
    allocate: Allocate = lambda shape: np.empty(shape, np.uint8),
    cache: GroupCache | None = None,
) -> list[Any]:
    """As `decode.decode`, with errors that name the video and its shard."""
    try:
        return decoding.decode(outputs, allocate, cache)
    except DecodeError as failure:
        video, error = failure.args
        raise locate.read_error(snapshot, video, error) from error


def read(snapshot: Snapshot, rows: Rows) -> Any:
    """One output that is not pixels."""
    return fetch(snapshot, {"": rows})[""]


def texts(snapshot: Snapshot, video: int, array: str, numbers: NDArray[Any]) -> list[str]:
    """What some rows of a video's array of text stand for."""
    values = snapshot.index.texts(video, array)
    listed = numbers.tolist()
    if listed and not 0 <= min(listed) <= max(listed) < len(values):
        raise locate.read_error(snapshot, video, ValueError(f"its array {array!r} is damaged"))
    return [values[number] for number in listed]


def _locate(snapshot: Snapshot, outputs: list[Rows], sequential: SequentialHint | None) -> Location:
    """Of one stream. Its slots are those of these outputs, end to end."""
    stream, video = outputs[0].stream, _flat([rows.video for rows in outputs])
    row = locate.in_shard(snapshot, stream, video, _flat([rows.row for rows in outputs]))
    if outputs[0].lengths is not None:
        count = _flat([np.asarray(rows.lengths) for rows in outputs])
        return locate.locate_spans(snapshot, stream, video, row, count)
    if outputs[0].windows is None:
        return locate.locate_rows(snapshot, stream, video, row)
    location, chunks = locate.find_chunks(snapshot, stream, video, row)
    if location.streams and not location.streams[0].row_bytes:
        rows = locate.table_rows(location, chunks)
        videos = location.video.repeat(2)
        table = locate.locate_rows(snapshot, offsets_of(stream), videos, rows.ravel())
        [fetched] = _fetch(snapshot, [table])
        entries = _rows(table, fetched, np.zeros((1, 2), np.int64))
        location = locate.with_table_entries(snapshot, location, rows, entries.reshape(-1, 2, 2))
    if sequential:
        location = location._replace(ranges=location.ranges._replace(cache="recent"))
    return location


def _flat(arrays: list[Ints]) -> Ints:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def _fetch(snapshot: Snapshot, locations: list[Location]) -> list[Fetched]:
    try:
        return snapshot.storage.fetch([location.ranges for location in locations])
    except FetchError as failure:
        location = locations[failure.position]
        video = location.video[location.ranges.file == failure.file].item(0)
        raise locate.read_error(snapshot, video, failure.error) from failure.error


def _slots(outputs: Mapping[str, Rows]) -> Iterator[tuple[str, Rows, slice]]:
    """Each output with its part of its stream's slots."""
    start = 0
    for name, rows in outputs.items():
        yield name, rows, slice(start, start + rows.row.size)
        start += rows.row.size


def _spans(location: Location, fetched: Fetched) -> list[NDArray[Any]]:
    """The rows in each range, as read-only views."""
    ranges, spans = location.ranges, []
    columns = ranges.file, ranges.lengths, fetched.buffer, fetched.offsets
    for file, length, buffer, offset in zip(*(column.tolist() for column in columns)):
        stream = location.streams[file]
        shape = length // stream.row_bytes, *stream.shape
        spans.append(np.ndarray(shape, stream.dtype, fetched.buffers[buffer], offset))
    return spans


def _rows(location: Location, fetched: Fetched, padding: NDArray[Any]) -> NDArray[Any]:
    """A new array with a row for each slot. `padding` is one row, (1, ...)."""
    return np.concatenate([*_spans(location, fetched), padding]).take(location.source, axis=0)


def _chunks(
    name: str, stream: Stream, location: Location, fetched: Fetched, hint: SequentialHint | None
) -> Chunks:
    assert stream.codec
    ranges = location.ranges
    sizes = np.array([each.shape[:2] for each in location.streams], np.int64).reshape(-1, 2)
    return Chunks(
        name,
        stream.codec,
        is_raw=bool(stream.row_bytes),
        sequential=hint,
        buffers=fetched.buffers,
        buffer=fetched.buffer,
        offset=fetched.offsets,
        length=ranges.lengths,
        size=sizes[ranges.file],
        video=location.video,
        file_offset=ranges.offsets,
    )


def _encoded_frames(chunks: Chunks, location: Location, rows: Rows, slots: slice) -> EncodedFrames:
    assert rows.windows and rows.window is not None and location.pick is not None
    chunk, pick = (each[slots].reshape(rows.row.shape) for each in (location.source, location.pick))
    return EncodedFrames(chunks, chunk, pick, rows.window, rows.windows)
