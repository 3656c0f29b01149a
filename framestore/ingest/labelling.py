"""A build's labels, splits and meta: from a source store, sidecars, label files and folders."""

from collections.abc import Collection, Mapping
from copy import copy

import pyarrow as pa

from framestore.common import progress
from framestore.errors import warn_at_caller
from framestore.format import index
from framestore.format.index import Row
from framestore.ingest.options import BuildOptions
from framestore.ingest.plan import BuildPlan
from framestore.ingest.transaction import Differences, Transaction
from framestore.labels import members
from framestore.labels.assign import InheritedLabels, Labelling, Labels, assign
from framestore.labels.files import VideoLabels
from framestore.labels.members import Members
from framestore.sources.found import Found

_COLUMNS = ("key", "label", "split", "meta")


def add_inherited(
    options: BuildOptions, plan: BuildPlan, transaction: Transaction, found: Found
) -> set[str]:
    """Give stored videos the values that they lack. Returns the keys for which SOURCE differs."""
    if (inherited := found.inherited) is None:
        return set()
    theirs = inherited.labelling
    if found.whole_store and not transaction.before:  # So that it treats new videos alike.
        transaction.labelling = Labelling(theirs.files, theirs.only_listed)
    keys = [key for key in inherited.videos if key in plan.videos and plan.is_stored(key)]
    keys = [key for key in keys if key not in plan.removed]
    differing = set[str]()
    if not (options.labels and transaction.before):
        transaction.classes, transaction.labelling = inherited.joined(
            transaction.classes, transaction.labelling, options.prefix or ""
        )
        numbers = {name: number for number, name in enumerate(transaction.classes)}
        offered = _table(_inherited(inherited, keys, numbers)).drop_columns("meta")
        # Where the store has had label files of its own, they say which videos have no label.
        adds = options.replace or transaction.labelling.files in (None, theirs.files)
        differing = transaction.add_columns(offered, adds, options.replace)
    metas = pa.chunked_array([[inherited.videos[key].meta for key in keys]], pa.string())
    offered_meta = dict(zip(keys, members.decode_all(metas)))
    of_meta = transaction.add_members(offered_meta, options.replace, inherited.digests)
    return differing | of_meta.differing


def add_sidecars(plan: BuildPlan, transaction: Transaction, replace: bool) -> Differences:
    """Those of stored videos. One that is stored again takes its own only once that has worked."""
    stay: dict[str, Members] = {}
    again: dict[str, Members] = {}
    for key, meta in plan.sidecars.items():
        if plan.is_stored(key):
            (again if key in plan.jobs or key in plan.decoded else stay)[key] = meta
    now = transaction.add_members(stay, replace)
    later = copy(transaction).add_members(again, replace)
    return Differences(now.differing | later.differing, now.changed | later.changed)


def work_out(
    options: BuildOptions, plan: BuildPlan, transaction: Transaction, found: Found
) -> Labels:
    """It comes before probing, so that a bad label file is refused at once."""
    columns = (transaction.table[name].to_pylist() for name in _COLUMNS)
    stored = {
        key: VideoLabels(None if label is None else transaction.classes[label], split, meta)
        for key, label, split, meta in zip(*columns)
    }
    labels = assign(
        list(stored | plan.videos),
        options,
        stored,
        transaction.classes,
        transaction.labelling,
        empty_folders=found.empty_folders,
        found=found.sources,
        failed=[problem["key"] for problem in transaction.failures],
        inherited=found.inherited,
    )
    progress.say(options.quiet, *(f"note: {note}" for note in labels.notes))
    for warning in labels.warnings:
        warn_at_caller(warning)
    return labels


def put_labelled(
    rows: list[Row],
    labels: Labels,
    plan: BuildPlan,
    transaction: Transaction,
    found: Found,
    replace: bool,
) -> None:
    """Put decoded videos into the draft, and give all videos their labels."""
    new = [row["key"] for row in rows if row["key"] in plan.videos]
    new = [key for key in new if not plan.is_stored(key)]
    own = _inherited(found.inherited, new, labels.renumbered) if found.inherited else {}
    transaction.renumber(labels.classes, labels.renumbered)
    transaction.labelling = labels.labelling
    transaction.put(index.to_table([row | own.get(row["key"], {}) for row in rows]))
    sidecars = {key: plan.sidecars[key] for row in rows if (key := row["key"]) in plan.sidecars}
    transaction.add_members(sidecars, replace)

    stored = set(transaction.table["key"].to_pylist())
    labelled = _table({key: row for key, row in labels.by_key.items() if key in stored})
    transaction.set_columns(labelled.drop_columns("meta"))
    listed = labelled.filter(labelled["meta"].is_valid())
    ids, metas = transaction.ids(listed["key"]), members.decode_all(listed["meta"])
    of_sidecars = members.decode_all(transaction.table["sidecar_digests"].take(ids))
    for meta, owned in zip(metas, of_sidecars):
        meta |= {name: members.UNSET for name in owned if name in meta}  # A sidecar's member wins.
    names = dict.fromkeys(name for meta in metas for name in meta)
    columns = {name: [meta.get(name, members.UNSET) for meta in metas] for name in names}
    transaction.set_members(ids, columns)


def _table(rows: Mapping[str, Row]) -> pa.Table:
    schema = pa.schema(map(index.SCHEMA.field, _COLUMNS))
    return pa.Table.from_pylist([row | {"key": key} for key, row in rows.items()], schema)


def _inherited(
    inherited: InheritedLabels, keys: Collection[str], numbers: Mapping[str, int]
) -> dict[str, Row]:
    """What these videos have in the store that they come from."""
    return {
        key: {
            "label": numbers.get(str(own.label)) if own.label else None,
            "split": own.split,
            "meta": own.meta,
        }
        for key in keys
        if (own := inherited.videos.get(key))
    }
