"""The threads of one pass of a Loader, and how far ahead of the caller they work."""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from framestore.storage.waiting import WAITER, Waiter
from framestore.training import memory

MOST_AHEAD = 512 << 20  # Bytes of the batches that are not yet due.
_MOST_WRAPPED = 16  # Threads in users' wrappers, which decode as well as wait.
_NAME = "framestore-loader"

Decode = Callable[[], Any]  # It gives a batch.
Fetch = Callable[[], Decode]
Start = Callable[[], object] | None


@dataclass
class Pace:
    """It outlasts a pass."""

    threads: int
    due: int  # So many batches are being decoded, or lie ready.
    ahead: int  # So many more may be fetched from far away.
    wrapped: bool  # Users' code does the reading, so fetching cannot be told from decoding.
    largest: int | None = None  # The bytes of the largest batch that has been fetched.


class Threads:
    """Each reads a batch from start to end. Batches are taken in the order in which they came."""

    def __init__(self, pace: Pace, start: Start) -> None:
        self._pace, self._decoders = pace, ThreadPoolExecutor(pace.threads, _NAME, start)
        self._due: deque[Future[Any]] = deque()

    def room(self) -> int:
        """How many batches may be added now."""
        return self._pace.due - len(self._due)

    def add(self, read: Decode, fetch: Fetch) -> None:
        """`read()` and `fetch()()` are two ways to one batch."""
        self._due.append(self._decoders.submit(read))

    def take(self) -> Any:
        return self._due.popleft().result()

    def close(self) -> None:
        _shut_down(self._decoders)


def _shut_down(threads: ThreadPoolExecutor) -> None:
    # The garbage collector may close an abandoned pass in one of these very threads.
    inside = threading.current_thread().name.startswith(_NAME)
    threads.shutdown(wait=not inside, cancel_futures=True)


class _Abandoned(BaseException):
    """The pass is over. It is no Exception, or a wrapper might catch it and try another sample."""


class _Ticket(Waiter):
    """One batch's claim on memory, and on its threads' patience."""

    def __init__(self, allowance: "_Allowance", may_hold_up: bool) -> None:
        self._allowance, self._may_hold_up = allowance, may_hold_up
        self._is_due, self.bytes = False, 0

    def reserve(self, count: int) -> None:
        allowance = self._allowance
        with allowance.changed:
            while self._may_hold_up and not self._is_due and allowance.used + count > MOST_AHEAD:
                allowance.check()
                allowance.changed.wait()
            allowance.check()
            self.bytes += count
            allowance.used += 0 if self._is_due else count

    def fall_due(self) -> None:
        with self._allowance.changed:
            self._is_due = True
            self._allowance.used -= self.bytes
            self._allowance.changed.notify_all()

    def wait(self, future: Future[Any]) -> None:
        if not future.done():
            wait([future, self._allowance.ended], return_when=FIRST_COMPLETED)
            self._allowance.check()

    def run(self, work: Callable[[], Any]) -> Any:
        token = WAITER.set(self)
        try:
            return work()
        finally:
            WAITER.reset(token)


class _Allowance:
    """What the batches of a pass share."""

    def __init__(self) -> None:
        self.changed, self.used = threading.Condition(), 0
        self.ended: Future[None] = Future()
        _allowances.add(self)

    def check(self) -> None:
        if self.ended.done():
            raise _Abandoned

    def end(self) -> None:
        with self.changed:
            if not self.ended.done():
                self.ended.set_result(None)
            self.changed.notify_all()


def _end_all() -> None:
    for allowance in list(_allowances):
        allowance.end()


_allowances: weakref.WeakSet[_Allowance] = weakref.WeakSet()
os.register_at_fork(after_in_child=_allowances.clear)
# Python joins threads before it runs `atexit`, and those of a pass that is still held may wait.
with suppress(RuntimeError):  # It is exiting already.
    threading._register_atexit(_end_all)  # type: ignore[attr-defined]  # noqa: SLF001


class ReadAhead(Threads):
    """More threads, which mostly wait, fetch the bytes of batches long before those are due."""

    def __init__(self, pace: Pace, start: Start) -> None:
        super().__init__(pace, start)
        most = max(pace.threads, _MOST_WRAPPED) if pace.wrapped else pace.due + pace.ahead
        self._fetchers = ThreadPoolExecutor(most, f"{_NAME}-fetch", start)
        self._allowance = _Allowance()
        self._fetching: deque[tuple[_Ticket, Future[Decode]]] = deque()  # The due ones too.

    def room(self) -> int:
        pace = self._pace
        if pace.largest is None:  # The very first goes alone: it is the quickest, and a measure.
            return 1 - len(self._fetching)
        ahead = min(pace.ahead, MOST_AHEAD // max(pace.largest, 1))
        return max(pace.due + ahead - len(self._fetching), 0)

    def add(self, read: Decode, fetch: Fetch) -> None:
        # A wrapper is never held up, since it may have a lock that a due batch needs.
        ticket = _Ticket(self._allowance, may_hold_up=not self._pace.wrapped)

        def read_whole() -> Decode:
            batch = read()
            memory.map_tensors(count, batch)
            return lambda: batch

        def count(tensor: Tensor) -> Tensor:
            ticket.reserve(tensor.nbytes)
            return tensor

        work = read_whole if self._pace.wrapped else fetch
        self._fetching.append((ticket, self._fetchers.submit(ticket.run, work)))

    def take(self) -> Any:
        for nth in range(len(self._due), min(self._pace.due, len(self._fetching))):
            self._decode(*self._fetching[nth])
        ticket, _ = self._fetching.popleft()
        batch = super().take()
        self._pace.largest = max(self._pace.largest or 0, ticket.bytes)
        return batch

    def _decode(self, ticket: _Ticket, fetching: Future[Decode]) -> None:
        ticket.fall_due()
        self._due.append(self._decoders.submit(ticket.run, lambda: fetching.result()()))

    def close(self) -> None:
        self._allowance.end()
        _shut_down(self._fetchers)
        super().close()
