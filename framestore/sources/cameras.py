"""Several sources as the cameras of one video, and choosing cameras by name."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from framestore.common import text
from framestore.common.names import digest
from framestore.common.shapes import Pixels
from framestore.errors import BadVideoError, OptionError
from framestore.format import layout
from framestore.format.contents import ARRAY_NAME
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.writer import Frame
from framestore.sampling.ticks import TOLERANCE
from framestore.sources.arrays import NAME_RULE
from framestore.sources.file import InputFile
from framestore.sources.source import (
    Heartbeat,
    ProbedVideo,
    Source,
    Tools,
    VideoInfo,
    VideoStreams,
    error_prefix,
)

_MOST_EARLY = 1.0  # Seconds by which a camera may end before the first, with no warning.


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

    def probe(self, settings: Settings) -> "ProbedCameras":
        probed = {}
        for name, source in self._sources():
            with error_prefix(f"camera {name!r}"):
                probed[name] = source.probe(settings)
            settings = replace(settings, fps=None, audio=None, audio_channels=None)
        return ProbedCameras(probed)


@dataclass(frozen=True, slots=True)
class ProbedCameras:
    """The first gives the clock, the sound and the arrays. The others are not resampled."""

    cameras: Mapping[str, ProbedVideo]

    @property
    def info(self) -> VideoInfo:
        infos = [camera.info for camera in self.cameras.values()]
        geometries = {name: info.geometry for name, info in zip(self.cameras, infos)}
        return infos[0]._replace(cameras=geometries, work=sum(info.work for info in infos))

    def sample(self, fraction: float, count: int) -> list[list[Pixels]]:
        return [run for camera in self.cameras.values() for run in camera.sample(fraction, count)]

    @contextmanager
    def read(self, threads: int, heartbeat: Heartbeat) -> Iterator[VideoStreams]:
        with ExitStack() as stack:
            threads = max(threads // len(self.cameras), 1)
            streams = {
                name: stack.enter_context(camera.read(threads, heartbeat))
                for name, camera in self.cameras.items()
            }
            first = next(iter(streams.values()))
            columns = partial(_columns, streams, self._numbering_warning())
            yield first._replace(frames=_in_step(streams), columns=columns)

    def _numbering_warning(self) -> str | None:
        """Images have no clock, so a camera that lacks its first one would run a frame early."""
        said = {name: camera.info.numbering for name, camera in self.cameras.items()}
        if len(set(said.values())) == 1:
            return None
        each = ", ".join(f"{name!r} {numbering}" for name, numbering in said.items())
        return (
            f"its cameras may be out of step, since their images are paired from the first: {each}"
        )


def _in_step(streams: Mapping[str, VideoStreams]) -> Iterator[Frame]:
    """The first camera's frames, each with the pictures that the others then have on screen."""

    def frames_of(name: str) -> Iterator[Frame]:
        with error_prefix(f"camera {name!r}"):
            yield from streams[name].frames

    first, *others = map(frames_of, streams)
    shown = [next(frames) for frames in others]
    due = [next(frames, None) for frames in others]
    for pictures, time, number in first:
        for at, frames in enumerate(others):
            while (frame := due[at]) and frame[1] <= time + TOLERANCE:
                shown[at], due[at] = frame, next(frames, None)
        yield [*pictures, *(frame[0][0] for frame in shown)], time, number
    for frames in others:  # A decoder tells of damage only when it ends.
        for _ in frames:
            pass


def _columns(streams: Mapping[str, VideoStreams], warning: str | None) -> Row:
    rows = {name: camera.columns() for name, camera in streams.items()}
    first, warnings = next(iter(rows.values())), [warning] if warning else []
    for name, row in rows.items():
        if row["warning"]:
            warnings.append(f"its camera {name!r}: {row['warning']}")
        if (early := round(first["duration"] - row["duration"], 3)) > _MOST_EARLY:
            warnings.append(f"its camera {name!r} ends {early:.1f} s early; its last frame repeats")
    return first | {"warning": "; ".join(warnings) or None}
