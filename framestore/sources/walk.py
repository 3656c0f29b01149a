"""Listing all that lies below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from framestore.common.text import as_key

_Inode = tuple[int, int]


def _inode(path: str | Path) -> _Inode:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def walk(root: Path, failed: dict[str, str]) -> Iterator[str]:
    """Every file, and before them their folder, which ends in a slash.

    Links are followed, but not to a folder above them, nor from link to link to one seen.
    """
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
        if prefix:
            yield prefix
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            # A link that cannot be followed is no folder to isdir, where is_dir would raise.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                stack.append(
                    (f"{prefix}{entry.name}/", above | {inode}, links + entry.is_symlink())
                )
            else:
                yield prefix + entry.name
