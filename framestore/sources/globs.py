"""Which paths below SOURCE `--include` and `--exclude` let through."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from framestore.common.names import USUAL, extension
from framestore.common.text import as_key, normal


def _folded(path: str) -> str:
    return normal(as_key(path)).lower()


def _glob(typed: str) -> str:
    glob = _folded(typed).removeprefix("./")
    return f"{glob}*" if glob.endswith("/") else glob


def _matches(path: str, glob: str) -> bool:
    # Downloaders put ids in square brackets, so a name that is typed out must match itself.
    return path == glob or fnmatchcase(path, glob)


class Globs:
    """Each matches a whole path, in any letter case and Unicode form; `*` crosses folders."""

    def __init__(self, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> None:
        self._include = [_glob(typed) for typed in include] or ["*"]
        self._exclude = [_glob(typed) for typed in exclude]

    def excludes(self, path: str) -> bool:
        return any(_matches(_folded(path), glob) for glob in self._exclude)

    def leaves_out(self, key: str) -> bool:
        """Whether the video is excluded: itself, its tar, or all that is in its folder."""
        tars = (key[: tar.end()] for tar in re.finditer(r"\.tar(?=/)", key, re.IGNORECASE))
        return any(map(self.excludes, (key, f"{key}/", *tars)))

    def takes(self, path: str, usual: Collection[str] = USUAL) -> bool:
        """A glob that ends in `*` keeps to the `usual` extensions; others take what they name."""
        is_usual, folded = extension(path) in usual, _folded(path)
        return not self.excludes(path) and any(
            (is_usual or glob[-1:] != "*") and _matches(folded, glob) for glob in self._include
        )

    def reach(self, folder: str) -> bool:
        """Whether a file in `folder` could be taken."""
        inside = f"{_folded(folder)}/"
        starts = (re.split(r"[*?\[]", glob)[0] for glob in self._include)
        return not self.excludes(inside) and any(
            start.startswith(inside) or inside.startswith(start) for start in starts
        )
