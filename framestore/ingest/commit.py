"""Publishing a build. Replacing manifest.json is the one step that readers can see."""

from dataclasses import replace

import pyarrow as pa

from framestore.common import progress
from framestore.common.names import digest
from framestore.format import disk, index, layout
from framestore.format.manifest import Manifest
from framestore.ingest.workspace import Workspace, index_number
from framestore.labels.assign import Labelling

_EARLIER_INDEXES = 3  # For a reader that has read the manifest, and not yet its index.


def commit(
    workspace: Workspace, table: pa.Table, draft: Manifest, overwrite: bool, quiet: bool
) -> None:
    """Publish `draft` with `table` as its index, unless the store already is just that."""
    before = workspace.committed
    old = None if overwrite or not before else before.manifest
    same_index = bool(before and old and table.equals(before.index.table))
    if old and same_index and _says_the_same(old, draft):
        workspace.end(keep=workspace.committed_names())
        return
    upgraded = old and old.format_version != draft.format_version
    if old and same_index and not upgraded:
        name, checksum = old.index, old.index_checksum
    else:
        name = f"index-{index_number(before.manifest.index) + 1 if before else 1}.parquet"
        data = index.encode(table)
        checksum = digest(data)
        # A run that died may have renamed a shard without syncing its folder.
        disk.sync_folder(workspace.root / layout.SHARDS)
        disk.publish(workspace.root / name, data, workspace.scratch)
    used = {name, *table["shard"].unique().to_pylist()}
    unused = set() if overwrite else workspace.committed_names() - used
    earlier = sorted(filter(layout.INDEX_NAME.fullmatch, unused), key=index_number)
    retired = sorted(unused.difference(earlier[:-_EARLIER_INDEXES]))
    manifest = replace(draft, index=name, index_checksum=checksum, retired=retired)
    disk.publish(workspace.root / layout.MANIFEST, manifest.encode(), workspace.scratch)
    workspace.end(keep={*used, *retired})
    if upgraded:
        progress.say(
            quiet,
            f"note: The store now has format version {draft.format_version}, which earlier "
            "releases of framestore cannot open. Its old shards are as they were.",
        )


def _says_the_same(old: Manifest, draft: Manifest) -> bool:
    # Another list of failures is no reason to lock earlier releases out of a store.
    failures = old.failures == draft.failures or old.format_version != draft.format_version

    def rest(manifest: Manifest) -> tuple[object, ...]:
        labelling = Labelling(**manifest.labelling)  # An older one leaves some of it out.
        return manifest.shard_size, manifest.classes, labelling, manifest.settings.sidecars

    return failures and rest(old) == rest(draft)
