"""Where tasks run: local threads, a caller's executor or a Dask cluster. One loop serves all."""

from collections.abc import Callable, Collection, Iterable, Iterator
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
from framestore.ingest.options import BuildOptions
from framestore.ingest.tasks import BuildPaths
from framestore.sources.source import Tools

T = TypeVar("T")
_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 30
_STOP_SECONDS = 1.0
AGAIN = "run the same command again to go on from the finished shards."


class BuildPool:
    def __init__(
        self, executor: Executor, paths: BuildPaths, count: int, bounded: bool = False
    ) -> None:
        """If `bounded`, only `count` tasks decode at once; else that is left to the executor."""
        self._executor, self.paths, self.count = executor, paths, count
        self.decode_slots = Semaphore(count) if bounded else nullcontext()
        self._futures: dict[Future[Any], int] = {}
        self.share_memory = isinstance(executor, ThreadPoolExecutor)

    def map(
        self, function: Callable[..., T], arguments: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Call `function(paths, *call)` for each; yield (position, result) as they finish."""
        try:
            for number, call in enumerate(arguments):
                self._futures[self._executor.submit(function, self.paths, *call)] = number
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
        """Tell the tasks under way to end their decoders, and give them a moment to."""
        if self.paths.running:
            self.paths.running.unlink(missing_ok=True)
        wait([future for future in self._futures if not future.cancel()], _STOP_SECONDS)


@contextmanager
def start_workers(
    options: BuildOptions, paths: BuildPaths, tools: Collection[Tools]
) -> Iterator[BuildPool]:
    """Workers that have these tools: local threads, unless there is a scheduler or an executor."""
    count = options.workers
    with ExitStack() as stack:
        if options.scheduler is not None:
            workers = BuildPool(_cluster(options.scheduler, paths, tools, stack), paths, count)
        elif options.executor is not None:
            workers = BuildPool(options.executor, paths, count)
        else:
            # Half of the threads may be waiting for the disk.
            own = ThreadPoolExecutor(2 * count, "framestore-build")
            stack.callback(own.shutdown, wait=False, cancel_futures=True)
            workers = BuildPool(own, paths, count, bounded=True)
        stack.callback(workers.stop)
        if options.executor is not None:
            list(workers.map(tasks.preflight, [(tools,)]))
        yield workers


def _cluster(
    address: str, paths: BuildPaths, tools: Collection[Tools], stack: ExitStack
) -> Executor:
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
        client.run_on_scheduler(len, [paths, *tools])  # It unpickles every task that it hands on.
    except (ImportError, AttributeError) as error:
        raise BuildError(
            f"The scheduler at {address!r} cannot load the tasks: {error}. It needs the same "
            "framestore as the workers. Install it there, and start the scheduler again."
        ) from error
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
    except TimeoutError as error:
        raise BuildError(
            f"The scheduler at {address!r} has had no worker for {_FIRST_WORKER_SECONDS} s. "
            "Start one, then build again."
        ) from error
    for worker, result in client.run(tasks.preflight, paths, tools, on_error="return").items():
        if isinstance(result, BaseException):
            advice = (
                "" if isinstance(result, FrameStoreError) else " Install this framestore on it."
            )
            raise BuildError(f"Worker {worker} cannot take part: {result}{advice}") from result
    executor: Executor = client.get_executor(pure=False, retries=2)
    return executor
