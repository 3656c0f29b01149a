"""What the Datasets share, and the path of a batch: plan, locate, fetch, decode, collate."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, SupportsIndex

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from framestore.common import checks, text
from framestore.common.names import digest
from framestore.common.shapes import Ints, Pixels
from framestore.errors import OptionError, UnknownNameError, warn_at_caller
from framestore.sampling import crops
from framestore.sampling.crops import Crop
from framestore.sampling.plan import Plan
from framestore.store import (
    field_names,
    reader,
    resample,  # noqa: F401  OpenCV is imported now, and not again in each forked worker.
    timing,
)
from framestore.store.audio import Audio
from framestore.store.field_names import CropsOption, FieldsOption
from framestore.store.fields import Field, built_in
from framestore.store.framestore import FrameStore
from framestore.store.groups import GroupCache
from framestore.training import memory
from framestore.training.augment import Augment, is_torchvisions
from framestore.training.collate import collate
from framestore.training.continuity import Continuity
from framestore.training.epoch import BatchContext, Epoch, use_context
from framestore.training.memory import Pool
from framestore.training.sample import LAYOUTS, Sample, SampleSpec, sendable, user_code, with_spec

OneCrop = Crop | int | tuple[int, int] | None
CropOption = OneCrop | Mapping[str, OneCrop]
Transform = Callable[[Any], Any]
Columns = dict[str, Any]  # For each field, an array or a list with a row for each sample.


class FrameDataset(Dataset[Any]):
    """A subclass chooses the fields, and plans the frames of each index. This class reads them."""

    continuity: Continuity | None = None  # Checks the order of reading, where that matters.
    is_step = False  # Whether samples have no `mask`, and so their batches no `length`.
    repeats_draws = False  # Whether an index gives the same random sample all through an epoch.

    def __init__(
        self, store: FrameStore, crop: CropOption, layout: str, transform: Transform | None
    ) -> None:
        if not isinstance(store, FrameStore):
            raise OptionError(
                f"store must be a FrameStore; got {store!r}. Use fs.FrameStore(path)."
            )
        if not len(store):
            raise OptionError("The selection is empty. A Dataset needs at least one video.")
        self.store, self.transform = store, transform
        self.layout = checks.one_of("layout", layout, LAYOUTS)
        self.shared_epoch, self._groups = Epoch(), GroupCache()
        self._audio: Audio | None = None  # Only if a field has it.
        self._crops: CropsOption
        if isinstance(crop, Mapping):
            parsed = {name: crops.parse(each) for name, each in crop.items()}
            self._crops = {name: each for name, each in parsed.items() if each}
        else:
            self._crops = crops.parse(crop)

    def _use_frames(
        self, fields: FieldsOption, audio: Audio | None, views: Mapping[str, Any] | None = None
    ) -> None:
        """Give samples `frames`, the built-in fields, and those of `fields` and `views`.

        Samples that cross videos have no `audio`.
        """
        selection, crosses_videos = self.store.selection, audio is None
        chosen = built_in(selection, field_names.cropped(self._crops, "frames"), crosses_videos)
        taken = {*chosen, "length"}
        chosen |= field_names.resolve(selection, fields, taken, self._crops, crosses_videos, audio)
        lengths = [f"{name}_length" for name, field in chosen.items() if field.kind == "audio"]
        self._audio = audio if lengths else None
        view_fields = field_names.view_fields(selection, {} if views is None else views)
        for name in view_fields:
            if name in (*chosen, "length", *lengths):
                raise OptionError(f"A sample or its batch already has {name!r}. Rename the view.")
        self._use_fields(chosen | view_fields, chosen)

    def _use_fields(self, fields: Mapping[str, Field], croppable: Collection[str]) -> None:
        """In a sample, pixels come first, and then what runs along time."""
        order: dict[str | None, int] = {"pixels": 0, "time": 2 if self.is_step else 1}
        names = sorted(fields, key=lambda name: order.get(fields[name].kind, 2))
        self._fields = {name: fields[name] for name in names}
        kinds = {name: field.kind for name, field in self._fields.items() if field.kind}
        self.sample_spec = SampleSpec(kinds, self.layout, self.is_step)
        self._pixels = [(name, camera) for name in names for camera in fields[name].cameras]
        cameras = [name for name in croppable if fields[name].cameras]
        for name in self._crops if isinstance(self._crops, Mapping) else ():
            if name not in cameras:
                raise UnknownNameError(
                    f"crop names {name!r}, which is no camera of the sample. It has "
                    f"{text.some(map(repr, cameras)) or 'none'}. Name others in fields."
                )
        used = [frames.crop for _, frames in self._pixels if frames.crop]
        self._random_crop = any(crop.random for crop in used)
        self._samples_a_clip = max((crop.views for crop in used), default=1)
        self._check_crops()

    def _check_crops(self) -> None:
        cropped = [frames for _, frames in self._pixels if frames.crop]
        sizes = {c: self.store.selection.sizes(c) for c in {frames.name for frames in cropped}}
        doubts = set()
        for frames in cropped:
            assert frames.crop
            for size in sizes[frames.name]:
                frames.crop.check(*size)
            doubts.add(frames.crop.doubts(sizes[frames.name]))
        for doubt in filter(None, doubts):
            warn_at_caller(doubt)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), shared_epoch=Epoch(self.epoch))
        return other

    @property
    def transform(self) -> Transform | None:
        """What each sample goes through. A pipeline of torchvision's is wrapped in `Augment`."""
        return self._transform

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        if transform is not None and not callable(transform):
            raise OptionError(
                f"transform must be a function of a sample; got {transform!r:.80}. For pipelines "
                "by name, pass fs.Augment({NAME: pipeline})."
            )
        self._transform = (
            Augment(transform) if transform and is_torchvisions(transform) else transform
        )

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
            each has a first axis of B, and `collate` adds `length`. `StepDataset` lists its own;
            the others have these:

            - `frames`: uint8 (T, H, W, 3), permuted by `layout`.
            - `mask`: bool (T,), False on filler.
            - `frame`, `time`: int64 and float32 (T,), the number and the seconds in the whole
              video, for segments too.
            - `video_id`, `label`: int64 scalars; (T,) for stripes.
            - `index`: int64, in this Dataset, beneath any `Subset` or `ConcatDataset`.
            - `size`: int64 (2,), height and width after the crop, before a transform or padding.
            - `reset`: bool (T,), for stripes only: clear recurrent state before this frame.
            - Those that `fields` names: `"key"`; a camera, as `frames`; a key of `video.meta`; one
              of `video.arrays`, as (T, ...); `"audio"`, float32 (channels, S); and `"affine"`,
              float32 (2, 3), from (x, y, 1) in the source's picture to (x, y) in the sample's.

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
        plan = self.plan_batch(indices.ravel(), self.shared_epoch.context())
        columns = self.decode_batch(self.fetch_batch(plan), memory.COMMON)
        if not indices.ndim:
            return self.samples(columns, plan)[0]
        return sendable(self.as_batch(columns, plan)) or collate(self.samples(columns, plan))

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """DataLoader's batched read: the samples are views of one batch, filled in place."""
        checked = checks.indices("Sample", indices, len(self), "this dataset")
        if not checked.size:
            return []
        context = self.shared_epoch.context(indices[0])
        if self.continuity:
            self.continuity.check_rows(checked.tolist())
            if context.base_seed is None:  # A Loader checks the order itself, outside its threads.
                self.continuity.check_order(checked.tolist(), context.epoch)
        with use_context(context):
            if type(self).__getitem__ is not FrameDataset.__getitem__:
                return [self[index] for index in indices]
            plan = self.plan_batch(checked, context)
            return self.samples(self.decode_batch(self.fetch_batch(plan), memory.COMMON), plan)

    def __iter__(self) -> Iterator[Any]:
        """Python's own would take a transform's IndexError for the end."""
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        raise NotImplementedError

    def plan_batch(self, indices: Ints, context: BatchContext) -> Plan:
        """Choose these samples' frames and crops, with no pixel read."""
        raise NotImplementedError

    def length_range(self) -> tuple[int, int]:
        """Bounds on the slots that a sample has in time."""
        raise NotImplementedError

    def _options(self) -> object:
        """All that decides the samples, besides the store and the crop. Saved states hold it."""
        raise NotImplementedError

    def fetch_batch(self, plan: Plan) -> Columns:
        """All fields, with the pixels still encoded: the part that waits for a network."""
        selection = self.store.selection
        plan = timing.resolve_ticks(selection, plan)
        rows = {name: f.rows(selection, plan) for name, f in self._fields.items() if f.rows}
        data = reader.fetch(selection.snapshot, rows, plan.sequential)
        return {
            name: field.values(selection, plan, data.get(name)) if field.values else data[name]
            for name, field in self._fields.items()
        }

    def decode_batch(self, fetched: Columns, pool: Pool) -> Columns:
        """With tensors for arrays. The pixels are decoded straight into memory from `pool`."""
        tensors: dict[int, Tensor] = {}

        def allocate(shape: tuple[int, ...]) -> Pixels:
            tensor, array = pool.bytes(shape)
            tensors[id(array)] = tensor
            return array

        columns = {
            name: torch.from_numpy(values) if isinstance(values, np.ndarray) else values
            for name, values in fetched.items()
        }
        encoded = {name: fetched[name] for name, _ in self._pixels}
        snapshot = self.store.selection.snapshot
        decoded = reader.decode(snapshot, list(encoded.values()), allocate, self._groups)
        for (name, frames), pixels in zip(encoded.items(), decoded):
            layout = self.layout if frames.chunk.ndim > 1 else self.layout.replace("T", "")
            if isinstance(pixels, list):  # Samples of several sizes.
                columns[name] = [_laid_out(tensors[id(each)], layout) for each in pixels]
            else:
                columns[name] = _laid_out(tensors[id(pixels)], layout)
        return columns

    def as_batch(self, columns: Columns, plan: Plan) -> Columns | None:
        """What `collate` would make of the samples, where the columns are that already.

        To make small tensors for each sample would only cost time.
        """
        is_one_size = all(isinstance(columns[name], Tensor) for name, _ in self._pixels)
        if self.transform is not None or not is_one_size or not plan.length.all():
            return None
        batch = dict(columns)
        if not self.is_step:
            batch["length"] = torch.from_numpy(plan.real_frames)
        if self._audio:
            real = [real for _, real, _ in self._audio.extents(self.store.selection, plan)]
            for name in (name for name, kind in self.sample_spec.kinds.items() if kind == "audio"):
                batch[f"{name}_length"] = torch.tensor(real, device="cpu")
        return batch

    def samples(self, columns: Columns, plan: Plan) -> list[Any]:
        """After the transform. Before it, they are views of the columns, without the padding."""
        lengths, real = plan.length.tolist(), plan.real_frames.tolist()
        sounds = self._audio.extents(self.store.selection, plan) if self._audio else None
        samples, longest = [], max(lengths)
        for row, values in enumerate(zip(*columns.values())):
            sound = sounds[row] if sounds else None
            spec = self.sample_spec._replace(length=real[row], sound=sound)
            sample = Sample.of(zip(columns, values), spec)
            if sound or lengths[row] < longest:
                self._cut_padding(sample, lengths[row])
            samples.append(self._transformed(sample, plan.video[row]) if lengths[row] else None)
        return samples

    def _cut_padding(self, sample: Sample, length: int) -> None:
        for name, kind in self.sample_spec.kinds.items():
            if kind == "audio" and sample.sample_spec.sound:
                sample[name] = sample[name][:, : sample.sample_spec.sound[0]]
            elif kind == "pixels" and length:
                sample[name] = sample[name].narrow(self.layout.index("T") - 4, 0, length)
            elif kind == "time" and length:
                sample[name] = sample[name][:length]

    def _transformed(self, sample: Sample, videos: Ints) -> Any:
        if self.transform is None:
            return sample
        with user_code(self.video_keys(videos)):
            result = self.transform(sample)
            if result is None:
                raise OptionError("The transform returned None. It must return the sample.")
        return with_spec(result, sample.sample_spec)

    def video_keys(self, videos: Ints) -> Iterator[str]:
        """The keys of a plan's videos. They are looked up only if an error asks for them."""
        for video in np.unique(videos).tolist():
            yield self.store.selection.key(video)

    def require_one_size(self, who_needs: str) -> None:
        """Refuse samples whose frames would differ in size."""
        for name, frames in self._pixels:
            sizes, crop = self.store.selection.sizes(frames.name), frames.crop
            if crop and len(np.unique(crop.sizes(np.array([*sizes])), axis=0)) > 1:
                raise OptionError(
                    f"{who_needs} frames of one size, but this {type(crop).__name__} gives "
                    "several. Use a crop of one size."
                )
            if crop is None and len(sizes) > 1:
                (height, width), side = next(iter(sizes)), min(min(size) for size in sizes)
                found = text.tally({str(size): n for size, n in sizes.items()})
                owner = "this store" if name == "frames" else f"the camera {name!r}"
                raise OptionError(
                    f"{who_needs} frames of one size, but {owner} has {found}.\n"
                    f"Pass crop={side}, or build with --size {width}x{height}."
                )

    @cached_property
    def samples_digest(self) -> str:
        """Stands for these samples in a Loader's saved state, so its text must never change."""
        chosen = self.store.selection
        keys = chosen.snapshot.index.keys.take(chosen.ids).to_pylist()
        frames = digest(chosen.first.tobytes() + chosen.frames.tobytes())
        if isinstance(self._crops, Mapping):
            window = repr({name: _spelled_crop(self._crops[name]) for name in sorted(self._crops)})
        else:
            window = _spelled_crop(self._crops)
        stored = chosen.snapshot.manifest.settings
        settings = _spelled(
            "Settings",
            {
                "size": stored.size,
                "fit": stored.fit,
                "fps": stored.fps,
                "codec": stored.codec,
                "quality": stored.quality,
            },
        )
        options = f"({type(self).__name__!r}, {self._options()!r}, {window}, {settings})"
        rows = [chosen.annotations.digest()] if chosen.annotations else []
        camera = [f"camera {chosen.camera}"] if chosen.camera else []
        return digest([keys, frames, options, *rows, *camera])


def _spelled(kind: str, options: Mapping[str, object]) -> str:
    """As in "CenterCrop(size=(9, 9), resize=None)"."""
    return f"{kind}({', '.join(f'{name}={value!r}' for name, value in options.items())})"


def _spelled_crop(crop: Crop | None) -> str:
    return _spelled(type(crop).__qualname__, crop.options()) if crop else "None"


def _laid_out(pixels: Tensor, layout: str) -> Tensor:
    """A view of (..., T, H, W, C) in a layout, or of (..., H, W, C) in one with no T."""
    stored, leading = "THWC"[-len(layout) :], pixels.ndim - len(layout)
    if layout == stored:
        return pixels
    return pixels.permute(*range(leading), *(leading + stored.index(axis) for axis in layout))
