"""Finding the videos below SOURCE."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from framestore.errors import InputError
from framestore.extensions import USUAL, extension
from framestore.sources.globs import Globs
from framestore.text import as_key, printable, quoted, some

_Inode = tuple[int, int]
_CLASS_DEPTH = 2  # As in train/jump/.


@dataclass(frozen=True, slots=True)
class Found:
    paths: dict[str, str]  # Absolute, by key, in key order.
    failed: dict[str, str]  # Why an entry could not be listed.
    passed_over: dict[str, int]  # Files by `extension`, the commonest first. None is hidden.
    empty_folders: list[str]  # That could name a class, and that no glob leaves out.


def require(source: Path) -> None:
    try:
        source.stat()
    except OSError as error:
        raise InputError(
            f"Cannot read SOURCE {quoted(source)}: {error.strerror}. "
            "Give a folder of videos, or one video."
        ) from error


def discover(source: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Found:
    """A `source` that is one file is taken whatever its name."""
    if not source.is_dir():
        return Found({as_key(source.name): str(source.absolute())}, {}, {}, [])
    root, globs = source.resolve(), Globs(include, exclude)
    paths: dict[str, str] = {}
    failed: dict[str, str] = {}
    passed_over: Counter[str] = Counter()
    empty: set[str] = set()
    for relative in _walk(root, failed):
        key = as_key(relative)
        if key.endswith("/"):
            if key.count("/") <= _CLASS_DEPTH and globs.reach(key[:-1]):
                empty.add(key[:-1])
            continue
        taken = globs.takes(key)
        if taken or extension(key) in USUAL:  # A folder is not empty for being left out.
            empty.difference_update(accumulate(key.split("/")[:-1], "{}/{}".format))
        if not taken:
            passed_over[extension(key)] += 1
        elif key in paths:
            failed[f"{key} (second)"] = "another file's name is spelled the same; rename one"
        else:
            paths[key] = f"{root}/{relative}"
    counts = dict(sorted(passed_over.items(), key=lambda item: (-item[1], item[0])))
    found = Found(dict(sorted(paths.items())), failed, counts, sorted(empty))
    if not paths:
        raise InputError(_no_videos(source, found, bool(include or exclude)))
    return found


def _no_videos(source: Path, found: Found, chosen: bool) -> str:
    message = f"There are no videos in {quoted(source)}"
    if chosen:
        message += " that --include and --exclude let through"
    if found.failed:
        message += f" ({next(iter(found.failed.values()))})"
    if found.passed_over:
        message += f". Passed over: {describe_passed_over(found.passed_over)}"
    if chosen:
        return f"{message}. A glob must match the whole path below SOURCE, as 'train/*' does."
    return (
        f"{message}. Give a folder with files such as .mp4, .mkv, .mov, .webm or .avi in it or "
        "below it, or name others with --include, as in --include '*.gif'."
    )


def describe_passed_over(counts: Mapping[str, int]) -> str:
    """For example `12 .jpg, 1 with no extension`."""
    return some(f"{n:,} {printable(kind) or 'with no extension'}" for kind, n in counts.items())


def _inode(path: str | Path) -> _Inode:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _walk(root: Path, failed: dict[str, str]) -> Iterator[str]:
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
