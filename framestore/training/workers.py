"""A Loader's worker processes. Each runs `prefetch` on every n-th batch of a pass.

The two sides take turns: the Loader sends a `_Request`, and the worker answers with its next batch.
So a worker is never further ahead than its `PrefetchConfig` says. torch's workers are not used:
they cannot fetch ahead from a URL, and each tensor from them costs the trainer a connection.
"""

import gc
import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import cycle, islice
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, NoReturn

import cv2
import numpy as np
import torch

from framestore.errors import FrameStoreError
from framestore.sampling import draws
from framestore.training import nesting
from framestore.training.batches import BatchReader, BatchTask
from framestore.training.prefetch import PrefetchConfig, prefetch
from framestore.training.sharing import Receiver, Sender
from framestore.training.state import Position

Job = tuple[int, list[int]]  # A batch's number in its pass, and its indices.
_POLL_SECONDS = 1.0  # Between checks that the other process lives.


class WorkerError(FrameStoreError, RuntimeError):
    """A worker process ended before its pass did."""


class _Request(NamedTuple):
    """Asks a worker for its next batch."""

    start: Position | None  # Where a new pass begins, if one does.
    jobs: list[Job]  # To add to its queue.
    returned: list[int]  # The loans of shared memory that have ended.


class _Raised(NamedTuple):
    """A worker's answer in place of a batch."""

    error: BaseException


class Workers:
    """They last from pass to pass. Those of a pass that is left early are killed."""

    def __init__(self, count: int, reader: BatchReader, config: PrefetchConfig) -> None:
        self._count, self._reader, self._config = count, reader, config
        self._idle: list[_Worker] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._count, self._reader, self._config)

    def read(self, jobs: Iterator[Job], start: Position) -> Generator[Any, None, None]:
        """Each job's batch, in order."""
        sampler_errors: list[Exception] = []
        jobs = _until_error(jobs, sampler_errors)
        # Each worker gets as many jobs as `prefetch` takes at once, and one more for each batch.
        depth = self._config.decode_depth + self._config.fetch_depth
        first = list(islice(jobs, self._count * depth))
        workers, self._idle = [each for each in self._idle if each.owner == os.getpid()], []
        try:
            while len(workers) < min(self._count, len(first)):
                workers.append(_Worker(self._reader, self._config))
            turns = deque(islice(cycle(workers), len(first)))  # Who has each batch that is due.
            for n, worker in enumerate(workers[: len(first)]):
                worker.request(first[n :: self._count], start)
            while turns:
                worker = turns.popleft()
                batch = worker.receive()
                more = list(islice(jobs, 1))
                if more:
                    turns.append(worker)
                if worker in turns:
                    worker.request(more)
                if not turns:  # Now, since a caller that counts batches never asks for the end.
                    self._idle, workers = workers, []
                yield batch
        finally:
            for worker in workers:
                worker.stop()
        if sampler_errors:
            raise sampler_errors[0]


def _until_error(jobs: Iterator[Job], errors: list[Exception]) -> Iterator[Job]:
    """A sampler's error is kept, to be raised after the batches before it."""
    try:
        yield from jobs
    except Exception as error:
        errors.append(error)


class _Inherited:
    """The reader, for a worker that forks. Any other gets None, and then `pickles`.

    Those go by our connection. Python's pipe would hang if the worker died before reading them.
    """

    def __init__(self, reader: BatchReader) -> None:
        self.reader = reader
        self.pickles: list[bytes] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # Now, since shared memory and locks can be pickled only while a process is being started.
        self.pickles.append(bytes(ForkingPickler.dumps(self.reader)))
        return type(None), ()


class _Worker:
    """The Loader's end of one worker."""

    def __init__(self, reader: BatchReader, config: PrefetchConfig) -> None:
        self.owner = os.getpid()  # A forked copy of the Loader must start workers of its own.
        self._connection, theirs = multiprocessing.Pipe()
        self._receiver = Receiver(self._connection)
        self._inherited = _Inherited(reader)
        arguments = theirs, self._inherited, config
        self._process = multiprocessing.Process(
            target=_work, args=arguments, name="framestore-worker", daemon=True
        )
        with theirs:
            self._process.start()
        self.stop = weakref.finalize(self, _kill, self._process, self._receiver, self.owner)

    def request(self, jobs: list[Job], start: Position | None = None) -> None:
        with suppress(ConnectionError):  # If it is dead, `receive` says so in its turn.
            if self._inherited.pickles:
                self._connection.send_bytes(self._inherited.pickles.pop())
            self._connection.send(_Request(start, jobs, self._receiver.returned()))

    def receive(self) -> Any:
        while not self._connection.poll(_POLL_SECONDS):
            if not self._process.is_alive():
                self._raise_dead()
        try:
            answer = self._receiver.receive()
        except (EOFError, OSError):
            self._process.join(_POLL_SECONDS)
            if self._process.is_alive():
                raise
            self._raise_dead()
        if isinstance(answer, _Raised):
            raise answer.error
        return answer

    def _raise_dead(self) -> NoReturn:
        code = self._process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        advice = "Pass num_workers=0 to see whether the same happens in this process."
        if code == -signal.SIGKILL:
            advice = "If memory ran out, use fewer workers or smaller batches."
        raise WorkerError(f"The Loader's worker {self._process.pid} {how}. {advice}") from None


def _kill(process: multiprocessing.Process, receiver: Receiver, owner: int) -> None:
    """A worker has nothing to save, and the system frees its memory."""
    if os.getpid() == owner:
        process.kill()
        process.join()
    receiver.close()


# All below runs in the worker.


def _work(connection: Connection, inherited: _Inherited | None, config: PrefetchConfig) -> None:
    _set_up_process()
    reader: BatchReader = inherited.reader if inherited else connection.recv()
    sender = Sender(connection)
    reader.pool = sender.pool
    jobs: deque[Job] = deque()
    batches: Iterator[Any] = iter(())
    with suppress(EOFError, ConnectionError):  # The Loader's process is gone.
        while True:
            request: _Request = connection.recv()
            sender.take_back(request.returned)
            jobs.extend(request.jobs)
            if request.start:
                batches = prefetch(_tasks(reader, jobs, request.start), config)
            try:
                answer = sender.pack(next(batches))
            except BaseException as error:
                answer = sender.pack(_Raised(_sendable(error)))
            print(end="", flush=True)  # What a transform printed must not die with the process.
            sender.send(answer)


def _set_up_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the Loader ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The trainer's handler would save a checkpoint.
    gc.freeze()  # The trainer's garbage may hold CUDA tensors, which a forked child cannot free.
    torch.set_num_threads(1)
    cv2.setNumThreads(0)  # With 1 it would wait for its pool's threads, which a fork has lost.
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()


def _exit_with_parent(parent_id: int) -> None:
    """`is_alive` misses the death of a parent whose other children live. A new id shows it."""
    parent = multiprocessing.parent_process()
    assert parent
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(_POLL_SECONDS)
    os._exit(1)


def _tasks(reader: BatchReader, jobs: deque[Job], start: Position) -> Iterator[BatchTask]:
    """One pass of this worker. `jobs` grows meanwhile."""
    for dataset in nesting.with_epochs(reader.dataset):
        dataset.set_epoch(start.epoch)
    # For transforms, which would otherwise draw alike in every worker.
    seed = draws.mix(start.entropy, start.epoch, jobs[0][0]).item()
    random.seed(seed)
    np.random.seed(divmod(seed, 1 << 32))
    torch.default_generator.manual_seed(seed)
    while jobs:
        number, indices = jobs.popleft()
        yield BatchTask(reader, indices, start.context(number))


class _ErrorParts(NamedTuple):
    """Unpickles as an error of this class, without a call of its `__init__`."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_error, (self.kind, self.args), self.attributes


def _new_error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _sendable(error: BaseException) -> Any:
    """The nearest to `error` that survives pickling, with the worker's traceback as a note."""
    trace = "".join(traceback.format_tb(error.__traceback__))
    error.add_note(f"In the Loader's worker {os.getpid()}:\n{trace}")
    # Pickle calls the class with the error's `args`, which many users' errors do not take.
    candidates: list[Any] = [error, _ErrorParts(type(error), error.args, vars(error))]
    notes = {"__notes__": error.__notes__}
    candidates += [_ErrorParts(kind, (str(error),), notes) for kind in type(error).__mro__[:-1]]
    for candidate in candidates:
        with suppress(Exception):
            if str(pickle.loads(pickle.dumps(candidate))) == str(error):
                break
    return candidate
