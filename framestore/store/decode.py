"""From fetched chunks to pixels. It needs only the processor, and knows of no store."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from framestore.common.shapes import Box, Ints, Pixels, Size
from framestore.format.codecs.codec import Codec
from framestore.format.shard import READ_ERRORS, without_crc
from framestore.sampling.crops import Window
from framestore.sampling.plan import SequentialHint
from framestore.storage.storage import Bytes
from framestore.store.groups import DecodedGroup, GroupCache, capacity

Allocate = Callable[[tuple[int, ...]], Pixels]  # Memory for pixels of this shape.
Resample = Callable[[Pixels, Pixels], object]  # From a window's source to a frame of the batch.
Write = tuple[Box, Resample | None, Pixels]  # This box of a frame, through this, goes there.


class Chunks(NamedTuple):
    """The chunks that a batch needs of one camera, each once. The arrays have a row for each."""

    stream: str
    codec: Codec
    is_raw: bool
    sequential: SequentialHint | None
    buffers: list[Bytes]
    buffer: Ints  # Which of `buffers`.
    offset: Ints  # In that buffer.
    length: Ints
    size: Ints  # (N, 2): the height and width of its frames.
    video: Ints  # The id of its video,
    file_offset: Ints  # with which this tells it from the chunks of other batches.


class EncodedFrames(NamedTuple):
    """One output of pixels, fetched and not yet decoded. Views of a camera share its `chunks`.

    The arrays have an entry for each slot, in the shape that the output has before (H, W, 3).
    """

    chunks: Chunks
    chunk: Ints  # -1 is padding.
    pick: Ints  # The frame in that chunk.
    window: Ints  # Which of `windows`.
    windows: list[Window]


class DecodeError(Exception):
    """Its arguments are the id of the damaged video, and the codec's error."""


def decode(outputs: list[EncodedFrames], allocate: Allocate, cache: GroupCache | None) -> list[Any]:
    """Each output as a new array or, where its samples differ in size, as a list of theirs."""
    decoded = []
    by_camera: dict[str, list[tuple[EncodedFrames, Pixels]]] = {}
    for output in outputs:
        is_one_size = len({window.box[2:] for window in output.windows}) == 1
        arrays = []
        for part in [output] if is_one_size else _samples(output):
            arrays.append(allocate((*part.chunk.shape, *part.windows[0].size, 3)))
            out = arrays[-1].reshape(-1, *arrays[-1].shape[-3:])
            if part.chunks.is_raw and all(window.is_plain for window in part.windows):
                copy_frames(part, out)
            else:
                by_camera.setdefault(part.chunks.stream, []).append((part, out))
        decoded.append(arrays[0] if is_one_size else arrays)
    for parts in by_camera.values():
        _decode_chunks(parts[0][0].chunks, _writes(parts), cache)
    return decoded


def _samples(output: EncodedFrames) -> Iterator[EncodedFrames]:
    for chunk, pick, window in zip(output.chunk, output.pick, output.window):
        used, own_window = np.unique(window, return_inverse=True)
        windows = [output.windows[number] for number in used.tolist()]
        yield EncodedFrames(output.chunks, chunk, pick, own_window, windows)


def copy_frames(frames: EncodedFrames, out: Pixels) -> None:
    """Copy boxes of raw frames in one call. With one for each, threads would queue for the GIL."""
    from framestore.store.resample import concatenate  # OpenCV is slow to import.

    chunks, is_real = frames.chunks, frames.chunk.ravel() >= 0
    chunk, window = frames.chunk.ravel()[is_real], frames.window.ravel()[is_real]
    shape, row_bytes = (out.shape[1], out.shape[2] * 3), chunks.size[chunk, 1] * 3
    tops, lefts = np.array([each.source[:2] for each in frames.windows]).T
    offsets = chunks.offset[chunk] + tops[window] * row_bytes + lefts[window] * 3
    buffers = chunks.buffer[chunk].tolist()
    boxes = {
        buffer: _boxes(chunks.buffers[buffer], step, shape)
        for buffer, step in dict(zip(buffers, row_bytes.tolist())).items()
    }
    sources = [boxes[buffer][offset] for buffer, offset in zip(buffers, offsets.tolist())]
    if len(sources) < len(out):
        real, black = iter(sources), np.zeros(shape, np.uint8)
        sources = [next(real) if is_frame else black for is_frame in is_real.tolist()]
    concatenate(sources, out.reshape(-1, shape[1]))


def _boxes(buffer: Bytes, step: int, shape: tuple[int, int]) -> Pixels:
    """A view whose nth item is the box that starts at byte n. Its rows are `step` bytes apart."""
    count = len(buffer) - (shape[0] - 1) * step - shape[1] + 1
    return np.ndarray((count, *shape), np.uint8, buffer, 0, (1, step, 1))


def _writes(parts: list[tuple[EncodedFrames, Pixels]]) -> dict[int, dict[int, list[Write]]]:
    """Where each frame goes: by its chunk, and then by its pick. Padding is zeroed."""
    writes: dict[int, dict[int, list[Write]]] = {}
    for part, frames in parts:
        crops = [(window.source, _resampler(window)) for window in part.windows]
        slots = (each.ravel().tolist() for each in (part.chunk, part.pick, part.window))
        for chunk, pick, window, out in zip(*slots, frames):
            if chunk < 0:
                out.fill(0)
            else:
                writes.setdefault(chunk, {}).setdefault(pick, []).append((*crops[window], out))
    return writes


def _resampler(window: Window) -> Resample | None:
    if window.is_plain:
        return None
    from framestore.store.resample import resampler  # OpenCV is slow to import.

    return resampler(window)


def _decode_chunks(
    chunks: Chunks, writes: dict[int, dict[int, list[Write]]], cache: GroupCache | None
) -> None:
    """Decode each chunk once, and write its frames to every slot that shows them."""
    codec, hint, sizes = chunks.codec, chunks.sequential, chunks.size.tolist()
    places = zip(chunks.buffer.tolist(), chunks.offset.tolist(), chunks.length.tolist())
    data = [chunks.buffers[buffer][start : start + length] for buffer, start, length in places]
    groups: dict[int, DecodedGroup] = {}
    if cache and hint and codec.group > 1:
        for n, by_pick in writes.items():
            if most := capacity(hint, codec.group, Size(*sizes[n])):
                key = chunks.video.item(n), chunks.file_offset.item(n)
                groups[n] = cache.group(chunks.stream, key, max(by_pick), hint.step, most)
    try:
        # First those that no other thread is at, so that this one does not wait while it has work.
        for n, group in groups.items():
            group.decode(codec, data[n], wait=False)
        for n, by_pick in writes.items():
            frames: Iterable[tuple[int, Any]]
            if n in groups:
                frames = groups[n].frames(codec, data[n], by_pick)
            else:
                chunk = without_crc(data[n]) if codec.checked else data[n]
                frames = codec.decode(chunk, list(by_pick))
            size = Size(*sizes[n])
            for pick, frame in frames:
                _write(codec, frame, size, by_pick[pick])
    except READ_ERRORS as error:
        raise DecodeError(chunks.video.item(n), error) from error


def _write(codec: Codec, frame: Any, size: Size, writes: list[Write]) -> None:
    if len(writes) == 1:  # Only its box need become RGB, and that may go straight to the batch.
        [(box, resample, out)] = writes
        if resample:
            resample(codec.to_rgb(frame, size, box), out)
        else:
            codec.to_rgb(frame, size, box, out)
        return
    whole = codec.to_rgb(frame, size, Box(0, 0, *size))
    for box, resample, out in writes:
        if resample:
            resample(whole[box.slices], out)
        else:
            np.copyto(out, whole[box.slices])
