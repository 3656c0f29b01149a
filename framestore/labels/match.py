"""Finding the video that a row means: by key, else by file name, else by stem."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from framestore.errors import InputError
from framestore.extensions import is_video_name
from framestore.labels.files import Entry
from framestore.text import normal, some

# What a spreadsheet makes of an id that looks like a formula or a long number.
_MANGLED = re.compile(r"#NAME\?.*|[0-9][.,][0-9]+E\+[0-9]+(_.*)?")


def _stem(path: str) -> str:
    return path.rpartition(".")[0] if is_video_name(path) else path


def _tails(path: str) -> Iterator[str]:
    """a/b/c, b/c, c"""
    while path:
        yield path
        path = path.partition("/")[2]


def _clean(video: str) -> str:
    return "/".join(part for part in re.split(r"[/\\]", normal(video)) if part not in ("", "."))


class Matcher:
    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = {key: _clean(key) for key in keys}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for key, clean in self._keys.items():
            for tail in _tails(clean):
                self._by_name[tail].append(key)
                self._by_stem[_stem(tail)].append(key)
        self._folders = {name for path in self._keys.values() for name in path.split("/")[:-1]}

    def is_known(self, video: str) -> bool:
        return _stem(_clean(video)).rpartition("/")[2] in self._by_stem

    def _candidates(self, video: str) -> tuple[list[str], bool]:
        """The videos that share the longest tail with `video`, and whether no folder differs."""
        if video in self._keys:
            return [video], True
        path = _clean(video)
        for tail in _tails(path):
            for table, form in ((self._by_name, str), (self._by_stem, _stem)):
                if found := table.get(form(tail)):
                    whole = [key for key in found if form(self._keys[key]) == form(tail)]
                    if tail == path and "/" not in path and form is _stem:
                        return found, True  # A bare stem is no more one video's than another's.
                    if whole or tail == path:
                        return whole or found, True
                    # cats/1.mp4, a download that failed, must not lend its label to dogs/1.mp4.
                    differs = path.removesuffix(tail).split("/")[-2]
                    return [] if differs in self._folders else found, False
        return [], True

    def match(self, entries: Iterable[Entry]) -> tuple[list[tuple[Entry, str]], list[Entry]]:
        """The rows with their videos' keys, and the rows that have no video."""
        looked_up = [(entry, *self._candidates(entry.video)) for entry in entries]
        claimed = {keys[0] for _, keys, agree in looked_up if agree and len(keys) == 1}
        matched, missing = [], []
        for entry, keys, agree in looked_up:
            if not agree:
                keys = [key for key in keys if key not in claimed]
            if len(keys) > 1:
                raise InputError(
                    f"{entry} is ambiguous: it could mean {some(map(repr, keys))}. "
                    "Give the path below SOURCE."
                )
            if keys:
                matched.append((entry, keys[0]))
            else:
                missing.append(entry)
        if missing:
            self._refuse_mangled(missing, {key for _, key in matched})
        return matched, missing

    def _refuse_mangled(self, missing: list[Entry], listed: set[str]) -> None:
        """A row with no video is normal, unless a video with no row is plainly the one it meant."""

        def loose(path: str) -> str:
            folder, _, name = _stem(path).casefold().rpartition("/")
            return f"{folder}/{name.lstrip('0')}"

        unlisted = {
            loose(tail): key
            for key, clean in self._keys.items()
            if key not in listed
            for tail in _tails(clean)
        }
        for entry in missing if unlisted else ():
            if _MANGLED.fullmatch(entry.video):
                raise InputError(
                    f"{entry} has an id that a spreadsheet turned into a formula or a number. "
                    "Use the original file, or import that column as text."
                )
            if entry.video and (key := unlisted.get(loose(_clean(entry.video)))):
                raise InputError(
                    f"{entry} differs from {key!r} only in letter case or in leading zeros, which "
                    "spreadsheets drop. Spell it as the file is named."
                )
