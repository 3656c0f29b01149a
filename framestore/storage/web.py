"""One request to a web server or to Hugging Face's Hub: spelling, redirects and rate limits."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import quote, unquote

import aiohttp
from fsspec.implementations.http import HTTPFileSystem
from yarl import URL

from framestore.storage import schemes
from framestore.storage.schemes import RangeScheme, Response, TransientError

_CREDENTIALS = ("authorization", "cookie", "proxy-authorization")
_MAX_REDIRECTS = 10
_HUB_URL = re.compile(
    r"hf://(?:models/|(?P<kind>datasets/|spaces/|kernels/|buckets/))?+(?P<repo>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?P<folder>/.*)?"
)


class Web(RangeScheme):
    """A query, such as a signature, goes with every file."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        options = schemes.with_config(options, "http", "https")
        session = schemes.session_options(options.get("client_kwargs"))
        # A session would send its own headers to the target of a kept redirect too.
        self._headers = dict(session.pop("headers", None) or {})
        self._headers.update(options.pop("headers", None) or {})
        self._redirects: dict[str, URL] = {}  # By the files' names.
        url, mark, query = url.partition("?")
        self._query = mark + _escaped(query)
        super().__init__(url, options | {"client_kwargs": session})

    def _connect(self) -> tuple[Any, str]:
        scheme, _, rest = self._url.partition("://")
        host, _, path = rest.partition("/")
        server = str(URL(f"{scheme}://{host}")).rstrip("/")
        return HTTPFileSystem(**self._options), f"{server}/{_escaped(path)}"

    def _url_of(self, name: str) -> URL:
        return URL(self._path(quote(name)) + self._query, encoded=True)

    def _own_headers(self) -> dict[str, str]:
        return self._headers

    async def get(self, name: str, span: range | None) -> Response:
        if span is None:  # A file that is read whole may have changed, and its redirect with it.
            return await self._read(name, self._url_of(name), span)
        if target := self._redirects.get(name):
            try:
                return await self._read(name, target, span)
            except (aiohttp.ClientResponseError, TransientError) as error:
                if not _is_stale(error) or target == self._url_of(name):
                    raise
                if self._redirects.get(name) is target:  # Another request may have renewed it.
                    del self._redirects[name]
        return await self._read_anew(name, span)

    async def _read_anew(self, name: str, span: range) -> Response:
        """Read a file for which no redirect is kept."""
        return await self._read(name, self._url_of(name), span)

    async def _read(self, name: str, url: URL, span: range | None) -> Response:
        async with self._request(name, url, span) as response:
            content_range = response.headers.get("Content-Range")
            if response.status == 416:
                size = schemes.file_size(content_range, None, span) if content_range else None
                return Response(b"", size)
            size = schemes.file_size(content_range, response.content_length, span)
            if response.history and span:
                self._redirects[name] = response.url
            return Response(await response.read(), size)

    @asynccontextmanager
    async def _request(
        self, name: str, url: URL, span: range | None, **more: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """GET `url`, which is the file's own or the target of its redirect."""
        own = self._url_of(name)
        options = self._system.kwargs | more
        headers = self._own_headers() | {"Accept-Encoding": "identity"} | schemes.range_header(span)
        if url != own:
            options.pop("params", None)
            if url.origin() == own.origin():
                url = own.join(url.relative())  # With the user and password.
            else:
                headers = {k: v for k, v in headers.items() if k.lower() not in _CREDENTIALS}
                options |= {"auth": None, "cookies": None}
        session = await self._system.set_session()
        try:
            async with session.get(url, headers=headers, **options) as response:
                if response.status != 416:
                    response.raise_for_status()
                yield response
        except aiohttp.ClientResponseError as error:
            if error.status not in (408, 429) and error.status < 500:
                raise
            raise TransientError(error, _wait(error.status, error.headers or {})) from None
        except aiohttp.ClientSSLError:
            raise
        except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
            raise TransientError(error) from None


class Hub(Web):
    """`hf://`, read at the Hub's `/resolve/` URLs with huggingface_hub's endpoint and token.

    The Hub allows a few thousand of those requests in five minutes, and fewer to its API.
    HfFileSystem makes one for each range, and lists each folder in each process.
    """

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        from huggingface_hub import constants

        if constants.HF_HUB_OFFLINE:
            raise ValueError("HF_HUB_OFFLINE is set")
        options = schemes.with_config(options, "hf")
        self._token = options.get("token")
        self._resolving: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        endpoint = options.get("endpoint") or constants.ENDPOINT
        super().__init__(f"{endpoint.rstrip('/')}/{hub_path(url)}", {})

    def _own_headers(self) -> dict[str, str]:
        from huggingface_hub.utils import get_token_to_send

        token = get_token_to_send(self._token)  # Each time, since a login may be renewed.
        return self._headers | ({"Authorization": f"Bearer {token}"} if token else {})

    async def _read_anew(self, name: str, span: range) -> Response:
        async with self._resolving[name]:
            if name not in self._redirects:
                self._redirects[name] = await self._resolve(name)
        return await self._read(name, self._redirects[name], span)

    async def _resolve(self, name: str) -> URL:
        """Where the file lies. It asks for no range, or the signature may hold for that alone."""
        url = own = self._url_of(name)
        for _ in range(_MAX_REDIRECTS):
            async with self._request(name, url, None, allow_redirects=False) as response:
                if "Location" not in response.headers:
                    break
                url = url.join(URL(response.headers["Location"], encoded=True))
            is_renamed = url.origin() == own.origin() and "/resolve/" in url.path
            if not is_renamed:
                break
        return url


def hub_path(url: str) -> str:
    """`hf://datasets/me/set@v1/a.store` as `datasets/me/set/resolve/v1/a.store`."""
    if not (found := _HUB_URL.fullmatch(url)):
        raise ValueError("it must be like hf://datasets/OWNER/NAME/FOLDER")
    kind, repo, revision, folder = found.groups("")
    if kind == "buckets/":
        return f"{kind}{repo}/resolve{quote(folder)}"
    return f"{kind}{repo}/resolve/{quote(unquote(revision or 'main'), safe='')}{quote(folder)}"


def _escaped(text: str) -> str:
    """Escape only what a URL cannot hold, such as a space: a signature holds for one spelling."""
    return quote(re.sub("%(?![0-9a-fA-F]{2})", "%25", text), safe="%/?:@!$&'()*+,;=[]")


def _is_stale(error: Exception) -> bool:
    """Whether a redirect's signature has expired (403, or 400 at Google) or its host has gone."""
    if isinstance(error, TransientError):
        return isinstance(error.cause, aiohttp.ClientConnectorError)
    return True


def _wait(status: int, headers: Mapping[str, str]) -> float:
    """The seconds that a response asks us to wait, or 0."""
    retry_after = headers.get("Retry-After", "").strip()
    if retry_after.isdecimal():
        return float(retry_after)
    if until := parsedate_tz(retry_after):
        sent = parsedate_tz(headers.get("Date", ""))  # Our clock may differ from the server's.
        return mktime_tz(until) - (mktime_tz(sent) if sent else time.time())
    if status != 429:  # Any response may carry RateLimit.
        return 0
    # As in `"api";r=0;t=55`: r requests remain, for t seconds. There may be several quotas.
    quotas = [
        {key: float(value) for key, value in re.findall(r";\s*([rt])=([0-9]+)", quota)}
        for quota in headers.get("RateLimit", "").split(",")
    ]
    return min(quotas, key=lambda quota: (quota.get("r", 0), -quota.get("t", 0))).get("t", 0)
