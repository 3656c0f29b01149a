"""SOURCE against the store: which videos are done, which are to decode, and which cannot be."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from framestore.common import progress, text
from framestore.common.text import Problem
from framestore.errors import BuildError
from framestore.format import index
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.format.snapshot import Snapshot
from framestore.ingest import tasks
from framestore.ingest.packing import Job
from framestore.ingest.workers import Workers
from framestore.sources.found import Found
from framestore.sources.source import Source
from framestore.store.integrity import find_damage

_MOST_IN_A_BATCH = 128


class Inventory:
    """Once examined, a source is unchanged since it was `stored`, `new`, in `jobs` or `failed`."""

    def __init__(
        self,
        found: Found,
        before: Snapshot | None,
        finished: Sequence[Row],
        settings: Settings,
        workers: Workers,
        quiet: bool,
    ) -> None:
        """`finished` has the rows that an unfinished build has decoded with these settings."""
        self._before, self._settings, self._workers, self._quiet = before, settings, workers, quiet
        self._finished: dict[str, dict[str, Row]] = {}
        for row in finished:
            self._finished.setdefault(row["key"], {})[row["fingerprint"]] = row
        self._examined: set[str] = set()
        # Dicts keep their order, so a video that changes keeps its id.
        self.stored = {row["key"]: row for row in before.index.table.to_pylist()} if before else {}
        self.sources = _under_known_keys(found.sources, [*self.stored, *self._finished])
        self.new: dict[str, Row] = {}  # Decoded, and not yet committed.
        self.jobs: dict[str, Job] = {}
        self.failed, self._partly_listed = found.failed, found.warnings
        self.meta: dict[str, dict[str, Any]] = {}  # What sidecars say.
        self.damaged: set[str] = set()  # In the store.
        self.decoded = 0

    def find_damage(self) -> None:
        if self._before is None:
            raise BuildError("There is no store to --repair here. Build without that flag.")
        found = find_damage(self._before, self._workers.count, self._quiet)
        self.damaged = {problem["key"] for problem in found}
        for key in self.damaged - self.sources.keys():
            self.failed[key] = "damaged in the store, and its source is gone"
            for prefix in self._before.manifest.labelling.get("prefixes", ()):
                plain = key.removeprefix(prefix)
                if plain in self.sources and plain not in self.stored:  # It would be added again.
                    raise BuildError(
                        f"The damaged {key!r} was built with --prefix {prefix!r}. Pass that too."
                    )

    def _done(self, key: str) -> dict[str, Row]:
        """The rows that hold this video's frames, by fingerprint."""
        row = None if key in self.damaged else self.stored.get(key)
        return ({row["fingerprint"]: row} if row else {}) | self._finished.get(key, {})

    def examine(self, keys: Iterable[str]) -> None:
        """Fingerprint these videos, and probe those that are not done yet."""
        todo = [
            tasks.Candidate(key, self.sources[key], tuple(self._done(key)))
            for key in dict.fromkeys(keys)
            if key in self.sources and key not in self._examined
        ]
        self._examined.update(candidate.key for candidate in todo)
        step = min(len(todo) // (4 * self._workers.count) + 1, _MOST_IN_A_BATCH)
        calls = ((todo[i : i + step], self._settings) for i in range(0, len(todo), step))
        with progress.bar("Probing", len(todo), self._quiet, "videos", delay=3) as advance:
            for _, found in self._workers.map(tasks.examine, calls):
                for key, (result, meta) in found.items():
                    if meta is not None:
                        self.meta[key] = meta
                    if isinstance(result, Job):
                        self.jobs[key] = result
                    elif not isinstance(result, str):
                        self.failed[key] = str(result)
                    elif (row := self._done(key)[result]) is not self.stored.get(key):
                        self._accept(row)
                advance(len(found))
        self.jobs = dict(sorted(self.jobs.items()))  # They came in as the workers finished.
        if clashes := [key for key, job in self.jobs.items() if self._clashes(job)]:
            raise BuildError(
                f"The store has other videos under {text.count(len(clashes), 'key')} of SOURCE: "
                f"{text.some(map(repr, clashes), 3)}.\nPass --prefix to keep both."
            )

    def _clashes(self, job: Job) -> bool:
        row = self.stored.get(job.key)
        if row is None or row["fingerprint"] == job.fingerprint:
            return False
        by_a_writer = row["fingerprint"] == row["checksum"]  # No file is a later state of it.
        return by_a_writer or not job.source.replaces

    def _accept(self, row: Row) -> None:
        """A smaller or lossy copy has the fingerprint too, and would pass for the video."""
        key = row["key"]
        from_a_copy = key in self.damaged and not self.sources[key].replaces
        if from_a_copy and row["checksum"] != self.stored[key]["checksum"]:
            self.failed[key] = (
                "damaged in the store, and SOURCE has it in another size, rate or codec, or with "
                "other sound; repair from the videos, or from an unchanged copy"
            )
        else:
            self.new[key] = row

    def leave_out(self, keys: Iterable[str]) -> None:
        """Forget these sources. What is stored of them stays."""
        for key in keys:
            for found in (self.sources, self.new, self.jobs, self.failed, self.meta):
                found.pop(key, None)

    def settle(self, rows: Sequence[Row], failures: Sequence[Problem]) -> None:
        """Take in what became of the jobs."""
        for row in rows:
            self._accept(row)
        self.failed |= {problem["key"]: problem["reason"] for problem in failures}
        self.jobs, self.decoded = {}, len(rows)

    def _current(self) -> dict[str, Row]:
        return self.stored | {key: self.new[key] for key in self.sources if key in self.new}

    def table(self, labels: Mapping[str, Row]) -> pa.Table:
        """The store's videos as they now stand, in id order."""
        return index.to_table([row | labels[key] for key, row in self._current().items()])

    def failures(self) -> list[Problem]:
        return [Problem(key=key, reason=reason) for key, reason in sorted(self.failed.items())]

    def warnings(self, of_source: bool = False) -> list[Problem]:
        """Of all the store's videos, or only of those in SOURCE."""
        rows = [row for key, row in self._current().items() if not of_source or key in self.sources]
        said = self._partly_listed | {row["key"]: row["warning"] for row in rows if row["warning"]}
        return [Problem(key=key, reason=reason) for key, reason in said.items()]


def _under_known_keys(sources: dict[str, Source], known: list[str]) -> dict[str, Source]:
    """A copy to or from macOS may change the Unicode form of a name."""
    gone, kept = {text.normal(key): key for key in known if key not in sources}, set(known)
    return {
        key if not gone or key in kept else gone.pop(text.normal(key), key): source
        for key, source in sources.items()
    }
