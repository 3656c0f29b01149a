"""Which indices a Loader reads next, epoch after epoch, and how to pick that up again."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import RandomSampler, Sampler

from framestore import checks
from framestore.digest import digest
from framestore.errors import OptionError
from framestore.training import wrappers
from framestore.training.samplers import BucketSampler, EpochSampler


class DefaultSampler(Sampler[int]):
    """DataLoader's own order, with the `set_epoch` through which Lightning tells the epoch."""

    def __init__(self, dataset: Sized, shuffle: bool) -> None:
        self._dataset, self._shuffle, self.epoch = dataset, bool(shuffle), 0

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
        return replace(self, batches=self.batches + 1, trail=digest([self.trail, indices]))


class _Ours(int):
    """An epoch that the Loader set, and not its caller."""


class Schedule:
    def __init__(self, dataset: Any, batch_sampler: Iterable[Iterable[int]]) -> None:
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._sampler = getattr(batch_sampler, "sampler", batch_sampler)
        self._leaves = list(wrappers.leaves(dataset))
        self._samplers: list[Any] = [
            s for s in (batch_sampler, self._sampler) if hasattr(s, "set_epoch")
        ]
        epochs = (getattr(target, "epoch", 0) for target in (*self._leaves, *self._samplers))
        self.position, self._begun = Position(max(epochs, default=0)), False
        self._spread()

    @property
    def _generator(self) -> torch.Generator:
        return getattr(self._sampler, "generator", None) or torch.default_generator

    def _spread(self) -> None:
        """Set every part's epoch, in a way that can be told from the caller's setting it."""
        self._asked = [leaf._asked for leaf in self._leaves]
        for sampler in self._samplers:
            sampler.set_epoch(self.position.epoch)
            if "epoch" in getattr(sampler, "__dict__", ()):
                sampler.epoch = _Ours(self.position.epoch)
        wrappers.set_epoch(self._dataset, self.position.epoch)
        for leaf, asked in zip(self._leaves, self._asked):
            leaf._asked = asked

    def set_epoch(self, epoch: int) -> None:
        epoch = checks.whole("epoch", epoch, 0)
        if self._begun or epoch != self.position.epoch:  # Otherwise keep a loaded position.
            self.position, self._begun = Position(epoch), False
        self._spread()

    def _next_epoch(self) -> int:
        """The one that the caller set on the dataset or the sampler, else the following one."""
        for leaf, asked in zip(self._leaves, self._asked):
            if leaf._asked != asked:
                return leaf._asked[1]
        for sampler in self._samplers:
            if not isinstance(epoch := getattr(sampler, "__dict__", {}).get("epoch"), _Ours | None):
                return checks.whole("epoch", epoch, 0)
        return self.position.epoch + self._begun

    def begin(self) -> Iterator[list[int]]:
        """Start the next pass, or the rest of a loaded one, and return its batches of indices."""
        self.set_epoch(self._next_epoch())
        batches = map(_indices, _lazily(self._batch_sampler))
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
        batching = [getattr(batch_sampler, name, None) for name in ("batch_size", "drop_last")]
        order = self._sampler._options() if hasattr(self._sampler, "_options") else None
        leaves = [leaf._identity for leaf in self._leaves]
        return digest(
            [leaves, len(dataset), list(wrappers.subsets(dataset)), repr(batching), order]
        )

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


def _indices(batch: Iterable[int]) -> list[int]:
    try:
        return [int(i) for i in batch]
    except TypeError as error:
        raise OptionError(
            f"A batch must be a list of indices; got {batch!r:.80}. Pass a sampler of indices as "
            "sampler=, and one of batches, such as BucketSampler, as batch_sampler=."
        ) from error


def _lazily(batch_sampler: Iterable[Iterable[int]]) -> Iterator[Iterable[int]]:
    """Even `iter` may draw random numbers, so it waits for the first `next`."""
    return chain.from_iterable([batch_sampler])
