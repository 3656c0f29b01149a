"""From label files to one row for each listed video."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from framestore.common.names import digest
from framestore.common.text import quoted, some
from framestore.errors import InputError
from framestore.labels import columns, files, kinetics, lists, tables
from framestore.labels.columns import Chosen
from framestore.labels.files import Entry, LabelFile
from framestore.labels.match import Matcher


@dataclass(frozen=True)
class Listing:
    entries: dict[str, Entry]  # By key.
    missing: list[Entry]  # Rows with no video.
    spare: set[str]  # The copies of listed clips that were not taken.
    digest: str


def read(
    label_files: Sequence[LabelFile],
    chosen: Chosen,
    matcher: Matcher,
    take: Callable[[Sequence[str]], Sequence[str]],
) -> Listing:
    """`take` chooses among the copies of a Kinetics clip."""
    by_file, digests = _read_files(label_files, chosen, matcher)
    found, spare = match(by_file, matcher, take)
    listed: dict[str, Entry] = {}
    missing: list[Entry] = []
    for entry, its_keys in zip(chain.from_iterable(by_file), found):
        if not its_keys:
            missing.append(entry)
        for key in its_keys:
            listed[key] = _merged(listed[key], entry, key) if key in listed else entry
    return Listing(listed, missing, spare, digest(sorted(digests)))


def match(
    by_file: Sequence[Sequence[Entry]],
    matcher: Matcher,
    take: Callable[[Sequence[str]], Sequence[str]],
) -> tuple[list[Sequence[str]], set[str]]:
    """The keys of each row, file after file; and the copies that `take` passed over."""
    found = [matcher.find(entry.video for entry in entries) for entries in by_file]
    sure = {f.keys[0] for of in found for f in of.values() if len(f.keys) == 1 and not f.differs}
    keys: list[Sequence[str]] = []
    taken: dict[tuple[str, ...], Sequence[str]] = {}
    missing: list[Entry] = []
    for entries, of in zip(by_file, found):
        before = len(missing)
        for entry in entries:
            f = of.get(entry.video)
            if f is None or (f.differs and len(f.keys) == 1 and f.keys[0] in sure):
                missing.append(entry)
                keys.append(())
                continue
            if len(f.keys) > 1 and tuple(f.keys) not in taken:
                _refuse_ambiguous(entry, f.keys)
                taken[tuple(f.keys)] = take(f.keys)
            keys.append(taken.get(tuple(f.keys), f.keys))
        if len(missing) - before == len(entries):
            raise InputError(
                f"No row matches a video: the first is {entries[0]}, and videos have keys like "
                f"{some(map(repr, matcher.keys), 1)}. Check that the rows are for these videos."
            )
    listed = set(chain.from_iterable(keys))
    spare = set(chain.from_iterable(taken)) - listed
    matcher.refuse_mangled(missing, listed | spare)
    return keys, spare


def _read_files(
    label_files: Sequence[LabelFile], chosen: Chosen, matcher: Matcher
) -> tuple[list[list[Entry]], list[str]]:
    """Each file's rows, and all that decides them, as text."""
    by_file, digests, names = [], [repr(tuple(chosen))] if any(chosen) else [], []
    for path, split in label_files:
        data = files.read_bytes(path)
        digests.append(f"{split}={digest(data)}")
        if (table := tables.read(path, data, chosen.header_words)) is not None:
            entries = columns.entries(table, chosen, matcher.is_known)
            names += table.columns
        else:
            entries = lists.read_list(path, files.decode(path, data), matcher)
        if not entries:
            raise InputError(f"{quoted(path)} has no rows. Give a file that lists videos.")
        for entry in entries:
            entry.label = entry.label and files.class_name(entry.label)
            entry.split = split or entry.split
            files.utf8(entry.label or "", f"{entry.place}, has the label")
            files.utf8(entry.split or "", f"{entry.place}, has the split")
        by_file.append(entries)
    for what, name in chosen._asdict().items():
        if name is not None and tables.plain(name) not in map(tables.plain, names):
            among = f", among {some(map(repr, dict.fromkeys(names)), 20)}" if names else ""
            raise InputError(
                f"No label file has a header with the column {name!r}{among}. Mend --{what}-column."
            )
    return by_file, digests


def _refuse_ambiguous(entry: Entry, keys: Sequence[str]) -> None:
    clips = {kinetics.clip(key, entry.is_clip) for key in keys}
    if len(clips) > 1 or None in clips:
        raise InputError(
            f"{entry} is ambiguous: it could mean {some(map(repr, keys))}. "
            "Give the path below SOURCE."
        )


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
    return replace(first, label=label, split=split, meta=meta)
