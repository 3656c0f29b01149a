"""SOURCE against the store: which videos are stored, which are to decode, and which cannot be."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import pyarrow as pa
import pyarrow.compute as pc

from framestore.common import progress, text
from framestore.common.text import Problem
from framestore.errors import BuildError
from framestore.format import contents
from framestore.format.index import Row
from framestore.ingest import changes, tasks
from framestore.ingest.packing import Job
from framestore.ingest.tasks import Health
from framestore.ingest.transaction import Transaction
from framestore.ingest.workers import BuildPool
from framestore.sources import given, sidecars
from framestore.sources.found import Fingerprints, Found
from framestore.sources.source import SidecarMeta, Source
from framestore.store.integrity import find_damage

_MOST_IN_A_BATCH = 128


class State(Enum):
    FOUND = auto()  # Not examined yet.
    STORED = auto()  # The store has it as it is.
    TO_DECODE = auto()
    DECODED = auto()  # By this run or an unfinished one, and not yet committed.
    FAILED = auto()


@dataclass(slots=True)
class PlannedVideo:
    """All that a build knows of one key."""

    source: Source | None  # None if it could not be listed, or is damaged and not in SOURCE.
    state: State = State.FOUND
    stored: Row | None = None  # Its committed fingerprint, checksum and arrays.
    damaged: bool = False  # In the store.
    finished: tuple[Row, ...] = ()  # Its rows in the shards of an unfinished build.
    sidecar_meta: SidecarMeta | None = None
    job: Job | None = None  # If TO_DECODE.
    row: Row | None = None  # If DECODED.
    reason: str = ""  # If FAILED.
    health: Health = Health.UNREADABLE  # As far as this build has read it.

    def fail(self, reason: str) -> None:
        self.state, self.reason, self.job = State.FAILED, reason, None

    def set_decoded(self, row: Row) -> None:
        self.state, self.row, self.job = State.DECODED, row, None
        self.health = Health.of(row)

    def reusable(self) -> dict[str, Row | None]:
        """By fingerprint, the finished rows that would spare decoding; None for the stored one.

        A smaller or lossy copy has its video's fingerprint too, so a finished row counts only
        if it came from what SOURCE is now.
        """
        assert self.source
        rows: dict[str, Row | None] = {}
        if self.stored and not self.damaged:
            rows[self.stored["fingerprint"]] = None
        for row in self.finished:
            if row.get("copy_of") == self.source.copy_of():
                rows[row["fingerprint"]] = row
        return rows


class BuildPlan:
    """The videos of SOURCE by key, in the order of their ids."""

    def __init__(
        self,
        found: Found,
        transaction: Transaction,
        finished: Sequence[Row],
        workers: BuildPool,
        quiet: bool,
    ) -> None:
        """`finished` has the rows that an unfinished build has decoded with these settings."""
        self._before, self._settings = transaction.before, transaction.settings
        self._workers, self._quiet = workers, quiet
        known = transaction.table["key"].to_pylist() + [row["key"] for row in finished]
        sources = _under_known_keys(found.sources, known)
        self.videos = {key: PlannedVideo(source) for key, source in sources.items()}
        stored = transaction.table.select(["key", "fingerprint", "checksum", "arrays"])
        in_source = pc.is_in(stored["key"], value_set=pa.array(list(sources), pa.string()))
        for row in stored.filter(in_source).to_pylist():
            self.videos[row["key"]].stored = row
        for row in finished:
            if video := self.videos.get(row["key"]):
                video.finished += (row,)
        for key, reason in found.failed.items():
            self.videos.setdefault(key, PlannedVideo(None)).fail(reason)
        self.removed = self.videos.keys() & transaction.removed_keys()  # Those that SOURCE has.
        self.leave_out(self.removed)

    def in_state(self, state: State) -> dict[str, PlannedVideo]:
        return {key: video for key, video in self.videos.items() if video.state is state}

    def sources(self) -> dict[str, Source]:
        return {key: video.source for key, video in self.videos.items() if video.source}

    def jobs(self) -> list[Job]:
        return [video.job for _, video in sorted(self.videos.items()) if video.job]

    def rows(self) -> list[Row]:
        return [video.row for video in self.videos.values() if video.row]

    def fingerprints(self) -> Fingerprints:
        pairs = {}
        for key, video in self.videos.items():
            if video.stored and video.state is not State.FAILED:
                new = (
                    video.job.fingerprint
                    if video.job
                    else (video.row or video.stored)["fingerprint"]
                )
                pairs[key] = video.stored["fingerprint"], new
        return pairs

    def failures(self) -> list[Problem]:
        failed = self.in_state(State.FAILED)
        return [Problem(key=key, reason=failed[key].reason) for key in sorted(failed)]

    def find_damage(self) -> None:
        if self._before is None:
            raise BuildError("There is no store to --repair here. Build without that flag.")
        for problem in find_damage(self._before, self._workers.count, self._quiet):
            key = problem["key"]
            video = self.videos.setdefault(key, PlannedVideo(None))
            video.damaged = True
            if video.source:
                continue
            video.fail("damaged in the store, and its source is gone")
            for prefix in self._before.manifest.labelling.get("prefixes", ()):
                plain = self.videos.get(key.removeprefix(prefix))
                if plain and plain.source and not plain.stored:  # It would be added again.
                    raise BuildError(
                        f"The damaged {key!r} was built with --prefix {prefix!r}. Pass that too."
                    )

    def examine(self, keys: Iterable[str]) -> None:
        """Fingerprint those of these videos that were only found, and probe the changed ones."""
        todo = [
            tasks.Candidate(key, video.source, tuple(video.reusable()))
            for key in dict.fromkeys(keys)
            if (video := self.videos.get(key)) and video.source and video.state is State.FOUND
        ]
        step = min(len(todo) // (4 * self._workers.count) + 1, _MOST_IN_A_BATCH)
        calls = ((todo[i : i + step], self._settings) for i in range(0, len(todo), step))
        with progress.bar("Probing", len(todo), self._quiet, "videos", delay=3) as advance:
            for _, batch in self._workers.map(tasks.examine, calls):
                for key, (result, meta) in batch.items():
                    video = self.videos[key]
                    video.sidecar_meta = meta
                    if isinstance(result, Job):
                        self._schedule(video, result)
                    elif not isinstance(result, str):
                        video.fail(str(result))
                    elif row := video.reusable()[result]:
                        video.set_decoded(row)
                    else:
                        video.state = State.STORED
                advance(len(batch))
        if clashes := sorted(key for key, _, _ in todo if _clashes(self.videos[key])):
            raise BuildError(
                f"The store has other videos under {text.count(len(clashes), 'key')} of SOURCE: "
                f"{text.some(map(repr, clashes), 3)}.\nPass --prefix to keep both."
            )

    def try_until_whole(self, groups: Iterable[Sequence[str]]) -> None:
        """Learn the health of each group's examined videos, up to the first that has no fault."""
        jobs = ([job for key in keys if (job := self.videos[key].job)] for keys in groups)
        calls = [(group, self._workers.decode_slots) for group in jobs if group]
        with progress.bar("Trying", len(calls), self._quiet, "videos", delay=3) as advance:
            for _, tried in self._workers.map(tasks.try_until_whole, calls):
                for key, health in tried.items():
                    self.videos[key].health = health
                advance(1)

    def _schedule(self, video: PlannedVideo, job: Job) -> None:
        """Decode it, unless that would cost the stored video arrays that nothing asked to go."""
        video.state, video.job, video.health = State.TO_DECODE, job, Health.UNTRIED
        if video.stored is None:
            return
        if job.source.copy_of():
            # It can only be a repair, and a smaller copy must not pass for the video.
            video.job = replace(job, required_checksum=video.stored["checksum"])
            return
        wanted = {*sidecars.array_names(self._settings.suffixes), *(job.info.arrays or ())}
        if not (kept := changes.unasked_arrays(video.stored, job.fingerprint, wanted)):
            return
        stored_names = contents.decode_arrays(video.stored["arrays"]).keys()
        same_names = stored_names - kept == set(job.info.arrays or ())
        same_values = set(job.fingerprint.split("+")) <= set(video.stored["fingerprint"].split("+"))
        if same_names and same_values and not video.damaged:
            video.state, video.job = State.STORED, None
        else:
            video.fail(
                f"storing it again would drop its array {kept[0]!r}, which came from another "
                f"store; add {kept[0]}.npy to --sidecars"
            )

    def leave_out(self, keys: Iterable[str]) -> None:
        """Forget these sources. What is stored of them stays."""
        for key in keys:
            self.videos.pop(key, None)

    def take_results(self, rows: Iterable[Row], failures: Iterable[Problem]) -> None:
        """Note what became of the jobs."""
        for row in rows:
            self.videos[row["key"]].set_decoded(row)
        for problem in failures:
            self.videos[problem["key"]].fail(problem["reason"])


def _clashes(video: PlannedVideo) -> bool:
    """Only a file can be a later state of a stored video, and never of a Writer's."""
    job, stored = video.job, video.stored
    if job is None or stored is None or stored["fingerprint"] == job.fingerprint:
        return False
    return bool(job.source.copy_of() or given.FINGERPRINT.fullmatch(stored["fingerprint"]))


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
