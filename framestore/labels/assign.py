"""Each video's label, split and meta, and the store's list of classes."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from framestore.errors import InputError, OptionError
from framestore.labels import classes as class_lists
from framestore.labels import files
from framestore.labels.classes import ClassList
from framestore.labels.files import Entry, LabelFile
from framestore.labels.listing import read
from framestore.text import some

SPLITS = ("train", "val", "valid", "validation", "test")
MAX_LABEL = 1_000_000


Row = dict[str, Any]


@dataclass(frozen=True)
class LabelOptions:
    """What the caller of a build said of labels."""

    files: Sequence[LabelFile] = ()
    added: Sequence[LabelFile] = ()  # Those of --add-labels.
    class_file: Path | None = None
    only_listed: bool = False
    video_column: str | None = None
    label_column: str | None = None


@dataclass(frozen=True)
class Labelling:
    """Where the labels came from, so that a later build labels new videos the same way."""

    files: str | None = None  # A digest of the label files; None if folders gave the labels.
    only_listed: bool = False
    numbered: bool = False  # The classes are the label files' bare integers.
    class_numbers: list[int] | None = None  # Those of the --classes file, in the classes' order.
    split_folders: bool | None = None  # None until there is a video inside a folder.


class _Said(NamedTuple):
    """What is known of a video before its class has a number."""

    label: str | int | None  # A name, or a label file's integer.
    split: str | None
    meta: str | None = None
    row: Entry | None = None  # Where the label came from, if a file gave it.


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    labelling: Labelling
    of: dict[str, Row]  # The index columns `label`, `split` and `meta`, by key.
    unlisted: set[str]
    rows_without_video: int
    notes: list[str]  # What is allowed, but may be a mistake.
    warnings: list[str] = field(default_factory=list)  # Of losses, so said even under --quiet.
    spare: set[str] = field(default_factory=set)  # Copies of listed videos, which are not stored.


def assign(
    keys: Sequence[str],
    options: LabelOptions,
    stored: Mapping[str, Row],
    classes: list[str],
    before: Labelling,
    *,
    best_copy: Callable[[list[str]], str] = min,
    empty_folders: Sequence[str] = (),
) -> Labels:
    """Label `keys`, which are the stored videos and the new ones."""
    label_files, class_file, only_listed = options.files, options.class_file, options.only_listed
    how = before
    tops = {key.partition("/")[0].lower() for key in keys if "/" in key}
    if how.split_folders is None and tops:
        how = replace(how, split_folders=tops <= set(SPLITS))
    said = {key: _from_folders(key, bool(how.split_folders)) for key in keys}
    missing: list[Entry] = []
    notes = [] if label_files or how.files else _stray_folders(tops)
    if label_files:
        listing = read(label_files, keys)
        missing, unlisted = listing.missing, said.keys() - listing.entries
        said |= {key: _from_row(row, said[key]) for key, row in listing.entries.items()}
        how = replace(how, files=listing.digest, only_listed=only_listed)
        # An earlier --classes still holds, unless these labels have nothing to do with it.
        given = {s.label for key, s in said.items() if key not in unlisted}
        related = any(isinstance(label, int) for label in given) or not given.isdisjoint(classes)
        if how.files != before.files and not (how.class_numbers and related):
            classes, how = [], replace(how, class_numbers=None)
        notes += _unread_columns(list(listing.entries.values()))
    else:
        if only_listed and how.files is None:
            raise OptionError("--only-listed needs --labels. Add them, or leave it out.")
        how = replace(how, only_listed=how.only_listed or only_listed)
        unlisted = said.keys() - stored if how.files else set()
        for key, row in stored.items():
            label = row["label"] if how.numbered or row["label"] is None else classes[row["label"]]
            said[key] = _Said(label, row["split"], row["meta"])
    said |= {key: _Said(None, said[key].split) for key in unlisted}

    labelled = {key: s for key, s in said.items() if s.label is not None}
    numbered = any(isinstance(s.label, int) for s in labelled.values())
    known = None if class_file is None else class_lists.read(class_file)
    if known is None and numbered and how.class_numbers:
        known = ClassList("the store's --classes", classes, how.class_numbers)
    if known:
        classes, numbers = _by_list(labelled, known, bool(how.split_folders))
        how, numbered = replace(how, class_numbers=known.numbers), False
    elif numbered:
        classes, numbers = _as_they_are(labelled, len(classes))
    else:
        classes, numbers = _by_name(labelled, missing, classes)
    of = {k: {"label": numbers.get(k), "split": s.split, "meta": s.meta} for k, s in said.items()}
    return Labels(classes, replace(how, numbered=numbered), of, unlisted, len(missing), notes)


def _stray_folders(tops: set[str]) -> list[str]:
    if tops <= set(SPLITS) or tops.isdisjoint(SPLITS):
        return []
    others = some(map(repr, sorted(tops - set(SPLITS))))
    return [
        f"Only some top folders are split names; {others} are not. The first build decides "
        "whether they are splits or classes: check the classes, and --overwrite to decide again."
    ]


def _unread_columns(rows: list[Entry]) -> list[str]:
    if any(row.label is not None for row in rows) or not rows[0].meta:
        return []
    columns = some(map(repr, rows[0].meta))
    return [f"The label files give no label. If one of {columns} holds it, rename that to label."]


def _from_folders(key: str, split_folders: bool) -> _Said:
    folders, split = files.class_name(key).split("/")[:-1], None
    if split_folders and folders and folders[0].lower() in SPLITS:
        split = folders.pop(0).lower()
    return _Said(folders[0] if folders else None, split)


def _from_row(row: Entry, folders: _Said) -> _Said:
    meta = json.dumps(row.meta, default=str) if row.meta else None
    split = folders.split if row.split is None else row.split or None
    if row.label is None:
        return _Said(folders.label, split, meta)
    number = files.integer(row.label)
    return _Said(row.label if number is None else number, split, meta, row)


def _place(key: str, said: _Said) -> str:
    return str(said.row or f"Video {key!r}")


Numbering = tuple[list[str], dict[str, int]]  # The classes, and each video's.


def _by_list(labelled: Mapping[str, _Said], known: ClassList, split_folders: bool) -> Numbering:
    numbers, shifts = {}, []
    for key, said in labelled.items():
        assert said.label is not None
        numbers[key] = known.find(said.label, _place(key, said))
        folder = known.by_name(str(_from_folders(key, split_folders).label))
        if isinstance(said.label, int) and folder is not None:
            shifts.append((numbers[key] - folder, key))
    if {shift for shift, _ in shifts} in ({1}, {-1}):
        key = shifts[0][1]
        raise InputError(
            f"{_place(key, labelled[key])} comes out as {known.names[numbers[key]]!r}, and every "
            f"label is one off from its folder. Number the lines of {known.place} as the labels do."
        )
    return known.names, numbers


def _as_they_are(labelled: Mapping[str, _Said], count: int) -> Numbering:
    numbers = {key: said.label for key, said in labelled.items() if isinstance(said.label, int)}
    first = next(iter(numbers))
    for key, said in labelled.items():
        if key not in numbers:
            raise InputError(
                f"{_place(first, labelled[first])} has an integer label, and {_place(key, said)} "
                f"the class {said.label!r}.\nPass --classes to say which number is which name."
            )
        if not 0 <= numbers[key] < MAX_LABEL:
            raise InputError(
                f"{_place(key, said)}: an integer label must be from 0 to {MAX_LABEL - 1:,}. "
                "Leave it empty for none, or pass --classes."
            )
    return [str(n) for n in range(max(count, max(numbers.values()) + 1))], numbers


def _by_name(labelled: Mapping[str, _Said], missing: Sequence[Entry], kept: list[str]) -> Numbering:
    first = {str(said.label): (key, said) for key, said in reversed(list(labelled.items()))}
    spellings: dict[str, tuple[str, _Said]] = {}
    for name, (key, said) in first.items():
        other_key, other = spellings.setdefault(name.casefold(), (key, said))
        if other is not said and (said.row or other.row):
            raise InputError(
                f"{_place(key, said)} has the class {name!r}, and {_place(other_key, other)} "
                f"{other.label!r}. Spell both one way, or list them in --classes."
            )
    # Rows with no video name classes too, so that numbers do not depend on which downloads failed.
    absent = {row.label for row in missing if row.label and row.certain}
    absent = {n for n in absent if files.integer(n) is None and n.casefold() not in spellings}
    classes = kept + sorted((first.keys() | absent) - set(kept))
    number = {name: n for n, name in enumerate(classes)}
    return classes, {key: number[str(said.label)] for key, said in labelled.items()}
