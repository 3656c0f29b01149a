"""From label files, with or without a header, to one row for each listed video."""

import csv
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from framestore.common.names import EXTENSIONS, digest, is_video_name
from framestore.common.text import as_key, quoted, some
from framestore.errors import InputError
from framestore.labels import files, match, tables
from framestore.labels.cells import from_python
from framestore.labels.files import NO_SPLIT, Entry, LabelFile
from framestore.labels.keys import KeyFinder
from framestore.labels.match import LABEL_COLUMNS, Matched
from framestore.labels.tables import Table, plain

_HMDB_NAME = re.compile(r"(.+)_test_split[0-9]+\.txt", re.I)
_HMDB_TAGS = {"0": NO_SPLIT, "1": "train", "2": "test"}
_ENDINGS = "|".join(re.escape(extension) for extension in sorted(EXTENSIONS))
_AFTER_EXTENSION = re.compile(rf"(.+(?:{_ENDINGS}))\s+(.+)", re.I)
_TWO_NUMBERS = re.compile(r"[ \t][0-9]+[ \t]+-?[0-9]")
_CELL_THEN_FOLDER = re.compile(r"([^/\\]*[,;\t| ]([^,;\t| /\\]+))[/\\]")
_VIDEO_THEN_PATH = re.compile(rf"(.+?(?:{_ENDINGS}))[,;\t| ].*[/\\]", re.I)
_CLASS_WORD = re.compile(r"label|class|categor|action|activity|target|tag", re.I)
_MAX_LINES_ABOVE = 3  # A title and a header. More lines are rows whose videos are missing.
Cells = list[str]


@dataclass(frozen=True)
class ListedVideos:
    entries: dict[str, Entry] = field(default_factory=dict)  # By key.
    missing: list[Entry] = field(default_factory=list)  # Rows with no video.
    spare: set[str] = field(default_factory=set)  # The copies of listed clips that were not taken.
    duplicate_keys: list[tuple[str, ...]] = field(default_factory=list)  # Of which to take one.
    digest: str = ""  # Of all that decides the rows.
    notes: list[str] = field(default_factory=list)


def read(
    label_files: Sequence[LabelFile],
    finder: KeyFinder,
    *,
    video_column: str | None,
    label_column: str | None,
    stored: Container[str],
    frame_folders: bool,
) -> ListedVideos:
    """`frame_folders` says that the videos are folders of images, whatever they are called."""
    chosen = video_column, label_column
    digests = [repr(chosen)] if any(chosen) else []
    all_tables = []
    for path, split in label_files:
        data = files.read_bytes(path)
        digests.append(f"{split}={digest(data)}")
        table = tables.from_file(path, data, match.header_words(*chosen), exact=True)
        if table is None:
            table = read_list(path, files.decode(path, data), finder, frame_folders)
        if not len(table):
            raise InputError(f"{quoted(path)} has no rows. Give a file that lists videos.")
        all_tables.append(table)
    _check_chosen(all_tables, video_column, "--video-column")
    _check_chosen(all_tables, label_column, "--label-column")

    used = [*LABEL_COLUMNS, label_column or ""]
    matches = match.match_rows(all_tables, finder, video_column, "--video-column", used)
    all_keys = [keys for matched in matches for keys in matched.keys]
    named = {keys[0] for keys in all_keys if len(keys) == 1}
    # Of a Kinetics clip's files, a row is for those that are stored, or that a row names by path.
    duplicates = {tuple(keys) for keys in all_keys if len(keys) > 1}
    taken = {keys: [key for key in keys if key in stored or key in named] for keys in duplicates}
    listed: dict[str, Entry] = {}
    missing: list[Entry] = []
    for (_, split), table, matched in zip(label_files, all_tables, matches):
        for entry, at in zip(_entries(table, matched, label_column, split), matched.of_row):
            if not matched.keys[at]:
                missing.append(entry)
            for key in taken.get(tuple(matched.keys[at])) or matched.keys[at]:
                listed[key] = _merged(listed[key], entry, key) if key in listed else entry

    notes, first = [], next(iter(listed.values()))
    has_labels = any(entry.label is not None for entry in listed.values())
    # Kinetics' test list has no labels, and its other columns are times.
    if first.meta and not has_labels and not any(matched.is_kinetics for matched in matches):
        notes.append(
            f"The label files give no label. If one of {some(map(repr, first.meta))} holds it, "
            "pass --label-column."
        )
    spare = {key for keys in duplicates for key in keys} - listed.keys()
    undecided = [keys for keys in duplicates if not taken[keys]]
    return ListedVideos(listed, missing, spare, undecided, digest(sorted(digests)), notes)


def _check_chosen(all_tables: Sequence[Table], column: str | None, option: str) -> None:
    names = [name for table in all_tables if table.has_header for name in table.columns]
    if column is not None and plain(column) not in map(plain, names):
        among = f", among {some(map(repr, dict.fromkeys(names)), 20)}" if names else ""
        raise InputError(
            f"No label file has a header with the column {column!r}{among}. Mend {option}."
        )


def _label_columns(table: Table, chosen: str | None) -> list[str]:
    if chosen is None or not table.has_header:
        # Something-Something's class is its `template`, and its `label` is a caption.
        template = table.spelled("template") if table.spelled("id") else []
        return template + table.spelled(*LABEL_COLUMNS)
    if not table.spelled(chosen) and table.spelled(*LABEL_COLUMNS):  # A test list has no labels.
        raise InputError(
            f"{table.name}: no column is {chosen!r}, among {some(map(repr, table.columns), 20)}. "
            "Pass one of them as --label-column."
        )
    return table.spelled(chosen)


def _entries(table: Table, matched: Matched, chosen: str | None, split: str | None) -> list[Entry]:
    """The columns that give neither the video, the label nor the split are a row's meta."""
    label_columns, split_columns = _label_columns(table, chosen), table.spelled("split")
    labels, splits = (
        table.texts(table.first_of(columns)) if columns else [None] * len(table)
        for columns in (label_columns, split_columns)
    )
    blank_split = NO_SPLIT if split_columns and not table.has_header else None  # HMDB51's 0.
    video_columns = [] if matched.is_kinetics else matched.columns
    entries = []
    for row, (meta, label, own_split) in enumerate(zip(table.records(), labels, splits)):
        _, label_column, split_column = (
            _pop_first(meta, columns) for columns in (video_columns, label_columns, split_columns)
        )
        place, video = table.place(row), matched.names[matched.of_row[row]]
        if label and plain(label_column) == "template":
            label = re.sub(r"[][]", "", label)
        label = label and files.utf8(files.class_name(label), f"{place}, has the label")
        if own_split and not split:
            own_split = files.utf8(own_split.lower(), f"{place}, has the split")
        # A row with no video's name may be a total or a comment, so it names no class.
        label = label if video else None
        has_label = bool(label or (label_column and table.has_header))
        row_split = split or own_split or blank_split
        has_split = bool(row_split or split_column)
        is_list = not table.has_header
        entries.append(Entry(place, video, label, row_split, meta, has_label, has_split, is_list))
    return entries


def _pop_first(record: dict[str, object], columns: Sequence[str]) -> str:
    """Remove the first of these columns that the record has, and give its name."""
    name = next((name for name in columns if name in record), "")
    if name:
        del record[name]
    return name


def _merged(first: Entry, second: Entry, key: str) -> Entry:
    """Rows for one video may add to each other, but not differ."""
    pairs = [("label", first.label, second.label), ("split", first.split, second.split)]
    pairs += [(name, first.meta.get(name), value) for name, value in second.meta.items()]
    for name, one, other in pairs:
        if one is not None and other is not None and repr(one) != repr(other):
            raise InputError(
                f"{first} and {second} conflict over the {name} of {key!r}. Keep one of the rows."
            )
    split = second.split if first.split is None else first.split
    label, meta = first.label or second.label, first.meta | second.meta
    has_label, has_split = first.has_label or second.has_label, first.has_split or second.has_split
    return replace(
        first, label=label, split=split, meta=meta, has_label=has_label, has_split=has_split
    )


def read_list(path: Path, content: str, finder: KeyFinder, frame_folders: bool = False) -> Table:
    """A file with no header: paths, `path label`, mmaction2's `folder count label`, or HMDB51's."""
    name, numbered = quoted(path), list(files.lines(content))
    splitters = _splitters(content)
    best = _best_splitter(splitters, [line for _, line in numbered], finder)
    has_folders = not all(map(is_video_name, finder.keys))
    hmdb = _HMDB_NAME.fullmatch(as_key(path.name))
    columns: dict[str, list[str | None]] = {"video": [], "label": [], "split": []}
    for number, line in numbered:
        video, *rest = best(line)
        if not finder.is_known(video):  # A line in another style is read in that style.
            readings = (splitter(line) for splitter in splitters)
            video, *rest = next((c for c in readings if finder.is_known(c[0])), [video, *rest])
        label = split = None
        if finder.is_known(video) or is_video_name(video):  # Any other line may be a title.
            if _follows_a_video(video, finder):
                raise InputError(
                    f"{name}, line {number} ({line[:200]!r}), names two videos. Give each a line, "
                    "or add a header that calls one column video."
                )
            if rest:
                is_folder = frame_folders or (has_folders and not is_video_name(video))
                label = _list_label(rest, is_folder, f"{name}, line {number} ({line[:200]!r})")
            elif _follows_a_cell(video, finder):
                raise InputError(
                    f"{name}, line {number} ({line[:200]!r}), has something before the path. Put "
                    "the path first, or add a header such as label,path."
                )
            if hmdb:
                if label is None or label not in _HMDB_TAGS:
                    raise InputError(
                        f"{name} is named like HMDB51's files, so line {number} must end in 0, 1 "
                        "or 2."
                    )
                video, label, split = f"{hmdb[1]}/{video}", hmdb[1], _HMDB_TAGS[label]
        for column, value in zip(columns.values(), (video, label, split)):
            column.append(value)
    _refuse_unknown_header(path, numbered, best, columns["label"])
    if not hmdb:
        del columns["split"]
    return Table(
        name,
        {column: from_python(values) for column, values in columns.items()},
        "line",
        np.array([number for number, _ in numbered]),
        folder=path.absolute().parent,
        has_header=False,
    )


def _follows_a_cell(video: str, finder: KeyFinder) -> bool:
    """`run,cats/1.mp4` would pass for a path whose first folder is `run,cats`."""
    found = _CELL_THEN_FOLDER.match(video)
    return found is not None and not finder.is_folder(found[1]) and finder.is_folder(found[2])


def _follows_a_video(video: str, finder: KeyFinder) -> bool:
    """`cats/1.mp4,dogs/2.mp4` would pass for a longer path to the second."""
    found = _VIDEO_THEN_PATH.match(video)
    return found is not None and finder.is_known(found[1]) and finder.positions([video]) is None


def _list_label(rest: Cells, is_folder: bool, place: str) -> str:
    """The label, from the cells after the path. A folder's number of frames may come first."""
    counted = re.fullmatch(r"[0-9]+\s+(-?[0-9]+)", " ".join(rest))
    if counted and is_folder:
        return counted[1]
    if len(rest) > 1 or re.fullmatch(r"[0-9]+(\s+[0-9]+)+", "".join(rest)):
        raise InputError(
            f"{place} has more than a path and a label. Keep one label, or add a header such as "
            "path,label,split."
        )
    return rest[0]


def _refuse_unknown_header(
    path: Path,
    numbered: Sequence[tuple[int, str]],
    splitter: Callable[[str], Cells],
    labels: Sequence[str | None],
) -> None:
    """Below `video_file,text`, the second column holds captions, and no classes."""
    first = next((row for row, label in enumerate(labels) if label), 0)
    if not 0 < first <= _MAX_LINES_ABOVE:
        return
    if all(files.integer(label) is not None for label in labels if label):
        return
    number, line = numbered[first - 1]
    names = splitter(line)
    if len(names) != 2 or not any(separator in line for separator in tables.SEPARATORS):
        return
    is_row = is_video_name(names[0]) or re.search(r"[0-9/]", names[0]) or names[1] in labels
    if not is_row and not _CLASS_WORD.search(names[1]):
        raise InputError(
            f"{quoted(path)}, line {number} ({line[:200]!r}), may be a header. If so, pass "
            f"--video-column {names[0]!r}, and --label-column {names[1]!r} if that holds classes. "
            "If not, remove the line."
        )


def _splitters(content: str) -> list[Callable[[str], Cells]]:
    """The ways in which the lines might be cut into cells."""
    splitters: list[Callable[[str], Cells]] = [
        partial(_split_at, separator) for separator in "\t;,|" if separator in content
    ]
    splitters += [lambda line: [line.strip('"')], _split_at_space]
    if _TWO_NUMBERS.search(content):
        splitters += [partial(_split_before_numbers, count) for count in (2, 3, 4)]
    return splitters


def _best_splitter(
    splitters: Sequence[Callable[[str], Cells]], lines: Sequence[str], finder: KeyFinder
) -> Callable[[str], Cells]:
    """Paths and labels may hold any separator, so the one that finds most videos is taken."""
    best, most = splitters[0], 0
    for splitter in splitters:
        found = sum(finder.is_known(splitter(line)[0]) for line in lines)
        if found > most:
            best, most = splitter, found
        if found == len(lines):
            break
    return best


def _split_at(separator: str, line: str) -> Cells:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]
    cells = [cell.strip() for cell in cells]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    while len(cells) > 1 and not cells[0]:
        cells.pop(0)
    # A path may hold the separator without quotes.
    last = max((at for at, cell in enumerate(cells) if is_video_name(cell)), default=0)
    if last and '"' not in line:
        cells[: last + 1] = [separator.join(line.split(separator)[: last + 1]).strip()]
    return cells


def _split_at_space(line: str) -> Cells:
    """The path, which may hold spaces, ends at its extension or else before the last word."""
    if line.startswith('"'):
        cells = _split_at(" ", line)
        return cells if len(cells) > 1 else _split_at_space(cells[0].lstrip('"'))
    if is_video_name(line):
        return [line]
    found = _AFTER_EXTENSION.fullmatch(line)
    return [found[1].strip(), found[2]] if found else line.rsplit(maxsplit=1)


def _split_before_numbers(count: int, line: str) -> Cells:
    """The path ends before this many numbers."""
    cells = line.rsplit(maxsplit=count)
    return cells if all(files.integer(cell) is not None for cell in cells[1:]) else [line]
