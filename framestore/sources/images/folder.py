"""A folder of images as a source. OpenCV decodes them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from framestore.common import cores, text
from framestore.common.names import digest
from framestore.common.shapes import Pixels, Size
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sampling import ticks
from framestore.sources.file import InputFile
from framestore.sources.geometry import check_size, fit, fitted
from framestore.sources.images.series import series
from framestore.sources.source import BadVideoError, Heartbeat, Source, VideoInfo, VideoStreams
from framestore.sources.timeline import Timeline

_LARGEST_FILE = 2**31 - 1  # OpenCV's limit.
_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"


@dataclass(frozen=True, slots=True)
class ImageFolder(Source):
    path: str
    listing: str  # The names, with slashes between: a data set has millions.
    rate: float

    def fingerprint(self) -> str:
        def of(name: str) -> str:
            try:
                return InputFile(f"{self.path}/{name}").fingerprint()
            except BadVideoError:
                return ""

        return digest([self.rate, self.listing, *map(of, self.listing.split("/"))])

    def probe(self, settings: Settings) -> "ProbedImages":
        names, numbers, _ = series(self.listing.split("/"))
        causes = []
        for name in names:
            try:
                height, width, _ = self.decode(name).shape
                break
            except BadVideoError as error:
                causes.append(error)
        else:
            raise BadVideoError(f"no image can be read, such as {names[0]!r} ({causes[0]})")
        seconds = (numbers[-1] + 1) / self.rate
        frames = max(int(ticks.count(seconds, settings.fps)), 1) if settings.fps else len(names)
        work = len(names) * height * width
        outline = VideoInfo(fit(height, width, settings), frames, settings.fps or self.rate, work)
        return ProbedImages(self, settings.fps, outline)

    def decode(self, name: str) -> Pixels:
        """As 8-bit BGR, turned as its EXIF says."""
        import cv2  # It is slow to import.

        data = InputFile(f"{self.path}/{name}").head(_LARGEST_FILE)
        # The decoder would fill the rest with grey.
        unended = data.startswith(_JPEG_START) and not data.endswith(_JPEG_END)
        if unended and data.find(_JPEG_END, _first_scan(data)) < 0:
            raise BadVideoError("truncated")
        with suppress(cv2.error):
            picture = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
            if picture is not None:
                check_size(Size(*picture.shape[:2]))
                return np.asarray(picture, np.uint8)
        raise BadVideoError("not an image, or a damaged one")


def _first_scan(jpeg: bytes) -> int:
    """Where the picture starts. The segments before it may hold a whole thumbnail."""
    at = len(_JPEG_START)
    while jpeg[at : at + 1] == b"\xff" and jpeg[at : at + 2] != _JPEG_SCAN:
        at += 2 + int.from_bytes(jpeg[at + 2 : at + 4])
    return at


@dataclass(frozen=True, slots=True)
class ProbedImages:
    folder: ImageFolder
    fps: float | None
    outline: VideoInfo

    def _stored(self, name: str) -> Pixels | None:
        import cv2

        try:
            frame = fitted(self.folder.decode(name), self.outline.geometry)
        except BadVideoError:
            return None
        return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)

    def sample(self, fraction: float, count: int) -> list[Pixels]:
        names = series(self.folder.listing.split("/")).names
        first = max(min(int(fraction * len(names)), len(names) - count), 0)
        return [f for f in map(self._stored, names[first : first + count]) if f is not None]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        names, numbers, warning = series(self.folder.listing.split("/"))
        rate, length, unreadable = self.folder.rate, numbers[-1] + 1, []
        timeline = Timeline(rate, self.fps, seconds=length / rate)

        def timed() -> Iterator[Frame]:
            pictures = cores.in_order(self._stored, names, threads)
            for picture, name, number in zip(pictures, names, numbers):
                heartbeat()
                if picture is None:
                    unreadable.append(name)
                else:
                    yield picture, number / rate, number
            if len(unreadable) == len(names):
                raise BadVideoError("no image can be read")

        def columns() -> Row:
            lost = f"{text.count(len(unreadable), 'unreadable image')} left out: "
            said = [lost + text.some(map(repr, unreadable), 3)] if unreadable else []
            return {
                **timeline.timing(),
                "warning": "; ".join(filter(None, [warning, *said])) or None,
            }

        yield VideoStreams(timeline.exactly(timed()), columns, lambda: length)
