"""One request through fsspec, in the way that each scheme needs. HTTP and the Hub are in `web`.

fsspec's own `cat_file` hides the status and the headers. It would take a whole file from a server
that ignores `Range`, and cannot tell that a file has another length than it should. So the web, S3
and GCS are asked one level down, through the session that fsspec has set up.
"""

import asyncio
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.request import getproxies

import fsspec

MAX_REQUESTS = 64  # Under way at once, for one store in one process.
CONNECT_TIMEOUT, READ_TIMEOUT = 10, 20  # Seconds. The second is for silence, not a whole response.
_CONTENT_RANGE = re.compile(r"bytes (?:([0-9]+)-[0-9]+|\*)/([0-9]+|\*)")


class Response(NamedTuple):
    data: bytes
    file_size: int | None = None  # If the server says.


class TransientError(Exception):
    """A failure that is worth another try, after the `wait` seconds that the server asks for."""

    def __init__(self, cause: Exception | str, wait: float = 0) -> None:
        self.cause, self.wait = cause, wait


class RangeIgnoredError(Exception):
    """The server sent something other than the range that was asked for."""


class Scheme:
    """Any asynchronous file system, such as adlfs. It is left to do its own retries."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        # A cached instance may be a parent process's, or remember files as they once were.
        self._url, self._options = url, options | {"skip_instance_cache": True}
        self._system, self._root = self._connect()

    def _connect(self) -> tuple[Any, str]:
        system, root = fsspec.url_to_fs(self._url, **self._options)
        return system, root

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}" if self._root else name

    async def get(self, name: str, span: range | None) -> Response:
        """The bytes of `span` that the file has, or the whole file."""
        limits = {"start": span.start, "end": span.stop} if span else {}
        return Response(await self._call("cat_file", self._path(name), **limits))

    async def size(self, name: str) -> int:
        return int((await self._call("info", self._path(name)))["size"])

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        return await getattr(self._system, f"_{method}")(path, **options)

    def close(self) -> None:
        """Close the connections now. File systems have no `close`, only a finalizer."""
        for reference in weakref.getweakrefs(self._system):
            if isinstance(reference.__callback__, weakref.finalize):
                reference.__callback__()


class BlockingScheme(Scheme):
    """Each thread has a file system of its own, since many share one connection with no lock."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__(url, options)
        self._threads = ThreadPoolExecutor(MAX_REQUESTS // 4, "framestore-request")
        self._local = threading.local()

    def _system_of_thread(self) -> Any:
        if not hasattr(self._local, "system"):
            self._local.system, _ = self._connect()
        return self._local.system

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        if options:
            options["cache_type"] = "none"  # A buffered file would read megabytes past the range.
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, lambda: getattr(self._system_of_thread(), method)(path, **options)
        )


class RangeScheme(Scheme):
    """A scheme that sees `Content-Range`, and so learns a file's size with any byte of it."""

    async def size(self, name: str) -> int:
        data, size = await self.get(name, range(1))
        if size is None and data:
            raise RangeIgnoredError
        return size or 0


class S3(RangeScheme):
    """s3fs and botocore retry a request by themselves, but not the reading of its body."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        options = with_config(options, "s3", "s3a")
        config = {"max_pool_connections": MAX_REQUESTS, **(options.get("config_kwargs") or {})}
        super().__init__(url, options | {"config_kwargs": config})
        self._connecting = asyncio.Lock()

    async def get(self, name: str, span: range | None) -> Response:
        async with self._connecting:  # Or each of the first requests would make a client.
            await self._system.set_session()
        bucket, key, _ = self._system.split_path(self._path(name))
        options = {"Bucket": bucket, "Key": key, **range_header(span), **self._system.req_kw}
        try:
            response = await self._call("call_s3", "get_object", **options)
        except OSError as error:
            if status_of(error) == 416:
                return Response(b"")
            raise
        try:
            size = file_size(response.get("ContentRange"), response.get("ContentLength"), span)
            try:
                return Response(await response["Body"].read(), size)
            except Exception as error:
                raise TransientError(error) from None
        finally:
            response["Body"].close()


class GCS(RangeScheme):
    """gcsfs retries by itself."""

    def _connect(self) -> tuple[Any, str]:
        # gcsfs's default class also opens gRPC, which kills forked DataLoader workers.
        from gcsfs.core import GCSFileSystem

        options = with_config(self._options, "gs", "gcs")
        session = options["session_kwargs"] = session_options(options.get("session_kwargs"))
        options.setdefault("requests_timeout", session["timeout"])
        return GCSFileSystem(**options), self._url.partition("://")[2]

    async def get(self, name: str, span: range | None) -> Response:
        url = self._system.url(self._path(name))
        try:
            headers, data = await self._system._call("GET", url, headers=range_header(span))  # noqa: SLF001
        except TimeoutError:
            raise OSError("the request timed out") from None  # Or each retry would be retried.
        except Exception as error:
            if status_of(error) == 416:
                return Response(b"")
            raise
        return Response(data, file_size(headers.get("Content-Range"), len(data), span))


def with_config(options: dict[str, Any], *protocols: str) -> dict[str, Any]:
    """`options` over fsspec's config, which any default of ours would otherwise hide."""
    configured: dict[str, Any] = {}
    for protocol in protocols:
        configured |= fsspec.config.conf.get(protocol, {})
    return configured | options


def session_options(given: dict[str, Any] | None) -> dict[str, Any]:
    """The arguments of an aiohttp session: the user's, over our defaults."""
    import aiohttp

    defaults = {
        "timeout": aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT, sock_read=READ_TIMEOUT),
        # Only with a proxy: it sends each request through a thread, to read ~/.netrc too.
        "trust_env": bool(getproxies()),
        "requote_redirect_url": False,  # A signature holds for one spelling.
    }
    return defaults | (given or {})


def range_header(span: range | None) -> dict[str, str]:
    return {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}


def file_size(content_range: str | None, length: int | None, span: range | None) -> int | None:
    """The size of the whole file by a response's headers, which must be those of `span`."""
    if span is None:
        return None
    if found := _CONTENT_RANGE.fullmatch(content_range or ""):
        if int(found[1] or span.start) == span.start:
            return None if found[2] == "*" else int(found[2])
    elif span.start == 0 and length is not None and length <= len(span):
        return length  # The whole file is no more than was asked for.
    raise RangeIgnoredError


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error of aiohttp, gcsfs, requests or botocore."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    codes = [*map(vars(error).get, ("status", "code")), getattr(response, "status_code", None)]
    if isinstance(response, dict):
        codes.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    statuses = (code for code in codes if isinstance(code, int) and 400 <= code < 600)
    return next(statuses, None) or status_of(error.__cause__)
