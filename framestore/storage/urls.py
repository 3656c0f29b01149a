"""URLs as text: telling them from paths, removing fsspec's caches, and hiding their secrets."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

_URL = re.compile(r"([a-z][a-z0-9+._-]*::)*[a-z][a-z0-9+._-]*://", re.IGNORECASE)
# A user and password, the latter perhaps with a slash that nobody escaped; or a query.
_SECRET = re.compile(r"(?<=://)([^/?]*@|[^/:?]*:(?![0-9]+/|:)[^@]*@)|\?.*")
_SHORTEST_SECRET = 4
_FSSPEC_CACHES = ("blockcache", "cached", "filecache", "simplecache")


def is_url(location: object) -> bool:
    return isinstance(location, str) and _URL.match(location) is not None


def without_caches(url: str, options: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """`simplecache::s3://bucket/a` as `s3://bucket/a`, with the options of what is left."""
    links = url.split("::")
    protocols = [link.partition("://")[0].lower() for link in links]
    if protocols[0] in _FSSPEC_CACHES:
        # Options that stand under no protocol's name are the first link's.
        own = options.get(protocols[0], {}) | options
        if len(links) == 1 and "target_protocol" in own:
            protocols.append(own["target_protocol"])
            links.append(f"{protocols[1]}://{url.partition('://')[2]}")
        named = {name: value for name, value in options.items() if name in protocols}
        options = (own.get("target_options") or {}) | named
    kept = [link for link, protocol in zip(links, protocols) if protocol not in _FSSPEC_CACHES]
    rest = "::".join(kept)
    options = {name: value for name, value in options.items() if name not in _FSSPEC_CACHES}
    return rest if is_url(rest) else f"file://{rest}", options


def public(url: str) -> str:
    """`https://me:word@host/a.store/?signature=1` as `https://host/a.store`."""
    return _SECRET.sub("", url).rstrip("/")


def scrubbed(message: str, url: str, options: Mapping[str, object]) -> str:
    """Another library's message, without any text that came from the options or a URL's secrets."""
    hidden = [found[0] for found in _SECRET.finditer(url)]
    parts = [part for text in hidden for part in re.split("[?&=:@]", text)]
    secrets = {*parts, *map(unquote, parts), *_words(options)}
    message = " ".join(_SECRET.sub("", word) for word in message.split())
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from value.split()
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _words(inner)
