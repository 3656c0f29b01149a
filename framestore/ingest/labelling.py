"""Labelling a build's videos, which also decides which of them are stored."""

import warnings
from functools import partial
from pathlib import Path

from framestore.common import progress
from framestore.errors import FrameStoreWarning
from framestore.format.snapshot import Snapshot
from framestore.ingest import tasks
from framestore.ingest.inventory import Inventory
from framestore.ingest.options import Command
from framestore.ingest.tasks import Health
from framestore.ingest.workers import Workers
from framestore.labels.assign import Labelling, LabelOptions, Labels, assign
from framestore.labels.files import expand
from framestore.sources.found import Found

Copies = tuple[str, ...]  # The keys of one clip, sorted.


def label(
    command: Command,
    videos: Inventory,
    before: Snapshot | None,
    found: Found,
    workers: Workers,
    quiet: bool,
) -> Labels:
    """It comes before probing, so that a bad label file is refused at once."""
    chosen: dict[Copies, str] = {}
    assigned = partial(
        assign,
        list(videos.stored | videos.sources),
        LabelOptions(
            files=expand(command.labels),
            added=expand(command.add_labels),
            class_file=None if command.classes is None else Path(command.classes),
            only_listed=command.only_listed,
            video_column=command.video_column,
            label_column=command.label_column,
            prefix=command.prefix or "",
            images=bool(command.images),
        ),
        videos.stored,
        before.manifest.classes if before else [],
        Labelling(**before.manifest.labelling if before else {}),
        best_copy=lambda keys: chosen.setdefault(tuple(sorted(keys)), min(keys)),
        any_decodes=partial(_any_decodes, videos, before, workers),
        empty_folders=found.empty_folders,
        found=found.sources,
        carried=found.carried,
    )
    # The first pass learns which clips have copies, so that the workers can try all at once.
    labels = assigned()
    if (best := _best_copies(list(chosen), videos, workers, quiet)) != chosen:
        chosen |= best
        labels = assigned()
    videos.leave_out(labels.spare)
    if labels.labelling.only_listed:
        videos.leave_out(labels.unlisted - videos.stored.keys())
    progress.say(quiet, *(f"note: {note}" for note in labels.notes))
    for warning in labels.warnings:
        warnings.warn(warning, FrameStoreWarning, stacklevel=4)  # At the call of `build`.
    return labels


def _any_decodes(
    videos: Inventory, before: Snapshot | None, workers: Workers, keys: set[str]
) -> bool:
    """Only those that failed in the last build are doubted, and tried."""
    if keys - {problem["key"] for problem in (before.manifest.failures if before else ())}:
        return True
    videos.examine(sorted(keys))
    jobs = [job for key, job in videos.jobs.items() if key in keys]
    [(_, tried)] = workers.map(tasks.try_until_whole, [(jobs, workers.turn)])
    return not keys.isdisjoint(videos.new) or bool({*tried.values()} - {Health.UNREADABLE})


def _best_copies(
    clips: list[Copies], videos: Inventory, workers: Workers, quiet: bool
) -> dict[Copies, str]:
    """The healthiest copy of each clip; of equals, one that is finished, or else the first."""
    videos.examine(key for copies in clips for key in copies)
    health: dict[str, Health] = {}
    trials = []
    for copies in clips:
        jobs = [videos.jobs[key] for key in copies if key in videos.jobs]
        done = {key: Health.of(videos.new[key]) for key in copies if key in videos.new}
        health |= {job.key: Health.UNTRIED for job in jobs} | done
        # Most broken copies fail their probe, which leaves nothing to choose by decoding.
        if jobs and len(jobs) + len(done) > 1 and Health.WHOLE not in done.values():
            trials.append((jobs, workers.turn))
    with progress.bar("Comparing copies", len(trials), quiet, "clips", delay=3) as advance:
        for _, tried in workers.map(tasks.try_until_whole, trials):
            health |= tried
            advance(1)

    def rank(key: str) -> tuple[Health, bool]:
        return health.get(key, Health.UNREADABLE), key not in videos.new

    return {copies: min(copies, key=rank) for copies in clips}
