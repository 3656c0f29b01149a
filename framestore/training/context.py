"""What a Loader's thread tells the Datasets it calls, through any wrappers between them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from framestore.training.memory import Pool


@dataclass(frozen=True)
class Context:
    pool: Pool
    epoch: int | None = None  # None: the dataset's own.
    # For Datasets with no seed: one for the epoch, and one after another for this batch's samples.
    epoch_seed: int | None = None
    next_seed: Callable[[], int] | None = None

    @property
    def in_loader(self) -> bool:
        return self.next_seed is not None


OUTSIDE = Context(Pool(spare=3))
current: ContextVar[Context] = ContextVar("framestore", default=OUTSIDE)


@contextmanager
def at_epoch(epoch: int) -> Iterator[None]:
    token = current.set(replace(current.get(), epoch=epoch))
    try:
        yield
    finally:
        current.reset(token)
