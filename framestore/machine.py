"""What this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def cores() -> int:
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
