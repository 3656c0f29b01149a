"""Writes that survive a crash: the data is synced before a name points at it."""

import fcntl
import os
from contextlib import suppress
from io import FileIO
from pathlib import Path


def append(file: FileIO, data: bytes | memoryview) -> None:
    view = memoryview(data).cast("B")
    while view:
        view = view[file.write(view) :]


def sync(fd: int) -> None:
    os.fsync(fd)
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves the data in the drive's cache.
        with suppress(OSError):  # Some file systems can do no more than fsync.
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)


def write(path: Path, data: bytes | memoryview) -> None:
    with FileIO(path, "x") as file:
        append(file, data)
        sync(file.fileno())


def sync_folder(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        sync(fd)
    finally:
        os.close(fd)


def rename(temporary: Path, final: Path) -> None:
    os.replace(temporary, final)
    sync_folder(final.parent)


def publish(final: Path, data: bytes, scratch: Path) -> None:
    """Make `final` hold all of `data`, or leave it as it was."""
    write(scratch / final.name, data)
    rename(scratch / final.name, final)
