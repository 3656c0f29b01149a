"""A worker's first look at a video: is it stored as it is, new, or changed?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from framestore.errors import BadVideoError
from framestore.format import contents
from framestore.format.index import Row
from framestore.format.manifest import Settings
from framestore.ingest.packing import Job
from framestore.ingest.tasks import BuildPaths
from framestore.labels.members import Members
from framestore.sources.source import Heartbeat, Source, array_hashes

COLUMNS = [
    "key",
    "frames",
    "arrays",
    "removed",
    "fingerprint",
    "modified",
    "content_hash",
    "checksum",
]


@dataclass(slots=True)
class Candidate:
    key: str
    source: Source
    stored: Row | None = None  # Its COLUMNS.
    damaged: bool = False  # In the store.
    finished: tuple[Row, ...] = ()  # Its rows in the shards of an unfinished build.


class Examined(NamedTuple):
    sidecars: Members | None = None
    touched: Row | None = None  # What to record, if it is stored and its files have new times.
    job: Job | None = None
    finished: Row | None = None  # In place of a job.
    is_changed: bool = False  # To store it would replace another video.
    failure: str | None = None


def examine(
    paths: BuildPaths, batch: Sequence[Candidate], settings: Settings, may_replace: bool
) -> dict[str, Examined]:
    paths.check()
    beat, found = paths.heartbeat(), {}
    for video in batch:
        beat()
        try:
            found[video.key] = _examined(video, settings, may_replace, beat)
        except BadVideoError as error:
            found[video.key] = Examined(failure=str(error))
    return found


def _examined(video: Candidate, settings: Settings, may_replace: bool, beat: Heartbeat) -> Examined:
    source, stored = video.source, video.stored or {}
    modified, fingerprint = source.modified(), source.fingerprint()
    is_same = bool(stored) and source.matches(stored, fingerprint, modified, beat)
    new_hashes = array_hashes(fingerprint) - array_hashes(stored.get("fingerprint", ""))
    if is_same and not video.damaged and (stored["removed"] or not new_hashes):
        touched = None
        if stored["content_hash"] and modified not in (None, stored["modified"]):
            # An episode's fingerprint changes when its shared files grow. Its arrays are as stored.
            own = "+".join([fingerprint.split("+")[0], *stored["fingerprint"].split("+")[1:]])
            touched = {"key": video.key, "fingerprint": own, "modified": modified}
        return Examined(None if stored["removed"] else source.meta(), touched)

    # A smaller or lossy copy has its video's fingerprint too, so `copy_of` must agree as well.
    for row in video.finished:
        is_alike = (row["fingerprint"], row.get("copy_of")) == (fingerprint, source.copy_of())
        if is_alike and source.matches(row, fingerprint, modified, beat):
            found, arrays = Examined(finished=row), set(contents.decode_arrays(row.get("arrays")))
            break
    else:
        job = Job(video.key, source, fingerprint, modified, source.probe(settings))
        found, arrays = Examined(job=job), set(job.info.arrays or ())
    found = found._replace(sidecars=source.meta(), is_changed=bool(stored))
    if not is_same:
        return found

    # It is stored again, for a repair or for its arrays.
    stored_arrays = contents.decode_arrays(stored["arrays"]).keys()
    if lost := sorted(stored_arrays - arrays):
        raise BadVideoError(
            f"storing it again would drop its array {lost[0]!r}; put that file beside it, and "
            f"have {lost[0]}.npy in --sidecars"
        )
    if not source.copy_of():
        if found.job and not (may_replace or video.damaged):
            found = found._replace(job=replace(found.job, required_frames=stored["frames"]))
        return found._replace(is_changed=len(new_hashes) > len(arrays - stored_arrays))
    if found.job and not new_hashes:  # A smaller copy must not pass for the damaged video.
        found = found._replace(job=replace(found.job, required_checksum=stored["checksum"]))
    return found._replace(is_changed=bool(new_hashes))
