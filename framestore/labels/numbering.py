"""The three ways to number classes: by a list, by the labels' own integers, or by sorted name."""

from collections.abc import Mapping, Sequence

from framestore.errors import InputError
from framestore.labels import files
from framestore.labels.classes import ClassList
from framestore.labels.files import Entry, VideoLabels
from framestore.labels.folders import Folders

MAX_LABEL = 1_000_000


def _place(key: str, said: VideoLabels) -> str:
    return str(said.row or f"Video {key!r}")


Numbering = tuple[list[str], dict[str, int]]  # The classes, and each video's.


def by_list(labelled: Mapping[str, VideoLabels], known: ClassList, folders: Folders) -> Numbering:
    numbers, shifts = {}, []
    for key, said in labelled.items():
        assert said.label is not None
        numbers[key] = known.find(said.label, _place(key, said))
        folder = known.by_name(str(folders.of(key).label))
        if isinstance(said.label, int) and folder is not None:
            shifts.append((numbers[key] - folder, key))
    if {shift for shift, _ in shifts} in ({1}, {-1}):
        key = shifts[0][1]
        raise InputError(
            f"{_place(key, labelled[key])} comes out as {known.names[numbers[key]]!r}, and every "
            f"label is one off from its folder. Number the lines of {known.place} as the labels do."
        )
    return known.names, numbers


def as_they_are(
    labelled: Mapping[str, VideoLabels], count: int, option: str = "--classes"
) -> Numbering:
    numbers = {key: said.label for key, said in labelled.items() if isinstance(said.label, int)}
    first = next(iter(numbers))
    for key, said in labelled.items():
        if key not in numbers:
            raise InputError(
                f"{_place(first, labelled[first])} has an integer label, and {_place(key, said)} "
                f"the class {said.label!r}.\nPass {option} to say which number is which name."
            )
        if not 0 <= numbers[key] < MAX_LABEL:
            raise InputError(
                f"{_place(key, said)}: an integer label must be from 0 to {MAX_LABEL - 1:,}. "
                f"Leave it empty for none, or pass {option}."
            )
    return [str(n) for n in range(max(count, max(numbers.values()) + 1))], numbers


def by_name(
    labelled: Mapping[str, VideoLabels],
    missing: Sequence[Entry],
    kept: list[str],
    option: str = "--classes",
) -> Numbering:
    first = {str(said.label): (key, said) for key, said in reversed(list(labelled.items()))}
    spellings: dict[str, tuple[str, VideoLabels]] = {}
    for name, (key, said) in first.items():
        other_key, other = spellings.setdefault(name.casefold(), (key, said))
        if other is not said and (said.row or other.row):
            raise InputError(
                f"{_place(key, said)} has the class {name!r}, and {_place(other_key, other)} "
                f"{other.label!r}. Spell both one way, or list them in {option}."
            )
    # Rows with no video name classes too, so that numbers do not depend on which downloads failed.
    absent = {row.label for row in missing if row.label and row.certain}
    absent = {n for n in absent if files.integer(n) is None and n.casefold() not in spellings}
    classes = kept + sorted((first.keys() | absent) - set(kept))
    number = {name: n for n, name in enumerate(classes)}
    return classes, {key: number[str(said.label)] for key, said in labelled.items()}
