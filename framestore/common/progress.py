"""What is shown on stderr while work goes on: the one progress bar, and notes."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from framestore.common.text import printable


def say(quiet: bool, *lines: str) -> None:
    for line in () if quiet else lines:
        print(printable(line), file=sys.stderr)


@contextmanager
def bar(
    verb: str, total: int, quiet: bool, unit: str = "frames", delay: float = 0
) -> Iterator[Callable[[int], None]]:
    """Yield a function that any thread may call with the units done. Drawn on terminals only."""
    lock = threading.Lock()
    with tqdm(
        desc=verb,
        total=total,
        unit=f" {unit}",
        delay=delay,
        smoothing=0.05,
        dynamic_ncols=True,
        leave=False,
        disable=True if quiet or not total else None,
    ) as drawn:

        def advance(done: int) -> None:
            with lock:
                drawn.total = max(total, drawn.n + done)  # The total may be an estimate.
                drawn.update(done)

        yield advance
