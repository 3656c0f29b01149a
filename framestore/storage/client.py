"""Requests that run on fsspec's event loop: how many at once, how often, and why one failed."""

import asyncio
import errno
import http.client
import os
import random
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from fsspec.asyn import get_loop, reset_lock

from framestore.common.text import printable, quoted
from framestore.errors import MissingPackageError, OptionError
from framestore.storage import schemes, urls
from framestore.storage.schemes import NoRangesError, PassingError
from framestore.storage.storage import NotFoundError, unreachable, wrong_length

ATTEMPTS = 6
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 30.0  # Seconds. Each pause is about twice the last.
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "hf": "huggingface_hub"}
_PACKAGES |= dict.fromkeys(("az", "abfs", "abfss"), "adlfs")
_PACKAGES |= dict.fromkeys(("http", "https"), "'framestore[remote]'")
_TRY_AGAIN = "Check the URL, storage_options and the network, and try again"
_jitter = random.SystemRandom()  # It leaves users' seeded generator alone.
T = TypeVar("T")

# An older fsspec would leave a forked child waiting on its parent's loop.
os.register_at_fork(after_in_child=reset_lock)


class Client:
    """For one process. Its errors are made anew, since those of libraries may spell out secrets."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._loop, self._places = get_loop(), asyncio.Semaphore(schemes.AT_ONCE)
        shown, scheme = quoted(urls.public(url)), url.partition(":")[0].lower()
        refusal: Exception
        try:
            self._scheme = schemes.connect(url, options)
            return
        except ImportError as error:
            lacking = getattr(error.__cause__, "name", None) or error.name or f"fsspec[{scheme}]"
            refusal = MissingPackageError(shown, _PACKAGES.get(scheme, lacking.partition(".")[0]))
        except Exception as error:
            refusal = OptionError(
                f"Cannot open {shown}: {self._said(error)}. Check the URL and storage_options."
            )
        raise refusal

    def size(self, name: str) -> Future[int]:
        return self._submit(name, lambda: self._scheme.size(name))

    def get(self, name: str, span: range | None = None, size: int | None = None) -> Future[bytes]:
        """A whole file, or exactly the bytes of `span`. `size` is the length that it must have."""

        async def checked() -> bytes | OSError:
            data, found = await self._scheme.get(name, span)
            if size is not None and found not in (None, size):
                return wrong_length(name, found or 0, size)
            if span is None or len(data) == len(span):
                return data
            if len(data) > len(span):
                raise NoRangesError
            if found is not None and found >= span.stop:
                raise PassingError("the answer was cut short")
            return OSError(0, "a file ends early", name)

        return self._submit(name, checked)

    def _submit(self, name: str, request: Callable[[], Awaitable[T | OSError]]) -> Future[T]:
        async def run() -> T:
            # It keeps its place through the pauses, so that a server in trouble gets some rest.
            async with self._places:
                outcome = await self._persist(name, request)
            if isinstance(outcome, OSError):
                raise outcome
            return outcome

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    async def _persist(
        self, name: str, request: Callable[[], Awaitable[T | OSError]]
    ) -> T | OSError:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return await request()
            except PassingError as error:
                passing = error
            except (ConnectionError, TimeoutError) as error:
                passing = PassingError(error)
            except Exception as error:
                return self._failure(name, error)
            if attempt < ATTEMPTS:
                pause = FIRST_PAUSE * 2**attempt * _jitter.uniform(0.25, 0.75)
                await asyncio.sleep(min(max(pause, passing.after), LONGEST_PAUSE))
        cause = passing.cause if isinstance(passing.cause, str) else self._said(passing.cause)
        return unreachable(name, f"{cause}, after {ATTEMPTS} tries", _TRY_AGAIN)

    def _failure(self, name: str, error: Exception) -> OSError:
        if isinstance(error, NoRangesError):
            return unreachable(
                name,
                "the server ignores Range requests",
                "Use one that serves ranges, as buckets and nginx do, or copy the store",
            )
        status = schemes.status_of(error)
        if status == 404 or (status is None and isinstance(error, FileNotFoundError)):
            return NotFoundError(errno.ENOENT, _status(404), name)
        # gcsfs says 403 only in words.
        forbidden = isinstance(error, PermissionError) or str(error).startswith("Forbidden")
        if status in (401, 403) or forbidden:
            return unreachable(
                name,
                _status(status or 403),
                "Check the URL, and the credentials in it, in storage_options or the environment",
            )
        return unreachable(name, self._said(error), _TRY_AGAIN)

    def _said(self, error: Exception) -> str:
        if status := schemes.status_of(error):
            return _status(status)
        if isinstance(error, TimeoutError):
            return "the request timed out"
        said = urls.scrubbed(str(error), self._url, self._options).strip().rstrip(".")
        return printable(f"{type(error).__name__}: {said:.300}" if said else type(error).__name__)


def _status(status: int) -> str:
    return f"{status} {http.client.responses.get(status, 'Error')}"
