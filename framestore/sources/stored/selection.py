"""The videos of a FrameStore as sources, with their labels."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from framestore.common.names import extension
from framestore.common.text import quoted
from framestore.errors import InputError, OptionError
from framestore.format import layout
from framestore.format.index import FULL_SCHEMA, NO_LABEL
from framestore.format.manifest import Settings
from framestore.format.shard import DamageError
from framestore.labels.assign import InheritedLabels, Labelling
from framestore.labels.classes import MAX_LABEL
from framestore.labels.files import VideoLabels
from framestore.sources.found import Found, LeRobotMetaError, Wanted, WholeStore
from framestore.sources.globs import Globs
from framestore.sources.stored.original import Original, reason
from framestore.sources.stored.video import StoredVideo
from framestore.storage.storage import exists
from framestore.store import timing
from framestore.store.framestore import FrameStore
from framestore.store.video import Video


class Stored:
    def __init__(self, store: FrameStore) -> None:
        self._store, self._snapshot = store, store.selection.snapshot
        self.name = self._snapshot.storage.describe()
        self.settings: Settings = self._snapshot.manifest.settings
        first = store.selection.camera
        if first and self.settings.cameras:
            names = sorted(store.selection.camera_names(), key=lambda name: name != first)
            self.settings = replace(self.settings, cameras=",".join(names))

    def find(self, wanted: Wanted) -> Found:
        selection, index = self._store.selection, self._snapshot.index
        if wanted.images:
            raise OptionError(f"SOURCE {quoted(self.name)} is a store. Leave --images out.")
        if selection.label_lists is not None:
            raise InputError(
                "This selection has lists as labels, and a store keeps one label for a video. "
                "Annotate with no label=, which keeps the lists as meta, or annotate the new store."
            )
        classes, labelling = self._classes()
        ids = np.unique(selection.ids)
        originals = {
            number: Original(self._snapshot.storage, self.settings, row)
            for number, row in zip(
                ids.tolist(), index.all_columns.select(FULL_SCHEMA.names).take(ids).to_pylist()
            )
        }
        found, globs = Found(), Globs(wanted.include, wanted.exclude)
        labels: dict[str, VideoLabels] = {}
        digests: dict[str, str] = {}
        for position, video in enumerate(self._store):
            first, key = selection.first.item(position), video.key
            if not globs.takes(key, {extension(key)}):
                continue
            frames = range(first, first + len(video))
            if len(frames) != index.frames[video.id]:
                key += f"#{frames.start}-{frames.stop}"
            if key in labels:
                raise InputError(
                    f"This selection has {key!r} more than once, and a store has each key once. "
                    "Select each video or segment once; annotate can repeat them in the new store."
                )
            labels[key] = _labels_of(video, classes)
            digests[key] = originals[video.id].row["sidecar_digests"] or "{}"
            try:
                samples = (
                    timing.sound_range(selection, position) if self.settings.audio else range(0)
                )
                found.sources[key] = StoredVideo(
                    originals[video.id], frames, samples, selection.camera, wanted.camera_order
                )
            except DamageError as error:
                found.failed[key] = reason(error)
        if not labels:
            raise InputError(
                f"There is no video to take from {quoted(self.name)}. Check the selection; "
                "--include and --exclude must match the whole key, as 'train/*' does."
            )
        found.inherited = InheritedLabels(labels, classes, labelling, digests)
        found.failed_earlier, found.lerobot_meta = self._snapshot.failures, self._no_meta
        keys = index.keys.to_pylist()
        if list(labels) == [key for key, removed in zip(keys, index.removed) if not removed]:
            removed = index.all_columns.filter(index.removed).to_pylist()
            names = dict(enumerate(self._snapshot.manifest.classes))
            removed = [row | {"label": names.get(row["label"])} for row in removed]
            found.whole_store = WholeStore(keys, removed, index.commits)
        return found

    def _no_meta(self, store: Path, prefix: str) -> dict[str, bytes]:
        with suppress(OSError):  # Some servers refuse to say whether they have a file.
            if exists(self._snapshot.storage, layout.META_STAMP):
                raise LeRobotMetaError(
                    "a copy leaves it out. If the copy has whole episodes of one set, with all "
                    "their cameras, a build from that set adds it."
                )
        return {}

    def _classes(self) -> tuple[list[str], Labelling]:
        manifest, classes = self._snapshot.manifest, self._store.classes
        labelling, labels = (
            Labelling.from_manifest(manifest.labelling),
            self._store.selection.labels,
        )
        numbers = labels[labels != NO_LABEL]
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < MAX_LABEL:
            raise InputError(f"A label must be from 0 to {MAX_LABEL - 1:,}. Number them so.")
        if (most := int(numbers.max(initial=-1))) >= len(classes):  # Segments' own classes.
            classes = [str(n) for n in range(most + 1)]
        if classes != manifest.classes:
            numbered = bool(classes) and classes == [str(n) for n in range(len(classes))]
            labelling = replace(labelling, numbered=numbered, class_numbers=None)
        return classes, labelling


def _labels_of(video: Video, classes: list[str]) -> VideoLabels:
    label = None if video.label is None else classes[video.label]
    meta = video.meta
    return VideoLabels(label, video.split, json.dumps(meta, default=str) if meta else None)
