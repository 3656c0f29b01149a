"""Several sources as the cameras of one video, and choosing cameras by name."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from framestore.common import text
from framestore.common.names import digest
from framestore.errors import BadVideoError, OptionError
from framestore.format import layout
from framestore.format.contents import ARRAY_NAME
from framestore.format.manifest import Settings
from framestore.sampling.ticks import TOLERANCE
from framestore.sources.arrays import NAME_RULE
from framestore.sources.file import InputFile
from framestore.sources.in_step import ProbedCameras
from framestore.sources.source import (
    ProbedVideo,
    Source,
    Tools,
    VideoInfo,
    error_prefix,
)


def check_names(names: Iterable[object]) -> None:
    for number, name in enumerate(names):
        if not (isinstance(name, str) and ARRAY_NAME.fullmatch(name)):
            raise BadVideoError(f"a camera's name has {NAME_RULE}; got {name!r}")
        if number and name == layout.FRAMES:
            raise BadVideoError(f"only a first camera may be called {name!r}")


def setting(given: object) -> str:
    """`--cameras`, spelled one way."""
    parts = given if isinstance(given, list | tuple) else [given]
    names = [name for part in parts for name in re.split(r"[,\s]+", str(part)) if name]
    if not names or len(set(names)) < len(names):
        raise OptionError(
            f"--cameras must name each camera once, as top,wrist does; got {given!r}."
        )
    try:
        check_names(names)
    except BadVideoError as error:
        raise OptionError(f"--cameras: {error}.") from None
    return ",".join(names)


def choose(wanted: Collection[str], names: Collection[str]) -> list[str]:
    """Those of `names` that are wanted, by full names or unique last parts. By default, all."""
    chosen = []
    for short in wanted:
        matches = [short] if short in names else [n for n in names if n.endswith(f".{short}")]
        if not matches:
            have = text.some(map(repr, names), 20)
            raise BadVideoError(f"it has no camera {short!r} for --cameras, only {have}")
        if len(matches) > 1:
            both = text.some(map(repr, matches))
            raise BadVideoError(f"--cameras {short} may mean {both}; give the full name")
        if matches[0] in chosen:
            raise BadVideoError(f"--cameras names {matches[0]!r} twice")
        chosen += matches
    return chosen or list(names)


def in_order(names: Iterable[str], order: Sequence[str]) -> list[str]:
    """As a store has them, so that its videos' `frames` are of one camera. New names follow."""
    places = {name: place for place, name in enumerate(order)} | {layout.FRAMES: -1}
    return sorted(names, key=lambda name: places.get(name, len(order)))


@dataclass(frozen=True, slots=True)
class Cameras(Source):
    """Plain videos of one kind, as the cameras of one."""

    found: Mapping[str, dict[str, Source]]  # By camera: what belongs to it, by path.

    def _sources(self) -> Iterator[tuple[str, Source]]:
        for name, sources in self.found.items():
            if not sources:
                raise BadVideoError(f"its camera {name!r} is missing; add it, or --exclude the key")
            if len(sources) > 1:
                paths = text.some(map(repr, sorted(sources)), 3)
                raise BadVideoError(f"its camera {name!r} may be {paths}; --exclude all but one")
            yield name, next(iter(sources.values()))

    def tools(self) -> Tools | None:
        return next(each for sources in self.found.values() for each in sources.values()).tools()

    def files(self) -> list[InputFile]:
        return [file for _, source in self._sources() for file in source.files()]

    def fingerprint(self) -> str:
        parts = []
        for name, source in self._sources():
            with error_prefix(f"camera {name!r}"):
                parts.append([name, source.fingerprint()])
        return digest(parts)

    def probe(self, settings: Settings) -> ProbedCameras:
        probed: dict[str, ProbedVideo] = {}
        others = replace(settings, fps=None, audio=None, audio_channels=None)
        for name, source in self._sources():
            with error_prefix(f"camera {name!r}"):
                probed[name] = source.probe(others if probed else settings)
        delays = _delays({name: each.info for name, each in probed.items()}, settings.camera_clock)
        return ProbedCameras(probed, delays, settings.fps, settings.audio)


def _delays(infos: Mapping[str, VideoInfo], clock: str | None) -> list[float]:
    """The seconds by which each camera starts after the first."""
    first = next(iter(infos.values()))
    delays = [info.origin - first.origin for info in infos.values()]
    if clock != "own" and len({info.uncounted for info in infos.values()}) > 1:
        raise BadVideoError(
            "its cameras differ in their number of images, and no counter says which go together; "
            "pass --camera-clock own to pair them from the first"
        )
    if clock is None and max(delays) - min(delays) > first.half_a_frame + TOLERANCE:
        starts = ", ".join(f"{name!r} at {info.origin:.3f} s" for name, info in infos.items())
        raise BadVideoError(
            f"its cameras start apart ({starts}); pass --camera-clock shared if their timestamps "
            "can be compared, or own if their first frames are of one moment"
        )
    return delays if clock == "shared" else [0.0] * len(delays)
