"""Broken stripes train without complaint and give a worse model, so each batch is checked."""

import warnings
from typing import NoReturn

from torch.utils.data import get_worker_info

from framestore.common.text import some
from framestore.errors import FrameStoreWarning, OptionError
from framestore.training import ranks


class Continuity:
    """Refuses a batch that is not one step of this rank's rows."""

    def __init__(self, batch_size: int, world_size: int, *, given: bool, varies: bool) -> None:
        """`given`: the user chose the world size. `varies`: the epoch changes the stripes."""
        self._batch_size, self._world_size = batch_size, world_size
        self._given, self._varies = given, varies
        self._parent = ranks.current()
        self._last: int | None = None
        self._jumps = self._epoch = self._step = self._backwards = 0

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker has no process group to ask.
        return {**vars(self), "_parent": self._process(), "_last": None, "_jumps": 0}

    def _process(self) -> tuple[int | None, int]:
        now = ranks.current()
        return self._parent if now[1] == 1 and get_worker_info() else now

    def _rank(self) -> int | None:
        rank, world_size = self._process()
        if world_size == self._world_size:
            return rank
        if not self._given and world_size > 1:
            raise OptionError(
                f"These stripes were made for {self._world_size} process, but {world_size} are "
                f"training. Make the dataset after they start, or pass world_size={world_size}."
            )
        return None

    def check_rows(self, indices: list[int]) -> None:
        size, world, rank = self._batch_size, self._world_size, self._rank()
        first, row = indices[0], indices[0] % (size * world)
        # DistributedSampler deals out single indices in turn, and Accelerate whole batches.
        by_index = row < world and indices == list(range(first, first + size * world, world))
        by_batch = row % size == 0 and indices == list(range(first, first + size))
        if not ((by_index and rank in (None, row)) or (by_batch and rank in (None, row // size))):
            self.refuse(
                f"The batch [{some(map(str, indices))}] is not one step of this rank's rows"
            )

    def check_order(self, indices: list[int], epoch: int = 0) -> None:
        """Catch what no single batch shows, by the batch that came before it."""
        rows, last, first = self._batch_size * self._world_size, self._last, indices[0]
        self._last, self._epoch, last_epoch = first, epoch, self._epoch
        if last is None:
            return
        step, moved = first // rows, first // rows - last // rows
        if not moved and first == last + self._batch_size and len(indices) == self._batch_size:
            self.refuse("This process is reading the rows of every rank")
        worker = get_worker_info()
        workers = worker.num_workers if worker else 1
        if self._varies and epoch != last_epoch and moved == workers:
            self.refuse("set_epoch was called in the middle of a pass")
        # Whole steps may be shuffled too, which shows only as jumps. One jump is a resume.
        self._jumps = 0 if step < workers or moved in (0, workers) else self._jumps + 1
        if self._jumps > 1:
            self._jumps = 0
            self.refuse("The steps come out of order")

    def watch(self, indices: list[int]) -> None:
        """Plain indexing has other uses, but in a worker it should only go back for a new pass."""
        if worker := get_worker_info():
            for step in (index // (self._batch_size * self._world_size) for index in indices):
                self._backwards += worker.num_workers <= step < self._step
                self._step = step
            if self._backwards > 1:  # Once is a resume.
                self._backwards = 0
                advice = self._advice("The samples come out of order")
                warnings.warn(advice, FrameStoreWarning, stacklevel=1)

    def refuse_shuffle(self) -> NoReturn:
        self.refuse("shuffle=True mixes the steps (StripeDataset's own mixes videos)")

    def refuse(self, cause: str) -> NoReturn:
        raise OptionError(self._advice(cause))

    def _advice(self, cause: str) -> str:
        sampler = ", sampler=fs.EpochSampler(dataset)" if self._world_size > 1 else ""
        return (
            f"{cause}, so the stripes would not continue. Use fs.Loader(dataset), or\n"
            f"DataLoader(dataset, batch_size={self._batch_size}{sampler}, shuffle=False, "
            "collate_fn=fs.collate)."
        )
