"""Label lists, which have no header: `path label`, mmaction2's `folder count label`, HMDB51's."""

import csv
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from framestore.common.names import EXTENSIONS, is_video_name
from framestore.common.text import as_key, quoted
from framestore.errors import InputError
from framestore.labels import files
from framestore.labels.files import NO_SPLIT, Entry
from framestore.labels.match import Matcher

_HMDB_NAME = re.compile(r"(.+)_test_split[0-9]+\.txt", re.I)
_HMDB_TAGS = {"0": NO_SPLIT, "1": "train", "2": "test"}
_ENDINGS = "|".join(re.escape(extension) for extension in sorted(EXTENSIONS))
_AFTER_EXTENSION = re.compile(rf"(.+(?:{_ENDINGS}))\s+(.+)", re.I)
_TWO_NUMBERS = re.compile(r"[ \t][0-9]+[ \t]+-?[0-9]")
Cells = list[str]


def _separated(separator: str, line: str) -> Cells:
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


def _spaced(line: str) -> Cells:
    """The path, which may hold spaces, ends at its extension or else before the last word."""
    if line.startswith('"'):
        cells = _separated(" ", line)
        return cells if len(cells) > 1 else _spaced(cells[0].lstrip('"'))
    if is_video_name(line):
        return [line]
    found = _AFTER_EXTENSION.fullmatch(line)
    return [found[1].strip(), found[2]] if found else line.rsplit(maxsplit=1)


def _before(count: int, line: str) -> Cells:
    """The path ends before this many numbers."""
    cells = line.rsplit(maxsplit=count)
    return cells if all(files.integer(cell) is not None for cell in cells[1:]) else [line]


def read_list(path: Path, content: str, matcher: Matcher) -> list[Entry]:
    """Paths and labels may hold any separator, so the reading that finds most videos is taken."""
    numbered, is_known = list(files.lines(content)), matcher.is_known
    has_folders = not all(map(is_video_name, matcher.keys))  # Of images.
    ways: list[Callable[[str], Cells]] = [partial(_separated, s) for s in "\t;,|" if s in content]
    ways += [lambda line: [line.strip('"')], _spaced]
    ways += [partial(_before, n) for n in (2, 3, 4) if _TWO_NUMBERS.search(content)]
    way = max(ways, key=lambda way: sum(is_known(way(line)[0]) for _, line in numbered))
    hmdb, entries = _HMDB_NAME.fullmatch(as_key(path.name)), []
    for number, line in numbered:
        place, (video, *rest) = f"{quoted(path)}, line {number}", way(line)
        if not is_known(video):  # A line in another style is read in that style, not passed over.
            video, *rest = next(
                (c for other in ways if is_known((c := other(line))[0])), [video, *rest]
            )
        counted = re.fullmatch(r"[0-9]+\s+(-?[0-9]+)", " ".join(rest))  # Its frames, and its label.
        if counted and has_folders and not is_video_name(video):
            rest = [counted[1]]
        label = rest[0] if rest else None
        entry = Entry(place, video, label, certain=is_video_name(video) or is_known(video))
        if entry.certain and (len(rest) > 1 or re.fullmatch(r"[0-9]+(\s+[0-9]+)+", label or "")):
            raise InputError(
                f"{place}, has more than a path and a label: {line[:200]!r}. Keep one label, or "
                "add a header such as path,label,split."
            )
        if hmdb and entry.certain:
            if label not in _HMDB_TAGS:
                raise InputError(
                    f"{entry} is named like HMDB51's files, so it must end in 0, 1 or 2."
                )
            entry = Entry(place, f"{hmdb[1]}/{video}", hmdb[1], _HMDB_TAGS[label])
        entries.append(entry)
    return entries
