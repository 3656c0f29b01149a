"""A Loader's state: which indices it reads next, epoch after epoch, and how to resume."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, replace
from itertools import chain, islice
from operator import length_hint
from typing import Any

import torch
from torch.utils.data import DistributedSampler, Subset

from framestore.common import checks
from framestore.common.names import digest
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.training import nesting, ranks
from framestore.training.epoch import EpochSetter
from framestore.training.jobs import Job, RepeatCounter
from framestore.training.samplers import BucketSampler, DefaultSampler, EpochSampler

Batches = Iterator[tuple[list[int], Ints | None]]  # A Job's indices and repeats.


@dataclass(frozen=True)
class Position:
    """How far the caller has come. The last three fields are set when the pass begins."""

    epoch: int
    batches: int = 0
    base_seed: int = 0  # For users' code, and for the Datasets that have no seed of their own.
    generator: str = ""  # The state that the sampler drew its order from, in hexadecimal.
    indices_hash: str = ""  # Of the indices so far.

    def after(self, indices: list[int]) -> "Position":
        hashed = digest([self.indices_hash, indices])
        return replace(self, batches=self.batches + 1, indices_hash=hashed)


_SAVED_AS = ("epoch", "batches", "entropy", "generator", "trail")  # The fields of a Position.


class LoaderState:
    def __init__(self, dataset: Any, batch_sampler: Iterable[Iterable[int]]) -> None:
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._sampler: Any = getattr(batch_sampler, "sampler", batch_sampler)
        leaves = nesting.leaves(dataset)
        samplers = [s for s in (batch_sampler, self._sampler) if hasattr(s, "set_epoch")]
        epochs = [leaf.shared_epoch for leaf in leaves]
        self._setter = EpochSetter(epochs, samplers, nesting.with_epochs(dataset))
        self._move(Position(max((getattr(p, "epoch", 0) for p in leaves + samplers), default=0)))

    def _move(self, position: Position) -> None:
        """Make the next pass start from here."""
        self.position, self._begun = position, False
        self._setter.set(position.epoch)

    @property
    def _own_generator(self) -> torch.Generator | None:
        return getattr(self._sampler, "generator", None)

    def set_epoch(self, epoch: int) -> None:
        epoch = checks.integer("epoch", epoch, 0)
        loaded = not self._begun and epoch == self.position.epoch
        if not self._begun and not loaded and self.position.batches and self._own_generator:
            deque(self._batch_sampler, 0)  # Or the new epoch would draw the loaded one's order.
        self._move(self.position if loaded else Position(epoch))

    def begin(self) -> Iterator[Job]:
        """Start the next pass, or the rest of a loaded one."""
        epoch = self._setter.set_by_user()
        if epoch is None:
            epoch = self.position.epoch + self._begun
            if self._was_left_early() and self._ranks_share_a_shuffle():
                raise OptionError(
                    "The last pass over this Loader was left early, perhaps on this rank alone, so "
                    "the ranks may be in different epochs and would lose samples. Call "
                    "loader.set_epoch(epoch) on every rank before each pass."
                )
        self.set_epoch(epoch)
        rest = self._replay() if self.position.batches else self._start()
        self._begun, start = True, self.position
        rank = getattr(self._sampler, "rank", ranks.current()[0]) or 0
        return (
            Job(indices, repeats, number, start.epoch, start.base_seed, rank)
            for number, (indices, repeats) in enumerate(rest, start.batches)
        )

    def _was_left_early(self) -> bool:
        return self._begun and self.position.batches != length_hint(self._batch_sampler, -1)

    def _ranks_share_a_shuffle(self) -> bool:
        if stripes := nesting.stripes(self._dataset):
            return stripes.shuffle and stripes.world_size > 1
        shuffles = hasattr(self._sampler, "set_epoch") and getattr(self._sampler, "shuffle", True)
        return shuffles and getattr(self._sampler, "num_replicas", ranks.current()[1]) > 1

    def _batches(self) -> Batches:
        """A generator, since even the sampler's `iter` may draw random numbers."""
        counter = RepeatCounter(self._dataset)
        for batch in self._batch_sampler:
            indices = _indices(batch)
            yield indices, counter.count(indices)

    def _start(self) -> Batches:
        # Drawn where DataLoader draws its workers' seed, so that the sampler then draws the same.
        base_seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
        state = _state(self._own_generator or torch.default_generator)
        self.position = Position(self.position.epoch, 0, base_seed, state)
        return self._batches()

    def _replay(self) -> Batches:
        rest, hashed = self._skip()
        # Our own samplers always repeat themselves, and so one rank's state serves every rank.
        ours = isinstance(self._sampler, EpochSampler | BucketSampler)
        ours |= isinstance(self._sampler, DefaultSampler) and self._sampler.num_replicas > 1
        if not ours and self.position.indices_hash not in chain([hashed], self._hashes_of_ranks()):
            raise OptionError(
                f"{type(self._sampler).__name__} gave another order than the saved one. "
                "Resume with a sampler that draws from torch's generator or from its epoch."
            )
        self.position = replace(self.position, indices_hash=hashed)
        return rest

    def _skip(self) -> tuple[Batches, str]:
        """Draw this pass again: the batches that remain, and the hash of those that are done."""
        batches, reached = self._batches(), Position(0)
        with torch.random.fork_rng(devices=[]):
            _restore(self._own_generator or torch.default_generator, self.position.generator)
            for indices, _ in islice(batches, self.position.batches):
                reached = reached.after(indices)
        return batches, reached.indices_hash

    def _hashes_of_ranks(self) -> Iterator[str]:
        """Usually one rank saves, and all load its state."""
        if isinstance(sampler := self._sampler, DistributedSampler):
            for rank in range(sampler.num_replicas):
                own, sampler.rank = sampler.rank, rank
                hashed = self._skip()[1]
                sampler.rank = own
                yield hashed

    def finish(self) -> None:
        self.position, self._begun = Position(self.position.epoch + 1), False

    def _identity(self, is_whole: bool = True) -> str:
        """Saved states hold this, so its text must never change.

        Up to 0.3 it was not whole: it lacked what is in a StackDataset, and a wrapper's Subsets.
        """
        dataset, sampler = self._dataset, self._sampler
        batching = [
            batch_size(self._batch_sampler),
            getattr(self._batch_sampler, "drop_last", None),
        ]
        ours = isinstance(sampler, DefaultSampler | EpochSampler | BucketSampler)
        order = sampler.order_options if ours else None
        leaves = [leaf.samples_digest for leaf in nesting.leaves(dataset, stacks=is_whole)]
        inside = nesting.walk(dataset, stacks=is_whole, wrappers=is_whole)
        subsets = [[int(i) for i in each.indices] for each in inside if isinstance(each, Subset)]
        return digest([leaves, len(dataset), subsets, repr(batching), order])

    def state_dict(self) -> dict[str, Any]:
        epoch = self._setter.set_by_user()
        if epoch is not None and epoch != self.position.epoch:
            self.set_epoch(epoch)
        state = {"loader": self._identity(), **dict(zip(_SAVED_AS, astuple(self.position)))}
        if self._own_generator and not self.position.generator:  # Between two passes.
            state["generator"] = _state(self._own_generator)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        own = self.state_dict()
        if not isinstance(state, Mapping) or any(
            type(state.get(name)) is not type(own[name]) for name in own
        ):
            raise OptionError("This is not a Loader's state. Pass what its state_dict() returned.")
        if state["loader"] != own["loader"] and state["loader"] != self._identity(is_whole=False):
            raise OptionError(
                "This state is from another dataset, sampler or batch size. "
                "Make the Loader as it was when the state was saved."
            )
        self._move(Position(*(state[name] for name in _SAVED_AS)))
        if self._own_generator and state["generator"]:
            _restore(self._own_generator, state["generator"])


def batch_size(batch_sampler: object) -> int | None:
    name = "largest_batch" if isinstance(batch_sampler, BucketSampler) else "batch_size"
    return getattr(batch_sampler, name, None)


def _state(generator: torch.Generator) -> str:
    return generator.get_state().numpy().tobytes().hex()


def _restore(generator: torch.Generator, state: str) -> None:
    generator.set_state(torch.tensor(list(bytes.fromhex(state)), dtype=torch.uint8, device="cpu"))


def _indices(batch: Iterable[int]) -> list[int]:
    try:
        return [int(i) for i in batch]
    except TypeError as error:
        raise OptionError(
            f"A batch must be a list of indices; got {batch!r:.80}. Pass a sampler of indices as "
            "sampler=, and one of batches, such as BucketSampler, as batch_sampler=."
        ) from error
