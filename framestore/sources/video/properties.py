"""What probing learns of a video, and the sizes that follow from it."""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

from framestore.format.manifest import Settings
from framestore.sampling import ticks
from framestore.sources.geometry import Geometry, fit
from framestore.sources.video.colour import Colour


class Start(Enum):
    """How a stream starts."""

    KEYFRAME = auto()
    LATE_KEYFRAME = auto()  # After packets that refer to pictures that are gone.
    REFRESH = auto()  # The same, but a sweep of intra blocks completes it, and no keyframe.
    NO_KEYFRAME = auto()  # Nothing says when it is complete.


class Span(NamedTuple):
    """Part of a file: so many frames, from the first after a time."""

    after: float  # On the container's clock, in seconds.
    frames: int
    last: float  # The last one's timestamp.


@dataclass(frozen=True, slots=True)
class Properties:
    container: str
    codec: str  # Its decoder's name.
    stream: int  # Among the file's video streams.
    width: int  # Of the first frame, as coded.
    height: int
    pixel_aspect: Fraction
    transposed: bool
    flip_x: bool
    flip_y: bool
    interlaced: bool  # At the start.
    colour: Colour
    rate: float  # The nominal one.
    frames: int  # An estimate, as is `seconds`.
    seconds: float
    start: Start
    origin: float  # The first frame's timestamp in the container, in seconds.
    has_sound: bool
    truncated: bool
    other_codecs: frozenset[str]  # Of sound and cover art, whose complaints do not matter.
    span: Span | None = None  # If not all of it is to be decoded.

    def geometry(self, settings: Settings) -> Geometry:
        height, width = Fraction(self.height), self.width * self.pixel_aspect
        return fit(width, height, settings) if self.transposed else fit(height, width, settings)

    def sound_bytes(self, settings: Settings) -> int:
        per_second = 2 * (settings.audio or 0) * (settings.audio_channels or 0)
        return round(self.seconds * per_second) if self.has_sound else 0

    def stored_frames(self, settings: Settings) -> int:
        if settings.fps is None:
            return self.frames
        return max(int(ticks.count(self.seconds, settings.fps)), 1)
