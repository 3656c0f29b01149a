"""The threads of one pass of a Loader, and how far ahead of the caller they work."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

from framestore.storage.storage import PASS_ENDED

MOST_AHEAD = 512 << 20  # Bytes of the batches that are fetched before their turn to be decoded.
_NAME = "framestore-loader"


class PrefetchConfig(NamedTuple):
    threads: int  # That decode.
    decode_depth: int  # So many batches are being decoded, or lie ready.
    fetch_depth: int = 0  # So many more may be fetched from a remote store,
    fetch_threads: int = 0  # by so many threads, which mostly wait.


class Task(Protocol):
    """The reading of one batch."""

    def size(self) -> int | None:
        """The bytes that it will hold once fetched. With None, it is read alone."""

    def fetch(self) -> None:
        """Do the part that waits. This is optional."""

    def finish(self) -> Any:
        """Do the rest, and return the batch."""


@dataclass
class _Queued:
    task: Task
    size: int
    fetched: Future[None] | None
    batch: Future[Any] | None = None

    def finish(self) -> Any:
        if self.fetched:
            self.fetched.result()
        return self.task.finish()


def prefetch(
    tasks: Iterator[Task], config: PrefetchConfig, start: Callable[[], object] | None = None
) -> Generator[Any, None, None]:
    """Each task's batch, in order. `start` runs first in each thread."""
    ended: Future[None] = Future()
    _passes.add(ended)

    def start_thread() -> None:
        PASS_ENDED.set(ended)
        if start:
            start()

    decoders = ThreadPoolExecutor(config.threads, _NAME, start_thread)
    fetchers = ThreadPoolExecutor(config.fetch_threads or 1, f"{_NAME}-fetch", start_thread)
    queue: deque[_Queued] = deque()
    tasks, upcoming = _failing_in_turn(tasks), None
    try:
        while True:
            while len(queue) < config.decode_depth + config.fetch_depth:
                upcoming = upcoming or next(tasks, None)
                size = upcoming.size() if upcoming and config.fetch_depth else 0
                if upcoming is None or not _has_room(queue, size, config):
                    break
                fetched = fetchers.submit(upcoming.fetch) if config.fetch_depth else None
                queue.append(_Queued(upcoming, size or 0, fetched))
                upcoming = None
            for queued in islice(queue, config.decode_depth):
                queued.batch = queued.batch or decoders.submit(queued.finish)
            if not queue:
                return
            batch = queue.popleft().batch
            assert batch
            yield batch.result()
    finally:
        _end(ended)
        # The garbage collector may close an abandoned pass in one of these very threads.
        is_inside = threading.current_thread().name.startswith(_NAME)
        for threads in (fetchers, decoders):
            threads.shutdown(wait=not is_inside, cancel_futures=True)


def _has_room(queue: deque[_Queued], size: int | None, config: PrefetchConfig) -> bool:
    if size is None:
        return not queue
    if len(queue) < config.decode_depth:
        return True
    ahead = islice(queue, config.decode_depth, None)
    return size + sum(queued.size for queued in ahead) <= MOST_AHEAD


class _Failure(NamedTuple):
    """A task that stands for a sampler's error."""

    error: Exception

    def size(self) -> int:
        return 0

    def fetch(self) -> None:
        pass

    def finish(self) -> Any:
        raise self.error


def _failing_in_turn(tasks: Iterator[Task]) -> Iterator[Task]:
    try:
        yield from tasks
    except Exception as error:
        yield _Failure(error)


def _end(ended: Future[None]) -> None:
    with suppress(InvalidStateError):
        ended.set_result(None)


def _end_all() -> None:
    for ended in list(_passes):
        _end(ended)


_passes: weakref.WeakSet[Future[None]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_passes.clear)
# Python joins threads before it runs `atexit`, and those of a pass that is still held may wait.
with suppress(RuntimeError):  # It is exiting already.
    threading._register_atexit(_end_all)  # type: ignore[attr-defined]  # noqa: SLF001
