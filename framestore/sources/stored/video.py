"""A stored video, or a segment of one, as a source. What need not change is copied."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from framestore.common import cores
from framestore.common.shapes import Box, Floats, Ints, Pixels
from framestore.errors import BadVideoError
from framestore.format import contents, layout
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.shard import DamageError, Shard, reading, without_crc
from framestore.format.writer import Blocks, Chunk, Frame
from framestore.sampling import ticks
from framestore.sources import cameras
from framestore.sources.geometry import Geometry, camera_columns, fit, fitted
from framestore.sources.source import Heartbeat, Source, VideoInfo, VideoStreams
from framestore.sources.stored.original import Original, reason
from framestore.storage.storage import Bytes


@dataclass(frozen=True, slots=True)
class StoredVideo(Source):
    original: Original
    frames: range
    samples: range  # Of its sound, in the shard.
    camera: str | None = None  # The one to put first, unless STORE has an order.
    camera_order: Sequence[str] = ()

    @property
    def is_whole(self) -> bool:
        return bool(len(self.frames) == self.original.row["frames"])

    def fingerprint(self) -> str:
        """A whole video is still its file, so a later build from that finds it done."""
        row, frames = self.original.row, self.frames
        if self.is_whole:
            return str(row["fingerprint"])
        return f"{row['checksum']}#{frames.start}-{frames.stop}"

    def modified(self) -> str | None:
        return self.original.row["modified"] if self.is_whole else None

    def content_hash(self, heartbeat: Heartbeat) -> str | None:
        return self.original.row["content_hash"] if self.is_whole else None

    def copy_of(self) -> str:
        return " ".join(filter(None, [self.original.row["checksum"], self.camera]))

    def probe(self, settings: Settings) -> "ProbedStoredVideo":
        row, old = self.original.row, self.original.settings
        sizes, share = self.original.sizes(), len(self.frames) / row["frames"]
        own_order = sorted(sizes, key=lambda name: name != self.camera)
        in_order = cameras.in_order(own_order, self.camera_order)
        cameras.check_names(chosen := cameras.choose(settings.camera_names, in_order))
        geometries = {name: fit(*sizes[name], settings) for name in chosen}
        pixels = {name: height * width for name, (height, width) in sizes.items()}
        taken, fps = sum(pixels[name] for name in chosen), settings.fps or row["fps"]
        frames = len(self.frames)
        if settings.fps not in (None, old.fps):
            frames = max(int(ticks.count(row["duration"] * share, fps)), 1)
        heard = len(self.samples) / (old.audio or 1) * (settings.audio or 0)
        sound_bytes = int(2 * heard * (settings.audio_channels or 0))
        arrays = contents.decode_arrays(row["arrays"])
        info = VideoInfo(geometries, frames, fps, len(self.frames) * taken, arrays)
        left_out = [name for name in sizes if name not in chosen]
        info = info._replace(sound_bytes=sound_bytes, left_out=left_out)
        probed = ProbedStoredVideo(self, settings, info)
        if not probed.keeps_chunks(self.is_whole and frames == row["frames"]):
            return probed
        silent = row["bytes"] - 2 * (row["audio_samples"] or 0) * (old.audio_channels or 0)
        copied = silent * frames * taken // (row["frames"] * sum(pixels.values())) + sound_bytes
        return replace(probed, info=probed.info._replace(bytes=copied))


@dataclass(frozen=True, slots=True)
class ProbedStoredVideo:
    video: StoredVideo
    settings: Settings
    info: VideoInfo

    def keeps_chunks(self, all_frames: bool) -> bool:
        """Whether the stored bytes will do, for all the original's frames or for some."""
        original, coder = self.video.original, self.settings.coder
        return (
            all(each.displayed == each.scaled == each.stored for each in self.info.cameras.values())
            and coder.zarr_entry() == original.settings.coder.zarr_entry()
            and coder.group == (original.row["chunk_frames"] or 1)
            and (all_frames or coder.group == 1)
        )

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        frames = self.video.frames
        first = max(min(int(fraction * len(frames)), len(frames) - count), 0)
        with suppress(DamageError):
            wanted = np.asarray(frames[first : first + count])
            shard = self.video.original.shard()
            return [list(self._pixels(shard, name, wanted, 1)) for name in self.info.cameras]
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
        same_cameras = list(self.info.cameras) == list(shard.contents.cameras)
        identical = copies and all_frames and same_sound and same_cameras
        if not identical:
            original.verify(shard, heartbeat)

        def frames() -> Iterator[Frame]:
            unique, repeats = np.unique(shown, return_counts=True)
            each = zip(*(self._pixels(shard, name, unique, threads) for name in self.info.cameras))
            pictures = chain.from_iterable(map(repeat, each, repeats))
            yield from zip(pictures, times.tolist(), numbers.tolist())

        def chunks() -> Iterator[Chunk]:
            for place, name in enumerate(self.info.cameras):
                for chunk in self._chunks(shard, name, shown, times, numbers):
                    yield chunk._replace(camera=place)

        scaling = camera_columns(
            {name: _scaling(original.geometry(name), to) for name, to in self.info.cameras.items()}
        )
        inherited = {name: original.row[name] for name in ("warning", "sidecar_digests")}
        inherited["segment"] = original.row["segment"] if self.video.is_whole else True
        return VideoStreams(
            frames(),
            lambda: timing | scaling | inherited,
            lambda: numbers.item(-1) + 1,
            {name: original.array(shard, name, shown) for name in shard.contents.arrays},
            audio,
            chunks() if copies else None,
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
            start = times[0]
            if rate := original.settings.fps:  # A frame stands for its tick.
                start, times[len(shown)] = frames.start / rate, frames.stop / rate
            times = (times - start).clip(0).round(6)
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

    def _pixels(self, shard: Shard, camera: str, frames: Ints, threads: int) -> Iterator[Pixels]:
        held, codec = shard.contents, shard.contents.codec
        size, geometry = held.cameras[camera].size, self.info.cameras[camera]

        def decode(part: tuple[Bytes, Sequence[int]]) -> list[Pixels]:
            chunk, picks = part
            with reading(shard.storage, shard.name):
                found = dict(codec.decode(without_crc(chunk) if codec.checked else chunk, picks))
                decoded = [codec.to_rgb(found[n], size, Box(0, 0, *size)) for n in picks]
            return [fitted(frame, geometry) for frame in decoded]

        pieces = self.video.original.pieces(shard, camera, frames)
        parts = chain.from_iterable(zip(piece.chunks, piece.picks) for piece in pieces)
        return chain.from_iterable(cores.in_order(decode, parts, threads, held.group))

    def _chunks(
        self, shard: Shard, camera: str, shown: Ints, times: Floats, numbers: Ints
    ) -> Iterator[Chunk]:
        original, done = self.video.original, 0
        if (np.diff(shown) == 1).all():
            group = shard.contents.group
            for data, chunks, _ in original.pieces(shard, camera, shown[::group]):
                part = slice(done, done := done + len(chunks) * group)
                lengths = list(map(len, chunks))
                yield Chunk(data.data, times[part].tolist(), numbers[part].tolist(), 0, lengths)
        else:  # Each frame is a chunk.
            unique, repeats = np.unique(shown, return_counts=True)
            pieces = original.pieces(shard, camera, unique)
            each = chain.from_iterable(piece.chunks for piece in pieces)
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
