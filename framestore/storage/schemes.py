"""One request through fsspec, in the way that each scheme needs.

fsspec's own `cat_file` hides the status and the headers. It would take a whole file from a server
that ignores `Range`, and cannot tell that a file has another length than it should. So the web and
S3 are asked one level down, through the session that fsspec has set up.
"""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from urllib.parse import quote

import fsspec

AT_ONCE = 64  # Requests under way, for one store in one process.
CONNECT_SECONDS, SILENT_SECONDS = 10, 20
_CONTENT_RANGE = re.compile(r"bytes (?:([0-9]+)-[0-9]+|\*)/([0-9]+|\*)")


class Answer(NamedTuple):
    data: bytes
    size: int | None = None  # Of the whole file, if the server says.


class PassingError(Exception):
    """A failure that is worth another try, at the earliest `after` so many seconds."""

    def __init__(self, cause: Exception | str, after: float = 0) -> None:
        self.cause, self.after = cause, after


class NoRangesError(Exception):
    """The server sent something else than the range that was asked for."""


class Scheme:
    """Any asynchronous file system. gcsfs and adlfs retry by themselves."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._system, self._root = self._connect()

    def _connect(self) -> tuple[Any, str]:
        # A cached instance may be a parent process's, or remember files as they once were.
        system, root = fsspec.url_to_fs(self._url, **self._options | {"skip_instance_cache": True})
        return system, root

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}" if self._root else name

    async def get(self, name: str, span: range | None) -> Answer:
        """Some bytes of a file, or all. Fewer come where it ends."""
        limits = {"start": span.start, "end": span.stop} if span else {}
        return Answer(await self._call("cat_file", self._path(name), **limits))

    async def size(self, name: str) -> int:
        return int((await self._call("info", self._path(name)))["size"])

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        return await getattr(self._system, f"_{method}")(path, **options)


class Blocking(Scheme):
    """Each thread has a file system of its own, since many share one connection with no lock."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__(url, options)
        self._threads = ThreadPoolExecutor(AT_ONCE // 4, "framestore-request")
        self._own = threading.local()

    def _of_thread(self) -> Any:
        if not hasattr(self._own, "system"):
            self._own.system, _ = self._connect()
        return self._own.system

    async def _call(self, method: str, path: str, **options: Any) -> Any:
        if options:
            options["cache_type"] = "none"  # A buffered file would read megabytes past the range.
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, lambda: getattr(self._of_thread(), method)(path, **options)
        )


class Hub(Blocking):
    """Hugging Face retries by itself. It lists each folder once, so threads share its memory."""

    def _of_thread(self) -> Any:
        return self._system


class _Ranged(Scheme):
    """It sees `Content-Range`, and so learns a file's size with any byte of it."""

    async def size(self, name: str) -> int:
        data, size = await self.get(name, range(1))
        if size is None and data:
            raise NoRangesError
        return size or 0


def _size_in(content_range: str | None, length: int | None, span: range | None) -> int | None:
    """The file's size by an answer's headers, which must be those of `span`."""
    if span is None:
        return None
    if found := _CONTENT_RANGE.fullmatch(content_range or ""):
        if int(found[1] or span.start) == span.start:
            return None if found[2] == "*" else int(found[2])
    elif span.start == 0 and length is not None and length <= len(span):
        return length  # The whole file is no more than was asked for.
    raise NoRangesError


def _header(span: range | None) -> dict[str, str]:
    return {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}


class Web(_Ranged):
    """A query, such as a signature, goes with every file."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        import aiohttp

        limit = aiohttp.ClientTimeout(None, sock_connect=CONNECT_SECONDS, sock_read=SILENT_SECONDS)
        client = {"timeout": limit, **options.get("client_kwargs", {})}
        url, mark, query = url.partition("?")
        self._query = mark + query
        super().__init__(url, options | {"client_kwargs": client})

    async def get(self, name: str, span: range | None) -> Answer:
        import aiohttp

        system = self._system
        url = system.encode_url(self._path(quote(name)) + self._query)
        headers = {**system.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        options = system.kwargs | {"headers": headers | _header(span)}
        try:
            async with (await system.set_session()).get(url, **options) as response:
                said = response.headers.get("Content-Range")
                if response.status == 416:
                    return Answer(b"", _size_in(said, None, span) if said else None)
                response.raise_for_status()
                size = _size_in(said, response.content_length, span)
                return Answer(await response.read(), size)
        except aiohttp.ClientResponseError as error:
            if error.status not in (408, 429) and error.status < 500:
                raise
            after = error.headers.get("Retry-After", "") if error.headers else ""
            raise PassingError(error, int(after) if after.isdecimal() else 0) from None
        except aiohttp.ClientSSLError:
            raise
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            raise PassingError(error) from None


class S3(_Ranged):
    """s3fs and botocore retry a request by themselves, but not the reading of its body."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        configured = fsspec.config.conf.get("s3", {}) | options
        config = {"max_pool_connections": AT_ONCE, **(configured.get("config_kwargs") or {})}
        super().__init__(url, options | {"config_kwargs": config})
        self._connecting = asyncio.Lock()

    async def get(self, name: str, span: range | None) -> Answer:
        async with self._connecting:  # Or each of the first requests would make a client.
            await self._system.set_session()
        bucket, key, _ = self._system.split_path(self._path(name))
        options = {"Bucket": bucket, "Key": key, **_header(span), **self._system.req_kw}
        try:
            response = await self._call("call_s3", "get_object", **options)
        except OSError as error:
            if status_of(error) == 416:
                return Answer(b"")
            raise
        try:
            size = _size_in(response.get("ContentRange"), response.get("ContentLength"), span)
            try:
                return Answer(await response["Body"].read(), size)
            except Exception as error:
                raise PassingError(error) from None
        finally:
            response["Body"].close()


def status_of(error: BaseException | None) -> int | None:
    """The HTTP status behind an error of aiohttp, gcsfs, huggingface_hub or botocore."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    said = [*map(vars(error).get, ("status", "code")), getattr(response, "status_code", None)]
    if isinstance(response, dict):
        said.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    statuses = (status for status in said if isinstance(status, int) and 400 <= status < 600)
    return next(statuses, None) or status_of(error.__cause__)


_SPECIAL: dict[str, type[Scheme]] = {"http": Web, "https": Web, "s3": S3, "s3a": S3, "hf": Hub}


def connect(url: str, options: dict[str, Any]) -> Scheme:
    protocol, mark, rest = url.partition("://")
    protocol = protocol.lower()
    system = fsspec.get_filesystem_class(protocol.split("::")[0])
    kind = _SPECIAL.get(protocol, Scheme if system.async_impl else Blocking)
    return kind(protocol + mark + rest, options)
