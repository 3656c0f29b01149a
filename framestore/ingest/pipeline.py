"""The stages of one build, in order. A first build, a resume, an append and a repair differ only
in which videos they find already done."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy

import pyarrow as pa

from framestore.common import progress, text
from framestore.common.text import Problem, problem_lines
from framestore.errors import BuildError, warn_at_caller
from framestore.format.index import Row, not_removed, removed_row, totals
from framestore.ingest import estimate, labelling, packing, refusals, tasks
from framestore.ingest.lerobot_meta import write_lerobot_meta
from framestore.ingest.options import BuildOptions
from framestore.ingest.plan import BuildPlan
from framestore.ingest.report import BuildReport
from framestore.ingest.transaction import Transaction
from framestore.ingest.workers import BuildPool, start_workers
from framestore.ingest.workspace import Workspace
from framestore.labels.assign import Labels
from framestore.sources import origins
from framestore.sources.found import Found, Origin, Wanted, WholeStore

_MOST_THREADS = 16
_NO_SOUND = (
    "SOURCE gives no sound, like a store that was built without --audio, so its videos are silent "
    "here, and stay so in later builds. For their sound, build a new store from the video files."
)


def run(typed: BuildOptions, origin: Origin, workspace: Workspace, report: BuildReport) -> None:
    """Bring the store up to date, and fill in `report`."""
    options = workspace.resumed(typed)
    prefix, quiet = options.prefix or "", options.quiet
    if options != typed:
        progress.say(quiet, f"note: Going on as: {options.line(workspace.root)}")
    held = (key.removeprefix(prefix) for key in (() if options.overwrite else workspace.all_keys()))
    origin = origins.recognised(origin, bool(options.include or options.images), held)
    transaction = Transaction(workspace)
    transaction.configure(options, origin.settings)
    settings = transaction.settings
    workspace.record(options, workspace.journal.to_decode)
    with ExitStack() as stack:
        with workspace.restore_journal_on_error():
            wanted = Wanted(
                options.include,
                options.exclude,
                options.images,
                settings.suffixes,
                settings.camera_names,
                transaction.camera_order(),
            )
            found = origin.find(wanted).under(prefix)
            tools = set(filter(None, (source.tools() for source in found.sources.values())))
            paths = workspace.paths(options.source)
            workers = stack.enter_context(start_workers(options, paths, tools))

            plan, labels = _plan(options, found, transaction, workspace, workers)
            jobs = plan.sorted_jobs()
            if jobs and found.inherited and settings.audio and not origin.settings.audio:
                warn_at_caller(_NO_SOUND)
            if jobs:
                estimate.describe(report, jobs, transaction, workers)
            if jobs and workers.share_memory and not options.dry_run:
                tasks.preflight(paths, tools)  # Other workers were checked as they started.

        if options.dry_run:
            plan.take_results(estimate.rows(jobs, report.estimated_bytes), [])
        else:
            _drop_unused(plan, workspace, quiet)
        if plan.jobs:
            progress.say(quiet, estimate.line(jobs, report), *report.memory_note())
            shards = packing.pack(jobs, settings, transaction.shard_size, workspace.build_id)
            workspace.record(options, [job.key for job in jobs])
            plan.take_results(*_decode(shards, workers, quiet))
            workspace.record(options, ())  # --strict may now ask for some to be removed.
    if not options.dry_run:
        with workspace.restore_journal_on_error():
            refusals.check_problems(plan, transaction, options)

    _fill(transaction, plan, labels, found, options.replace)
    transaction.commit(quiet)
    if not options.dry_run:
        write_lerobot_meta(workspace, transaction.table, found.lerobot_meta, prefix)

    report.decoded = sum(job.key in plan.decoded for job in jobs)
    if options.replace:
        report.replaced = sorted((plan.changed | plan.differing) - plan.failed.keys())
    else:
        report.differing = sorted(plan.differing)
    _describe(report, plan, transaction, found, labels)
    progress.say(quiet, *problem_lines(report.failed, report.warnings))
    unrepaired = sorted(plan.damaged & plan.failed.keys())
    if unrepaired and not options.dry_run:
        raise BuildError(
            f"{text.count(len(unrepaired), 'damaged video')} could not be repaired: "
            f"{text.some(map(repr, unrepaired))}.\nPut the sources back, and --repair again."
        )


def _plan(
    options: BuildOptions,
    found: Found,
    transaction: Transaction,
    workspace: Workspace,
    workers: BuildPool,
) -> tuple[BuildPlan, Labels]:
    """Label the videos and probe them. If the build is to be refused, it is now."""
    finished = workspace.finished.get(transaction.settings, [])
    plan = BuildPlan(found, transaction, finished)
    if options.repair:
        plan.find_damage(workers.count, options.quiet)

    plan.differing = labelling.add_inherited(options, plan, transaction, found)
    labels = labelling.work_out(options, plan, transaction, found)
    present = set(plan.videos)
    plan.leave_out(labels.spare)
    if labels.labelling.only_listed:
        plan.leave_out(labels.unlisted.difference(transaction.table["key"].to_pylist()))

    plan.examine(workers, options.replace, options.quiet)
    for copies in labels.duplicate_keys:
        plan.keep_one(copies)
    of_sidecars = labelling.add_sidecars(plan, transaction, options.replace)
    plan.differing |= of_sidecars.differing

    refusals.check_resume(finished, present, plan, options, workspace)
    refusals.check_only_adds(of_sidecars.changed, plan, transaction, found, options)
    refusals.check_cameras_stay(plan.sorted_jobs(), options, transaction.settings)
    if options.labels:
        refusals.check_labels_stay(labels, plan, transaction)
    if options.labels or options.add_labels:  # On a copy, since a column's type may be refused.
        rows = plan.rows() + estimate.rows(plan.sorted_jobs(), 0)
        labelling.put_labelled(rows, labels, plan, copy(transaction), found, options.replace)
    refusals.check_problems(plan, transaction, options)
    return plan, labels


def _drop_unused(plan: BuildPlan, workspace: Workspace, quiet: bool) -> None:
    """Delete the unfinished shards that hold nothing for this build."""
    rows = [row for rows in workspace.finished.values() for row in rows]
    if dropped := sorted({row["key"] for row in rows} - plan.decoded.keys()):
        progress.say(
            quiet,
            f"note: Dropping {text.count(len(dropped), 'video')} that the unfinished build had "
            f"decoded, as the files or the options have changed: {text.some(dropped, 3)}",
        )
    workspace.begin(keep={row["shard"] for row in plan.decoded.values()})


def _fill(
    transaction: Transaction, plan: BuildPlan, labels: Labels, found: Found, replace: bool
) -> None:
    """Put all that the build has learnt into the draft."""
    rows, whole = plan.rows(), found.whole_store
    if whole:
        rows = _with_removed(rows, whole, transaction.table, labels.classes)
    labelling.put_labelled(rows, labels, plan, transaction, found, replace)
    if (
        whole
        and whole.keys == transaction.table["key"].to_pylist()
        and transaction.commits == whole.commits[: len(transaction.commits)]
    ):
        transaction.commits = whole.commits
    if plan.touched:
        transaction.set_columns(pa.Table.from_pylist(plan.touched))
    transaction.inherit_failures(found.failed_earlier)
    transaction.set_failures(plan.failures(), tried=[*plan.videos, *plan.failed])


def _with_removed(
    rows: list[Row], whole: WholeStore, table: pa.Table, classes: list[str]
) -> list[Row]:
    """A copy's new rows, with the removed videos that `table` lacks, in the source's order."""
    stored = set(table["key"].to_pylist())
    like = rows or table[:1].to_pylist()
    numbers = {name: number for number, name in enumerate(classes)}
    removed = [
        removed_row(row, like[0]) | {"label": numbers.get(row["label"])}
        for row in whole.removed
        if row["key"] not in stored
    ]
    ids = {key: number for number, key in enumerate(whole.keys)}
    return sorted(rows + removed, key=lambda row: ids.get(row["key"], 0))


def _decode(
    shards: Sequence[packing.ShardTask], workers: BuildPool, quiet: bool
) -> tuple[list[Row], list[Problem]]:
    """The rows of the videos that were stored, and why the others were not."""
    shards = sorted(shards, key=lambda task: -task.work)  # So that no long one runs alone.
    total, rows, failures = sum(task.work for task in shards), [], []

    def threads(task: packing.ShardTask) -> int:
        """One decoder a core is the most efficient, unless one task is much of the whole."""
        return min(math.ceil(workers.count * task.work / total), _MOST_THREADS)

    with progress.bar("Decoding", sum(task.frames for task in shards), quiet) as advance:
        live = advance if workers.share_memory else None
        calls = ((task, threads(task), workers.decode_slots, live) for task in shards)
        for number, contents in workers.map(tasks.write_shard, calls):
            rows += contents["rows"]
            failures += contents["failures"]
            if not live:
                advance(shards[number].frames)
    return rows, failures


def _describe(
    report: BuildReport, plan: BuildPlan, transaction: Transaction, found: Found, labels: Labels
) -> None:
    table = not_removed(transaction.table)
    sums = totals(table)
    report.videos, report.frames, report.bytes = len(table), sums.frames, sums.bytes
    report.sizes, report.rates = sums.sizes, sums.rates
    report.classes, report.unlabelled = transaction.classes, table["label"].null_count
    report.unlisted = len(labels.unlisted.difference(transaction.removed_keys()))
    report.rows_without_video, report.removed = labels.rows_without_video, len(plan.removed)
    report.passed_over, report.missing_sidecars = found.passed_over, found.missing_sidecars
    report.failed, report.warnings = plan.failures(), plan.warnings(table)
