"""How many cores this process may use, and sharing work among them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def available() -> int:
    """Those that the process may run on, or as many as a container's CPU quota pays for."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([seen or 1, *cpu_quotas()])


@cache
def cpu_quotas(root: Path = Path("/")) -> list[int]:
    """In cores, rounded up: of the process's control group and of those above it."""
    quotas = []
    for files in _quota_files(root):
        with suppress(OSError, ValueError):  # No limit is "max" in version 2, and -1 in version 1.
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
            if quota > 0:
                quotas.append(math.ceil(quota / period))
    return quotas


def _quota_files(root: Path) -> Iterator[list[Path]]:
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            # A container often sees its own group as the top one, whatever the path says.
            for group in (own := Path(path.lstrip("/")), *own.parents):
                folder = root / "sys/fs/cgroup" / controllers / group
                if not controllers:
                    yield [folder / "cpu.max"]
                elif "cpu" in controllers.split(","):
                    yield [folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"]


def in_order(
    function: Callable[[T], R], items: Iterable[T], threads: int, frames_each: int = 1
) -> Iterator[R]:
    """As `map`, with only a few items in memory at a time."""
    if threads == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + max(threads // frames_each, 1):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
