"""Finding the video that a name means: by key, else by file name, else by stem."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from framestore.errors import InputError
from framestore.labels import kinetics
from framestore.labels.files import Entry, stem
from framestore.text import as_key, normal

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
    """Keys by every tail of one spelling of their paths."""

    def __init__(self, paths: Iterable[tuple[str | None, str]]) -> None:
        self.whole: dict[str, list[str]] = defaultdict(list)
        self.tails: dict[str, list[str]] = defaultdict(list)
        for path, key in paths:
            if path:
                self.whole[path].append(key)
                for tail in _tails(path):
                    self.tails[tail].append(key)


class Matcher:
    """A look-up costs the same however many videos share a name."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.keys = keys
        self._paths = paths = {key: clean(key) for key in keys}
        self._names = _Index((path, key) for key, path in paths.items())
        stems = [(stem(path), key) for key, path in paths.items()]
        self._stems = _Index(stems)
        self._ids = _Index((kinetics.without_times(bare), key) for bare, key in stems)
        self._folders = {name for path in paths.values() for name in path.split("/")[:-1]}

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
        for spellings in (
            [(self._names, path), (self._stems, bare)],
            [(self._ids, bare), (self._stems, kinetics.without_times(bare) or "")],
        ):
            tails = (
                (tail.count("/"), index, tail, spelling.removesuffix(tail))
                for index, spelling in spellings
                for tail in _tails(spelling)
                if tail in index.tails
            )
            if longest := max(tails, key=lambda found: found[0], default=None):
                return self._found(*longest)
        return Found()

    def _found(self, shared: int, index: _Index, tail: str, root: str) -> Found:
        keys, whole = index.tails[tail], index.whole.get(tail)
        if not root and not shared and index is not self._names:
            return Found(keys)  # A bare stem is no more one video's than another's.
        if whole or not root:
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
