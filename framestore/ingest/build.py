"""`framestore.build`: check the options, claim the store, and run the steps."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from framestore import checks, machine
from framestore.errors import BuildError, OptionError
from framestore.ingest import options, workspace
from framestore.ingest.report import BuildReport
from framestore.ingest.steps import Build, Request
from framestore.ingest.workers import AGAIN
from framestore.labels.files import Location, expand
from framestore.sources import discover
from framestore.sources.video import decode
from framestore.text import quoted


def build(
    source: Location,
    store: Location,
    *,
    size: int | str | None = None,
    fit: str | None = None,
    fps: float | None = None,
    codec: str | None = None,
    quality: int | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    labels: Location | Sequence[Location] | None = None,
    add_labels: Location | Sequence[Location] | None = None,
    video_column: str | None = None,
    label_column: str | None = None,
    classes: Location | None = None,
    only_listed: bool = False,
    workers: int | None = None,
    shard_size: int | str | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    strict: bool = False,
    overwrite: bool = False,
    repair: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> BuildReport:
    """Decode the videos below `source` into `store`: all of them, or those that it still lacks.

    The options are those of `framestore build`. One that is left out is taken from the store,
    or else has its default. `executor` runs the tasks in place of local threads.
    """
    began = time.monotonic()
    if overwrite and repair:
        raise OptionError("--overwrite and --repair exclude each other. Leave one out.")
    if scheduler is not None and executor is not None:
        raise OptionError("scheduler and executor exclude each other. Leave one out.")
    if not os.fspath(source) or not os.fspath(store):
        raise OptionError(
            "SOURCE and STORE must be paths; got an empty one. Use . for this folder."
        )
    decode.stall_seconds()
    request = Request(
        source=Path(source).expanduser(),
        settings=options.given(size, fit, fps, codec, quality),
        workers=machine.cores() if workers is None else checks.whole("--workers", workers, 1, 4096),
        shard_size=None if shard_size is None else options.shard_bytes(shard_size),
        include=options.globs("--include", include),
        exclude=options.globs("--exclude", exclude),
        label_files=expand(labels),
        added_files=expand(add_labels),
        video_column=video_column,
        label_column=label_column,
        class_file=None if classes is None else Path(classes).expanduser(),
        only_listed=only_listed,
        scheduler=scheduler,
        executor=executor,
        strict=strict,
        overwrite=overwrite,
        repair=repair,
        quiet=quiet,
    )
    report = BuildReport(os.fspath(store), dry_run)
    discover.require(request.source)
    try:
        with workspace.claim(Path(store).expanduser(), overwrite, dry_run) as claimed:
            Build(request, claimed, report).run()
    except OSError as error:
        raise BuildError(
            f"Cannot build {quoted(store)}: {error.strerror or error}.\nMend that, then {AGAIN}"
        ) from error
    report.seconds = time.monotonic() - began
    return report
