"""Requests that run on fsspec's event loop: how many at once, their retries, and their errors."""

import asyncio
import errno
import http.client
import os
import random
import time
import warnings
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import fsspec
from fsspec.asyn import get_loop, reset_lock

from framestore.common.text import printable, quoted
from framestore.errors import FrameStoreWarning, MissingPackageError, OptionError
from framestore.storage import schemes, urls
from framestore.storage.schemes import RangeIgnoredError, Scheme, TransientError
from framestore.storage.storage import NotFoundError, unreachable, wrong_length

ATTEMPTS = 6
FIRST_PAUSE = 0.25  # Seconds. Each pause is about twice the last, so they add up to 8 s.
RATE_LIMIT_FACTOR = 8  # After a 429 that names no time, they add up to a minute.
LONGEST_WAIT = 300  # Seconds, whatever the server asks for.
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "hf": "huggingface_hub"}
_PACKAGES |= dict.fromkeys(("az", "abfs", "abfss"), "adlfs")
_TRY_AGAIN = "Check the URL, storage_options and the network, and try again"
_jitter = random.SystemRandom()  # It leaves users' seeded generator alone.
_inherited: list[Scheme] = []
T = TypeVar("T")

# An older fsspec would leave a forked child waiting on its parent's loop.
os.register_at_fork(after_in_child=reset_lock)


class Client:
    """For one process. Its errors are made anew, since those of libraries may spell out secrets."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._loop, self._slots = get_loop(), asyncio.Semaphore(schemes.MAX_REQUESTS)
        self._warned_until = 0.0
        shown = quoted(urls.public(url))
        refusal: Exception
        try:
            self._scheme = _connect(url, options)
        except ImportError as error:
            refusal = MissingPackageError(shown, _missing_package(url, error))
        except Exception as error:
            refusal = OptionError(
                f"Cannot open {shown}: {self._describe(error)}. Check the URL and storage_options."
            )
        else:
            weakref.finalize(self, _release, self._scheme, os.getpid()).atexit = False
            return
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
                raise RangeIgnoredError
            if found is not None and found >= span.stop:
                raise TransientError("the answer was cut short")
            return OSError(0, "a file ends early", name)

        return self._submit(name, checked)

    def _submit(self, name: str, request: Callable[[], Awaitable[T | OSError]]) -> Future[T]:
        async def run() -> T:
            # It keeps its slot through the pauses, so that a server in trouble gets some rest.
            async with self._slots:
                outcome = await self._with_retries(name, request)
            if isinstance(outcome, OSError):
                raise outcome
            return outcome

        return asyncio.run_coroutine_threadsafe(run(), self._loop)

    async def _with_retries(
        self, name: str, request: Callable[[], Awaitable[T | OSError]]
    ) -> T | OSError:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                return await request()
            except TransientError as error:
                cause, wait = error.cause, min(error.wait, LONGEST_WAIT)
            except (ConnectionError, TimeoutError) as error:
                cause, wait = error, 0
            except Exception as error:
                return self._failure(name, error)
            if attempt < ATTEMPTS:
                pause = FIRST_PAUSE * 2**attempt * _jitter.uniform(0.25, 0.75)
                if wait > 0:
                    self._warn_of_wait(cause, wait)
                elif isinstance(cause, Exception) and schemes.status_of(cause) == 429:
                    pause *= RATE_LIMIT_FACTOR
                await asyncio.sleep(max(pause, wait))
        return unreachable(name, f"{self._describe(cause)}, after {ATTEMPTS} tries", _TRY_AGAIN)

    def _warn_of_wait(self, cause: Exception | str, seconds: float) -> None:
        """Once for all the requests that meet the same limit."""
        if time.monotonic() < self._warned_until:
            return
        self._warned_until = time.monotonic() + seconds
        warnings.warn(
            f"Waiting {seconds:.0f} s, as the server of {quoted(urls.public(self._url))} asks "
            f"({self._describe(cause)}). To make fewer requests, pass cache=FOLDER or copy the "
            "store to a disk.",
            FrameStoreWarning,
            stacklevel=1,
        )

    def _failure(self, name: str, error: Exception) -> OSError:
        if isinstance(error, RangeIgnoredError):
            return unreachable(
                name,
                "the server ignores Range requests",
                "Use one that serves ranges, as buckets and nginx do, or copy the store",
            )
        status = schemes.status_of(error)
        if status == 404 or (status is None and isinstance(error, FileNotFoundError)):
            return NotFoundError(errno.ENOENT, _status_line(404), name)
        # gcsfs says 403 only in words.
        forbidden = isinstance(error, PermissionError) or str(error).startswith("Forbidden")
        if status in (401, 403) or forbidden:
            return unreachable(
                name,
                _status_line(status or 403),
                "Check the URL, and the credentials in it, in storage_options or the environment",
            )
        return unreachable(name, self._describe(error), _TRY_AGAIN)

    def _describe(self, error: Exception | str) -> str:
        if isinstance(error, str):
            return error
        if status := schemes.status_of(error):
            return _status_line(status)
        if isinstance(error, TimeoutError):
            return "the request timed out"
        kind = type(error).__name__
        message = urls.scrubbed(str(error), self._url, self._options).strip().rstrip(".")
        return printable(f"{kind}: {message:.300}" if message else kind)


def _connect(url: str, options: dict[str, Any]) -> Scheme:
    protocol, mark, rest = url.partition("://")
    protocol = protocol.lower()
    url = protocol + mark + rest
    # fsspec also takes a protocol's options under its name, as in {"s3": {"anon": True}}.
    options = dict(options)
    options = options.pop(protocol, {}) | options
    if protocol in ("http", "https", "hf"):
        from framestore.storage import web  # It needs aiohttp.

        return web.Hub(url, options) if protocol == "hf" else web.Web(url, options)
    if protocol in ("s3", "s3a"):
        return schemes.S3(url, options)
    if protocol in ("gs", "gcs"):
        return schemes.GCS(url, options)
    if fsspec.get_filesystem_class(protocol.split("::")[0]).async_impl:
        return Scheme(url, options)
    return schemes.BlockingScheme(url, options)


def _release(scheme: Scheme, owner: int) -> None:
    """Close a dropped client's connections in the process that opened them, and in no other.

    Left to the garbage collector, they may be closed by a forked child. That would wait for a
    thread that the child does not have, and take their sockets out of its parent's poll.
    """
    if os.getpid() == owner:
        scheme.close()
    else:
        _inherited.append(scheme)


def _missing_package(url: str, error: ImportError) -> str:
    protocol = url.partition(":")[0].lower()
    module = getattr(error.__cause__, "name", None) or error.name or f"fsspec[{protocol}]"
    if module == "aiohttp":
        return "'framestore[remote]'"
    return _PACKAGES.get(protocol, module.partition(".")[0])


def _status_line(status: int) -> str:
    return f"{status} {http.client.responses.get(status, 'Error')}"
