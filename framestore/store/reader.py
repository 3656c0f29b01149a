"""The one reader, for the Datasets and for `Video`: locate, fetch, decode.

It is asked for outputs by name, each of them some rows of one stream. Only `fetch` waits for a disk
or a network, though `locate` also fetches a table of offsets where frames are compressed.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Ints, Pixels
from framestore.format.shard import offsets_of
from framestore.format.snapshot import Snapshot
from framestore.sampling.crops import Window
from framestore.sampling.plan import SequentialHint
from framestore.storage.storage import Fetched, FetchError
from framestore.store import decode as decoding
from framestore.store import locate as locating
from framestore.store.decode import Destination
from framestore.store.groups import GroupCache
from framestore.store.locate import Location

Allocate = Callable[[tuple[int, ...]], Pixels]  # Memory for pixels of this shape.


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


class ReadPlan(NamedTuple):
    snapshot: Snapshot
    outputs: dict[str, dict[str, Rows]]  # By stream, and then by name.
    locations: dict[str, Location]  # By stream. Its slots are those of its outputs, end to end.
    sequential: SequentialHint | None


def locate(
    snapshot: Snapshot, outputs: Mapping[str, Rows], sequential: SequentialHint | None = None
) -> ReadPlan:
    by_stream: dict[str, dict[str, Rows]] = {}
    for name, rows in outputs.items():
        by_stream.setdefault(rows.stream, {})[name] = rows
    locations = {}
    for stream, named in by_stream.items():
        parts = list(named.values())
        video = _flat([rows.video for rows in parts])
        row = locating.in_shard(snapshot, stream, video, _flat([rows.row for rows in parts]))
        if parts[0].windows is not None:
            locations[stream] = _locate_frames(snapshot, stream, video, row, sequential)
        elif parts[0].lengths is not None:
            count = _flat([np.asarray(rows.lengths) for rows in parts])
            locations[stream] = locating.locate_spans(snapshot, stream, video, row, count)
        else:
            locations[stream] = locating.locate_rows(snapshot, stream, video, row)
    return ReadPlan(snapshot, by_stream, locations, sequential)


def fetch(plan: ReadPlan) -> dict[str, Fetched]:
    """The bytes of all streams, in one call to the storage."""
    return dict(zip(plan.locations, _fetch(plan.snapshot, list(plan.locations.values()))))


def decode(
    plan: ReadPlan,
    fetched: Mapping[str, Fetched],
    allocate: Allocate = lambda shape: np.empty(shape, np.uint8),
    cache: GroupCache | None = None,
) -> dict[str, Any]:
    """Each output as a new array. Where its frames differ in size, as a list of the samples'."""
    decoded: dict[str, Any] = {}
    for stream, outputs in plan.outputs.items():
        if next(iter(outputs.values())).windows is None:
            decoded |= _decode_arrays(plan, stream, fetched[stream])
        else:
            decoded |= _decode_pixels(plan, stream, fetched[stream], allocate, cache)
    return decoded


def read(snapshot: Snapshot, rows: Rows) -> Any:
    """All three steps, for one output."""
    plan = locate(snapshot, {"": rows})
    return decode(plan, fetch(plan))[""]


def texts(snapshot: Snapshot, video: int, array: str, numbers: NDArray[Any]) -> list[str]:
    """What some rows of a video's array of text stand for."""
    values = snapshot.index.texts(video, array)
    listed = numbers.tolist()
    if listed and not 0 <= min(listed) <= max(listed) < len(values):
        raise locating.read_error(snapshot, video, ValueError(f"its array {array!r} is damaged"))
    return [values[number] for number in listed]


def _flat(arrays: list[Ints]) -> Ints:
    return arrays[0].ravel() if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def _locate_frames(
    snapshot: Snapshot, stream: str, video: Ints, row: Ints, sequential: SequentialHint | None
) -> Location:
    location, chunks = locating.find_chunks(snapshot, stream, video, row)
    if location.streams and not location.streams[0].row_bytes:
        rows = locating.table_rows(location, chunks)
        videos = location.video.repeat(2)
        table = locating.locate_rows(snapshot, offsets_of(stream), videos, rows.ravel())
        [fetched] = _fetch(snapshot, [table])
        entries = decoding.decode_rows(table, fetched, np.zeros((1, 2), np.int64))
        location = locating.with_table_entries(snapshot, location, rows, entries.reshape(-1, 2, 2))
    if sequential:
        location = location._replace(ranges=location.ranges._replace(cache="recent"))
    return location


def _fetch(snapshot: Snapshot, locations: list[Location]) -> list[Fetched]:
    try:
        return snapshot.storage.fetch([location.ranges for location in locations])
    except FetchError as failure:
        location = locations[failure.position]
        video = location.video[location.ranges.file == failure.file].item(0)
        raise locating.read_error(snapshot, video, failure.error) from failure.error


def _slots(outputs: Mapping[str, Rows]) -> dict[str, slice]:
    """Each output's part of its stream's slots."""
    slots, stop = {}, 0
    for name, rows in outputs.items():
        slots[name] = slice(stop, stop + rows.row.size)
        stop += rows.row.size
    return slots


def _decode_arrays(plan: ReadPlan, stream: str, fetched: Fetched) -> dict[str, Any]:
    outputs, location = plan.outputs[stream], plan.locations[stream]
    first = next(iter(outputs.values()))
    example = locating.stream_of(plan.snapshot, stream, first.video.item(0))
    zeros: NDArray[Any] = np.zeros((1, *example.shape), example.dtype)
    if first.lengths is not None:
        spans = [*decoding.decode_spans(location, fetched), zeros[:0]]
        found = [spans[source] for source in location.source.tolist()]
        return {name: found[slots] for name, slots in _slots(outputs).items()}
    rows = decoding.decode_rows(location, fetched, zeros)
    return {
        name: rows[slots].reshape(*outputs[name].row.shape, *example.shape)
        for name, slots in _slots(outputs).items()
    }


def _decode_pixels(
    plan: ReadPlan, stream: str, fetched: Fetched, allocate: Allocate, cache: GroupCache | None
) -> dict[str, Any]:
    outputs, location = plan.outputs[stream], plan.locations[stream]
    decoded, to_decode = {}, []
    for name, slots in _slots(outputs).items():
        decoded[name], destinations = _allocate(outputs[name], slots, allocate)
        for destination in destinations:
            if decoding.is_plain_copy(location, destination):
                decoding.copy_frames(location, fetched, destination)
            else:
                to_decode.append(destination)
    if to_decode:
        groups = cache.groups(stream, location, plan.sequential) if cache else {}
        decoding.decode_frames(plan.snapshot, location, fetched, to_decode, groups)
    return decoded


def _allocate(rows: Rows, slots: slice, allocate: Allocate) -> tuple[Any, list[Destination]]:
    """One array for an output or, where its frames differ in size, one for each sample."""
    windows, window = rows.windows, rows.window
    assert windows and window is not None
    sizes = {each.box[2:] for each in windows}
    if len(sizes) == 1:
        out = allocate((*window.shape, *sizes.pop(), 3))
        return out, [Destination(slots, out.reshape(-1, *out.shape[-3:]), windows, window.ravel())]
    samples, destinations = [], []
    bounds = range(slots.start, slots.stop + 1, window[0].size)
    for own, (start, stop) in zip(window, pairwise(bounds)):
        used, own_window = np.unique(own, return_inverse=True)
        own_windows = [windows[number] for number in used.tolist()]
        samples.append(allocate((*own.shape, *own_windows[0].size, 3)))
        frames = samples[-1].reshape(-1, *samples[-1].shape[-3:])
        destinations.append(
            Destination(slice(start, stop), frames, own_windows, own_window.ravel())
        )
    return samples, destinations
