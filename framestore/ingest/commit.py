"""Publishing a build. Replacing manifest.json is the one step that readers can see."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from framestore.digest import digest
from framestore.format import disk, index, layout
from framestore.format.index import Row
from framestore.format.manifest import Manifest
from framestore.ingest.workspace import Workspace, index_number

_EARLIER_INDEXES = 3  # For a reader that has read the manifest, and not yet its index.


def commit(workspace: Workspace, rows: Sequence[Row], draft: Manifest, overwrite: bool) -> pa.Table:
    """Give `draft` an index of `rows` and publish it, unless the store already is just that."""
    root, before, table = workspace.root, workspace.committed, index.to_table(rows)
    if before and not overwrite and table.equals(before.index.table):
        name, checksum = before.manifest.index, before.manifest.index_checksum
    else:
        name = f"index-{index_number(before.manifest.index) + 1 if before else 1}.parquet"
        data = index.encode(table)
        checksum = digest(data)
        # A run that died may have renamed a shard without syncing its folder.
        disk.sync_folder(root / layout.SHARDS)
        disk.publish(root / name, data, workspace.scratch)
    used = {name, *(row["shard"] for row in rows)}
    unused = set() if overwrite else workspace.committed_names() - used
    earlier = sorted(filter(layout.INDEX_NAME.fullmatch, unused), key=index_number)
    retired = sorted(unused.difference(earlier[:-_EARLIER_INDEXES]))
    manifest = replace(draft, index=name, index_checksum=checksum, retired=retired)
    if not before or before.manifest != replace(manifest, build_id=before.manifest.build_id):
        disk.publish(root / layout.MANIFEST, manifest.encode(), workspace.scratch)
    workspace.end(keep={*used, *retired})
    return table
