"""One camera of one episode: its part of a video file, or its images in a Parquet file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from framestore.common import cores
from framestore.common.names import digest
from framestore.common.shapes import Floats, Pixels
from framestore.errors import BadVideoError
from framestore.format import layout
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sampling import ticks
from framestore.sources.file import InputFile
from framestore.sources.geometry import Geometry, fit, fitted
from framestore.sources.images.decode import LARGEST_FILE, decode_bytes
from framestore.sources.lerobot import rows
from framestore.sources.lerobot.catalog import ListedEpisode
from framestore.sources.lerobot.info import Feature, is_inside
from framestore.sources.source import Heartbeat, VideoInfo, VideoStreams, error_prefix
from framestore.sources.timeline import Timeline
from framestore.sources.video.decode import Decoder
from framestore.sources.video.properties import Properties


@dataclass(frozen=True, slots=True)
class Camera:
    root: str
    episode: ListedEpisode
    feature: Feature
    fps: float
    settings: Settings
    length: int  # The episode's rows.

    def probe(self, timestamps: Floats) -> "ProbedSpan | ProbedImages":
        if self.feature.dtype == "image":
            height, width, _ = self.picture((images := self.images())[0]).shape
            hashed = digest([digest(self._bytes(cell)) for cell in images])
            return ProbedImages(self, self._info(fit(height, width, self.settings)), hashed)
        from framestore.sources.video.span import pick  # PyAV is slow to import.

        path, start = self.episode.videos[self.feature.key]
        file = InputFile(f"{self.root}/{path}")
        with error_prefix(f"file {path!r}"):
            properties, picks, hashed = pick(file, (start or 0) + timestamps, self.fps)
            # A set that was resized has tags of non-square pixels, which LeRobot does not heed.
            properties = replace(properties, pixel_aspect=Fraction(1))
            info = self._info(properties.geometry(self.settings))
        return ProbedSpan(self, file, properties, picks, info, hashed)

    def _info(self, geometry: Geometry) -> VideoInfo:
        length, fps = self.length, self.settings.fps
        frames = max(int(ticks.count(length / self.fps, fps)), 1) if fps else length
        height, width = geometry.displayed
        return VideoInfo(
            {layout.FRAMES: geometry}, frames, fps or self.fps, length * height * width
        )

    def timeline(self) -> Timeline:
        return Timeline(self.fps, self.settings.fps, seconds=self.length / self.fps)

    def images(self) -> pa.ChunkedArray:
        path, key = self.episode.data_path, self.feature.key
        with error_prefix(f"file {path!r}"):
            return rows.read(f"{self.root}/{path}", self.episode.number, [key])[key]

    def picture(self, cell: pa.Scalar) -> Pixels:
        """BGR."""
        data = self._bytes(cell)
        with error_prefix(f"image in {self.episode.data_path!r}"):
            return decode_bytes(data)

    def _bytes(self, cell: pa.Scalar) -> bytes:
        """A cell has an image's bytes, or else its path."""
        image: Any = cell.as_py()
        with error_prefix(f"image in {self.episode.data_path!r}"):
            if not isinstance(image, dict):
                raise BadVideoError("it is no struct of bytes and path")
            if isinstance(data := image.get("bytes"), bytes):
                return data
            if not (isinstance(image.get("path"), str) and is_inside(image["path"])):
                raise BadVideoError("it has no bytes, and no path within the set")
            return InputFile(f"{self.root}/{image['path']}").head(LARGEST_FILE)


@dataclass(frozen=True, slots=True)
class ProbedSpan:
    camera: Camera
    file: InputFile
    properties: Properties
    picks: Sequence[int]  # Each row's frame in the span.
    info: VideoInfo
    content_hash: str

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        from framestore.sources.video.sample import sample

        if span := self.properties.span:
            seconds = span.after + fraction * (span.last - span.after)
            fraction = seconds / self.properties.seconds
        return [sample(self.file, self.properties, self.info.geometry, fraction, count)]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        camera, episode, timeline = self.camera, self.camera.episode, self.camera.timeline()
        path = episode.videos[camera.feature.key].path
        picks, span = self.picks, self.properties.span
        assert span
        decoder = Decoder(path, self.file, self.properties, camera.settings, threads, heartbeat)

        def timed() -> Iterator[Frame]:
            uses, held, row, count = Counter(picks), {}, 0, 0
            with error_prefix(f"file {path!r}"):
                for count, (pixels, stamp) in enumerate(decoded, 1):
                    # If a frame is lost to damage, all that follow are paired with the wrong rows.
                    frames_late = (span.after + (stamp or 0) - span.last) * self.properties.rate
                    if count == span.frames and abs(frames_late) > 0.5:
                        raise BadVideoError("damaged: a frame cannot be decoded")
                    if uses[count - 1]:
                        held[count - 1] = pixels
                    while row < len(picks) and (pick := picks[row]) in held:
                        uses[pick] -= 1
                        yield [held[pick] if uses[pick] else held.pop(pick)], row / camera.fps, row
                        row += 1
                if count < span.frames:
                    raise BadVideoError(f"damaged: {count:,} of {span.frames:,} frames decode")

        def columns() -> Row:
            return {**timeline.timing(), "warning": decoder.warning}

        with closing(decoder.frames()) as decoded:
            yield VideoStreams(timeline.exactly(timed()), columns, timeline.length)


@dataclass(frozen=True, slots=True)
class ProbedImages:
    camera: Camera
    info: VideoInfo
    content_hash: str

    def _stored_frame(self, cell: pa.Scalar) -> Pixels:
        picture = fitted(self.camera.picture(cell), self.info.geometry)
        return np.ascontiguousarray(picture[..., ::-1])

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        try:
            images = self.camera.images()
            first = max(min(int(fraction * len(images)), len(images) - count), 0)
            return [list(map(self._stored_frame, images[first : first + count]))]
        except BadVideoError:
            return [[]]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        camera, timeline = self.camera, self.camera.timeline()

        def timed() -> Iterator[Frame]:
            pictures = cores.in_order(self._stored_frame, camera.images(), threads)
            for number, picture in enumerate(pictures):
                heartbeat()
                yield [picture], number / camera.fps, number

        def columns() -> Row:
            return {**timeline.timing(), "warning": None}

        yield VideoStreams(timeline.exactly(timed()), columns, timeline.length)
