"""What probing learns of a video, and the sizes that follow from it."""

from dataclasses import dataclass
from fractions import Fraction

from framestore import ticks
from framestore.format.manifest import Settings
from framestore.ingest.options import MAX_PIXELS, MAX_SIDE
from framestore.ingest.source import BadVideoError

Size = tuple[int, int]  # Width and height, in ffmpeg's order.


def check_size(width: int, height: int, what: str = "its frames are") -> None:
    if max(width, height) > MAX_SIDE or width * height > MAX_PIXELS:
        raise BadVideoError(
            f"too large: {what} {width}×{height}, and the limit is {MAX_SIDE:,} a side and "
            f"{MAX_PIXELS:,} pixels"
        )


def _nearest(length: Fraction) -> int:
    return max(int(length + Fraction(1, 2)), 1)


@dataclass(frozen=True, slots=True)
class Facts:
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

    def sizes(self, settings: Settings) -> tuple[Size, Size]:
        """What the displayed picture is scaled to, and what is stored after cropping or padding."""
        shown = self.width * self.pixel_aspect, Fraction(self.height)
        width, height = shown[::-1] if self.transposed else shown
        exact, factor = None, Fraction(1)
        if "x" in settings.size:
            across, down = map(int, settings.size.split("x"))
            exact = across, down
            if settings.fit == "stretch":
                return exact, exact
            factor = (max if settings.fit == "crop" else min)(across / width, down / height)
        elif settings.size != "native":
            factor = int(settings.size) / min(width, height)
        scaled = _nearest(width * factor), _nearest(height * factor)
        check_size(*scaled, "its frames would be scaled to")
        return scaled, exact or scaled

    def stored_frames(self, settings: Settings) -> int:
        if settings.fps is None:
            return self.frames
        return max(int(ticks.count(self.seconds, settings.fps)), 1)
