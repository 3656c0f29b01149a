"""Timers, and Linux's counters of memory and disk reads."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple, TypeVar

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


class Cost(NamedTuple):
    seconds: float
    cores: float  # CPU seconds over wall seconds, children included.


def run(*command: object) -> Cost:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, words = cpu(), [str(word) for word in command]
    wall = seconds(lambda: subprocess.run(words, check=True, stdout=subprocess.DEVNULL))
    return Cost(wall, (cpu() - before) / wall)


def cpu_seconds(process: BaseProcess) -> float:
    """Of a process that still runs."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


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


def _counters(name: str, pid: int | str, fields: Sequence[str]) -> int:
    rows = (line.split() for line in Path(f"/proc/{pid}/{name}").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0].rstrip(":") in fields)


def bytes_from_disk() -> int:
    """The bytes read by this process, and by its children that have ended."""
    return _counters("io", "self", ["read_bytes"])


def memory(field: str, pid: int | str = "self") -> int:
    """Bytes, from /proc/PID/status: RssAnon leaves out mapped files, and VmHWM is the peak RSS."""
    return 1024 * _counters("status", pid, [field])


def private_memory(pid: int) -> int:
    """The bytes that a process has written to and shares with no other process."""
    return 1024 * _counters("smaps_rollup", pid, ["Private_Dirty"])
