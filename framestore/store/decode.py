"""From fetched bytes to rows and pixels. It needs only the processor."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Box, Ints, Pixels, Size
from framestore.format.codecs.codec import Codec
from framestore.format.shard import READ_ERRORS, without_crc
from framestore.format.snapshot import Snapshot
from framestore.sampling.crops import Window
from framestore.storage.storage import Bytes, Fetched
from framestore.store.groups import DecodedGroup
from framestore.store.locate import Location, read_error

Resample = Callable[[Pixels, Pixels], object]  # From a window's source to a frame of the batch.


class Destination(NamedTuple):
    """Some slots of pixels that follow each other, in a stream's flat array and in memory."""

    slots: slice
    out: Pixels  # (slots, H, W, 3), contiguous.
    windows: list[Window]
    window: Ints  # For each slot: which of `windows`.


class _Target(NamedTuple):
    box: Box
    resample: Resample | None
    out: Pixels


def decode_spans(location: Location, fetched: Fetched) -> list[NDArray[Any]]:
    """The rows in each range, as read-only views."""
    streams, ranges = location.streams, location.ranges
    spans = []
    for file, length, buffer, offset in zip(
        ranges.file.tolist(),
        ranges.lengths.tolist(),
        fetched.buffer.tolist(),
        fetched.offsets.tolist(),
    ):
        stream = streams[file]
        shape = length // stream.row_bytes, *stream.shape
        spans.append(np.ndarray(shape, stream.dtype, fetched.buffers[buffer], offset))
    return spans


def decode_rows(location: Location, fetched: Fetched, padding: NDArray[Any]) -> NDArray[Any]:
    """A new array with a row for each slot. `padding` is one row, (1, ...)."""
    joined = np.concatenate([*decode_spans(location, fetched), padding])
    return joined.take(location.source, axis=0)


def is_plain_copy(location: Location, destination: Destination) -> bool:
    """Whether its frames are raw, and none is flipped or resized."""
    is_raw = all(stream.row_bytes for stream in location.streams[:1])
    return is_raw and all(window.is_plain for window in destination.windows)


def copy_frames(location: Location, fetched: Fetched, destination: Destination) -> None:
    """Copy boxes of raw frames in one call. With one for each, threads would queue for the GIL."""
    from framestore.store.resample import concatenate  # OpenCV is slow to import.

    out, source = destination.out, location.source[destination.slots]
    is_real = source >= 0
    chunk, shape = source[is_real], (out.shape[1], out.shape[2] * 3)
    widths = np.array([stream.shape[1] * 3 for stream in location.streams], np.int64)
    width = widths[location.ranges.file[chunk]]
    tops, lefts = np.array([window.source[:2] for window in destination.windows]).T
    window = destination.window[is_real]
    offsets = fetched.offsets[chunk] + tops[window] * width + lefts[window] * 3
    buffers = fetched.buffer[chunk].tolist()
    boxes = {
        buffer: _boxes(fetched.buffers[buffer], step, shape)
        for buffer, step in dict(zip(buffers, width.tolist())).items()
    }
    frames = [boxes[buffer][offset] for buffer, offset in zip(buffers, offsets.tolist())]
    if len(frames) < len(source):
        real, black = iter(frames), np.zeros(shape, np.uint8)
        frames = [next(real) if is_frame else black for is_frame in is_real.tolist()]
    concatenate(frames, out.reshape(-1, shape[1]))


def _boxes(buffer: Bytes, step: int, shape: tuple[int, int]) -> Pixels:
    """A view whose nth item is the box that starts at byte n. Its rows are `step` bytes apart."""
    count = len(buffer) - (shape[0] - 1) * step - shape[1] + 1
    return np.ndarray((count, *shape), np.uint8, buffer, 0, (1, step, 1))


def decode_frames(
    snapshot: Snapshot,
    location: Location,
    fetched: Fetched,
    destinations: list[Destination],
    groups: dict[int, DecodedGroup],
) -> None:
    """Decode each chunk once, and write its frames to every slot that shows them.

    `groups` has the chunks that are kept decoded from batch to batch, by their ranges.
    """
    targets = _targets(location, destinations)
    if not targets:
        return
    codec, files = location.streams[0].codec, location.ranges.file.tolist()
    assert codec
    sizes = [Size(*stream.shape[:2]) for stream in location.streams]
    chunks = _chunks(location, fetched)
    try:
        # First those that no other thread is at, so that this one does not wait while it has work.
        for n, group in groups.items():
            group.decode(codec, chunks[n], wait=False)
        for n, by_pick in targets.items():
            frames: Iterable[tuple[int, Any]]
            if n in groups:
                frames = groups[n].frames(codec, chunks[n], by_pick)
            else:
                chunk = without_crc(chunks[n]) if codec.checked else chunks[n]
                frames = codec.decode(chunk, list(by_pick))
            for pick, frame in frames:
                _write(codec, frame, sizes[files[n]], by_pick[pick])
    except READ_ERRORS as error:
        raise read_error(snapshot, location.video.item(n), error) from error


def _chunks(location: Location, fetched: Fetched) -> list[Bytes]:
    stops = fetched.offsets + location.ranges.lengths
    places = zip(fetched.buffer.tolist(), fetched.offsets.tolist(), stops.tolist())
    return [fetched.buffers[buffer][start:stop] for buffer, start, stop in places]


def _targets(
    location: Location, destinations: list[Destination]
) -> dict[int, dict[int, list[_Target]]]:
    """Where each frame goes: by its chunk's range, and then by its pick. Padding is zeroed."""
    assert location.pick is not None
    targets: dict[int, dict[int, list[_Target]]] = {}
    for slots, frames, windows, window in destinations:
        crops = [(each.source, _resampler(each)) for each in windows]
        sources, picks = location.source[slots].tolist(), location.pick[slots].tolist()
        for source, pick, number, out in zip(sources, picks, window.tolist(), frames):
            if source < 0:
                out.fill(0)
            else:
                (box, resample), by_pick = crops[number], targets.setdefault(source, {})
                by_pick.setdefault(pick, []).append(_Target(box, resample, out))
    return targets


def _resampler(window: Window) -> Resample | None:
    if window.is_plain:
        return None
    from framestore.store.resample import resampler  # OpenCV is slow to import.

    return resampler(window)


def _write(codec: Codec, frame: Any, size: Size, targets: list[_Target]) -> None:
    if len(targets) == 1:  # Only its box need become RGB, and that may go straight to the batch.
        [(box, resample, out)] = targets
        if resample:
            resample(codec.to_rgb(frame, size, box), out)
        else:
            codec.to_rgb(frame, size, box, out)
        return
    whole = codec.to_rgb(frame, size, Box(0, 0, *size))
    for box, resample, out in targets:
        if resample:
            resample(whole[box.slices], out)
        else:
            np.copyto(out, whole[box.slices])
