"""What probing learns of a video, and the sizes that follow from it."""

from dataclasses import dataclass
from fractions import Fraction

from framestore import ticks
from framestore.format.manifest import Settings
from framestore.sources.geometry import Geometry, fit


@dataclass(frozen=True, slots=True)
class Properties:
    container: str
    stream: int  # Among the file's video streams.
    width: int  # Of the first frame, as coded.
    height: int
    pixel_aspect: Fraction
    transposed: bool
    flip_x: bool
    flip_y: bool
    interlaced: bool
    hdr_transfer: str | None
    bt709_primaries: bool
    tagged: bool  # With a colour matrix.
    rate: float  # The nominal one.
    frames: int  # An estimate, as is `seconds`.
    seconds: float
    late_keyframe: bool
    truncated: bool
    other_codecs: frozenset[str]  # Of sound and cover art, whose complaints do not matter.

    def geometry(self, settings: Settings) -> Geometry:
        height, width = Fraction(self.height), self.width * self.pixel_aspect
        return fit(width, height, settings) if self.transposed else fit(height, width, settings)

    def stored_frames(self, settings: Settings) -> int:
        if settings.fps is None:
            return self.frames
        return max(int(ticks.count(self.seconds, settings.fps)), 1)
