"""Timers, and Linux's page cache and counters of memory."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")
FRAMESTORE = str(Path(sys.executable).with_name("framestore"))


def log(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def interleave(functions: Mapping[K, Callable[[], T]], rounds: int) -> dict[K, list[T]]:
    """Call each function once a round, so that changes in the machine's load affect all alike."""
    turns = [{name: measure() for name, measure in functions.items()} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in functions}


def cpu_seconds(action: Callable[[], object]) -> float:
    """Of all threads."""
    began = time.process_time()
    action()
    return time.process_time() - began


def files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in files(folder))


def drop_page_cache(folder: Path) -> None:
    """Drop the folder's files from the page cache. Pages that are still mapped would stay."""
    for path in files(folder):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm_page_cache(folder: Path) -> None:
    for path in files(folder):
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def memory(field: str, pid: int | str = "self") -> int:
    """Bytes, from /proc/PID/status: RssAnon leaves out mapped files, and VmHWM is the peak RSS."""
    rows = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return next(1024 * int(row[1]) for row in rows if row[0] == f"{field}:")
