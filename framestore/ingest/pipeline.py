"""The stages of one build, in order. A first build, a resume, an append and a repair differ only
in which videos they find already done."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from framestore import progress, text
from framestore.errors import BuildError
from framestore.format.manifest import Manifest
from framestore.ingest import estimate, resume
from framestore.ingest.commit import commit
from framestore.ingest.decoding import decode
from framestore.ingest.inventory import Inventory
from framestore.ingest.labelling import label
from framestore.ingest.options import SHARD_SIZE, Command
from framestore.ingest.packing import pack
from framestore.ingest.report import BuildReport, describe
from framestore.ingest.tasks import preflight
from framestore.ingest.workers import Crew
from framestore.ingest.workspace import Workspace
from framestore.problems import problem_lines
from framestore.sources.discover import discover
from framestore.sources.source import Source
from framestore.sources.video.file import VideoFile


def run(
    typed: Command,
    workspace: Workspace,
    crew: Crew,
    report: BuildReport,
    *,
    strict: bool,
    quiet: bool,
) -> None:
    """Bring the store up to date, and fill in `report`."""
    command, settings, finished = resume.take_up(typed, workspace, quiet)
    before = None if command.overwrite else workspace.committed
    shard_size = command.shard_size or (before.manifest.shard_size if before else SHARD_SIZE)
    workspace.record(command)
    with ExitStack() as stack:
        with workspace.forgotten_if_refused():
            found = discover(Path(command.source), command.include, command.exclude)
            sources: dict[str, Source] = {k: VideoFile(k, path) for k, path in found.paths.items()}
            kinds = {type(source) for source in sources.values()}
            workers = stack.enter_context(crew.start(workspace.site(command.source), kinds))

            videos = Inventory(sources, found.failed, before, finished, settings, workers, quiet)
            if command.repair:
                videos.find_damage()
            resume.protect(finished, videos, command, workspace)
            labels = label(command, videos, before, found.empty_folders, workers, quiet)
            videos.examine(videos.sources)
            _judge(videos, strict, quiet)

            report.passed_over, jobs = found.passed_over, list(videos.jobs.values())
            if jobs:
                report.estimated_bytes, report.free_bytes = estimate.fit(jobs, settings, workers)
            if report.dry_run:
                videos.settle(estimate.rows(jobs, report.estimated_bytes), [])
                describe(report, videos.table(labels.of), videos, labels, quiet)
                return
            if jobs and workers.share_memory:  # Other workers were checked as they started.
                preflight(workers.site, kinds)

        resume.drop_unused(videos, workspace, quiet)
        if jobs:
            progress.say(quiet, estimate.line(jobs, report.estimated_bytes, report.free_bytes))
            tasks = pack(jobs, settings, shard_size, workspace.build_id)
            videos.settle(*decode(tasks, workers, quiet))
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
    warned = [] if videos.jobs else [p for p in videos.warnings() if p["key"] in videos.sources]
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
