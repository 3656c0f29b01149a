"""Publishing a build. Replacing manifest.json is the one step that readers can see."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from framestore.digest import digest
from framestore.format import disk, index, layout
from framestore.format.index import Row
from framestore.format.manifest import Manifest
from framestore.ingest.workspace import Workspace


def commit(workspace: Workspace, rows: Sequence[Row], draft: Manifest, overwrite: bool) -> pa.Table:
    """Give `draft` an index of `rows` and publish it, unless the store already is just that."""
    root, before, table = workspace.root, workspace.committed, index.to_table(rows)
    if before and not overwrite and table.equals(before.index.table):
        name, checksum = before.manifest.index, before.manifest.index_checksum
    else:
        numbered = before and layout.INDEX_NAME.fullmatch(before.manifest.index)
        name = f"index-{int(numbered[1]) + 1 if numbered else 1}.parquet"
        data = index.encode(table)
        checksum = digest(data)
        # A run that died may have renamed a shard without syncing its folder.
        disk.sync_folder(root / layout.SHARDS)
        disk.publish(root / name, data, workspace.scratch)
    used = {name, *(row["shard"] for row in rows)}
    retired = [] if overwrite else sorted(workspace.committed_names() - used)
    manifest = replace(draft, index=name, index_checksum=checksum, retired=retired)
    if not before or before.manifest != replace(manifest, build_id=before.manifest.build_id):
        disk.publish(root / layout.MANIFEST, manifest.encode(), workspace.scratch)
    workspace.end(keep={*used, *retired})
    return table
