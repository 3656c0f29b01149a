"""One camera of one episode: its part of a video file, or its images in a Parquet file."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from framestore.common import cores
from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.format import layout
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sampling import ticks
from framestore.sources.file import InputFile
from framestore.sources.geometry import Geometry, fit, fitted
from framestore.sources.images.decode import decode, decode_bytes
from framestore.sources.lerobot import rows
from framestore.sources.lerobot.catalog import ListedEpisode
from framestore.sources.lerobot.info import Feature, is_inside
from framestore.sources.source import Heartbeat, ProbedVideo, VideoInfo, VideoStreams, error_prefix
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
    warning: str | None

    def probe(self) -> ProbedVideo:
        if self.feature.dtype == "image":
            height, width, _ = self.picture(self.images()[0]).shape
            return ProbedImages(self, self._info(fit(height, width, self.settings)))
        from framestore.sources.video.span import probe_span  # PyAV is slow to import.

        path, start = self.episode.videos[self.feature.key]
        file = InputFile(f"{self.root}/{path}")
        with error_prefix(f"file {path!r}"):
            properties = probe_span(file, start, self.episode.length, self.fps)
            return ProbedSpan(
                self, file, properties, self._info(properties.geometry(self.settings))
            )

    def _info(self, geometry: Geometry) -> VideoInfo:
        length, fps = self.episode.length, self.settings.fps
        frames = max(int(ticks.count(length / self.fps, fps)), 1) if fps else length
        height, width = geometry.displayed
        return VideoInfo(
            {layout.FRAMES: geometry}, frames, fps or self.fps, length * height * width
        )

    def timeline(self) -> Timeline:
        return Timeline(self.fps, self.settings.fps, seconds=self.episode.length / self.fps)

    def images(self) -> pa.ChunkedArray:
        path, key = self.episode.data_path, self.feature.key
        with error_prefix(f"file {path!r}"):
            return rows.read(f"{self.root}/{path}", self.episode.number, [key])[key]

    def picture(self, cell: pa.Scalar) -> Pixels:
        """BGR. A cell has an image's bytes, or else its path."""
        image: Any = cell.as_py()
        with error_prefix(f"image in {self.episode.data_path!r}"):
            if not isinstance(image, dict):
                raise BadVideoError("it is no struct of bytes and path")
            if isinstance(image.get("bytes"), bytes):
                return decode_bytes(image["bytes"])
            if not (isinstance(image.get("path"), str) and is_inside(image["path"])):
                raise BadVideoError("it has no bytes, and no path within the set")
            return decode(f"{self.root}/{image['path']}")


@dataclass(frozen=True, slots=True)
class ProbedSpan:
    camera: Camera
    file: InputFile
    properties: Properties
    info: VideoInfo

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        from framestore.sources.video.sample import sample

        if span := self.properties.span:
            seconds = span.after + fraction * span.frames / self.camera.fps
            fraction = seconds / self.properties.seconds
        return [sample(self.file, self.properties, self.info.geometry, fraction, count)]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        camera, episode, timeline = self.camera, self.camera.episode, self.camera.timeline()
        path = episode.videos[camera.feature.key].path
        decoder = Decoder(path, self.file, self.properties, camera.settings, threads, heartbeat)

        def timed() -> Iterator[Frame]:
            count = 0
            with error_prefix(f"file {path!r}"):
                for pixels, stamp in decoded:
                    # Timestamps count from half a frame before a span. If one is lost to damage,
                    # all that follow would be paired with the wrong rows.
                    if self.properties.span and not count <= (stamp or 0) * camera.fps < count + 1:
                        raise BadVideoError(f"damaged: frame {count:,} cannot be decoded")
                    yield [pixels], count / camera.fps, count
                    count += 1
                if count != episode.length:
                    raise BadVideoError(
                        f"{count:,} frames can be decoded, for {episode.length:,} rows"
                    )

        def columns() -> Row:
            return {**timeline.timing(), "warning": decoder.warning or camera.warning}

        with closing(decoder.frames()) as decoded:
            yield VideoStreams(timeline.exactly(timed()), columns, timeline.length)


@dataclass(frozen=True, slots=True)
class ProbedImages:
    camera: Camera
    info: VideoInfo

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
