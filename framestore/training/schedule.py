"""Which indices a Loader reads next, epoch after epoch, and how to pick that up again."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import RandomSampler, Sampler, Subset

from framestore import checks
from framestore.errors import OptionError
from framestore.format import disk
from framestore.training import wrappers
from framestore.training.samplers import BucketSampler, EpochSampler


class DefaultSampler(Sampler[int]):
    """DataLoader's own order, with the `set_epoch` through which Lightning tells the epoch."""

    def __init__(self, dataset: Sized, shuffle: bool) -> None:
        self._dataset, self._shuffle, self.epoch = dataset, shuffle, 0

    def __iter__(self) -> Iterator[int]:
        return iter(RandomSampler(self._dataset) if self._shuffle else range(len(self)))

    def __len__(self) -> int:
        return len(self._dataset)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _options(self) -> object:
        return self._shuffle


@dataclass(frozen=True)
class Position:
    """How far the caller has come. The last three fields are set when the epoch begins."""

    epoch: int
    batches: int = 0
    entropy: int = 0  # Seeds the datasets that have no seed of their own.
    generator: str = ""  # The state that the sampler drew its order from, in hexadecimal.
    trail: str = ""  # A digest of the indices so far.

    def after(self, indices: list[int]) -> "Position":
        return replace(self, batches=self.batches + 1, trail=disk.digest([self.trail, indices]))


class Schedule:
    def __init__(self, dataset: Any, batch_sampler: Iterable[Iterable[int]]) -> None:
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._sampler = getattr(batch_sampler, "sampler", batch_sampler)
        self._leaves = list(wrappers.leaves(dataset))
        self._samplers = [s for s in (batch_sampler, self._sampler) if hasattr(s, "set_epoch")]
        self._generator = getattr(self._sampler, "generator", None) or torch.default_generator
        epochs = (getattr(target, "epoch", 0) for target in (*self._leaves, *self._samplers))
        self.position, self._begun = Position(max(epochs, default=0)), False
        self._spread()

    def _spread(self) -> None:
        for sampler in self._samplers:
            sampler.set_epoch(self.position.epoch)
        wrappers.set_epoch(self._dataset, self.position.epoch)
        for leaf in self._leaves:
            leaf._epoch_was_set = False
        self._seen = [getattr(sampler, "epoch", None) for sampler in self._samplers]

    def set_epoch(self, epoch: int) -> None:
        epoch = checks.whole("epoch", epoch, 0)
        if self._begun or epoch != self.position.epoch:  # Otherwise keep a loaded position.
            self.position, self._begun = Position(epoch), False
        self._spread()

    def _next_epoch(self) -> int:
        """The one that the caller set on the dataset or the sampler, else the following one."""
        for leaf in self._leaves:
            if leaf._epoch_was_set:
                return leaf.epoch
        for sampler, seen in zip(self._samplers, self._seen):
            if (epoch := getattr(sampler, "epoch", None)) != seen:
                return checks.whole("epoch", epoch, 0)
        return self.position.epoch + self._begun

    def begin(self) -> Iterator[list[int]]:
        """Start the next pass, or the rest of a loaded one, and return its batches of indices."""
        self.set_epoch(self._next_epoch())
        batches = ([int(i) for i in batch] for batch in _lazily(self._batch_sampler))
        if self.position.batches:
            rest = self._replay(batches)
            self._begun = True
            return rest
        # Drawn where DataLoader draws its workers' seed, so that the sampler then draws the same.
        entropy = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
        state = self._generator.get_state().numpy().tobytes().hex()
        self.position, self._begun = Position(self.position.epoch, 0, entropy, state), True
        return batches

    def _replay(self, batches: Iterator[list[int]]) -> Iterator[list[int]]:
        goal, now = self.position, self._generator.get_state()
        self._generator.set_state(
            torch.tensor(list(bytes.fromhex(goal.generator)), dtype=torch.uint8)
        )
        reached = Position(goal.epoch)
        try:
            for indices in islice(batches, goal.batches):
                reached = reached.after(indices)
        finally:
            if self._generator is torch.default_generator:
                self._generator.set_state(now)
        # Our own samplers always repeat themselves, and so one rank's state serves every rank.
        if reached.trail != goal.trail and not isinstance(
            self._sampler, EpochSampler | BucketSampler
        ):
            raise OptionError(
                f"{type(self._sampler).__name__} gave another order than the saved one. "
                "Resume with a sampler that draws from torch's generator or from its epoch."
            )
        return batches

    def finish(self) -> None:
        self.position, self._begun = Position(self.position.epoch + 1), False

    def _identity(self) -> str:
        dataset, batch_sampler = self._dataset, self._batch_sampler
        subset = [int(i) for i in dataset.indices] if isinstance(dataset, Subset) else None
        batching = [getattr(batch_sampler, name, None) for name in ("batch_size", "drop_last")]
        order = self._sampler._options() if hasattr(self._sampler, "_options") else None
        leaves = [leaf._identity for leaf in self._leaves]
        return disk.digest([leaves, len(dataset), subset, repr(batching), order])

    def state_dict(self) -> dict[str, Any]:
        return {"loader": self._identity(), **asdict(self.position)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        if not isinstance(state, Mapping) or any(
            type(state.get(k)) is not type(own[k]) for k in own
        ):
            raise OptionError("This is not a Loader's state. Pass what its state_dict() returned.")
        if state["loader"] != own.pop("loader"):
            raise OptionError(
                "This state is from another dataset, sampler or batch size. "
                "Make the Loader as it was when the state was saved."
            )
        self.position, self._begun = Position(**{name: state[name] for name in own}), False
        self._spread()


def _lazily(batch_sampler: Iterable[Iterable[int]]) -> Iterator[Iterable[int]]:
    """Even `iter` may draw random numbers, so it waits for the first `next`."""
    return chain.from_iterable([batch_sampler])
