"""Keeping a store's meta/, with which it is a LeRobot data set too, true to its videos."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from framestore.errors import warn_at_caller
from framestore.format import contents, derived, layout
from framestore.format.snapshot import Snapshot
from framestore.ingest.workspace import Workspace
from framestore.sources.found import LeRobotMetaError, MetaFiles
from framestore.store import reader
from framestore.store.reader import Rows


def write_lerobot_meta(
    workspace: Workspace, index: pa.Table, meta_files: MetaFiles | None = None, prefix: str = ""
) -> None:
    """After a commit: write it, or delete one that no longer describes the store."""
    root, cause = workspace.root, None
    try:
        if meta_files and (files := meta_files(root, prefix)):
            derived.write(root, files, workspace.scratch)
            return
    except LeRobotMetaError as error:
        cause = str(error)
    if (root / layout.META_STAMP).exists():
        if derived.stamp(root, index):
            return
        derived.delete(root)
        cause = cause or "it now holds videos that did not come straight from its LeRobot set."
    if cause:
        warn_at_caller(f"The store has no meta/, so LeRobot cannot open it: {cause}")


def with_other_tasks(snapshot: Snapshot, keys: list[str], tasks: Mapping[int, str]) -> set[str]:
    """Those of these stored videos to which a meta/ with these tasks would give another text."""
    index, found = snapshot.index, set[str]()
    for key in keys:
        video = index.id_of(key)
        arrays = contents.decode_arrays(index.shard_row(index.shard[video])["arrays"])
        if "task_index" in arrays and index.frames[video]:
            ids = np.array([video])
            rows = Rows(f"{layout.ARRAYS}/task_index", ids, np.zeros_like(ids), index.frames[ids])
            [numbers] = reader.read(snapshot, rows)
            if set(map(tasks.get, np.unique(numbers).tolist())) != set(index.texts(video, "task")):
                found.add(key)
    return found
