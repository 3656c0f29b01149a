"""Users' text and our figures, made fit to print."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypedDict


def as_key(name: str) -> str:
    r"""A file name as a key. Bytes that are not UTF-8 are spelled out, as in `caf\xe9.mp4`."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def normal(text: str) -> str:
    """One spelling for names that look the same: macOS decomposes accents, and others do not."""
    return unicodedata.normalize("NFC", text)


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a terminal shows it and does not obey it."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def quoted(path: str | os.PathLike[str]) -> str:
    return repr(os.fspath(path))


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{plural}"


def some(items: Iterable[str], most: int = 6) -> str:
    shown = list(islice(items, most + 1))
    return ", ".join([*shown[:most], "…"] if len(shown) > most else shown)


def tally(videos: Mapping[str, int], most: int = 6) -> str:
    """For example `455×256 (3 videos), 341×256 (4)`."""
    return some(
        (
            f"{printable(name)} ({format(n, ',') if i else count(n, 'video')})"
            for i, (name, n) in enumerate(videos.items())
        ),
        most,
    )


def size(n: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    power = min((max(int(n), 1).bit_length() - 1) // 10, len(units) - 1)
    return f"{n / 1024**power:,.{min(power, 1)}f} {units[power]}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


class Problem(TypedDict):
    """What went wrong with one video."""

    key: str
    reason: str


def problem_lines(failed: Sequence[Problem], warnings: Sequence[Problem]) -> Iterator[str]:
    for kind, problems in (("failed", failed), ("warning", warnings)):
        yield from (printable(f"{kind}: {p['key']}: {p['reason']}") for p in problems)
