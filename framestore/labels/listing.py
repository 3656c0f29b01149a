"""From label files to one row for each listed video."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from framestore.digest import digest
from framestore.errors import InputError
from framestore.labels import files, lists, tables
from framestore.labels.files import Entry, LabelFile
from framestore.labels.match import Matcher
from framestore.text import quoted


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry]  # By key.
    missing: list[Entry]  # Rows with no video.
    digest: str


def read(label_files: Sequence[LabelFile], keys: Sequence[str]) -> Listing:
    matcher, digests = Matcher(keys), []
    by_file: list[list[Entry]] = []
    for file in label_files:
        data = files.read_bytes(file.path)
        digests.append(f"{file.split}={digest(data)}")
        by_file.append(_entries(file, data, matcher))
    matched, missing = matcher.match(entry for entries in by_file for entry in entries)
    with_video = {id(entry) for entry, _ in matched}
    for file, entries in zip(label_files, by_file):
        if not entries:
            raise InputError(f"{quoted(file.path)} has no rows. Give a file that lists videos.")
        if not any(id(entry) in with_video for entry in entries):
            raise InputError(
                f"No row matches a video: the first is {entries[0]}, and videos have keys like "
                f"{keys[0]!r}. Check that this file belongs to SOURCE."
            )
    listed: dict[str, Entry] = {}
    for entry, key in matched:
        _merge(listed.setdefault(key, entry), entry, key)
    return Listing(listed, missing, digest(sorted(digests)))


def _entries(file: LabelFile, data: bytes, matcher: Matcher) -> list[Entry]:
    path = file.path
    if data.startswith(b"PAR1"):
        entries = tables.read_parquet(path, data)
    else:
        content = files.decode(path, data)
        if path.suffix.lower() in (".json", ".jsonl") or re.match(r'\s*(\[\s*{|{\s*")', content):
            entries = tables.read_json(path, content)
        elif (table := tables.read_csv(path, content)) is not None:
            entries = table
        else:
            entries = lists.read_list(path, content, matcher.is_known)
    for entry in entries:
        entry.label = entry.label and files.class_name(entry.label)
        entry.split = file.split or entry.split
    return entries


def _merge(first: Entry, second: Entry, key: str) -> None:
    """Rows for one video may add to each other, but not differ."""
    pairs = {"label": (first.label, second.label), "split": (first.split, second.split)}
    pairs |= {
        name: (first.meta[name], second.meta[name]) for name in first.meta.keys() & second.meta
    }
    for name, (one, other) in pairs.items():
        if one is not None and other is not None and repr(one) != repr(other):
            raise InputError(
                f"{first} and {second} conflict over the {name} of {key!r}. Keep one of the rows."
            )
    first.label = first.label or second.label
    first.split = second.split if first.split is None else first.split
    first.meta |= second.meta
