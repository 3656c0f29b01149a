"""A folder of images as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from framestore.common import cores, text
from framestore.common.names import digest
from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError
from framestore.format.index import Row
from framestore.format.layout import FRAMES
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sampling import ticks
from framestore.sources.file import InputFile
from framestore.sources.geometry import fit, fitted
from framestore.sources.images.decode import decode
from framestore.sources.images.series import series
from framestore.sources.source import Heartbeat, Source, VideoInfo, VideoStreams
from framestore.sources.timeline import Timeline


@dataclass(frozen=True, slots=True)
class ImageFolder(Source):
    path: str
    listing: str  # The names, with slashes between: a data set has millions.
    rate: float

    def files(self) -> list[InputFile]:
        return [InputFile(f"{self.path}/{name}") for name in self.listing.split("/")]

    def fingerprint(self) -> str:
        def of_image(file: InputFile) -> str:
            try:
                return file.fingerprint()
            except BadVideoError:
                return ""

        return digest([self.rate, self.listing, *map(of_image, self.files())])

    def probe(self, settings: Settings) -> "ProbedImages":
        names, numbers, _, first = series(self.listing.split("/"))
        causes = []
        for name in names:
            try:
                height, width, _ = decode(f"{self.path}/{name}").shape
                break
            except BadVideoError as error:
                causes.append(error)
        else:
            raise BadVideoError(f"no image can be read, such as {names[0]!r} ({causes[0]})")
        seconds = (numbers[-1] + 1) / self.rate
        frames = max(int(ticks.count(seconds, settings.fps)), 1) if settings.fps else len(names)
        work = len(names) * height * width
        cameras = {FRAMES: fit(height, width, settings)}
        info = VideoInfo(cameras, frames, settings.fps or self.rate, work, source_fps=self.rate)
        if first is None:
            info = info._replace(uncounted=len(names))
        else:
            info = info._replace(origin=first / self.rate)
        return ProbedImages(self, settings.fps, info)


@dataclass(frozen=True, slots=True)
class ProbedImages:
    folder: ImageFolder
    fps: float | None
    info: VideoInfo

    def _stored_frame(self, name: str) -> Pixels | None:
        import cv2

        try:
            frame = fitted(decode(f"{self.folder.path}/{name}"), self.info.geometry)
        except BadVideoError:
            return None
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        names = series(self.folder.listing.split("/")).names
        first = max(min(int(fraction * len(names)), len(names) - count), 0)
        pictures = map(self._stored_frame, names[first : first + count])
        return [[picture for picture in pictures if picture is not None]]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        names, numbers, warning, _ = series(self.folder.listing.split("/"))
        rate, length, unreadable = self.folder.rate, numbers[-1] + 1, []
        timeline = Timeline(rate, self.fps, seconds=length / rate)

        def timed() -> Iterator[Frame]:
            pictures = cores.in_order(self._stored_frame, names, threads)
            for picture, name, number in zip(pictures, names, numbers):
                heartbeat()
                if picture is None:
                    unreadable.append(name)
                else:
                    yield [picture], number / rate, number
            if len(unreadable) == len(names):
                raise BadVideoError("no image can be read")

        def columns() -> Row:
            warnings = [warning] if warning else []
            if unreadable:
                count = text.count(len(unreadable), "unreadable image")
                warnings.append(f"{count} left out: {text.some(map(repr, unreadable), 3)}")
            return {**timeline.timing(), "warning": "; ".join(warnings) or None}

        yield VideoStreams(timeline.exactly(timed()), columns, lambda: length)
