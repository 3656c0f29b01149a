"""Labelling a build's videos, which also decides which of them are stored."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa

from framestore.common import progress, text
from framestore.errors import InputError, warn_at_caller
from framestore.format import index
from framestore.format.index import Row
from framestore.ingest.options import BuildOptions
from framestore.ingest.plan import BuildPlan, State
from framestore.ingest.tasks import Health
from framestore.ingest.transaction import Transaction
from framestore.labels.assign import LabelOptions, Labels, assign
from framestore.labels.files import VideoLabels, expand
from framestore.sources.found import Found

Copies = tuple[str, ...]  # The keys of one clip, sorted.
_COLUMNS = ("key", "label", "split", "meta")


def label_stored(
    options: BuildOptions, plan: BuildPlan, transaction: Transaction, found: Found
) -> Labels:
    """Work out all labels, and give the stored videos theirs.

    It comes before probing, so that a bad label file is refused at once.
    """
    if found.inherited and not (options.labels and transaction.before):
        transaction.classes, transaction.labelling = found.inherited.joined(
            transaction.classes, transaction.labelling, options.prefix or ""
        )
        if not transaction.labelling.files:  # With label files of its own, it stops following.
            numbers = {name: number for number, name in enumerate(transaction.classes)}
            keys = [key for key, video in plan.videos.items() if video.stored]
            transaction.follow_copy(_table(_copied(found, keys, numbers)))

    stored = _stored_labels(transaction)
    labels = _assign(options, plan, transaction, stored, found)
    transaction.renumber(labels.classes, labels.renumbered)
    transaction.labelling = labels.labelling
    transaction.relabel(_table({key: row for key, row in labels.of.items() if key in stored}))
    plan.leave_out(labels.spare)
    if labels.labelling.only_listed:
        plan.leave_out(labels.unlisted - stored.keys())
    if options.labels:
        _refuse_wipe(stored, labels, plan, transaction)
    progress.say(options.quiet, *(f"note: {note}" for note in labels.notes))
    for warning in labels.warnings:
        warn_at_caller(warning)
    return labels


def add_decoded(plan: BuildPlan, transaction: Transaction, found: Found, labels: Labels) -> None:
    """Put the decoded videos into the draft with their labels, and then what sidecars say."""
    new = [key for key, video in plan.in_state(State.DECODED).items() if not video.stored]
    copied = _copied(found, new, labels.renumbered)
    transaction.put(index.to_table([row | copied.get(row["key"], {}) for row in plan.rows()]))
    transaction.relabel(_table({key: labels.of[key] for key in new if key in labels.of}))
    sidecars = {
        key: video.sidecar_meta
        for key, video in plan.videos.items()
        if video.sidecar_meta is not None and (video.stored or video.row)
    }
    transaction.set_sidecars(sidecars, transaction.settings.suffixes)


def _table(rows: Mapping[str, Row]) -> pa.Table:
    schema = pa.schema(map(index.SCHEMA.field, _COLUMNS))
    return pa.Table.from_pylist([row | {"key": key} for key, row in rows.items()], schema)


def _copied(found: Found, keys: Collection[str], numbers: Mapping[str, int]) -> dict[str, Row]:
    """What these videos have in the store that they come from, if they do."""
    theirs = found.inherited.videos if found.inherited else {}
    return {
        key: {
            "label": numbers.get(str(own.label)) if own.label else None,
            "split": own.split,
            "meta": own.meta,
        }
        for key in keys
        if (own := theirs.get(key))
    }


def _stored_labels(transaction: Transaction) -> dict[str, VideoLabels]:
    columns = (transaction.table[name].to_pylist() for name in _COLUMNS)
    return {
        key: VideoLabels(None if label is None else transaction.classes[label], split, meta)
        for key, label, split, meta in zip(*columns)
    }


def _assign(
    options: BuildOptions,
    plan: BuildPlan,
    transaction: Transaction,
    stored: dict[str, VideoLabels],
    found: Found,
) -> Labels:
    chosen: dict[Copies, str] = {}
    assigned = partial(
        assign,
        list(stored | plan.sources()),
        LabelOptions(
            files=expand(options.labels),
            added=expand(options.add_labels),
            class_file=None if options.classes is None else Path(options.classes),
            only_listed=options.only_listed,
            video_column=options.video_column,
            label_column=options.label_column,
            prefix=options.prefix or "",
            images=bool(options.images),
        ),
        stored,
        transaction.classes,
        transaction.labelling,
        best_copy=lambda keys: chosen.setdefault(tuple(sorted(keys)), min(keys)),
        empty_folders=found.empty_folders,
        found=found.sources,
        carried=found.inherited,
    )
    # The first pass learns which clips have copies, so that the workers can try all at once.
    labels = assigned()
    best = _best_copies(list(chosen), plan)
    if best != chosen:
        chosen |= best
        labels = assigned()
    return labels


def _refuse_wipe(
    stored: Mapping[str, VideoLabels], labels: Labels, plan: BuildPlan, transaction: Transaction
) -> None:
    """A label file that comes with new videos, and lists no stored one, was meant to add."""
    labelled = {key for key, own in stored.items() if own.label is not None}
    if not labelled and labels.unlisted >= stored.keys():
        labelled = set().union(*transaction.losses().values())
    if labelled and labelled <= labels.unlisted and _adds_videos(plan, transaction):
        raise InputError(
            f"--labels replaces all labels, splits and meta, and lists none of the store's "
            f"{text.count(len(labelled), 'labelled video')}.\nUse --add-labels to keep theirs, or "
            "pass the earlier label files too."
        )


def _adds_videos(plan: BuildPlan, transaction: Transaction) -> bool:
    """Only those that failed in the last build are doubted, and tried."""
    new = {key: video for key, video in plan.videos.items() if video.source and not video.stored}
    if new.keys() - {problem["key"] for problem in transaction.failures}:
        return True
    plan.examine(new)
    if any(video.row for video in new.values()):
        return True
    plan.try_until_whole([list(new)])
    return any(video.health is not Health.UNREADABLE for video in new.values())


def _best_copies(clips: list[Copies], plan: BuildPlan) -> dict[Copies, str]:
    """The healthiest copy of each clip; of equals, one that is finished, or else the first."""

    def is_unsure(copies: Copies) -> bool:
        """Most broken copies fail their probe, which leaves nothing to choose by decoding."""
        found = [plan.videos[key].health for key in copies]
        return Health.WHOLE not in found and len(found) - found.count(Health.UNREADABLE) > 1

    def rank(key: str) -> tuple[Health, bool]:
        return plan.videos[key].health, plan.videos[key].row is None

    plan.examine(key for copies in clips for key in copies)
    plan.try_until_whole(copies for copies in clips if is_unsure(copies))
    return {copies: min(copies, key=rank) for copies in clips}
