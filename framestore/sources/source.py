"""What a build needs of a video, wherever it comes from.

A `Source` is a video that has only been found, and probing it gives a `ProbedVideo`. Both are
small and picklable, and hold nothing open, since they travel to a cluster's workers.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple, Protocol

from framestore.common.names import digest
from framestore.common.shapes import Pixels, Size
from framestore.errors import BadVideoError
from framestore.format.contents import Column
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Blocks, Chunk, Frame
from framestore.sources.file import InputFile
from framestore.sources.geometry import Geometry

Heartbeat = Callable[[], None]  # Call it many times a second. It raises if the build has stopped.
Tools = Callable[[], None]  # It refuses the build on a machine that lacks them.


@contextmanager
def error_prefix(part: str) -> Iterator[None]:
    """Say which part of a video a BadVideoError is about."""
    try:
        yield
    except BadVideoError as error:
        raise BadVideoError(f"its {part}: {error}") from error


def array_hashes(fingerprint: str) -> set[str]:
    return set(fingerprint.split("+")[1:])


class VideoInfo(NamedTuple):
    """A video as it will be stored. All but its cameras and arrays may be estimates."""

    cameras: Mapping[str, Geometry]  # By name, in order. A plain video has one, "frames".
    frames: int
    fps: float
    work: int  # Pixels to decode.
    arrays: Mapping[str, Column] | None = None  # What a row of each is.
    sound_bytes: int = 0
    bytes: int | None = None  # Of all that is stored, if that is known with no sample.
    source_fps: float | None = None  # Its own rate, where `fps` may be another.
    origin: float = 0.0  # Its first frame's timestamp in its file, in seconds.
    uncounted: int | None = None  # How many images it has, if their names have no counter.
    left_out: Sequence[str] = ()  # The cameras of a stored video that are not copied.

    @property
    def geometry(self) -> Geometry:
        """Of the first camera."""
        return next(iter(self.cameras.values()))

    @property
    def half_a_frame(self) -> float:
        """In seconds, in the source."""
        return 0.5 / (self.source_fps or self.fps)

    @property
    def sizes(self) -> dict[str, Size]:
        return {name: geometry.stored for name, geometry in self.cameras.items()}


class VideoStreams(NamedTuple):
    """One pass over a video. All else is read after `frames`, or `chunks`; and `columns` last."""

    frames: Iterator[Frame]  # At least one. Each has a picture of the stored size for each camera.
    columns: Callable[[], Row]  # The index's `fps`, `duration` and `warning`, at least.
    length: Callable[[], int]  # The frames that the source has, whether stored or not.
    arrays: Mapping[str, Blocks] | None = None  # A row for each of `frames`.
    audio: Blocks = ()  # int16 (samples, channels) as the settings say, from the first frame on.
    chunks: Iterator[Chunk] | None = None  # `frames`, if they are at hand as they will be stored.
    approve: Callable[[str], None] | None = None  # Sees the checksum of what was written.


class ProbedVideo(Protocol):
    """A video under one build's settings."""

    @property
    def info(self) -> VideoInfo: ...

    def read(self, threads: int, heartbeat: Heartbeat) -> AbstractContextManager[VideoStreams]: ...

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        """Of each camera, up to `count` frames in a row from about this far in, to estimate by."""


class Source:
    __slots__ = ()

    def tools(self) -> Tools | None:
        """What it takes to read sources of this kind."""
        return None

    def files(self) -> list[InputFile]:
        """Those that hold its frames."""
        return []

    def fingerprint(self) -> str:
        """Quick to take. It changes with the content, and not with a move or a copy.

        A `+` and a hash follow for each array that lies beside the video.
        """
        raise NotImplementedError

    def modified(self) -> str | None:
        return digest([file.modified() for file in self.files()])

    def content_hash(self, heartbeat: Heartbeat) -> str | None:
        """Slow, since it reads all that holds its frames."""
        return digest([file.content_hash(heartbeat) for file in self.files()])

    def matches(
        self, row: Row, fingerprint: str, modified: str | None, heartbeat: Heartbeat
    ) -> bool:
        """Whether an index row is of this video, whatever its arrays."""
        if row["fingerprint"].partition("+")[0] != fingerprint.partition("+")[0]:
            return False
        if row.get("content_hash") is None or row["modified"] == modified:
            return True
        return self.content_hash(heartbeat) in (None, row["content_hash"])

    def copy_of(self) -> str | None:
        """If it comes from another store: its checksum there."""
        return None

    def meta(self) -> dict[str, Any]:
        """The members that its sidecars give. They are no part of the fingerprint."""
        return {}

    def probe(self, settings: Settings) -> ProbedVideo:
        raise NotImplementedError
