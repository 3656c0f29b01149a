"""Where tasks run: local threads, a caller's executor or a Dask cluster. One loop serves all."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    as_completed,
    wait,
)
from contextlib import ExitStack, contextmanager, nullcontext
from threading import Semaphore
from typing import Any, TypeVar

from framestore.errors import BuildError, FrameStoreError, MissingExtraError
from framestore.ingest import tasks
from framestore.ingest.tasks import Site

T = TypeVar("T")
_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 30
_STOP_SECONDS = 1.0
AGAIN = "run the same command again to go on from the finished shards."


class Workers:
    def __init__(self, executor: Executor, site: Site, at_once: int | None = None) -> None:
        """`at_once` bounds how many tasks decode, where that is not left to the executor."""
        self._executor, self._site = executor, site
        self.turn = Semaphore(at_once) if at_once else nullcontext()
        self._futures: dict[Future[Any], int] = {}
        self.share_memory = isinstance(executor, ThreadPoolExecutor)

    def map(
        self, function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Yield (position in `arguments`, result) as the calls finish."""
        try:
            for number, call in enumerate(arguments):
                self._futures[self._executor.submit(function, *call)] = number
            for future in as_completed(self._futures):
                yield self._futures.pop(future), future.result()
        except (FrameStoreError, OSError):
            raise
        except (Exception, CancelledError) as error:
            if self.share_memory:
                raise
            cause = str(error).partition("\n")[0][:300]
            raise BuildError(
                f"A worker failed: {type(error).__name__}: {cause}\nCheck them, then {AGAIN}"
            ) from error

    def stop(self) -> None:
        """Tell the tasks under way to end their ffmpeg, and give them a moment to."""
        if self._site.running:
            self._site.running.unlink(missing_ok=True)
        wait([future for future in self._futures if not future.cancel()], _STOP_SECONDS)


@contextmanager
def start(
    site: Site, threads: int, scheduler: str | None, executor: Executor | None
) -> Iterator[Workers]:
    with ExitStack() as stack:
        if scheduler is not None:
            workers = Workers(_cluster(scheduler, site, stack), site)
        elif executor is not None:
            workers = Workers(executor, site)
        else:
            own = ThreadPoolExecutor(2 * threads, "framestore-build")  # Half may wait for the disk.
            stack.callback(own.shutdown, wait=False, cancel_futures=True)
            workers = Workers(own, site, threads)
        stack.callback(workers.stop)
        if executor is not None:
            list(workers.map(tasks.preflight, [(site,)]))
        yield workers


def _cluster(address: str, site: Site, stack: ExitStack) -> Executor:
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise MissingExtraError("--scheduler", "dask") from error
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise BuildError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Check that it runs, and "
            "that the address is like tcp://HOST:8786."
        ) from error
    stack.callback(client.close)
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
    except TimeoutError as error:
        raise BuildError(
            f"The scheduler at {address!r} has had no worker for {_FIRST_WORKER_SECONDS} s. "
            "Start one, then build again."
        ) from error
    for worker, result in client.run(tasks.preflight, site, on_error="return").items():
        if isinstance(result, BaseException):
            advice = (
                "" if isinstance(result, FrameStoreError) else " Install this framestore on it."
            )
            raise BuildError(f"Worker {worker} cannot take part: {result}{advice}") from result
    executor: Executor = client.get_executor(pure=False, retries=2)
    return executor
