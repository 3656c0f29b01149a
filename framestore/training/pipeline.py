"""One stage of a pass: threads that work ahead of the caller, and keep the order."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TypeVar

from framestore.storage.storage import PASS_ENDED

T = TypeVar("T")
R = TypeVar("R")
_NAME = "framestore-loader"


@contextmanager
def ordered_map(
    function: Callable[[T], R],
    items: Iterator[T],
    threads: int,
    depth: Callable[[], int],
    set_up: Callable[[], object] = lambda: None,
) -> Iterator[Iterator[Future[R]]]:
    """A future of `function(item)` for each item, with `depth()` of them under way.

    The items are taken in the caller's thread. Futures let the next stage start on a batch that is
    still on its way. `set_up` runs first in each thread, and the threads end with the block.
    """
    ended: Future[None] = Future()
    _running.add(ended)

    def start_thread() -> None:
        PASS_ENDED.set(ended)
        set_up()

    executor = ThreadPoolExecutor(threads, _NAME, start_thread)
    try:
        yield _ahead(_submitted(executor, function, items), depth)
    finally:
        _end(ended)
        # The garbage collector may close an abandoned pass in one of these very threads.
        is_inside = threading.current_thread().name.startswith(_NAME)
        executor.shutdown(wait=not is_inside, cancel_futures=True)


def _submitted(
    executor: ThreadPoolExecutor, function: Callable[[T], R], items: Iterator[T]
) -> Iterator[Future[R]]:
    try:
        for item in items:
            yield executor.submit(function, item)
    except Exception as error:  # Such as a sampler's. It comes after the batches before it.
        failed: Future[R] = Future()
        failed.set_exception(error)
        yield failed


def _ahead(futures: Iterator[Future[R]], depth: Callable[[], int]) -> Iterator[Future[R]]:
    queue: deque[Future[R]] = deque()
    while True:
        queue.extend(islice(futures, max(depth() - len(queue), 0)))
        if not queue:
            return
        yield queue.popleft()


def _end(ended: Future[None]) -> None:
    with suppress(InvalidStateError):
        ended.set_result(None)


def _end_all() -> None:
    for ended in list(_running):
        _end(ended)


_running: weakref.WeakSet[Future[None]] = weakref.WeakSet()
os.register_at_fork(after_in_child=_running.clear)
# Python joins threads before it runs `atexit`, and those of a pass that is still held may wait.
with suppress(RuntimeError):  # It is exiting already.
    threading._register_atexit(_end_all)  # type: ignore[attr-defined]  # noqa: SLF001
