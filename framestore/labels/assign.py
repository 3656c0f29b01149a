"""Each video's label, split and meta, and the store's list of classes."""

import json
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from framestore.common.names import digest
from framestore.common.text import count, some
from framestore.errors import InputError, OptionError
from framestore.labels import classes as class_lists
from framestore.labels import files
from framestore.labels.classes import ClassList
from framestore.labels.files import Entry, Row, VideoLabels
from framestore.labels.folders import Folders
from framestore.labels.keys import KeyFinder, Prefixes, kinetics_clip
from framestore.labels.listing import ListedVideos, read
from framestore.labels.match import YOUTUBE_ID


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """The arguments of `build` that concern labels."""

    images: float | None = None
    prefix: str | None = None
    labels: Sequence[str] = ()
    add_labels: Sequence[str] = ()
    video_column: str | None = None
    label_column: str | None = None
    classes: str | None = None
    only_listed: bool = False


@dataclass(frozen=True)
class Labelling:
    """Where the labels came from, so that a later build labels new videos the same way."""

    files: str | None = None  # A digest of the label files; None if folders gave the labels.
    only_listed: bool = False
    numbered: bool = False  # The classes are the label files' bare integers.
    class_numbers: list[int] | None = None  # Those of the --classes file, in the classes' order.
    split_folders: bool | None = None  # None until there is a video inside a folder.
    prefixes: dict[str, bool | None] = field(default_factory=dict)  # The same, for each --prefix.

    @classmethod
    def from_manifest(cls, saved: Mapping[str, Any]) -> "Labelling":
        """Version 2 kept `from_sidecars` here, which the index now has for each video."""
        return cls(**{name: value for name, value in saved.items() if name != "from_sidecars"})

    @property
    def are_splits(self) -> dict[str, bool | None]:
        return {"": self.split_folders, **self.prefixes}

    def with_splits(self, are_splits: Mapping[str, bool | None]) -> "Labelling":
        prefixes = {prefix: are_splits[prefix] for prefix in sorted(are_splits) if prefix}
        return replace(self, split_folders=are_splits.get(""), prefixes=prefixes)


@dataclass(frozen=True)
class InheritedLabels:
    """What videos bring along from another store. Their labels are names."""

    videos: Mapping[str, VideoLabels]
    classes: list[str]
    labelling: Labelling
    digests: Mapping[str, str] = field(default_factory=dict)  # Their `sidecar_digests`.

    def joined(
        self, classes: list[str], state: Labelling, prefix: str
    ) -> tuple[list[str], Labelling]:
        """The store's classes and labelling, once these are among them."""
        theirs = self.labelling
        moved = {prefix + inner: splits for inner, splits in theirs.are_splits.items()}
        decided = {k: splits for k, splits in state.are_splits.items() if splits is not None}
        state = replace(
            state.with_splits(state.are_splits | moved | decided),
            numbered=(state.numbered or not classes) and (theirs.numbered or not self.classes),
            class_numbers=state.class_numbers if classes else theirs.class_numbers,
        )
        classes = list(dict.fromkeys([*classes, *self.classes]))
        return classes, replace(state, numbered=state.numbered and bool(classes))


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    labelling: Labelling
    by_key: dict[str, Row]  # Of the videos that it labels: `label`, `split`, and `meta` to set.
    renumbered: dict[str, int]  # For all other videos: the new number of each one's class.
    unlisted: set[str]
    rows_without_video: int
    notes: list[str]  # What is allowed, but may be a mistake.
    warnings: list[str] = field(default_factory=list)  # Shown even under --quiet.
    spare: set[str] = field(default_factory=set)  # Copies of listed videos, which are not stored.
    duplicate_keys: list[tuple[str, ...]] = field(default_factory=list)  # Of which to store one.


def assign(
    keys: Sequence[str],
    options: LabelOptions,
    stored: Mapping[str, VideoLabels],
    classes: list[str],
    before: Labelling,
    *,
    empty_folders: Sequence[str] = (),
    found: Container[str] | None = None,
    failed: Collection[str] = (),
    inherited: InheritedLabels | None = None,
) -> Labels:
    """Label `keys`, which are the stored videos and the new ones.

    `stored`, `classes` and `before` are the store's, and `inherited` is what videos bring from
    another store, whose classes have been joined to these. `empty_folders` are those near the
    top of SOURCE that hold no video. `found` are the keys of SOURCE, if not all. `failed` are
    those that earlier builds could not store.
    """
    earlier = {**inherited.videos, **stored} if inherited else stored
    file_keys: Container[str] = ()  # The keys of a copy are not paths below SOURCE.
    if not inherited:
        file_keys = set(keys) if found is None else found
    prefixes = Prefixes(before.prefixes, options.prefix or "", file_keys)
    folders = Folders(keys, before.are_splits, prefixes, file_keys)
    listing = _read(options, KeyFinder(keys, prefixes, failed), stored, before)
    rows = listing.entries
    known = None if options.classes is None else class_lists.read(Path(options.classes))

    # What stays of the store's labels and classes.
    only_listed = options.only_listed or (before.only_listed and not options.labels)
    state = replace(before.with_splits(folders.are_splits), only_listed=only_listed)
    kept = {}
    if options.labels:
        state = replace(state, files=listing.digest, numbered=False)
        keeps_class_file = state.class_numbers and _use_classes(rows, folders, classes)
        if state.files != before.files and not keeps_class_file:
            classes, state = [], replace(state, class_numbers=None)
    else:
        staying = stored if options.only_listed and rows else keys
        kept = {key: _as_kept(earlier[key], state) for key in staying if key in earlier}
    unlisted = set(keys) - rows.keys() - kept.keys() if rows or state.files else set()
    repeats = _repeated_clips(unlisted - stored.keys(), stored) - listing.spare
    spare = listing.spare | repeats
    unlisted -= spare

    # A row overrides what is stored, and that overrides the folders.
    names = classes if state.class_numbers or not (options.labels or state.numbered) else []
    videos = {key: folders.of(key) for key in keys}
    videos |= {key: VideoLabels(None, videos[key].split) for key in unlisted | spare}
    videos |= kept | _from_rows(listing, folders, known, names, kept, state)
    replaces_labels = options.labels and any(row.has_label for row in rows.values())
    for key in rows.keys() & earlier.keys():  # A row leaves the columns that its file lacks.
        if not rows[key].has_split:
            videos[key] = videos[key]._replace(split=earlier[key].split)
        # A list of paths, such as UCF101's for testing, leaves the class to the folder.
        is_open = earlier[key].label is None and rows[key].is_from_a_list
        if not (rows[key].has_label or replaces_labels or is_open):
            videos[key] = videos[key]._replace(label=_as_kept(earlier[key], before).label, row=None)
    labelled = {key: video for key, video in videos.items() if video.label is not None}
    after, numbers, state = _number(labelled, listing.missing, folders, known, classes, state)
    unchanged = kept.keys() - rows.keys()
    renumbered = {str(earlier[key].label): numbers[key] for key in unchanged if key in numbers}
    by_key = {
        key: {"label": numbers.get(key), "split": video.split, "meta": video.meta}
        for key, video in videos.items()
        if key not in unchanged
    }
    if options.add_labels and not options.labels and (state.files is None or after != classes):
        state = replace(state, files=digest([listing.digest]))  # No --labels gives these classes.

    warnings = [] if known else _class_name_warnings(listing, classes)
    if known and options.add_labels and after[: len(names)] != names:
        warnings.append(f"{known.place} gives the store's classes other numbers.")
    if not known and not any(video.row for video in labelled.values()):
        warnings += folders.empty_folder_warning(empty_folders, after, len(classes))
    notes = list(listing.notes) if state.files or inherited else folders.mixed_splits_note()
    if repeats:
        notes.append(
            f"Left out {count(len(repeats), 'file')} named as Kinetics clips that the store has: "
            f"{some(map(repr, sorted(repeats)), 1)}. A row with a file's path stores it."
        )
    missing, duplicates = len(listing.missing), listing.duplicate_keys
    return Labels(
        after, state, by_key, renumbered, unlisted, missing, notes, warnings, spare, duplicates
    )


def _read(
    options: LabelOptions,
    finder: KeyFinder,
    stored: Mapping[str, VideoLabels],
    before: Labelling,
) -> ListedVideos:
    if options.labels or options.add_labels:
        return read(
            files.expand([*options.labels, *options.add_labels]),
            finder,
            video_column=options.video_column,
            label_column=options.label_column,
            stored=stored,
            frame_folders=bool(options.images),
        )
    for flag, given in {
        "--only-listed": options.only_listed and before.files is None,
        "--video-column": options.video_column is not None,
        "--label-column": options.label_column is not None,
    }.items():
        if given:
            raise OptionError(f"{flag} needs --labels. Add them, or leave it out.")
    return ListedVideos()


def _use_classes(rows: Mapping[str, Entry], folders: Folders, classes: list[str]) -> bool:
    """Whether an earlier --classes still holds: not if these labels have nothing to do with it."""
    given = {row.label for row in rows.values() if row.label is not None}
    if any(files.integer(label) is not None for label in given):
        return True
    given = given or {name for key, row in rows.items() for name in folders.candidates(key, row)}
    return not given.isdisjoint(classes)


def _repeated_clips(new: set[str], stored: Mapping[str, VideoLabels]) -> set[str]:
    """Those of the unlisted `new` that repeat a Kinetics clip which an earlier build listed."""
    clips = {
        kinetics_clip(key, YOUTUBE_ID in (row.meta or ""))
        for key, row in (stored.items() if new else ())
        if row.meta or row.label is not None
    } - {None}
    return {key for key in new if clips and kinetics_clip(key, True) in clips}


def _as_kept(video: VideoLabels, state: Labelling) -> VideoLabels:
    return video._replace(label=int(video.label)) if state.numbered and video.label else video


def _from_rows(
    listing: ListedVideos,
    folders: Folders,
    known: ClassList | None,
    names: list[str],
    kept: Mapping[str, VideoLabels],
    state: Labelling,
) -> dict[str, VideoLabels]:
    """The listed videos. `names` and `kept` are the store's classes and videos that stay."""
    videos = {}
    literal = (
        set() if known or state.class_numbers else set(names)
    )  # Folders may be called 0 and 1.
    for key, row in listing.entries.items():
        meta = json.dumps(row.meta, default=str) if row.meta else None
        split = folders.of(key).split if row.split is None else row.split or None
        number = None if row.label in literal else files.integer(row.label or "")
        videos[key] = VideoLabels(row.label if number is None else number, split, meta, row)
    if not (blank := [key for key, video in videos.items() if video.label is None]):
        return videos

    given = {row.label for row in (*listing.entries.values(), *listing.missing)}
    named = {name for name in given if name and files.integer(name) is None}
    found = folders.known_classes(
        listing.entries, known or ClassList("the labels", sorted({*names, *named}), [])
    )
    # In a store that its folders labelled, a new folder is still a class.
    if not (known or named or state.class_numbers or (names and state.files)):
        labels = {key: video.label for key, video in {**kept, **videos}.items()}
        integers = {key: label for key, label in labels.items() if isinstance(label, int)}
        found = folders.new_classes(listing.entries, integers) | found
    return videos | {key: videos[key]._replace(label=found.get(key), row=None) for key in blank}


def _number(
    labelled: Mapping[str, VideoLabels],
    missing: Sequence[Entry],
    folders: Folders,
    known: ClassList | None,
    classes: list[str],
    state: Labelling,
) -> tuple[list[str], dict[str, int], Labelling]:
    integers = [key for key, video in labelled.items() if isinstance(video.label, int)]
    if known is None and integers and state.class_numbers:
        known = ClassList("the store's --classes", classes, state.class_numbers)
    keys, labels = list(labelled), [video.label for video in labelled.values()]

    def place(at: int) -> str:
        return str(labelled[keys[at]].row or f"Video {keys[at]!r}")

    classes, numbers = class_lists.number_labels(
        labels,
        place,
        known=known,
        kept=classes,
        absent={row.label for row in missing if row.label},
        from_table={video.label for video in labelled.values() if video.row},
    )
    of = {key: number for key, number in zip(keys, numbers) if number is not None}
    if known is None:
        return classes, of, replace(state, numbered=bool(integers))
    # Labels that count from 1, beside a list that counts from 0, would all be wrong.
    own = {key: known.by_name(str(folders.of(key).label)) for key in integers}
    shifts = {key: of[key] - number for key, number in own.items() if number is not None}
    if set(shifts.values()) in ({1}, {-1}):
        key = next(iter(shifts))
        raise InputError(
            f"{place(keys.index(key))} comes out as {classes[of[key]]!r}, and every label is one "
            f"off from its folder. Number the lines of {known.place} as the labels do."
        )
    return classes, of, replace(state, class_numbers=known.numbers, numbered=False)


def _class_name_warnings(listing: ListedVideos, classes: list[str]) -> list[str]:
    """Warnings of labels that are no integers, and none of the store's `classes`."""
    labels = [row.label for row in (*listing.entries.values(), *listing.missing) if row.label]
    stored = set(classes)
    names = [n for n in dict.fromkeys(labels) if n not in stored and files.integer(n) is None]
    return class_lists.doubts(names, len(labels), "--classes")
