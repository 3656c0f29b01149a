"""Telling URLs from paths, and keeping their secrets out of what is shown or saved."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

_URL = re.compile(r"([a-z][a-z0-9+._-]*::)*[a-z][a-z0-9+._-]*://", re.IGNORECASE)
# A user and password, the latter perhaps with a slash that nobody escaped; or a query.
_SECRET = re.compile(r"(?<=://)([^/?]*@|[^/:?]*:(?![0-9]+/|:)[^@]*@)|\?.*")
_SHORTEST_SECRET = 4


def is_url(location: object) -> bool:
    return isinstance(location, str) and _URL.match(location) is not None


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
