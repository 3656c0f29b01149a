"""After a commit: write the store's meta/, or delete one that no longer describes it."""

import pyarrow as pa

from framestore.errors import warn_at_caller
from framestore.format import derived, layout
from framestore.ingest.workspace import Workspace
from framestore.sources.found import Derive, NotDerivedError


def refresh(
    workspace: Workspace, index: pa.Table, derive: Derive | None = None, prefix: str = ""
) -> None:
    root, cause = workspace.root, None
    try:
        if derive and (files := derive(root, prefix)):
            derived.write(root, files, workspace.scratch)
            return
    except NotDerivedError as error:
        cause = str(error)
    if (root / layout.META_STAMP).exists():
        if derived.stamp(root, index):
            return
        derived.delete(root)
        cause = cause or "it now holds videos that did not come straight from its LeRobot set."
    if cause:
        warn_at_caller(f"The store has no meta/, so LeRobot cannot open it: {cause}")
