"""Finding the key that a row's name means."""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from framestore.common.names import IMAGES, extension, is_video_name
from framestore.common.shapes import Ints
from framestore.common.text import as_key, normal

_RAW_BYTES = re.compile(r"[\udc80-\udcff]+")  # How Python writes a name that is not UTF-8 to JSON.
_TAR = re.compile(r"[^/]*\.tar/", re.I)
_CLIP = re.compile(r"(.+)_([0-9]{6})_([0-9]{6})")  # Kinetics: a YouTube id, a start and an end.
_ANY_TIMES = "\0"  # In place of a clip's times. No name has it.
_YOUTUBE_ID_LENGTH = 11
_MAX_CLIP_SECONDS = 60  # So that a camera's `door_240131_235959` is no clip.


def stem(path: str) -> str:
    return path.rpartition(".")[0] if is_video_name(path) else path


def tails(path: str) -> Iterator[str]:
    """a/b/c, b/c, c"""
    while path:
        yield path
        path = path.partition("/")[2]


def clean(video: str) -> str:
    """One spelling of a path, from whichever system it comes."""
    if not video.isascii():
        video = normal(_RAW_BYTES.sub(lambda found: as_key(found[0]), video))
    return "/".join([part for part in video.replace("\\", "/").split("/") if part not in ("", ".")])


def without_tars(path: str) -> str:
    return _TAR.sub("", path) if ".tar/" in path.lower() else path


def split_cameras(path: str, names: Collection[str], is_file: bool) -> tuple[set[str], str]:
    """The cameras that a path names, and the path without them.

    `ep1/top.mp4` is of the video `ep1`, and `top/a.mp4` of `a.mp4`.
    """
    parts = path.split("/")
    if is_file and (last := PurePosixPath(path).stem) in names:
        parts[-1] = last
    return {part for part in parts if part in names}, "/".join(p for p in parts if p not in names)


def without_times(stem: str) -> str | None:
    """`a/xyz` for `a/xyz_000020_000030`; None for what is not named like a Kinetics clip."""
    clip = _CLIP.fullmatch(stem)
    return clip[1] if clip and 0 < int(clip[3]) - int(clip[2]) <= _MAX_CLIP_SECONDS else None


def kinetics_clip(key: str, has_youtube_id: bool) -> str | None:
    """The name that all copies of this video share, if it is surely one of Kinetics'."""
    name = stem(key).rpartition("/")[2]
    clip = _CLIP.fullmatch(name)
    return name if clip and (has_youtube_id or len(clip[1]) == _YOUTUBE_ID_LENGTH) else None


class Prefixes:
    """The parts of keys that mean nothing: a `--prefix`, and a tar's name.

    `known` are the store's prefixes, and this build has put `current` before the keys in `found`.
    """

    def __init__(
        self, known: Iterable[str] = (), current: str = "", found: Container[str] = ()
    ) -> None:
        self.current, self._found = current, found
        self._known = {*known, current}
        self._lengths = sorted(set(map(len, self._known)), reverse=True)

    def of(self, key: str) -> str:
        if key in self._found:
            return self.current
        return next((key[:n] for n in self._lengths if key[:n] in self._known), "")

    def plain(self, key: str) -> str:
        return without_tars(key.removeprefix(self.of(key)))


class Match(NamedTuple):
    """The videos that share the longest end of a name. Several make it ambiguous."""

    keys: Sequence[str]
    dropped: str = ""  # The name's folders before that end.
    shares_a_folder: bool = False
    is_loose: bool = False  # The keys have other folders in place of those.


class KeyFinder:
    """A name means its equal key, or else those that end in it or that it ends in, in whole parts.

    It may leave out a key's extension, `--prefix` and tar, and a Kinetics clip's times. Unless
    `strict`, it may have another extension, and a file that finds nothing so goes by file names.
    """

    def __init__(
        self,
        keys: Sequence[str],
        prefixes: Prefixes,
        failed: Iterable[str] = (),
        strict: bool = False,
    ) -> None:
        """`failed` keys are found too, so that their rows go to no namesake."""
        self.keys, self._prefixes, self._strict = keys, prefixes, strict
        self._positions = dict(zip(keys, range(len(keys))))
        self.failed = {key for key in failed if key not in self._positions}
        self._by_end: dict[int, dict[str, list[str]]] = {}

    @cached_property
    def _by_path(self) -> dict[str, list[str]]:
        """The keys by each spelling of their whole paths."""
        found = defaultdict(list)
        for key in chain(self.keys, sorted(self.failed)):
            spellings = set()
            for path in {clean(key), clean(self._prefixes.plain(key))}:
                bare = path.rpartition(".")[0] if extension(path) in IMAGES else stem(path)
                spellings |= {path, bare}
                if clip := without_times(bare):
                    spellings.add(clip + _ANY_TIMES)
            for spelling in spellings:
                found[spelling].append(key)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        return {name for path in self._by_path for name in path.split("/")[:-1]}

    @cached_property
    def _deepest(self) -> int:
        return max((path.count("/") for path in self._by_path), default=0)

    @cached_property
    def _under_prefix(self) -> "KeyFinder":
        """For the videos under this build's prefix."""
        prefix, of = self._prefixes.current, self._prefixes.of
        keys, failed = ([k for k in each if of(k) == prefix] for each in (self.keys, self.failed))
        return KeyFinder(keys, self._prefixes, failed)

    def _ending_in(self, end: str) -> Sequence[str]:
        """Most files spell all their names alike, so ends of a length are listed when asked for."""
        if (depth := end.count("/")) > self._deepest:
            return ()
        if depth not in self._by_end:
            found: dict[str, list[str]] = defaultdict(list)
            for path, keys in self._by_path.items():
                found["/".join(path.split("/")[-depth - 1 :])] += keys
            self._by_end[depth] = {its: list(dict.fromkeys(keys)) for its, keys in found.items()}
        return self._by_end[depth].get(end, ())

    def _look_up(self, name: str) -> Match | None:
        if name in self._positions or name in self.failed:
            return Match([name], "", "/" in name)
        path = clean(name)
        for end in tails(path):
            bare = end if self._strict else stem(end)
            for spelling in end, bare, bare + _ANY_TIMES, without_times(bare):
                if spelling and (keys := self._ending_in(spelling)):
                    return self._match(keys, spelling, path.removesuffix(end))
        return None

    def _match(self, keys: Sequence[str], end: str, dropped: str) -> Match:
        whole = self._by_path.get(end)
        if not dropped:  # A bare stem is no more one video's than another's.
            is_bare = "/" not in end and not is_video_name(end)
            return Match(keys if is_bare else whole or keys, "", "/" in end)
        is_a_key = whole and clean(whole[0]).startswith(end.removesuffix(_ANY_TIMES))
        return Match(whole or keys, dropped, "/" in end, not is_a_key)

    def positions(self, names: Sequence[str]) -> Ints | None:
        """Where these are among the keys, if each is a whole key."""
        found = list(map(self._positions.get, names))
        return None if None in found else np.array(found, np.int64)

    def is_known(self, name: str) -> bool:
        """Whether some video has this name, in whichever folder."""
        return self._look_up(name) is not None

    def is_folder(self, name: str) -> bool:
        return name in self._folders

    def find(self, names: Sequence[str]) -> dict[str, Match]:
        """Those of one file's names that have a video."""
        prefix, of = self._prefixes.current, self._prefixes.of
        if not prefix:
            return self.find_in_all(names)
        # A file that names any video under this build's prefix is about those.
        own = [name for name in names if of(name) in ("", prefix)]
        found = self._under_prefix.find_in_all(own)
        others = [name for name in names if not found or of(name) not in ("", prefix)]
        return self.find_in_all(others) | found

    def find_in_all(self, names: Sequence[str]) -> dict[str, Match]:
        """As `find`, with no preference for this build's prefix."""
        found = {name: match for name in dict.fromkeys(names) if (match := self._look_up(name))}
        by_path = {name: match for name, match in found.items() if not match.is_loose}
        if by_path or self._strict:
            found = by_path
        # With `ep1/a.mp4` found as it is, `ep3/b.mp4` is not `b.mp4`.
        roots = {m.dropped for m in found.values() if m.shares_a_folder or not m.dropped}
        return {
            name: match
            for name, match in found.items()
            if roots.isdisjoint(_folders_above(match.dropped)) and not self._is_misplaced(match)
        }

    def _is_misplaced(self, match: Match) -> bool:
        """cats/1.mp4, a download that failed, must not lend its label to dogs/1.mp4."""
        if not match.is_loose:
            return False
        folder = match.dropped.split("/")[-2]
        return self.is_folder(folder) and folder not in match.keys[0].split("/")


def _folders_above(folder: str) -> list[str]:
    """The empty path and a/ for a/b/."""
    return [folder[:at] for at in range(len(folder)) if at == 0 or folder[at - 1] == "/"]
