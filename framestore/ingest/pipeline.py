"""The stages of one build, in order. A first build, a resume, an append and a repair differ only
in which videos they find already done."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import pyarrow as pa

from framestore.common import progress, text
from framestore.common.text import Problem, problem_lines
from framestore.errors import BuildError, warn_at_caller
from framestore.format.index import Row, not_removed, totals
from framestore.ingest import deriving, estimate, labelling, packing, resume, tasks
from framestore.ingest.options import BuildOptions
from framestore.ingest.plan import BuildPlan, State
from framestore.ingest.report import BuildReport
from framestore.ingest.transaction import Transaction
from framestore.ingest.workers import BuildPool, start_workers
from framestore.ingest.workspace import Workspace
from framestore.labels.assign import Labels
from framestore.sources import origins
from framestore.sources.found import Found, Origin, Wanted

_MOST_THREADS = 16
_NO_SOUND = (
    "SOURCE gives no sound, like a store that was built without --audio, so its videos are silent "
    "here, and stay so in later builds. For their sound, build a new store from the video files."
)


def run(typed: BuildOptions, origin: Origin, workspace: Workspace, report: BuildReport) -> None:
    """Bring the store up to date, and fill in `report`."""
    options = resume.continue_from(typed, workspace)
    prefix, is_kept = options.prefix or "", not options.overwrite
    held = (key.removeprefix(prefix) for key in (workspace.all_keys() if is_kept else ()))
    origin = origins.recognised(origin, bool(options.include or options.images), held)
    transaction, quiet = Transaction(workspace), options.quiet
    transaction.configure(options, origin.settings)
    settings = transaction.settings
    finished = workspace.finished.get(settings, [])
    workspace.record(options, workspace.journal.to_decode)
    with ExitStack() as stack:
        with workspace.forgotten_if_refused():
            wanted = Wanted(
                options.include,
                options.exclude,
                options.images,
                settings.suffixes,
                settings.camera_names,
            )
            found = origin.find(wanted).under(prefix)
            tools = set(filter(None, (source.tools() for source in found.sources.values())))
            paths = workspace.paths(options.source)
            workers = stack.enter_context(start_workers(options, paths, tools))

            plan = BuildPlan(found, transaction, finished, workers, quiet)
            if options.repair:
                plan.find_damage()
            resume.protect(finished, plan, options, workspace)
            labels = labelling.label_stored(options, plan, transaction, found)
            plan.examine(plan.videos)
            if found.vet:
                found.vet(plan.fingerprints())
            jobs = plan.jobs()
            _check_problems(plan, transaction, found, options)
            if jobs and found.inherited and settings.audio and not origin.settings.audio:
                warn_at_caller(_NO_SOUND)
            if jobs:
                report.estimated_bytes, report.free_bytes = estimate.fit(jobs, settings, workers)
                total = totals(transaction.table).bytes + report.estimated_bytes
                if settings.codec == "raw" and total > estimate.memory():
                    report.other_codecs = estimate.other_codecs(jobs, total, workers)
            if jobs and workers.share_memory and not options.dry_run:
                tasks.preflight(paths, tools)  # Other workers were checked as they started.

        if options.dry_run:
            plan.take_results(estimate.rows(jobs, report.estimated_bytes), [])
        else:
            resume.drop_unused(plan, workspace, quiet)
        if plan.jobs():
            progress.say(quiet, estimate.line(jobs, report.estimated_bytes, report.free_bytes))
            progress.say(quiet, *report.memory_note())
            shards = packing.pack(jobs, settings, transaction.shard_size, workspace.build_id)
            workspace.record(options, [job.key for job in jobs])
            plan.take_results(*_decode(shards, workers, quiet))
            workspace.record(options, ())  # --strict may now ask for some to be removed.
    if not options.dry_run:
        with workspace.forgotten_if_refused():
            _check_problems(plan, transaction, found, options)

    labelling.add_decoded(plan, transaction, found, labels)
    transaction.inherit_failures(found.failed_earlier)
    transaction.set_failures(plan.failures(), tried=plan.videos)
    transaction.commit(quiet)
    if not options.dry_run:
        deriving.refresh(workspace, transaction.table, found.derive, prefix)
    report.decoded = sum(plan.videos[job.key].state is State.DECODED for job in jobs)
    _describe(report, plan, transaction, found, labels)
    progress.say(quiet, *problem_lines(report.failed, report.warnings))
    unrepaired = sorted(key for key, video in plan.in_state(State.FAILED).items() if video.damaged)
    if unrepaired and not options.dry_run:
        raise BuildError(
            f"{text.count(len(unrepaired), 'damaged video')} could not be repaired: "
            f"{text.some(map(repr, unrepaired))}.\nPut the sources back, and --repair again."
        )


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


def _video_warnings(plan: BuildPlan, table: pa.Table, found: Found) -> list[Problem]:
    """Of the stored videos, the decoded ones, and the parts of SOURCE that are listed in part."""
    warned = table.select(["key", "warning"]).filter(table["warning"].is_valid()).to_pylist()
    reasons = found.warnings | {row["key"]: row["warning"] for row in [*warned, *plan.rows()]}
    return [Problem(key=key, reason=reason) for key, reason in reasons.items() if reason]


def _check_problems(
    plan: BuildPlan, transaction: Transaction, found: Found, options: BuildOptions
) -> None:
    """Refuse to go on if the problems so far decide the build."""
    failed, warned = plan.failures(), []
    has_jobs = bool(plan.in_state(State.TO_DECODE))
    if not has_jobs:  # Until then, a video with a warning may be about to be decoded again.
        warned = [
            problem
            for problem in _video_warnings(plan, transaction.table, found)
            if problem["key"] in plan.videos or problem["key"] in found.warnings
        ]
    if not (len(transaction.table) or plan.rows() or has_jobs):
        what, fix = "No video could be stored", "Check SOURCE."
    elif options.strict and (failed or warned):
        what = "--strict stopped the build"
        fix = "Mend or remove it, or build without --strict; finished shards are kept."
    else:
        return
    problems, more = failed + warned, ""
    if len(problems) > 1:
        progress.say(options.quiet, *problem_lines(failed, warned))
        more = f" (and {len(problems) - 1:,} more)"
    first = f": {problems[0]['key']!r}: {problems[0]['reason']}" if problems else ""
    raise BuildError(f"{what}{text.printable(first)}{more}.\n{fix}")


def _describe(
    report: BuildReport, plan: BuildPlan, transaction: Transaction, found: Found, labels: Labels
) -> None:
    table, decoded = not_removed(transaction.table), plan.in_state(State.DECODED)
    sums = totals(table)
    report.videos, report.frames, report.bytes = len(table), sums.frames, sums.bytes
    report.sizes, report.rates = sums.sizes, sums.rates
    report.replaced = sorted(key for key, v in decoded.items() if v.stored and not v.damaged)
    report.classes, report.unlabelled = transaction.classes, table["label"].null_count
    report.unlisted = len(labels.unlisted.difference(transaction.removed_keys()))
    report.rows_without_video, report.removed = labels.rows_without_video, len(plan.removed)
    report.passed_over, report.missing_sidecars = found.passed_over, found.missing_sidecars
    report.failed, report.warnings = plan.failures(), _video_warnings(plan, table, found)
