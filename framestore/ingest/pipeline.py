"""The stages of one build, in order. A first build, a resume, an append and a repair differ only
in which videos they find already done."""

import warnings
from contextlib import ExitStack
from dataclasses import asdict

from framestore.common import progress, text
from framestore.common.text import problem_lines
from framestore.errors import BuildError, FrameStoreWarning
from framestore.format.manifest import Manifest
from framestore.ingest import estimate, resume
from framestore.ingest.commit import commit
from framestore.ingest.decoding import decode
from framestore.ingest.inventory import Inventory
from framestore.ingest.labelling import label
from framestore.ingest.options import SHARD_SIZE, Command, suffixes
from framestore.ingest.packing import pack
from framestore.ingest.report import BuildReport, describe
from framestore.ingest.tasks import preflight
from framestore.ingest.workers import Crew
from framestore.ingest.workspace import Workspace
from framestore.sources.found import Origin, Wanted

_NO_SOUND = (
    "SOURCE was built without --audio, so its videos are silent here, and stay so in later builds. "
    "For their sound, build a new store from the video files."
)


def run(
    typed: Command,
    origin: Origin,
    workspace: Workspace,
    crew: Crew,
    report: BuildReport,
    *,
    strict: bool,
    quiet: bool,
) -> None:
    """Bring the store up to date, and fill in `report`."""
    command, settings, finished = resume.take_up(typed, origin.settings, workspace, quiet)
    before = None if command.overwrite else workspace.committed
    shard_size = command.shard_size or (before.manifest.shard_size if before else SHARD_SIZE)
    workspace.record(command, workspace.journal.to_decode)
    with ExitStack() as stack:
        with workspace.forgotten_if_refused():
            beside = suffixes(settings.sidecars)
            wanted = Wanted(command.include, command.exclude, command.images, beside)
            found = origin.find(wanted).under(command.prefix or "")
            tools = set(filter(None, (source.tools() for source in found.sources.values())))
            workers = stack.enter_context(crew.start(workspace.site(command.source), tools))

            videos = Inventory(found, before, finished, settings, workers, quiet)
            if command.repair:
                videos.find_damage()
            resume.protect(finished, videos, command, workspace)
            labels = label(command, videos, before, found, workers, quiet)
            videos.examine(videos.sources)
            labels = labels.with_sidecars(videos.meta)
            _judge(videos, strict, quiet)
            if videos.jobs and found.carried and settings.audio and not origin.settings.audio:
                warnings.warn(_NO_SOUND, FrameStoreWarning, stacklevel=3)  # At the call of `build`.

            report.passed_over, report.missing_sidecars = found.passed_over, found.missing_sidecars
            if jobs := list(videos.jobs.values()):
                report.estimated_bytes, report.free_bytes = estimate.fit(jobs, settings, workers)
            if report.dry_run:
                videos.settle(estimate.rows(jobs, report.estimated_bytes), [])
                describe(report, videos.table(labels.of), videos, labels, quiet)
                return
            if jobs and workers.share_memory:  # Other workers were checked as they started.
                preflight(workers.site, tools)

        resume.drop_unused(videos, workspace, quiet)
        if jobs:
            progress.say(quiet, estimate.line(jobs, report.estimated_bytes, report.free_bytes))
            tasks = pack(jobs, settings, shard_size, workspace.build_id)
            workspace.record(command, list(videos.jobs))
            videos.settle(*decode(tasks, workers, quiet))
            workspace.record(command, ())  # --strict may now ask for some to be removed.
    with workspace.forgotten_if_refused():
        _judge(videos, strict, quiet)

    labelling, failures = asdict(labels.labelling), videos.failures()
    draft = Manifest(
        workspace.build_id,
        settings,
        shard_size,
        classes=labels.classes,
        labelling=labelling,
        failures=failures,
    )
    table = videos.table(labels.of)
    commit(workspace, table, draft, command.overwrite, quiet)
    describe(report, table, videos, labels, quiet)
    if unmended := sorted(videos.damaged - videos.new.keys()):
        raise BuildError(
            f"{text.count(len(unmended), 'damaged video')} could not be repaired: "
            f"{text.some(map(repr, unmended))}.\nPut the sources back, and --repair again."
        )


def _judge(videos: Inventory, strict: bool, quiet: bool) -> None:
    """Refuse to go on if the problems so far decide the build."""
    failed = videos.failures()
    # A stored warning counts only at the end: its video may be about to be decoded again.
    warned = [] if videos.jobs else videos.warnings(of_source=True)
    if not (videos.stored or videos.new or videos.jobs):
        what, fix = "No video could be stored", "Check SOURCE."
    elif strict and (failed or warned):
        what = "--strict stopped the build"
        fix = "Mend or remove it, or build without --strict; finished shards are kept."
    else:
        return
    problems, more = failed + warned, ""
    if len(problems) > 1:
        progress.say(quiet, *problem_lines(failed, warned))
        more = f" (and {len(problems) - 1:,} more)"
    first = "".join(f": {p['key']!r}: {p['reason']}" for p in problems[:1])
    raise BuildError(f"{what}{text.printable(first)}{more}.\n{fix}")
