"""Which storage a path or a URL stands for."""

import os
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from framestore.common import checks
from framestore.common.text import quoted
from framestore.errors import FrameStoreWarning, OptionError
from framestore.storage import urls
from framestore.storage.local import LocalStorage
from framestore.storage.storage import Storage


def storage_at(
    location: str | os.PathLike[str],
    storage_options: Mapping[str, Any] | None = None,
    cache: str | os.PathLike[str] | None = None,
    cache_size: int | str | None = None,
) -> Storage:
    if cache is None and cache_size is not None:
        raise OptionError("cache_size needs a cache. Pass cache=FOLDER too, or leave it out.")
    if not isinstance(storage_options, Mapping | None):
        kind = type(storage_options).__name__  # Its value may be a secret.
        raise OptionError(f"storage_options must be a dict; got a {kind}.")
    if not urls.is_url(location):
        if storage_options or cache is not None:
            raise OptionError(
                f"{quoted(location)} is a path, and storage_options and cache are for URLs. "
                "Leave them out, or give the URL as a str."
            )
        return LocalStorage(Path(location).expanduser())

    from framestore.storage.cache import Cache
    from framestore.storage.remote import RemoteStorage  # asyncio is slow to import.

    url, options = urls.without_caches(str(location), dict(storage_options or {}))
    if url != location:
        warnings.warn(
            f"Reading {quoted(urls.public(url))} without fsspec's cache, which gives black frames "
            "when several threads read. Leave it out of the URL, and pass cache=FOLDER.",
            FrameStoreWarning,
            stacklevel=3,
        )
    limit = None if cache_size is None else checks.byte_count("cache_size", cache_size)
    storage = RemoteStorage(url, options, None if cache is None else Cache.at(cache, limit))
    storage.connect()
    return storage


def local_path(
    name: str,
    location: str | os.PathLike[str],
    instead: str = "Build on a disk, then copy the store there.",
) -> str:
    """For an argument that cannot be a URL. The refusal shows none of its secrets."""
    path = os.fspath(location)
    if not path:
        raise OptionError(f"{name} must be a path; got an empty one. Use . for this folder.")
    if re.match(r"[a-zA-Z][\w+.:-]+:/", path):  # A Path has made one slash of the two.
        url = urls.public(re.sub(r":/+", "://", path, count=1))
        raise OptionError(f"{name} must be a path; got the URL {url!r}. {instead}")
    return os.path.expanduser(path)
