"""Finding the videos below SOURCE."""

import os
from collections.abc import Iterator
from pathlib import Path

from framestore.errors import InputError
from framestore.extensions import is_video_name
from framestore.text import as_key, quoted

_Inode = tuple[int, int]


def require(source: Path) -> None:
    try:
        source.stat()
    except OSError as error:
        raise InputError(
            f"Cannot read SOURCE {quoted(source)}: {error.strerror}. "
            "Give a folder of videos, or one video."
        ) from error


def discover(source: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each video's absolute path by key, in key order; and why any entry could not be listed."""
    if not source.is_dir():
        return {as_key(source.name): str(source.absolute())}, {}
    root = source.resolve()
    found: dict[str, str] = {}
    failed: dict[str, str] = {}
    for relative in _walk(root, failed):
        key = as_key(relative)
        if key in found:
            failed[f"{key} (second)"] = "another file's name is spelled the same; rename one"
        found.setdefault(key, f"{root}/{relative}")
    if not found:
        why = f" ({next(iter(failed.values()))})" if failed else ""
        raise InputError(
            f"There are no videos in {quoted(source)}{why}. Give a folder with files such as "
            ".mp4, .mkv, .mov, .webm or .avi in it or below it."
        )
    return dict(sorted(found.items())), failed


def _inode(path: str | Path) -> _Inode:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _walk(root: Path, failed: dict[str, str]) -> Iterator[str]:
    """Links are followed, but not to a folder above them, nor from link to link to one seen."""
    seen: set[_Inode] = set()
    stack = [("", frozenset(map(_inode, root.parents)), 0)]
    while stack:
        prefix, above, links = stack.pop()
        try:
            inode = _inode(root / prefix)
            if inode in above or (links > 1 and inode in seen):
                continue
            seen.add(inode)
            with os.scandir(root / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            failed[as_key(prefix) or "./"] = f"cannot list the folder: {error.strerror}"
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            # A link that cannot be followed is no folder to isdir, where is_dir would raise.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                stack.append(
                    (f"{prefix}{entry.name}/", above | {inode}, links + entry.is_symlink())
                )
            elif is_video_name(entry.name):
                yield prefix + entry.name
