"""Whether to tell the disk which frames are about to be read.

With an empty page cache that triples the speed, since the system's own readahead would also fetch
the frames that a stride skips. With a full one it only costs time, up to a quarter of a batch's.
"""

import resource

_PATIENCE = 32  # Batches. A pause that proves wrong costs one slow batch, so it must be rare.
_disk_reads, _quiet_batches = 0, 0


def pays() -> bool:
    """Call once a batch. False while this process has long read nothing from disk."""
    global _disk_reads, _quiet_batches
    usage = resource.getrusage(resource.RUSAGE_SELF)
    reads = usage.ru_majflt + usage.ru_inblock
    _disk_reads, _quiet_batches = reads, _quiet_batches + 1 if reads == _disk_reads else 0
    return _quiet_batches < _PATIENCE
