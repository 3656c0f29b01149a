"""A stored video, or a segment of one, as a source. What need not change is copied."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from framestore.common import cores
from framestore.common.shapes import Box, Floats, Ints, Pixels, Size
from framestore.format import contents, layout
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.shard import DamageError, Shard, reading, without_crc
from framestore.format.writer import Blocks, Chunk, Frame
from framestore.sampling import ticks
from framestore.sources.geometry import Geometry, fit, fitted
from framestore.sources.source import BadVideoError, Heartbeat, Source, VideoInfo, VideoStreams
from framestore.sources.stored.original import Original, reason
from framestore.storage.storage import Bytes


@dataclass(frozen=True, slots=True)
class StoredVideo(Source):
    original: Original
    frames: range
    samples: range  # Of its sound, in the shard.

    @property
    def is_whole(self) -> bool:
        return bool(len(self.frames) == self.original.row["frames"])

    def fingerprint(self) -> str:
        """A whole video is still its file, so a later build from that finds it done."""
        row, frames = self.original.row, self.frames
        if self.is_whole:
            return str(row["fingerprint"])
        return f"{row['checksum']}#{frames.start}-{frames.stop}"

    def copy_of(self) -> str:
        return str(self.original.row["checksum"])

    def probe(self, settings: Settings) -> "ProbedStoredVideo":
        row, old = self.original.row, self.original.settings
        size, share = Size(row["height"], row["width"]), len(self.frames) / row["frames"]
        geometry, fps = fit(*size, settings), settings.fps or row["fps"]
        frames = len(self.frames)
        if settings.fps not in (None, old.fps):
            frames = max(int(ticks.count(row["duration"] * share, fps)), 1)
        heard = len(self.samples) / (old.audio or 1) * (settings.audio or 0)
        sound_bytes = int(2 * heard * (settings.audio_channels or 0))
        arrays = contents.decode_arrays(row["arrays"])
        info = VideoInfo(geometry, frames, fps, len(self.frames) * size[0] * size[1], arrays)
        probed = ProbedStoredVideo(self, settings, info._replace(sound_bytes=sound_bytes))
        if not probed.keeps_chunks(self.is_whole and frames == row["frames"]):
            return probed
        silent = row["bytes"] - 2 * (row["audio_samples"] or 0) * (old.audio_channels or 0)
        copied = silent * frames // row["frames"] + sound_bytes
        return replace(probed, info=probed.info._replace(bytes=copied))


@dataclass(frozen=True, slots=True)
class ProbedStoredVideo:
    video: StoredVideo
    settings: Settings
    info: VideoInfo

    def keeps_chunks(self, all_frames: bool) -> bool:
        """Whether the stored bytes will do, for all the original's frames or for some."""
        original, geometry, coder = self.video.original, self.info.geometry, self.settings.coder
        return (
            geometry.displayed == geometry.scaled == geometry.stored
            and coder.zarr_entry() == original.settings.coder.zarr_entry()
            and coder.group == (original.row["chunk_frames"] or 1)
            and (all_frames or coder.group == 1)
        )

    def sample(self, fraction: float, count: int) -> list[Pixels]:
        frames = self.video.frames
        first = max(min(int(fraction * len(frames)), len(frames) - count), 0)
        with suppress(DamageError):
            wanted = np.asarray(frames[first : first + count])
            return list(self._pixels(self.video.original.shard(), wanted, 1))
        return []

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        try:
            yield self._streams(threads, heartbeat)
        except DamageError as error:
            raise BadVideoError(reason(error)) from error

    def _streams(self, threads: int, heartbeat: Heartbeat) -> VideoStreams:
        original, shard = self.video.original, self.video.original.shard()
        shown, times, timing = self._timeline(shard)
        numbers = np.concatenate(list(original.rows(shard, layout.SOURCE_FRAME, shown)))
        all_frames = np.array_equal(shown, np.arange(original.row["frames"]))
        audio, same_sound = self._sound(shard)
        copies = self.keeps_chunks(all_frames)
        # A copy of every byte has the original's checksum, so one hash serves both.
        identical = copies and all_frames and same_sound
        if not identical:
            original.verify(shard, heartbeat)

        def frames() -> Iterator[Frame]:
            unique, repeats = np.unique(shown, return_counts=True)
            pixels = chain.from_iterable(map(repeat, self._pixels(shard, unique, threads), repeats))
            yield from zip(pixels, times.tolist(), numbers.tolist())

        scaling = _scaling(original.row, self.info.geometry)
        inherited = {name: original.row[name] for name in ("warning", "sidecar_members")}
        return VideoStreams(
            frames(),
            lambda: timing | scaling | inherited,
            lambda: numbers.item(-1) + 1,
            {n: original.rows(shard, f"{layout.ARRAYS}/{n}", shown) for n in shard.contents.arrays},
            audio,
            self._chunks(shard, shown, times, numbers) if copies else None,
            original.approve if identical else None,
        )

    def _timeline(self, shard: Shard) -> tuple[Ints, Floats, Row]:
        """The original's frames that are stored, their new times, and `fps` and `duration`."""
        original, frames, fps = self.video.original, self.video.frames, self.settings.fps
        row, shown = original.row, np.arange(frames.start, frames.stop)
        with_next = np.arange(frames.start, min(frames.stop + 1, row["frames"]))
        times = np.concatenate([*original.rows(shard, layout.TIME, with_next), [row["duration"]]])
        if not np.isfinite(times).all() or not 0 <= times.min() <= times.max() <= row["duration"]:
            original.verify(shard, lambda: None)  # Before any arithmetic on damaged times.
        if not self.video.is_whole:
            times = (times - times[0]).round(6)
        times, duration = times[: len(shown)], times.item(len(shown)) or len(shown) / row["fps"]
        if fps in (None, original.settings.fps):
            return shown, times, {"fps": row["fps"], "duration": duration}
        assert fps
        count = max(int(ticks.count(duration - times.item(0), fps)), 1)
        picks = ticks.on_screen(times, np.arange(count), fps)
        return shown[picks], times[picks], {"fps": fps, "duration": count / fps}

    def _sound(self, shard: Shard) -> tuple[Blocks, bool]:
        """And whether it is as it was."""
        old, new, samples = self.video.original.settings, self.settings, self.video.samples
        blocks = self.video.original.sound(shard, samples)
        if not samples or (old.audio, old.audio_channels) == (new.audio, new.audio_channels):
            return blocks, True
        if not (old.audio and new.audio and new.audio_channels):
            return (), False
        from framestore.sources.video.sound import resampled  # PyAV is slow to import.

        return resampled(blocks, old.audio, new.audio, new.audio_channels), False

    def _pixels(self, shard: Shard, frames: Ints, threads: int) -> Iterator[Pixels]:
        held, codec = shard.contents, shard.contents.codec

        def decode(part: tuple[Bytes, Sequence[int]]) -> list[Pixels]:
            chunk, picks = part
            with reading(shard.storage, shard.name):
                found = dict(codec.decode(without_crc(chunk) if codec.checked else chunk, picks))
                decoded = [codec.to_rgb(found[n], held.size, Box(0, 0, *held.size)) for n in picks]
            return [fitted(frame, self.info.geometry) for frame in decoded]

        pieces = self.video.original.pieces(shard, frames)
        parts = chain.from_iterable(zip(piece.chunks, piece.picks) for piece in pieces)
        return chain.from_iterable(cores.in_order(decode, parts, threads, held.group))

    def _chunks(self, shard: Shard, shown: Ints, times: Floats, numbers: Ints) -> Iterator[Chunk]:
        original, done = self.video.original, 0
        if (np.diff(shown) == 1).all():
            group = shard.contents.group
            for data, chunks, _ in original.pieces(shard, shown[::group]):
                part = slice(done, done := done + len(chunks) * group)
                lengths = list(map(len, chunks))
                yield Chunk(data.data, times[part].tolist(), numbers[part].tolist(), lengths)
        else:  # Each frame is a chunk.
            unique, repeats = np.unique(shown, return_counts=True)
            each = chain.from_iterable(piece.chunks for piece in original.pieces(shard, unique))
            for at, chunk in enumerate(chain.from_iterable(map(repeat, each, repeats))):
                yield Chunk(chunk.data, [times.item(at)], [numbers.item(at)])


def _scaling(row: Row, geometry: Geometry) -> Row:
    """From the first source's picture, through the original's scaling and then this build's."""
    then = geometry.columns()
    if row["scale_x"] is None:  # Version 1 did not record it.
        return dict.fromkeys(then)
    both = {name: row[name] for name in then}
    for axis in "xy":
        scale, shift = f"scale_{axis}", f"shift_{axis}"
        both[scale], both[shift] = row[scale] * then[scale], row[shift] * then[scale] + then[shift]
    return both
