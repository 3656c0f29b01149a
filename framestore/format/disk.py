"""Writes that survive a crash: the data is synced before a name points at it."""

import os
from pathlib import Path


def append(fd: int, data: bytes | memoryview) -> None:
    view = memoryview(data).cast("B")
    while view:
        view = view[os.write(fd, view) :]


def create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)


def write(path: Path, data: bytes | memoryview) -> None:
    fd = create(path)
    try:
        append(fd, data)
        os.fsync(fd)
    finally:
        os.close(fd)


def sync_folder(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def rename(temporary: Path, final: Path) -> None:
    os.replace(temporary, final)
    sync_folder(final.parent)


def publish(final: Path, data: bytes, scratch: Path) -> None:
    """Make `final` hold all of `data`, or leave it as it was."""
    write(scratch / final.name, data)
    rename(scratch / final.name, final)
