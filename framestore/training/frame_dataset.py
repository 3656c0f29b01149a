"""What the three Datasets share. Indices become a Request, and that becomes samples or a batch."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, SupportsIndex

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset

from framestore.common import checks, text
from framestore.common.names import digest
from framestore.common.shapes import Ints
from framestore.errors import OptionError
from framestore.sampling import crops
from framestore.sampling.crops import Crop
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan
from framestore.store.fields.audio import Spacing
from framestore.store.fields.built_in import built_in
from framestore.store.fields.naming import FieldsOption, resolve
from framestore.store.framestore import FrameStore
from framestore.store.reader import Fetched, Reader
from framestore.training import marks, memory
from framestore.training.block import LAYOUTS, Sample, decode
from framestore.training.collate import Samples, collate
from framestore.training.continuity import Continuity
from framestore.training.epoch import Epoch, Turn, carried
from framestore.training.memory import Pool

CropOption = Crop | int | tuple[int, int] | None
Transform = Callable[[Sample], Any]


class Request(NamedTuple):
    """A batch that is planned and not yet read. Nothing in it is left to chance."""

    indices: Ints  # (B,)
    plan: Plan
    draws: Hashes  # (B, T): what decides each slot's random crop.


@contextmanager
def blaming(keys: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Let an error from users' code through with its own type, and with the videos' keys."""
    try:
        yield
    except Exception as error:
        note = f"(while reading {text.some(map(repr, dict.fromkeys(keys())))})"
        if len(error.args) == 1 and error.args[0] == str(error):
            error.args = (f"{error} {note}",)
        else:
            error.add_note(note)
        raise


class FrameDataset(Dataset[Any]):
    """A subclass says which frames each index stands for. This class reads them."""

    continuity: Continuity | None = None  # Checks the order of reading, where that matters.

    def __init__(
        self,
        store: FrameStore,
        crop: CropOption,
        layout: str,
        transform: Transform | None,
        fields: FieldsOption,
        spacing: Spacing | None,
        time_axis: bool = True,
    ) -> None:
        """Samples that cross videos have no `spacing`."""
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
        self._crop, self.shared_epoch = crops.parse(crop), Epoch()
        self._random_crop = bool(self._crop and self._crop.random)
        self._time_axis = time_axis
        added = resolve(store.selection, fields, spacing)
        self._marked = [*added, *["label"] * (store.selection.label_lists is not None)]
        self._reader = Reader(store.selection, self._crop, built_in(spacing is None) | added)
        if self._crop:
            for size in store.selection.sizes():
                self._crop.check(*size)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), shared_epoch=Epoch(self.epoch))
        return other

    @property
    def epoch(self) -> int:
        """The epoch that shuffling and seeded draws are in. It starts at 0."""
        return int(self.shared_epoch)

    def set_epoch(self, n: int) -> None:
        """Move shuffling and seeded draws to another epoch, in persistent workers too.

        A `Loader` does this for you. With a DataLoader, call it before each pass.

        Args:
            n: The epoch, from 0.

        Example:
            >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 4, seed=0)
            >>> clips.set_epoch(3)
            >>> clips.epoch
            3
        """
        self.shared_epoch.set(n)

    def __getitem__(self, index: SupportsIndex | Sequence[int] | Ints | Tensor) -> Any:
        """Read a sample, or a collated batch.

        Args:
            index: A number for a sample; a list or a 1-d array or tensor of them for a batch.

        Returns:
            What `transform` makes of a dict of tensors, which you own and may change. In a batch
            each has a first axis of B, and `collate` adds `length`.

            - `frames`: uint8 (T, H, W, 3), permuted by `layout`.
            - `mask`: bool (T,), False on filler.
            - `frame`, `time`: int64 and float32 (T,), the number and the seconds in the whole
              video, for segments too.
            - `video_id`, `label`: int64 scalars; (T,) for stripes.
            - `index`: int64, in this Dataset, beneath any `Subset` or `ConcatDataset`.
            - `size`: int64 (2,), height and width after the crop, before a transform or padding.
            - `reset`: bool (T,), for stripes only: clear recurrent state before this frame.
            - Those that `fields` names: `"key"`; a key of `video.meta`; one of `video.arrays`, as
              (T, ...); `"audio"`, float32 (channels, S); and `"affine"`, float32 (2, 3), from
              (x, y, 1) in the source's picture to (x, y) in the sample's.

            Padding is zeros, with `frame` and `video_id` -1. `label` is -100 on padding and
            where there is none. With lists as labels it is float32 (classes,), of 0 and 1.

        Example:
            >>> clips = fs.ClipDataset(fs.FrameStore("videos.store"), 4, crop=224)
            >>> clips[0]["frames"].shape, clips[[0, 1]]["mask"].shape
            (torch.Size([4, 224, 224, 3]), torch.Size([2, 4]))
        """
        indices = checks.indices("Sample", index, len(self), "this dataset")
        if not indices.size:
            raise OptionError("A batch needs at least one index; got none.")
        if self.continuity:
            self.continuity.watch(indices.ravel().tolist())
        request = self.plan_batch(indices.ravel(), self.shared_epoch.turn())
        read = self.read_batch(request, memory.COMMON, collated=indices.ndim > 0)
        return read if indices.ndim else read[0]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """DataLoader's batched read: the samples are views of one batch, filled in place."""
        checked = checks.indices("Sample", indices, len(self), "this dataset")
        if not checked.size:
            return []
        turn = self.shared_epoch.turn(indices[0])
        if self.continuity:
            self.continuity.check_rows(checked.tolist())
            if turn.pass_seed is None:  # A Loader checks the order itself, outside its threads.
                self.continuity.check_order(checked.tolist(), turn.epoch)
        with carried(turn):
            if type(self).__getitem__ is not FrameDataset.__getitem__:
                return [self[index] for index in indices]
            return self.read_batch(self.plan_batch(checked, turn), memory.COMMON, collated=False)

    def __len__(self) -> int:
        raise NotImplementedError

    def plan_batch(self, indices: Ints, turn: Turn) -> Request:
        """Choose these samples' frames and crops, with no pixel read."""
        raise NotImplementedError

    def length_range(self) -> tuple[int, int]:
        """Bounds on the slots that a sample has in time."""
        raise NotImplementedError

    def _options(self) -> object:
        """All that decides the samples, besides the store and the crop. Saved states hold it."""
        raise NotImplementedError

    def read_batch(self, request: Request, pool: Pool, *, collated: bool) -> Any:
        """The transformed samples, in memory from `pool`: a list, or what `collate` makes of it."""
        return self.decode_batch(self.fetch_batch(request), pool, collated=collated)

    def decode_batch(self, fetched: list[Fetched], pool: Pool, *, collated: bool) -> Any:
        """The half of `read_batch` that needs only the processor."""
        how = pool, self.layout, self._time_axis, self._marked
        blocks = [decode(self._reader, each, *how) for each in fetched]
        whole = blocks[0] if self.transform is None and len(blocks) == 1 else None
        if collated and whole and whole.is_tight:
            return memory.sendable(whole.batch())  # Small tensors for each sample would be slower.
        frames = whole.frames if whole else None
        read = (sample for block in blocks for sample in block.samples())
        videos = (row for each in fetched for row in each.batch.plan.video)
        samples = Samples(map(self._transformed, read, videos), pool, frames)
        return collate(samples, layout=self.layout) if collated else samples

    def fetch_batch(self, request: Request) -> list[Fetched]:
        """The half that may wait: the bytes of one block or, where sizes differ, one a sample."""
        indices, plan, draws = request
        return self._reader.fetch(plan, indices, draws, self._sizes(plan.video[:, 0]))

    def _sizes(self, videos: Ints) -> Ints:
        return self._reader.sizes(videos)

    def _transformed(self, sample: Sample | None, videos: Ints) -> Any:
        if sample is None or self.transform is None:
            return sample
        marked = marks.of(sample)
        with blaming(partial(self.video_keys, videos)):
            if (result := self.transform(sample)) is None:
                raise OptionError("The transform returned None. It must return the sample.")
        return marks.attach(result, marked)

    def video_keys(self, videos: Ints) -> list[str]:
        """The keys of a plan's videos, for an error."""
        return [self.store[video].key for video in np.unique(videos).tolist()]

    def require_one_size(self, who_needs: str) -> None:
        """Refuse samples whose frames would differ in size."""
        sizes = self.store.selection.sizes()
        if self._crop and len(np.unique(self._crop.sizes(np.array([*sizes])), axis=0)) > 1:
            raise OptionError(
                f"{who_needs} frames of one size, but this {type(self._crop).__name__} gives "
                "several. Use a crop of one size."
            )
        if self._crop is None and len(sizes) > 1:
            (height, width), side = next(iter(sizes)), min(min(size) for size in sizes)
            found = text.tally({str(size): n for size, n in sizes.items()})
            raise OptionError(
                f"{who_needs} frames of one size, but this store has {found}.\n"
                f"Pass crop={side}, or build with --size {width}x{height}."
            )

    @cached_property
    def samples_digest(self) -> str:
        """Stands for these samples in a Loader's saved state, so its text must never change."""
        chosen, crop = self.store.selection, self._crop
        keys = chosen.snapshot.index.keys.take(chosen.ids).to_pylist()
        frames = digest(chosen.first.tobytes() + chosen.frames.tobytes())
        names = [field.name for field in dataclasses.fields(crop)] if crop else []
        window = crop and _spelled(type(crop).__qualname__, crop, names)
        settings = chosen.snapshot.manifest.settings
        stored = _spelled("Settings", settings, ["size", "fit", "fps", "codec", "quality"])
        options = f"({type(self).__name__!r}, {self._options()!r}, {window}, {stored})"
        rows = [chosen.annotations.digest()] if chosen.annotations else []
        return digest([keys, frames, options, *rows])


def _spelled(kind: str, value: object, names: list[str]) -> str:
    """As in "CenterCrop(size=(9, 9), resize=None)"."""
    return f"{kind}({', '.join(f'{name}={getattr(value, name)!r}' for name in names)})"
