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


def walk(dataset: Any, stacks: bool = True, wrappers: bool = True) -> Iterator[Any]:
    """`dataset` and all inside it. Users' wrappers are entered if they call theirs `dataset`."""
    yield dataset
    if isinstance(dataset, ConcatDataset) or (stacks and isinstance(dataset, StackDataset)):
        parts: Any = dataset.datasets
        for inner in parts.values() if isinstance(parts, dict) else parts:
            yield from walk(inner, stacks, wrappers)
    elif isinstance(dataset, Subset) or (wrappers and _holds_a_dataset(dataset)):
        yield from walk(dataset.dataset, stacks, wrappers)


def _holds_a_dataset(wrapper: Any) -> bool:
    return hasattr(wrapper, "dataset") and not isinstance(wrapper, FrameDataset)


def leaves(dataset: Any, stacks: bool = True) -> list[FrameDataset]:
    """Our Datasets inside `dataset`; without `stacks`, not those that are in a StackDataset."""
    return [each for each in walk(dataset, stacks) if isinstance(each, FrameDataset)]


def stripes(dataset: Any) -> StripeDataset | None:
    return next(
        (leaf for leaf in leaves(dataset, stacks=False) if isinstance(leaf, StripeDataset)), None
    )


def with_epochs(dataset: Any) -> list[Any]:
    """`dataset` and ours inside it, once each, if they have a `set_epoch`."""
    found = {id(each): each for each in (dataset, *leaves(dataset))}
    return [each for each in found.values() if hasattr(each, "set_epoch")]


def sample_spec(dataset: Any) -> SampleSpec:
    """What the Datasets inside `dataset` say of a dict that a wrapper has made anew."""
    specs = [leaf.sample_spec for leaf in leaves(dataset)]
    if not specs:
        return BUILT_IN
    kinds = {name: kind for spec in (BUILT_IN, *specs) for name, kind in spec.kinds.items()}
    layout = specs[0].layout if len({spec.layout for spec in specs}) == 1 else None
    return SampleSpec(kinds, layout, all(spec.is_step for spec in specs))


def is_wrapped(dataset: Any) -> bool:
    """Whether `resolve` may give a dataset whose indexing is not ours, such as a subclass's."""
    if type(dataset) is Subset:
        return is_wrapped(dataset.dataset)
    if type(dataset) is ConcatDataset:
        return any(map(is_wrapped, dataset.datasets))
    names = "__getitem__", "__getitems__"
    return any(getattr(type(dataset), n, None) is not getattr(FrameDataset, n) for n in names)


def resolve(dataset: Any, indices: Ints | list[int]) -> Iterator[tuple[Any, Ints, Ints]]:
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
