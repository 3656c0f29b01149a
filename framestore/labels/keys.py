"""Finding the key that a name means: by path, else by file name, else by stem."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from framestore.common.names import is_video_name
from framestore.common.shapes import Ints
from framestore.common.text import as_key, normal

_RAW_BYTES = re.compile(r"[\udc80-\udcff]+")  # How Python writes a name that is not UTF-8 to JSON.
_TAR = re.compile(r"[^/]*\.tar/", re.I)
_CLIP = re.compile(r"(.+)_([0-9]{6})_([0-9]{6})")  # Kinetics: a YouTube id, a start and an end.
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

    def are_in(self, keys: Sequence[str]) -> bool:
        """Whether `plain` changes any of these."""
        if not any(self._known) and ".tar/" not in "\n".join(keys).lower():
            return False
        return any(self.plain(key) != key for key in keys)


class Candidates(NamedTuple):
    """The videos whose paths end as a name does. Several make it ambiguous."""

    keys: Sequence[str] = ()
    shared: int = 0  # How many folders they have in common with the name.
    root: str = ""  # The name's folders above those.
    differs: bool = False  # The videos have other folders in the root's place.


class _TailIndex:
    """Keys by the tails of one spelling of their paths.

    Most files spell all their names alike, so tails of a length are listed when first asked for.
    """

    def __init__(self, paths: Iterable[str | None], keys: Collection[str]) -> None:
        self._paths, self._keys = [path or "" for path in paths], keys
        self._deepest = max((path.count("/") for path in self._paths), default=0)
        self._last_parts = {path.rpartition("/")[2] for path in self._paths if path}
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    @cached_property
    def whole(self) -> dict[str, list[str]]:
        return _grouped(zip(self._paths, self._keys))

    def ending(self, tail: str) -> Sequence[str]:
        depth = tail.count("/")
        if depth > self._deepest or tail.rpartition("/")[2] not in self._last_parts:
            return ()
        if depth not in self._by_depth:
            ends = ("/".join(path.split("/")[-depth - 1 :]) for path in self._paths)
            self._by_depth[depth] = _grouped(zip(ends, self._keys))
        return self._by_depth[depth].get(tail, ())


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, key in pairs:
        groups[name].append(key)
    return groups


class _PathIndex:
    """A look-up costs the same however many videos share a name."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._paths = {key: clean(key) for key in keys}

    @cached_property
    def _names(self) -> _TailIndex:
        return _TailIndex(self._paths.values(), self._paths)

    @cached_property
    def _stems(self) -> _TailIndex:
        return _TailIndex(map(stem, self._paths.values()), self._paths)

    @cached_property
    def _ids(self) -> _TailIndex:
        return _TailIndex(map(without_times, map(stem, self._paths.values())), self._paths)

    @cached_property
    def folders(self) -> set[str]:
        return {name for path in self._paths.values() for name in path.split("/")[:-1]}

    def is_known(self, video: str) -> bool:
        return video in self._paths or bool(self._look_up(clean(video).rpartition("/")[2]).keys)

    def find(self, videos: Iterable[str]) -> dict[str, Candidates]:
        """Those of one file's names that have a video.

        The names that agree best with their videos' folders show how the file is laid out, and a
        name that departs from that has no video: with `ep1/rgb.mp4` found, `ep3/rgb.mp4` is not
        `ep2/rgb.mp4`. Where no folder agrees, the file is for another layout, and names decide.
        """
        found = {video: f for video in dict.fromkeys(videos) if (f := self._look_up(video)).keys}
        if not any(f.root for f in found.values()):
            return found

        def agreement(f: Candidates) -> float:
            return math.inf if f.shared and not f.differs else f.shared

        def move(f: Candidates) -> tuple[str, str]:
            return f.root, self._paths[f.keys[0]].rsplit("/", f.shared + 1)[0] if f.differs else ""

        best = max(map(agreement, found.values()), default=0)
        moves = {move(f) for f in found.values() if agreement(f) == best}
        return {video: f for video, f in found.items() if not f.root or move(f) in moves}

    def _look_up(self, video: str) -> Candidates:
        if video in self._paths:
            return Candidates([video], video.count("/"))
        path = clean(video)
        bare = stem(path)
        # Mirrors and lists of Kinetics may each leave a clip's times out.
        found = self._longest((self._names, path), (self._stems, bare)) or self._longest(
            (self._ids, bare), (self._stems, without_times(bare) or "")
        )
        return found or Candidates()

    def _longest(self, *spellings: tuple[_TailIndex, str]) -> Candidates | None:
        """By the longest tail that any has, and among equals by the first spelling."""
        best = None
        for index, spelling in spellings:
            for tail in tails(spelling):
                if best and tail.count("/") <= best.shared:
                    break
                if keys := index.ending(tail):
                    best = self._found(index, keys, tail, spelling.removesuffix(tail))
        return best

    def _found(self, index: _TailIndex, keys: Sequence[str], tail: str, root: str) -> Candidates:
        shared = tail.count("/")
        if not root and not shared and index is not self._names:
            return Candidates(keys)  # A bare stem is no more one video's than another's.
        if not root and len(keys) == 1:
            return Candidates(keys, shared)
        if (whole := index.whole.get(tail)) or not root:
            return Candidates(whole or keys, shared, root)
        # cats/1.mp4, a download that failed, must not lend its label to dogs/1.mp4.
        folder = root.split("/")[-2]
        inside = len(keys) == 1 and folder in self._paths[keys[0]].split("/")
        return Candidates(keys if inside or folder not in self.folders else (), shared, root, True)


class _PlainIndex(_PathIndex):
    """Finds keys by their paths without the prefix and the tar's name."""

    def __init__(self, keys: Iterable[str], prefixes: Prefixes) -> None:
        self._owners = _grouped((prefixes.plain(key), key) for key in keys)
        super().__init__(self._owners)

    def find(self, videos: Iterable[str]) -> dict[str, Candidates]:
        return {
            video: found._replace(keys=[key for path in found.keys for key in self._owners[path]])
            for video, found in super().find(videos).items()
        }


class KeyFinder:
    """A name may give a key's `--prefix` and tar, or leave them out."""

    def __init__(self, keys: Sequence[str], prefixes: Prefixes) -> None:
        self.keys, self._prefixes = keys, prefixes

    @cached_property
    def _positions(self) -> dict[str, int]:
        return dict(zip(self.keys, range(len(self.keys))))

    @cached_property
    def _whole(self) -> _PathIndex:
        return _PathIndex(self.keys)

    @cached_property
    def _plain(self) -> _PlainIndex | None:
        differs = self._prefixes.are_in(self.keys)
        return _PlainIndex(self.keys, self._prefixes) if differs else None

    @cached_property
    def _current(self) -> _PlainIndex:
        prefix, of = self._prefixes.current, self._prefixes.of
        return _PlainIndex([k for k in self.keys if prefix and of(k) == prefix], self._prefixes)

    def positions(self, videos: Sequence[str]) -> Ints | None:
        """Where these are among the keys, if each is a whole key."""
        found = list(map(self._positions.get, videos))
        return None if None in found else np.array(found, np.int64)

    def is_known(self, video: str) -> bool:
        """Whether some video has this name, in whichever folder."""
        if video in self._positions:
            return True
        return any(index and index.is_known(video) for index in (self._whole, self._plain))

    def is_folder(self, name: str) -> bool:
        return any(index and name in index.folders for index in (self._whole, self._plain))

    def find(self, videos: Sequence[str]) -> dict[str, Candidates]:
        """A table that names any video under this build's prefix is about those."""
        if self._plain is None:
            return self._whole.find(videos)
        whole = {video: f for video, f in self._whole.find(videos).items() if not f.differs}
        long = {video for video in videos if self._prefixes.plain(video) != video}
        spelled_out = {video: found for video, found in whole.items() if video in long}
        # Where rows give them, a video that is missing must not lend its row to a namesake.
        short = [video for video in videos if not (spelled_out and video in long)]
        exact = {video: found for video, found in whole.items() if len(found.keys) == 1}
        return (self._current.find(short) or self._plain.find(short) | exact) | spelled_out
