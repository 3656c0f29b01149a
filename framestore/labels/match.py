"""Finding the video that a name means: by key, else by file name, else by stem."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from framestore.common.text import as_key, normal
from framestore.errors import InputError
from framestore.labels import kinetics
from framestore.labels.files import Entry, stem

# What a spreadsheet makes of an id that looks like a formula or a long number.
_MANGLED = re.compile(r"#NAME\?.*|[0-9][.,][0-9]+E\+[0-9]+(_.*)?")
_RAW_BYTES = re.compile(r"[\udc80-\udcff]+")  # How Python writes a name that is not UTF-8 to JSON.


def _tails(path: str) -> Iterator[str]:
    """a/b/c, b/c, c"""
    while path:
        yield path
        path = path.partition("/")[2]


def clean(video: str) -> str:
    """One spelling of a path, from whichever system it comes."""
    if not video.isascii():
        video = normal(_RAW_BYTES.sub(lambda found: as_key(found[0]), video))
    return "/".join([part for part in video.replace("\\", "/").split("/") if part not in ("", ".")])


class Found(NamedTuple):
    """The videos whose paths end as a name does. Several make it ambiguous."""

    keys: Sequence[str] = ()
    shared: int = 0  # How many folders they have in common with the name.
    root: str = ""  # The name's folders above those.
    differs: bool = False  # The videos have other folders in the root's place.


class _Index:
    """Keys by the tails of one spelling of their paths.

    Most files spell all their names alike, so tails of a length are listed when first asked for.
    """

    def __init__(self, paths: Iterable[str | None], keys: Iterable[str]) -> None:
        self._pairs = [(path, key) for path, key in zip(paths, keys) if path]
        self._deepest = max((path.count("/") for path, _ in self._pairs), default=0)
        self._by_depth: dict[int, dict[str, list[str]]] = {}

    @cached_property
    def whole(self) -> dict[str, list[str]]:
        return _grouped(self._pairs)

    def ending(self, tail: str) -> Sequence[str]:
        if (depth := tail.count("/")) > self._deepest:
            return ()
        if depth not in self._by_depth:
            ends = (("/".join(path.split("/")[-depth - 1 :]), key) for path, key in self._pairs)
            self._by_depth[depth] = _grouped(ends)
        return self._by_depth[depth].get(tail, ())


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, key in pairs:
        groups[name].append(key)
    return groups


class Matcher:
    """A look-up costs the same however many videos share a name."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._paths = {key: clean(key) for key in keys}

    @cached_property
    def _names(self) -> _Index:
        return _Index(self._paths.values(), self._paths)

    @cached_property
    def _stems(self) -> _Index:
        return _Index(map(stem, self._paths.values()), self._paths)

    @cached_property
    def _ids(self) -> _Index:
        return _Index(map(kinetics.without_times, map(stem, self._paths.values())), self._paths)

    @cached_property
    def _folders(self) -> set[str]:
        return {name for path in self._paths.values() for name in path.split("/")[:-1]}

    def is_known(self, video: str) -> bool:
        """Whether some video has this name, in whichever folder."""
        return bool(self._look_up(clean(video).rpartition("/")[2]).keys)

    def find(self, videos: Iterable[str]) -> dict[str, Found]:
        """Those of one file's names that have a video.

        The names that agree best with their videos' folders show how the file is laid out, and a
        name that departs from that has no video: with `ep1/rgb.mp4` found, `ep3/rgb.mp4` is not
        `ep2/rgb.mp4`. Where no folder agrees, the file is for another layout, and names decide.
        """
        found = {video: f for video in dict.fromkeys(videos) if (f := self._look_up(video)).keys}

        def agreement(f: Found) -> float:
            return math.inf if f.shared and not f.differs else f.shared

        def move(f: Found) -> tuple[str, str]:
            return f.root, self._paths[f.keys[0]].rsplit("/", f.shared + 1)[0] if f.differs else ""

        best = max(map(agreement, found.values()), default=0)
        moves = {move(f) for f in found.values() if agreement(f) == best}
        return {video: f for video, f in found.items() if not f.root or move(f) in moves}

    def _look_up(self, video: str) -> Found:
        if video in self._paths:
            return Found([video], video.count("/"))
        path = clean(video)
        bare = stem(path)
        # Mirrors and lists of Kinetics may each leave a clip's times out.
        found = self._longest((self._names, path), (self._stems, bare)) or self._longest(
            (self._ids, bare), (self._stems, kinetics.without_times(bare) or "")
        )
        return found or Found()

    def _longest(self, *spellings: tuple[_Index, str]) -> Found | None:
        """By the longest tail that any has, and among equals by the first spelling."""
        best = None
        for index, spelling in spellings:
            for tail in _tails(spelling):
                if best and tail.count("/") <= best.shared:
                    break
                if keys := index.ending(tail):
                    best = self._found(index, keys, tail, spelling.removesuffix(tail))
        return best

    def _found(self, index: _Index, keys: Sequence[str], tail: str, root: str) -> Found:
        shared = tail.count("/")
        if not root and not shared and index is not self._names:
            return Found(keys)  # A bare stem is no more one video's than another's.
        if (whole := index.whole.get(tail)) or not root:
            return Found(whole or keys, shared, root)
        # cats/1.mp4, a download that failed, must not lend its label to dogs/1.mp4.
        folder = root.split("/")[-2]
        inside = len(keys) == 1 and folder in self._paths[keys[0]].split("/")
        return Found(keys if inside or folder not in self._folders else (), shared, root, True)

    def refuse_mangled(self, missing: Sequence[Entry], listed: set[str]) -> None:
        """A row with no video is normal, unless a video with no row is plainly the one it meant."""

        def loose(path: str) -> str:
            folder, _, name = stem(path).casefold().rpartition("/")
            return f"{folder}/{name.lstrip('0')}"

        unlisted = {
            loose(tail): key
            for key, path in (self._paths.items() if missing else ())
            if key not in listed
            for tail in _tails(path)
        }
        for entry in missing if unlisted else ():
            if _MANGLED.fullmatch(entry.video):
                raise InputError(
                    f"{entry} has an id that a spreadsheet turned into a formula or a number. "
                    "Use the original file, or import that column as text."
                )
            if entry.video and (key := unlisted.get(loose(clean(entry.video)))):
                raise InputError(
                    f"{entry} differs from {key!r} only in letter case or in leading zeros, which "
                    "spreadsheets drop. Spell it as the file is named."
                )
