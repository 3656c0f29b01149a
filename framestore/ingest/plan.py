"""SOURCE against the store: which videos are stored, which are to decode, and which cannot be."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import progress, text
from framestore.common.text import Problem
from framestore.errors import BuildError
from framestore.format.index import Row
from framestore.ingest import examine
from framestore.ingest.examine import Candidate
from framestore.ingest.packing import Job
from framestore.ingest.transaction import Transaction
from framestore.ingest.workers import BuildPool
from framestore.labels.members import Members
from framestore.sources.found import Found
from framestore.sources.source import Source
from framestore.store.integrity import find_damage

_MOST_IN_A_BATCH = 128


class BuildPlan:
    """What a build knows of SOURCE's videos, by key."""

    def __init__(self, found: Found, transaction: Transaction, finished: Sequence[Row]) -> None:
        """`finished` has the rows that an unfinished build has decoded with these settings."""
        self._before, self._settings = transaction.before, transaction.settings
        known = transaction.table["key"].to_pylist() + [row["key"] for row in finished]
        sources = _under_known_keys(found.sources, known)
        # In the order of their ids.
        self.videos = {key: Candidate(key, source) for key, source in sources.items()}
        stored = transaction.table.select(examine.COLUMNS)
        in_source = pc.is_in(stored["key"], value_set=pa.array(list(sources), pa.string()))
        for row in stored.filter(in_source).to_pylist():
            self.videos[row["key"]].stored = row
        for row in finished:
            if video := self.videos.get(row["key"]):
                video.finished += (row,)
        self.removed = set(transaction.removed_keys()) & (sources.keys() | found.failed.keys())
        self.damaged: set[str] = set()  # In the store.
        self.failed = dict(found.failed)  # With the reasons.
        self.partly_listed = found.warnings
        self.jobs: dict[str, Job] = {}
        self.decoded: dict[str, Row] = {}  # By this run or an unfinished one.
        self.changed: set[str] = set()  # Stored videos for which SOURCE has another.
        self.differing: set[str] = set()  # Those for which it has other values.
        self.touched: list[Row] = []  # New times of files that have not changed.
        self.sidecars: dict[str, Members] = {}

    def is_stored(self, key: str) -> bool:
        return self.videos[key].stored is not None

    def sorted_jobs(self) -> list[Job]:
        return [self.jobs[key] for key in sorted(self.jobs)]

    def rows(self) -> list[Row]:
        return [self.decoded[key] for key in self.videos if key in self.decoded]

    def failures(self) -> list[Problem]:
        keys = sorted(self.failed.keys() - self.removed)
        return [Problem(key=key, reason=self.failed[key]) for key in keys]

    def warnings(self, table: pa.Table) -> list[Problem]:
        """Of the videos in `table`, the decoded ones, and what SOURCE lists only in part."""
        warned = table.select(["key", "warning"]).filter(table["warning"].is_valid()).to_pylist()
        reasons = self.partly_listed | {r["key"]: r["warning"] for r in [*warned, *self.rows()]}
        return [Problem(key=key, reason=reason) for key, reason in reasons.items() if reason]

    def find_damage(self, threads: int, quiet: bool) -> None:
        if self._before is None:
            raise BuildError("There is no store to --repair here. Build without that flag.")
        self.damaged = {problem["key"] for problem in find_damage(self._before, threads, quiet)}
        for key in sorted(self.damaged):
            if key in self.videos:
                self.videos[key].damaged = True
                continue
            self.failed[key] = "damaged in the store, and its source is gone"
            for prefix in self._before.manifest.labelling.get("prefixes", ()):
                plain = self.videos.get(key.removeprefix(prefix))
                if plain and not plain.stored:  # It would be added again.
                    raise BuildError(
                        f"The damaged {key!r} was built with --prefix {prefix!r}. Pass that too."
                    )

    def examine(self, workers: BuildPool, replace: bool, quiet: bool) -> None:
        """Compare each video with what is stored of it, and probe those that are to decode."""
        todo = [video for key, video in self.videos.items() if key not in self.failed]
        step = min(len(todo) // (4 * workers.count) + 1, _MOST_IN_A_BATCH)
        batches = (todo[i : i + step] for i in range(0, len(todo), step))
        calls = ((batch, self._settings, replace) for batch in batches)
        with progress.bar("Probing", len(todo), quiet, "videos", delay=3) as advance:
            for _, batch in workers.map(examine.examine, calls):
                for key, found in batch.items():
                    if found.failure:
                        self.failed[key] = found.failure
                    if found.job:
                        self.jobs[key] = found.job
                    if found.finished:
                        self.decoded[key] = found.finished
                    if found.is_changed:
                        self.changed.add(key)
                    if found.touched:
                        self.touched.append(found.touched)
                    if found.sidecars:
                        self.sidecars[key] = found.sidecars
                advance(len(batch))

    def keep_one(self, copies: Sequence[str]) -> None:
        """Of a Kinetics clip's files, the one in replacement/ is there to be used."""

        def rank(key: str) -> tuple[bool, bool, str]:
            return key in self.failed, "replacement" not in key.lower(), key

        self.leave_out(sorted(copies, key=rank)[1:])

    def leave_out(self, keys: Iterable[str]) -> None:
        """Forget these sources, which are not stored."""
        for key in keys:
            for by_key in self.videos, self.failed, self.jobs, self.decoded, self.sidecars:
                by_key.pop(key, None)

    def take_results(self, rows: Iterable[Row], failures: Iterable[Problem]) -> None:
        """Note what became of the jobs."""
        self.decoded |= {row["key"]: row for row in rows}
        self.failed |= {problem["key"]: problem["reason"] for problem in failures}
        self.jobs = {}


def _under_known_keys(sources: dict[str, Source], known: list[str]) -> dict[str, Source]:
    """A copy to or from macOS may change the Unicode form of a name."""
    missing = {text.normal(key): key for key in known if key not in sources}
    if not missing:
        return sources
    exact = set(known)
    return {
        key if key in exact else missing.pop(text.normal(key), key): source
        for key, source in sources.items()
    }
