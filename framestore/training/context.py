"""What a Loader's thread tells the Datasets it calls, through any wrappers between them."""

from contextvars import ContextVar
from dataclasses import dataclass

import torch

from framestore.training.memory import Pool


@dataclass(frozen=True)
class Context:
    pool: Pool
    epoch: int | None = None  # None: the dataset's own.
    generator: torch.Generator | None = None  # None: torch's global one.

    @property
    def in_loader(self) -> bool:
        return self.epoch is not None


OUTSIDE = Context(Pool(spare=3))
current: ContextVar[Context] = ContextVar("framestore", default=OUTSIDE)
