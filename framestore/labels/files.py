"""Naming and opening label files, and reading their cells and rows."""

import glob
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from framestore.common import text
from framestore.errors import InputError

Location = str | os.PathLike[str]
Row = dict[str, Any]  # Of the index.
MAX_BYTES = 256 << 20
NO_SPLIT = ""  # A row puts its video in no split. None would leave that to the folders.
_SURROGATE = r"\ud800-\udfff"  # What Python makes of bytes and JSON escapes that are no text.
_WITH_SPLIT = re.compile(rf"([\w.{_SURROGATE}-]+)=(.+)", re.S)
_NO_TEXT = re.compile(f"[{_SURROGATE}]")


class LabelFile(NamedTuple):
    path: Path
    split: str | None


@dataclass(slots=True)
class Entry:
    """One row of a label file."""

    place: str  # For errors: "'train.csv', line 3".
    video: str
    label: str | None = None
    split: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    has_label: bool = False  # It has that column, be the cell blank or not.
    has_split: bool = False
    is_from_a_list: bool = False  # With no header.

    def __str__(self) -> str:
        cells = (self.video, self.label, self.split or None)
        return f"{self.place} ({', '.join(repr(c[:200]) for c in cells if c is not None)})"


class VideoLabels(NamedTuple):
    """What is known of a video before its class has a number."""

    label: str | int | None  # A name, or a label file's integer.
    split: str | None
    meta: str | None = None
    row: Entry | None = None  # Where the label came from, if a file gave it.


def expand(labels: Location | Sequence[Location] | None) -> list[LabelFile]:
    """`[SPLIT=]FILE`, with globs expanded. A file that has the very name comes first."""
    found = []
    given = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
    for spec in (os.fspath(location) for location in given):
        split = None
        if not os.path.exists(spec) and (named := _WITH_SPLIT.fullmatch(spec)):
            split, spec = utf8(named[1].lower(), f"{spec!r} has the split"), named[2]
        spec = os.path.expanduser(spec)
        paths = [spec] if os.path.exists(spec) else sorted(glob.glob(spec, recursive=True))
        if not paths:
            raise InputError(f"There is no label file {spec!r}. Give [SPLIT=]FILE, or a glob.")
        found += [LabelFile(Path(path), split) for path in paths]
    return found


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise InputError(
                f"{text.quoted(path)} is not a file. Give a table, or a label or class file."
            )
        check_size(path, path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {text.quoted(path)}: {error.strerror}.") from error


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{text.quoted(path)} holds {text.size(size)}, and the limit for a label file is "
            f"{text.size(MAX_BYTES)}. Split it, and pass --labels for each part; or read it "
            "yourself, and give annotate the table."
        )


def decode(path: Path, data: bytes) -> str:
    """UTF-8, or UTF-16 as Windows saves it. Other encodings cannot be told apart."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{text.quoted(path)}, line {line}, is not UTF-8 text. Save it with the UTF-8 "
            "encoding (in Excel: CSV UTF-8)."
        ) from error


def lines(content: str) -> Iterable[tuple[int, str]]:
    """The numbered lines that hold more than separators. Only CR and LF end a line."""
    numbered = enumerate(re.split(r"\r\n|\r|\n", content), 1)
    return ((n, line.strip()) for n, line in numbered if not re.fullmatch(r'[\s,;"\x1a]*', line))


def parse_json(content: str, place: str, **options: Any) -> Any:
    try:
        return json.loads(content, **options)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place} is not valid JSON: {error}. Mend it.") from error


def cell(value: object) -> str | None:
    """A name, label or split as text; None if it is empty."""
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bytes):  # Some writers of Parquet do not mark their text as that.
        value = value.decode(errors="surrogateescape")
    return str(value).rstrip("\0").strip() or None  # Fixed-width exports pad with NUL.


def utf8(name: str, what: str) -> str:
    """`name`, if a store can hold it."""
    if _NO_TEXT.search(name):
        raise InputError(f"{what} {name!r}, which is not UTF-8 text. Spell it in UTF-8.")
    return name


def class_name(name: str) -> str:
    """One spelling for names that look the same, such as those pasted with a no-break space."""
    return text.normal(name).replace("\xa0", " ")


def integer(value: str) -> int | None:
    """`3`; `3.0`, as pandas writes integers that have gaps; or `3.000e+00`, as NumPy does."""
    if re.fullmatch(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]", value) and float(value).is_integer():
        return int(float(value))
    found = re.fullmatch(r"([-+]?[0-9]{1,18})(?:[.,]0{1,2})?", value)
    return int(found[1]) if found else None
