"""Handing the shards to the workers, and gathering what they made."""

import math
from collections.abc import Sequence

from framestore.common import progress
from framestore.common.text import Problem
from framestore.format.index import Row
from framestore.ingest.packing import Task
from framestore.ingest.tasks import write_shard
from framestore.ingest.workers import Workers

_MOST_THREADS = 16


def decode(tasks: Sequence[Task], workers: Workers, quiet: bool) -> tuple[list[Row], list[Problem]]:
    """The rows of the videos that were stored, and why the others were not."""
    tasks = sorted(tasks, key=lambda task: -task.work)  # So that no long one is left to run alone.
    total, rows, failures = sum(task.work for task in tasks), [], []

    def threads(task: Task) -> int:
        """One decoder a core is the most efficient, unless one task is much of the whole."""
        return min(math.ceil(workers.count * task.work / total), _MOST_THREADS)

    with progress.bar("Decoding", sum(task.frames for task in tasks), quiet) as advance:
        live = advance if workers.share_memory else None
        calls = ((task, threads(task), workers.turn, live) for task in tasks)
        for number, contents in workers.map(write_shard, calls):
            rows += contents["rows"]
            failures += contents["failures"]
            if not live:
                advance(tasks[number].frames)
    return rows, failures
