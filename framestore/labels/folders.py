"""What a video's folders say of its class and split. Nothing else reads meaning into a key."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

from framestore.common.text import some
from framestore.labels import files
from framestore.labels.classes import ClassList
from framestore.labels.files import Entry, VideoLabels
from framestore.labels.keys import Prefixes, clean, stem, without_tars, without_times

SPLITS = frozenset({"train", "val", "valid", "validation", "test"})


class Folders:
    """`are_splits` says, for each prefix, whether the top folders are splits. Where it has None
    or nothing, the keys in `deciding` do."""

    def __init__(
        self,
        keys: Sequence[str],
        are_splits: Mapping[str, bool | None],
        prefixes: Prefixes,
        deciding: Container[str],
    ) -> None:
        self._prefixes = prefixes
        names, tops, new = defaultdict(list), set(), set()
        for key in keys:
            if "/" in (path := prefixes.plain(key)):
                names[top := path.partition("/")[0].lower()].append(path.rpartition("/")[2])
                if prefixes.of(key) == prefixes.current:
                    tops.add(top)
                if key in deciding:
                    new.add(top)
        self._replacements = _replacement_folders(names)
        self.are_splits = {prefixes.current: None, **are_splits}
        if new and self.are_splits[prefixes.current] is None:
            self.are_splits[prefixes.current] = new - self._replacements <= SPLITS
        self._tops = tops - self._replacements

    def of(self, key: str) -> VideoLabels:
        return self._read(self._prefixes.plain(key), self._prefixes.of(key))

    def _read(self, path: str, prefix: str) -> VideoLabels:
        folders, split = files.class_name(path).split("/")[:-1], None
        if folders and folders[0].lower() in self._replacements:
            return VideoLabels(None, None)
        if self.are_splits.get(prefix) and folders and folders[0].lower() in SPLITS:
            split = folders.pop(0).lower()
        return VideoLabels(folders[0] if folders else None, split)

    def mixed_splits_note(self) -> list[str]:
        """A note, if the top folders look like splits and classes at once."""
        if self._tops <= SPLITS or self._tops.isdisjoint(SPLITS):
            return []
        others = some(map(repr, sorted(self._tops - SPLITS)))
        return [
            f"Only some top folders are split names; {others} are not. The first build decides "
            "whether they are splits or classes: check the classes, and build a new store to "
            "decide again."
        ]

    def empty_folder_warning(
        self, paths: Iterable[str], classes: list[str], kept: int
    ) -> list[str]:
        """A warning, if folders with no video moved the classes after the first `kept`."""
        prefix, taken, last = self._prefixes.current, set(classes), max(classes[kept:] or [""])
        depth = int(bool(self.are_splits[prefix]))
        inside = (self._read(f"{path}/", prefix) for path in paths if path.count("/") == depth)
        names = {str(video.label) for video in inside if video.label and bool(video.split) == depth}
        if not (moved := sorted(name for name in names - taken if name < last)):
            return []
        return [
            f"A folder with no video is no class, so the classes after {some(map(repr, moved))} "
            "have lower numbers than in a store where it has videos. Pass --classes to fix them."
        ]

    def candidates(self, key: str, row: Entry) -> list[str]:
        """The folders that may be a listed video's class: its own, and its row's."""
        return [str(name) for name in (self.of(key).label, _parent(row)) if name]

    def known_classes(self, rows: Mapping[str, Entry], known: ClassList) -> dict[str, str]:
        """For each listed video with no label, its folder, if that is one of `known`."""
        found: dict[str, str] = {}
        for key, row in rows.items():
            for name in self.candidates(key, row) if row.label is None else ():
                if (at := known.get(name)) is not None:
                    found.setdefault(key, known.names[at])
        return found

    def new_classes(self, rows: Mapping[str, Entry], integers: Mapping[str, int]) -> dict[str, str]:
        """Where no class has a name: each listed video's folder, if they lie in several.

        In a flat copy the rows' folders serve. `integers` are the videos' labels, if any.
        """
        own = {key: str(name) for key in (*rows, *integers) if (name := self.of(key).label)}
        written = {
            key: name
            for key, row in rows.items()
            if (name := _parent(row)) and name not in files.class_name(key).split("/")
        }
        names = next(filter(_are_classes, (own, written)), {})
        if not integers:
            return names
        # Beside integer labels, folders are classes only if each has an integer of its own.
        pairs = {(names[key], number) for key, number in integers.items() if key in names}
        classes = dict(pairs)
        agree = 1 < len(pairs) == len(classes) == len(set(classes.values()))
        return {key: name for key, name in names.items() if agree and name in classes}


def _replacement_folders(names: Mapping[str, list[str]]) -> set[str]:
    """The top folders that hold Kinetics' replacement clips. They are no split and no class."""
    others = names.keys() - SPLITS
    in_splits = {name for top in names.keys() - others for name in names[top]} if others else set()

    def is_replacement(top: str, name: str) -> bool:
        repeats = name in in_splits or top.startswith("replacement")
        return repeats and without_times(stem(name)) is not None

    return {
        top
        for top in (others if in_splits else ())
        if 2 * sum(is_replacement(top, name) for name in names[top]) > len(names[top])
    }


def _are_classes(folders: Mapping[str, str]) -> bool:
    names = set(folders.values())
    return len(names) > 1 and not SPLITS.issuperset(map(str.lower, names))


def _parent(row: Entry) -> str:
    return files.class_name(without_tars(clean(row.video))).rpartition("/")[0].rpartition("/")[2]
