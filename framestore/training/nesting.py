"""Finding our Datasets inside torch's Subset and ConcatDataset, and inside users' wrappers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, StackDataset, Subset

from framestore.common import checks
from framestore.common.shapes import Ints
from framestore.training.datasets import StripeDataset
from framestore.training.frame_dataset import FrameDataset
from framestore.training.sample import BUILT_IN, SampleSpec


def leaves(dataset: Any, stacks: bool = False) -> Iterator[FrameDataset]:
    """Our Datasets inside `dataset`. Users' wrappers count if they call theirs `dataset`.

    Only the epoch passes into a StackDataset, so those in one are left out, unless with `stacks`.
    """
    if isinstance(dataset, FrameDataset):
        yield dataset
    elif isinstance(dataset, ConcatDataset) or (stacks and isinstance(dataset, StackDataset)):
        parts: Any = dataset.datasets
        for inner in parts.values() if isinstance(parts, dict) else parts:
            yield from leaves(inner, stacks)
    elif hasattr(dataset, "dataset"):
        yield from leaves(dataset.dataset, stacks)


def subsets(dataset: Any) -> Iterator[list[int]]:
    """The indices of each Subset inside `dataset`."""
    if isinstance(dataset, Subset):
        yield [int(i) for i in dataset.indices]
        yield from subsets(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for inner in dataset.datasets:
            yield from subsets(inner)


def stripes(dataset: Any) -> StripeDataset | None:
    return next((leaf for leaf in leaves(dataset) if isinstance(leaf, StripeDataset)), None)


def with_epochs(dataset: Any) -> list[Any]:
    """`dataset` and ours inside it, once each, if they have a `set_epoch`."""
    found = {id(each): each for each in (dataset, *leaves(dataset, stacks=True))}
    return [each for each in found.values() if hasattr(each, "set_epoch")]


def sample_spec(dataset: Any) -> SampleSpec:
    """What the Datasets inside `dataset` say of a dict that a wrapper has made anew."""
    inside = list(leaves(dataset, stacks=True))
    if not inside:
        return BUILT_IN
    kinds = {name: kind for leaf in inside for name, kind in leaf.kinds.items()}
    layout = inside[0].layout if len({leaf.layout for leaf in inside}) == 1 else None
    return SampleSpec(BUILT_IN.kinds | kinds, layout, all(leaf.is_step for leaf in inside))


def reached(dataset: Any) -> Iterator[Any]:
    """All the inner datasets that `resolve` may give."""
    if type(dataset) is Subset:
        yield from reached(dataset.dataset)
    elif type(dataset) is ConcatDataset:
        for inner in dataset.datasets:
            yield from reached(inner)
    else:
        yield dataset


def resolve(dataset: Any, indices: Ints) -> Iterator[tuple[Any, Ints, Ints]]:
    """(inner dataset, indices in it, their places in `indices`) for each that is reached."""
    indices = checks.indices("Sample", indices, len(dataset), "this dataset")
    if type(dataset) is Subset:
        inner = np.array([int(dataset.indices[i]) for i in indices.tolist()], np.int64)
        yield from resolve(dataset.dataset, inner)
    elif type(dataset) is ConcatDataset:
        ends = np.array([0, *dataset.cumulative_sizes])
        part = np.searchsorted(ends[1:], indices, side="right")
        for number in np.unique(part).tolist():
            places = np.flatnonzero(part == number)
            for leaf, inner, at in resolve(
                dataset.datasets[number], indices[places] - ends[number]
            ):
                yield leaf, inner, places[at]
    else:
        yield dataset, indices, np.arange(len(indices))
