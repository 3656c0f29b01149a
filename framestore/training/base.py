"""What the three Datasets share: indexing, epochs, transforms and the read path."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, Self, SupportsIndex

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from framestore import checks
from framestore.checks import Ints
from framestore.digest import digest
from framestore.errors import OptionError
from framestore.sampling import crops
from framestore.sampling.crops import Crop, Size
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan
from framestore.store.framestore import FrameStore
from framestore.text import some
from framestore.training import context
from framestore.training.collate import Samples, collate
from framestore.training.epoch import SharedEpoch, Stamped
from framestore.training.read import LAYOUTS, Block, Reader, Sample

CropOption = Crop | int | Size | None
Transform = Callable[[Sample], Any]


@contextmanager
def blaming(keys: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Let an error from users' code through with its own type, and with the videos' keys."""
    try:
        yield
    except Exception as error:
        note = f"(while reading {some(map(repr, keys()))})"
        if len(error.args) == 1 and error.args[0] == str(error):
            error.args = (f"{error} {note}",)
        else:
            error.add_note(note)
        raise


class FrameDataset(Dataset[Any]):
    """A subclass says which frames each index stands for. This class reads them."""

    def __init__(
        self,
        store: FrameStore,
        crop: CropOption,
        layout: str,
        transform: Transform | None,
        time_axis: bool = True,
    ) -> None:
        if not isinstance(store, FrameStore):
            raise OptionError(
                f"store must be a FrameStore; got {store!r}. Use fs.FrameStore(path)."
            )
        if not len(store):
            raise OptionError("The selection is empty. A Dataset needs at least one video.")
        if transform is not None and not callable(transform):
            raise OptionError(f"transform must be a function of a sample; got {transform!r}.")
        self.store, self.transform = store, transform
        self.layout = checks.one_of("layout", layout, LAYOUTS)
        self._reader = Reader(store, crops.parse(crop), layout, time_axis)
        if self._reader.crop:
            for size in store.selection.sizes():
                self._reader.crop.check(*size)
        self._epoch = SharedEpoch()
        self._asked = 0, 0  # How often the caller has set the epoch, and to what. Loaders watch it.

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _epoch=SharedEpoch(self.epoch))
        return other

    @property
    def epoch(self) -> int:
        return int(self._epoch)

    def set_epoch(self, n: int) -> None:
        """Move shuffling and seeded draws to epoch `n`, in workers too."""
        self._epoch.set(checks.whole("epoch", n, 0))
        self._asked = self._asked[0] + 1, self.epoch

    def __len__(self) -> int:
        raise NotImplementedError

    def _plan(self, indices: Ints, epoch: int) -> tuple[Plan, Hashes]:
        """The frames of these samples, and the draw that decides each one's crop."""
        raise NotImplementedError

    def _options(self) -> object:
        """All that decides the samples, besides the store and the crop."""
        raise NotImplementedError

    def _length_range(self) -> tuple[int, int]:
        """Bounds on the slots that a sample has in time."""
        raise NotImplementedError

    def _check_batch(self, indices: list[int]) -> None:
        """Refuse indices that a loader must not ask for together."""

    @cached_property
    def _identity(self) -> str:
        snapshot, chosen = self.store.selection.snapshot, self.store.selection
        keys = snapshot.index.keys.take(chosen.ids).to_pylist()
        frames = digest(chosen.first.tobytes() + chosen.frames.tobytes())
        options = (
            type(self).__name__,
            self._options(),
            self._reader.crop,
            snapshot.manifest.settings,
        )
        return digest([keys, frames, repr(options)])

    def _indices(self, which: object) -> Ints:
        return checks.indices("Sample", which, len(self), "this dataset")

    def _blocks(self, indices: Ints) -> list[Block]:
        """One block or, where frame sizes differ, one for each sample."""
        plan, draws = self._plan(indices, self._reading_epoch())
        sizes = self._reader.sizes(plan.video[:, 0])
        pool = context.current.get().pool
        if (sizes == sizes[0]).all():
            return [self._reader.read(plan, indices, draws, sizes, pool)]
        rows = (slice(row, row + 1) for row in range(len(indices)))
        return [self._reader.read(plan.part(r), indices[r], draws[r], sizes[r], pool) for r in rows]

    def _samples(self, blocks: list[Block]) -> list[Any]:
        if self.transform is None and len(blocks) == 1:
            return Samples(blocks[0])
        return [self._transformed(sample) for block in blocks for sample in block.samples()]

    def _transformed(self, sample: Sample | None) -> Any:
        if sample is None or self.transform is None:
            return sample
        with blaming(partial(self._keys, np.array([sample["index"].item()]))):
            result = self.transform(sample)
            if result is None:
                raise OptionError("The transform returned None. It must return the sample.")
        return result

    def _keys(self, indices: Ints) -> list[str]:
        videos = self._plan(indices, self._reading_epoch())[0].video
        return [self.store[video].key for video in np.unique(videos).tolist()]

    def _reading_epoch(self) -> int:
        epoch = context.current.get().epoch
        return self.epoch if epoch is None else epoch

    @property
    def _is_plain(self) -> bool:
        """False for a subclass with its own __getitem__, which batched reads must not bypass."""
        return type(self).__getitem__ is FrameDataset.__getitem__

    def __getitem__(self, index: SupportsIndex | Sequence[int] | Ints | Tensor) -> Any:
        """A sample; or, for a list or 1-d tensor of indices, a collated batch."""
        indices = self._indices(index)
        if not indices.size:
            raise OptionError("A batch needs at least one index; got none.")
        if indices.ndim == 0:
            return self._samples(self._blocks(indices[None]))[0]
        return self._batch(indices)

    def _batch(self, indices: Ints) -> Any:
        blocks = self._blocks(indices)
        if self.transform is None and len(blocks) == 1 and blocks[0].is_tight:
            return blocks[0].batch()  # Making small tensors for each sample would be slower.
        return collate(self._samples(blocks), layout=self.layout)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """DataLoader's batched read: the samples are views of one batch, filled in place."""
        checked = self._indices(indices)
        if not checked.size:
            return []
        first = indices[0]
        with context.at_epoch(first.epoch if isinstance(first, Stamped) else self._reading_epoch()):
            self._check_batch(checked.tolist())
            if not self._is_plain:
                return [self[index] for index in indices]
            return self._samples(self._blocks(checked))
