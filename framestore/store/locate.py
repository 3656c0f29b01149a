"""From rows of videos to ranges of bytes, as flat arrays.

A slot is a place for one row in a batch. Here the slots of a stream are one flat array.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from framestore.common.shapes import Bools, Ints
from framestore.errors import StoreError
from framestore.format import layout
from framestore.format.shard import BAD_TABLE, TOO_FEW_ROWS, Stream, damage, is_bad_entry
from framestore.format.snapshot import Snapshot
from framestore.storage.storage import Ranges

_LARGEST_GAP = 1024  # Bytes. To copy so many between two rows costs less than another range.


class Location(NamedTuple):
    """Where the slots of one stream are stored."""

    streams: list[Stream]  # For each of `ranges.files`.
    ranges: Ranges
    video: Ints  # For each range: the id of the video that an error should name.
    # For each slot: its range; or, with `locate_rows`, its row in all the ranges joined.
    source: Ints  # It is -1 for padding.
    pick: Ints | None = None  # For each slot of pixels: its frame in that chunk.


def read_error(snapshot: Snapshot, video: int, error: Exception) -> StoreError:
    """Why the video with this id cannot be read, after its key."""
    index = snapshot.index
    cause = damage(snapshot.storage, index.shard_names[index.shard[video]], error)
    return StoreError(f"{index.keys[int(video)].as_py()!r}: {cause}")


def locate_rows(snapshot: Snapshot, name: str, video: Ints, row: Ints) -> Location:
    """Rows of a stream with no codec, counted in their shards. Neighbours share a range.

    Rows 3 4 4 900 of one video are the ranges 3-4 and 900, and the slots' sources 0 1 1 2.
    """
    gap = _LARGEST_GAP // stream_of(snapshot, name, video.item(0)).row_bytes if len(video) else 0
    is_real = row >= 0
    source = np.full(len(row), -1)
    if not is_real.all():
        video, row = video[is_real], row[is_real]
    step = np.ones(len(row), np.int64)
    np.subtract(row[1:], row[:-1], out=step[1:])
    is_first = (step < 0) | (step > 1 + gap)
    is_first[1:] |= video[1:] != video[:-1]
    is_first[:1] = True
    step[is_first] = 1
    source[is_real] = step.cumsum() - 1
    first = is_first.nonzero()[0]
    count = np.add.reduceat(step, first)
    return _spans(snapshot, name, video[first], row[first], count, source)


def locate_spans(snapshot: Snapshot, name: str, video: Ints, row: Ints, count: Ints) -> Location:
    """For each slot, `count` rows from `row` on. A slot with none is padding."""
    is_real = count > 0
    source = np.where(is_real, is_real.cumsum() - 1, -1)
    return _spans(snapshot, name, video[is_real], row[is_real], count[is_real], source)


def _spans(
    snapshot: Snapshot, name: str, video: Ints, row: Ints, count: Ints, source: Ints
) -> Location:
    streams, file = _streams(snapshot, name, video)
    of_files = [(stream.rows, stream.row_bytes, stream.file.table_start) for stream in streams]
    rows, row_bytes, start = _columns(of_files, file, 3)
    _refuse(snapshot, video, row + count > rows, TOO_FEW_ROWS)
    files = [stream.file for stream in streams]
    is_table = bool(streams) and streams[0].is_table
    offsets, lengths = start + row * row_bytes, count * row_bytes
    ranges = Ranges(files, file, offsets, lengths, "table" if is_table else None)
    return Location(streams, ranges, video, source)


def find_chunks(snapshot: Snapshot, name: str, video: Ints, row: Ints) -> tuple[Location, Ints]:
    """The distinct chunks that hold these frames of their shards, and the chunks' numbers.

    With four frames in a chunk, frames 2, 3 and 9 are picks 2 and 3 of chunk 0 and pick 1 of
    chunk 2. The ranges are right for raw frames. Others still need `with_table_entries`.
    """
    is_real = row >= 0
    source, pick = np.full(len(row), -1), np.zeros(len(row), np.int64)
    video, row = video[is_real], row[is_real]
    streams, file = _streams(snapshot, name, video)
    rows, group, row_bytes = _columns([(s.rows, s.group, s.row_bytes) for s in streams], file, 3)
    _refuse(snapshot, video, row >= rows, TOO_FEW_ROWS)
    chunk, pick[is_real] = np.divmod(row, group)
    first, source[is_real] = distinct(file << 40 | chunk)
    chunk, lengths = chunk[first], row_bytes[first]
    ranges = Ranges([stream.file for stream in streams], file[first], chunk * lengths, lengths)
    return Location(streams, ranges, video[first], source, pick), chunk


def table_rows(location: Location, chunk: Ints) -> Ints:
    """(chunks, 2): each chunk's entry in its table of offsets, and the next one, if any."""
    counts = np.array([stream.rows // stream.group for stream in location.streams])
    following = np.where(chunk + 1 < counts[location.ranges.file], chunk + 1, -1)
    return np.stack([chunk, following], axis=1)


def with_table_entries(
    snapshot: Snapshot, location: Location, rows: Ints, entries: Ints
) -> Location:
    """`entries` is (chunks, 2, 2): the offset and length that each of the `table_rows` holds."""
    ranges = location.ranges
    end = np.array([file.table_start for file in ranges.files])[ranges.file]
    offsets, lengths = entries[:, 0].T
    following = np.where(rows[:, 1] < 0, end, entries[:, 1, 0])
    _refuse(snapshot, location.video, is_bad_entry(offsets, lengths, following, end), BAD_TABLE)
    return location._replace(ranges=ranges._replace(offsets=offsets, lengths=lengths))


def in_shard(snapshot: Snapshot, name: str, video: Ints, row: Ints) -> Ints:
    """Rows of videos as rows of their shards. Padding stays -1."""
    if name == layout.AUDIO:
        start = np.nan_to_num(snapshot.index.numbers("audio_start")[video]).astype(np.int64)
    else:
        start = snapshot.index.start[video]
    # An index that is wrong must not overflow into what looks like padding.
    return np.where(row < 0, -1, row + np.minimum(start, 1 << 62))


def stream_of(snapshot: Snapshot, name: str, video: int) -> Stream:
    try:
        return snapshot.shard(snapshot.index.shard.item(video)).streams[name]
    except StoreError as error:
        raise read_error(snapshot, video, error) from error


def _streams(snapshot: Snapshot, name: str, video: Ints) -> tuple[list[Stream], Ints]:
    """The stream in each shard that holds one of these videos, and which is each video's."""
    shards = snapshot.index.shard[video]
    first, file = distinct(shards)
    try:
        return [snapshot.shard(number).streams[name] for number in shards[first].tolist()], file
    except StoreError:  # Again, more slowly, for an error that names the video.
        return [stream_of(snapshot, name, example) for example in video[first].tolist()], file


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """Where each distinct value first is, from the least, and each value's number among them.

    `np.unique` would let go of the GIL, which costs a thread more than this work.
    """
    listed = values.tolist()
    numbers = dict(zip(sorted(set(listed)), range(len(listed))))
    number = np.fromiter(map(numbers.get, listed), np.int64, len(listed))
    first = np.empty(len(numbers), np.int64)
    first[number[::-1]] = np.arange(len(number))[::-1]  # The last to be assigned stays.
    return first, number


def _columns(of_files: Sequence[tuple[int, ...]], file: Ints, count: int) -> list[Ints]:
    """`count` arrays like `file`, from a tuple of `count` numbers for each file."""
    numbers = np.fromiter(chain.from_iterable(of_files), np.int64)
    return [numbers[column::count][file] for column in range(count)]


def _refuse(snapshot: Snapshot, video: Ints, is_wrong: Bools, cause: str) -> None:
    if is_wrong.any():
        raise read_error(snapshot, video.item(is_wrong.argmax()), ValueError(cause))
