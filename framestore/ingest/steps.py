"""The steps of one build, in order. A first build, a resume, an append and a repair differ only
in which videos they find already done."""

import math
import shutil
import sys
import warnings
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

from framestore import progress, text
from framestore.errors import BuildError, FrameStoreWarning
from framestore.format import index
from framestore.format.index import Row
from framestore.format.manifest import Manifest
from framestore.ingest import estimate, options, tasks, workers
from framestore.ingest.commit import commit
from framestore.ingest.packing import Job, plan
from framestore.ingest.report import BuildReport
from framestore.ingest.workers import Workers
from framestore.ingest.workspace import Workspace
from framestore.labels.assign import Labelling, LabelOptions, assign
from framestore.labels.files import LabelFile
from framestore.problems import Problem, problem_lines
from framestore.sources import discover
from framestore.sources.video import ffmpeg_binary
from framestore.store import totals as sums
from framestore.store.integrity import find_damage

_MOST_FFMPEG_THREADS = 16


@dataclass(frozen=True)
class Request:
    source: Path
    settings: dict[str, Any]
    workers: int
    shard_size: int | None
    include: list[str]
    exclude: list[str]
    label_files: list[LabelFile]
    added_files: list[LabelFile]
    video_column: str | None
    label_column: str | None
    class_file: Path | None
    only_listed: bool
    scheduler: str | None
    executor: Executor | None
    strict: bool
    overwrite: bool
    repair: bool
    quiet: bool

    @property
    def label_flags(self) -> list[str]:
        """The options that shards do not record, and that a resume therefore needs again."""
        given = self.label_files, self.class_file, self.only_listed
        return [f for f, value in zip(("--labels", "--classes", "--only-listed"), given) if value]


class Build:
    def __init__(self, request: Request, workspace: Workspace, report: BuildReport) -> None:
        self._request, self._workspace, self._report = request, workspace, report
        self._before = before = None if request.overwrite else workspace.committed
        finished = workspace.finished()
        lacking = [flag for flag in workspace.label_flags if flag not in request.label_flags]
        if finished and lacking and not request.overwrite:
            raise BuildError(
                f"The unfinished build was started with {' and '.join(lacking)}. Pass that again "
                "to go on, or --overwrite to build without it."
            )
        stored = before.manifest.settings if before else next(iter(finished), None)
        self._settings = options.settle(request.settings, None if request.overwrite else stored)
        self._shard_size = request.shard_size or (
            before.manifest.shard_size if before else options.SHARD_SIZE
        )
        self._finished = {(r["key"], r["fingerprint"]): r for r in finished.get(self._settings, ())}
        # Dicts keep their order, so a video that changes keeps its id.
        self._stored = {row["key"]: row for row in before.index.table.to_pylist()} if before else {}
        self._new: dict[str, Row] = {}
        self._damaged: set[str] = set()

    def run(self) -> None:
        request, workspace, report = self._request, self._workspace, self._report
        self._find()
        running = None if report.dry_run else workspace.scratch.resolve() / "running"
        if running:
            running.touch()
        self._site = tasks.Site(request.source.resolve(), workspace.root.resolve(), running)
        with workers.start(
            self._site, request.workers, request.scheduler, request.executor
        ) as pool:
            jobs = self._examine(pool)
            self._judge(expected=len(jobs))
            if jobs:
                self._estimate(jobs, pool)
            if report.dry_run:
                self._foresee(jobs)
                return
            workspace.begin({row["shard"] for row in self._new.values()}, request.label_flags)
            self._decode(jobs, pool)
        self._judge(expected=0)
        self._commit()

    def _find(self) -> None:
        """Find the videos and their labels, so that a bad label file is refused before decoding."""
        request, before = self._request, self._before
        files = discover.discover(request.source, request.include, request.exclude)
        self._report.passed_over = files.passed_over
        self._paths, self._failed = files.paths, files.failed
        # A copy to or from macOS may change the Unicode form of a name.
        gone = {text.normal(key): key for key in self._stored if key not in self._paths}
        for key in [key for key in self._paths if key not in self._stored] if gone else ():
            if old := gone.pop(text.normal(key), None):
                self._paths[old] = self._paths.pop(key)
        self._labels = assign(
            list(self._stored | self._paths),
            LabelOptions(
                request.label_files,
                request.added_files,
                request.class_file,
                request.only_listed,
                request.video_column,
                request.label_column,
            ),
            self._stored,
            before.manifest.classes if before else [],
            Labelling(**before.manifest.labelling if before else {}),
            best_copy=self._best_copy,
            empty_folders=files.empty_folders,
        )
        for warning in self._labels.warnings:
            warnings.warn(warning, FrameStoreWarning, stacklevel=4)
        for key in self._labels.spare:
            self._paths.pop(key, None)
        for note in self._labels.notes:
            self._say(f"note: {note}")
        if self._labels.labelling.only_listed:
            for key in self._labels.unlisted - self._stored.keys():
                self._paths.pop(key, None)
        if request.repair:
            if before is None:
                raise BuildError("There is no store to --repair here. Build without that flag.")
            found = find_damage(before, request.workers, request.quiet)
            self._damaged = {problem["key"] for problem in found}
            for key in self._damaged - self._paths.keys():
                self._failed[key] = "damaged in the store, and its source is gone"

    def _best_copy(self, keys: list[str]) -> str:
        def faults(key: str) -> int:
            if key in self._stored:
                return 1 if self._stored[key]["warning"] else -1
            return tasks.faults(key, self._paths[key], self._settings)

        return min(sorted(keys), key=faults)

    def _examine(self, pool: Workers) -> list[Job]:
        """Fingerprint every video, and probe those that are not done yet."""
        done = self._finished | {
            (key, row["fingerprint"]): row
            for key, row in self._stored.items()
            if key not in self._damaged
        }
        known: dict[str, tuple[str, ...]] = {}
        for key, fingerprint in done:
            known[key] = (*known.get(key, ()), fingerprint)
        todo = [tasks.Candidate(key, path, known.get(key, ())) for key, path in self._paths.items()]
        step = min(len(todo) // (4 * self._request.workers) + 1, 128)
        calls = (
            (todo[i : i + step], self._site, self._settings) for i in range(0, len(todo), step)
        )
        jobs = []
        with progress.bar("Probing", len(todo), self._request.quiet, "videos", delay=3) as advance:
            for _, found in pool.map(tasks.examine, calls):
                for key, result in found.items():
                    if isinstance(result, Job):
                        jobs.append(result)
                    elif not isinstance(result, str):
                        self._failed[key] = str(result)
                    elif done[key, result] is not self._stored.get(key):
                        self._new[key] = done[key, result]
                advance(len(found))
        return sorted(jobs, key=lambda job: job.key)

    def _estimate(self, jobs: Sequence[Job], pool: Workers) -> None:
        def as_jpeg() -> int:
            calls = ((sample, self._settings) for sample in estimate.samples(jobs))
            shares = [share for _, share in sorted(pool.map(estimate.jpeg_share, calls))]
            return estimate.jpeg_bytes(jobs, shares)

        compressed, root = self._settings.coder.compressed, self._site.root
        need = as_jpeg() if compressed else sum(job.bytes() for job in jobs)
        free = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists())).free
        self._report.estimated_bytes, self._report.free_bytes = need, free
        if need > free:
            smaller = "a lower --quality"
            if not compressed:
                smaller = f"--codec jpeg (about {text.size(as_jpeg())})"
            raise BuildError(
                f"This build needs about {text.size(need)}, and only {text.size(free)} of space is "
                f"free.\nShrink it with {smaller}, a smaller --size or a lower --fps."
            )
        if not self._report.dry_run:
            frames = text.count(sum(job.frames for job in jobs), "frame")
            self._say(
                f"Decoding {text.count(len(jobs), 'video')}: an estimated {frames} and "
                f"{text.size(need)}, with {text.size(free)} free."
            )

    def _decode(self, jobs: Sequence[Job], pool: Workers) -> None:
        request = self._request
        shards = plan(jobs, self._settings, self._shard_size, self._workspace.build_id)
        shards.sort(key=lambda task: -task.work)  # So that no long one is left to run alone.
        total = sum(task.work for task in shards)
        if shards and pool.share_memory:
            ffmpeg_binary.find()

        def threads(work: int) -> int:
            """One ffmpeg a core is the most efficient, unless one task is much of the whole."""
            return min(math.ceil(request.workers * work / total), _MOST_FFMPEG_THREADS)

        with progress.bar("Decoding", sum(t.frames for t in shards), request.quiet) as advance:
            live = advance if pool.share_memory else None
            calls = ((task, self._site, threads(task.work), pool.turn, live) for task in shards)
            for number, contents in pool.map(tasks.write_shard, calls):
                self._new |= {row["key"]: row for row in contents["rows"]}
                self._failed |= {p["key"]: p["reason"] for p in contents["failures"]}
                self._report.decoded += len(contents["rows"])
                if not live:
                    advance(shards[number].frames)

    def _rows(self) -> dict[str, Row]:
        return self._stored | dict(sorted(self._new.items()))

    def _judge(self, expected: int) -> None:
        """Note the problems so far, and refuse to go on if they decide the build."""
        report, rows = self._report, self._rows()
        report.failed = [Problem(key=k, reason=why) for k, why in sorted(self._failed.items())]
        report.warnings = [
            Problem(key=key, reason=row["warning"]) for key, row in rows.items() if row["warning"]
        ]
        if not rows and not expected:
            self._refuse("No video could be stored", report.failed, "Check SOURCE.")
        # A stored warning counts only at the end: its video may be about to be decoded again.
        warned = [] if expected else [p for p in report.warnings if p["key"] in self._paths]
        if self._request.strict and (report.failed or warned):
            fix = "Mend or remove it, or build without --strict; finished shards are kept."
            self._refuse("--strict stopped the build", report.failed + warned, fix)

    def _refuse(self, what: str, problems: list[Problem], fix: str) -> NoReturn:
        if not self._report.dry_run:
            self._workspace.abandon()
        if len(problems) > 1:
            self._say_problems()
        more = f" (and {len(problems) - 1:,} more)" if len(problems) > 1 else ""
        first = "".join(f": {p['key']!r}: {p['reason']}" for p in problems[:1])
        raise BuildError(f"{what}{text.printable(first)}{more}.\n{fix}")

    def _foresee(self, jobs: Sequence[Job]) -> None:
        rows = self._rows()
        scale = self._report.estimated_bytes / max(sum(job.bytes() for job in jobs), 1)
        for job in jobs:
            rows[job.key] = {
                "frames": job.frames,
                "width": job.width,
                "height": job.height,
                "fps": self._settings.fps or job.properties.rate,
                "bytes": int(job.bytes() * scale),
            }
        self._report.decoded = len(jobs)
        self._note_replaced([*self._new, *(job.key for job in jobs)])
        self._describe(index.to_table([row | self._labels.of[key] for key, row in rows.items()]))

    def _commit(self) -> None:
        labels = self._labels
        self._note_replaced(self._new)
        draft = Manifest(
            build_id=self._workspace.build_id,
            settings=self._settings,
            shard_size=self._shard_size,
            classes=labels.classes,
            labelling=asdict(labels.labelling),
            failures=self._report.failed,
        )
        rows = [row | labels.of[key] for key, row in self._rows().items()]
        self._describe(commit(self._workspace, rows, draft, self._request.overwrite))
        if unmended := sorted(self._damaged - self._new.keys()):
            raise BuildError(
                f"{text.count(len(unmended), 'damaged video')} could not be repaired: "
                f"{text.some(map(repr, unmended))}.\nPut the sources back, and --repair again."
            )

    def _note_replaced(self, keys: Iterable[str]) -> None:
        self._report.replaced = sorted((self._stored.keys() & keys) - self._damaged)

    def _describe(self, table: Any) -> None:
        report, labels = self._report, self._labels
        totals = sums.totals(table)
        report.videos, report.frames, report.bytes = len(table), totals.frames, totals.bytes
        report.sizes, report.rates = totals.sizes, totals.rates
        report.classes, report.unlabelled = labels.classes, table["label"].null_count
        report.unlisted, report.rows_without_video = len(labels.unlisted), labels.rows_without_video
        self._say_problems()

    def _say_problems(self) -> None:
        for line in problem_lines(self._report.failed, self._report.warnings):
            self._say(line)

    def _say(self, line: str) -> None:
        if not self._request.quiet:
            print(line, file=sys.stderr)
