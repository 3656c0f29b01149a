"""A Loader's worker processes. Each makes every n-th batch of a pass.

The two sides take turns: the Loader sends a `_Request`, and the worker answers with its next batch.
torch's workers are not used: they cannot fetch ahead from a URL, and each tensor from them costs
the trainer a connection.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import count, cycle, islice
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple, NoReturn

import cv2
import torch
from torch.utils.data._utils import worker as torch_worker

from framestore.errors import FrameStoreError
from framestore.training import nesting
from framestore.training.batches import LoaderOptions, Pass
from framestore.training.jobs import Job, seed_generators
from framestore.training.sharing import Receiver, Release, Sender

InitFunction = Callable[[int], object] | None
_POLL_SECONDS = 1.0  # Between checks that the other process lives.


class WorkerError(FrameStoreError, RuntimeError):
    """A worker process ended before its pass did."""


class _Request(NamedTuple):
    """Asks a worker for its next batch."""

    is_new_pass: bool
    jobs: list[Job]  # To add to its queue.
    released: list[Release]


class _Raised(NamedTuple):
    """A worker's answer in place of a batch."""

    error: BaseException


class Workers:
    """They are killed when their pass ends, unless they are persistent and it was complete."""

    def __init__(
        self, count: int, options: LoaderOptions, persistent: bool, init: InitFunction
    ) -> None:
        self._count, self._options, self._persistent, self._init = count, options, persistent, init
        self._idle: list[_Worker] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._count, self._options, self._persistent, self._init)

    def read(self, jobs: Iterator[Job]) -> Generator[Any, None, None]:
        """What `Pass.read` gives."""
        sampler_errors: list[Exception] = []
        jobs, options = _until_error(jobs, sampler_errors), self._options
        # Each worker gets as many jobs as it can have under way, and one more for each batch.
        depth = options.threads + options.prefetch + options.fetch_ahead
        first = list(islice(jobs, self._count * depth))
        workers, self._idle = [each for each in self._idle if each.owner == os.getpid()], []
        try:
            while len(workers) < min(self._count, len(first)):
                workers.append(_Worker(_Setup(len(workers), self._count, options, self._init)))
            turns = deque(islice(cycle(workers), len(first)))  # Who has each batch that is due.
            for n, worker in enumerate(workers[: len(first)]):
                worker.request(first[n :: self._count], is_new_pass=True)
            while turns:
                worker = turns.popleft()
                batch = worker.receive()
                more = list(islice(jobs, 1))
                if more:
                    turns.append(worker)
                if worker in turns:
                    worker.request(more)
                if not turns:  # Now, since a caller that counts batches never asks for the end.
                    self._retire(workers)
                yield batch
        finally:
            for worker in workers:
                worker.stop()
        if sampler_errors:
            raise sampler_errors[0]

    def _retire(self, workers: list["_Worker"]) -> None:
        if self._persistent:
            self._idle = workers.copy()
        else:
            for worker in workers:
                worker.stop()
        workers.clear()


def _until_error(jobs: Iterator[Job], errors: list[Exception]) -> Iterator[Job]:
    """A sampler's error is kept, to be raised after the batches before it."""
    try:
        yield from jobs
    except Exception as error:
        errors.append(error)


class _Setup(NamedTuple):
    number: int
    workers: int
    options: LoaderOptions
    init: InitFunction


class _Inherited:
    """The setup, for a worker that forks. Any other gets None, and then `pickles`.

    Those go by our connection. Python's pipe would hang if the worker died before reading them.
    """

    def __init__(self, setup: _Setup) -> None:
        self.setup = setup
        self.pickles: list[bytes] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # Now, since shared memory and locks can be pickled only while a process is being started.
        self.pickles.append(bytes(ForkingPickler.dumps(self.setup)))
        return type(None), ()


class _Worker:
    """The Loader's end of one worker."""

    def __init__(self, setup: _Setup) -> None:
        self.owner = os.getpid()  # A forked copy of the Loader must start workers of its own.
        self._connection, theirs = multiprocessing.Pipe()
        self._receiver = Receiver(self._connection)
        self._inherited = _Inherited(setup)
        arguments = theirs, self._inherited
        self._process = multiprocessing.Process(
            target=_work, args=arguments, name="framestore-worker", daemon=True
        )
        with theirs:
            self._process.start()
        self.stop = weakref.finalize(self, _kill, self._process, self._receiver, self.owner)

    def request(self, jobs: list[Job], is_new_pass: bool = False) -> None:
        with suppress(ConnectionError):  # If it is dead, `receive` says so in its turn.
            if self._inherited.pickles:
                self._connection.send_bytes(self._inherited.pickles.pop())
            self._connection.send(_Request(is_new_pass, jobs, self._receiver.released()))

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


def _work(connection: Connection, inherited: _Inherited | None) -> None:
    _set_up_process()
    setup: _Setup = inherited.setup if inherited else connection.recv()
    sender = Sender(connection)
    jobs: deque[Job] = deque()
    answers: Iterator[bytes] = iter(())
    ready: deque[bytes] = deque()  # Answers that have not been asked for yet.
    with suppress(EOFError, ConnectionError):  # The Loader's process is gone.
        for number in count():
            request: _Request = connection.recv()
            sender.release(request.released)
            jobs.extend(request.jobs)
            if request.is_new_pass:
                answers = _answers(setup, sender, jobs, is_first_pass=number == 0)
            sender.send(ready.popleft() if ready else next(answers))
            while len(ready) < setup.options.prefetch and not connection.poll():
                if (answer := next(answers, None)) is None:
                    break
                ready.append(answer)


def _answers(
    setup: _Setup, sender: Sender, jobs: deque[Job], is_first_pass: bool
) -> Iterator[bytes]:
    """One pass of this worker, packed, up to its first error. `jobs` grows meanwhile."""

    def queued() -> Iterator[Job]:
        while jobs:
            yield jobs.popleft()

    # One thread is this one: that of `worker_init_fn`, and of signals.
    threads = setup.options.threads if setup.options.threads > 1 else 0
    options = setup.options._replace(threads=threads, prefetch=0)
    try:
        for dataset in nesting.with_epochs(options.dataset):
            dataset.set_epoch(jobs[0].epoch)
        if is_first_pass:
            _initialize(setup, jobs[0].seed() >> 1)
        for batch in Pass(options, sender.pool).read(queued()):
            print(end="", flush=True)  # What a transform printed must not die with the process.
            yield sender.pack(batch)
    except GeneratorExit:
        raise
    except BaseException as error:
        print(end="", flush=True)
        yield sender.pack(_Raised(_sendable(error)))


def _initialize(setup: _Setup, seed: int) -> None:
    """Threads are not seeded for each batch, and must not draw alike in every worker."""
    seed_generators(seed)
    if setup.init is None:
        return
    # Only meanwhile: with it, torch's `default_collate` would put its batches in /dev/shm.
    torch_worker._worker_info = torch_worker.WorkerInfo(  # noqa: SLF001
        id=setup.number, num_workers=setup.workers, seed=seed, dataset=setup.options.dataset
    )
    setup.init(setup.number)
    torch_worker._worker_info = None  # noqa: SLF001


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
