"""The field seam: all that a sample can hold, from its frames to its label.

A field says which rows of which stream it needs for a plan, if any, and makes its part of the batch
from them. `field_names.py` chooses the fields for a Dataset.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Floats, Ints, Size
from framestore.format import layout
from framestore.format.index import NO_LABEL
from framestore.sampling import draws
from framestore.sampling.crops import Crop, Window
from framestore.sampling.plan import Plan, runs
from framestore.store import reader, timing
from framestore.store.locate import distinct
from framestore.store.reader import Rows
from framestore.store.selection import Selection


class FieldSpec(NamedTuple):
    """What a field is in a sample, and so how it is batched.

    | kind | in a sample | in a batch |
    | pixels | frames, perhaps with no time axis, after axes of `shape` | padded in time |
    | time | (T, *shape) | padded in time, with `padding` |
    | audio | (channels, S): time at a rate of its own | padded to match |
    | stack | a tensor of `shape` | stacked |
    | list | a Python value of one of `types` | a list |
    """

    kind: str
    shape: tuple[int, ...] = ()
    padding: int = 0
    types: tuple[str, ...] = ()


class SoundExtent(NamedTuple):
    """Of one sample's sound, counted in samples of sound."""

    length: int
    real: int  # The part that goes with real frames.
    per_slot: float


class Field:
    spec: FieldSpec

    def rows(self, selection: Selection, plan: Plan) -> Rows | None:
        """What the reader should read for it."""
        return None

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        """A new array, or a list, with a row for each sample. `data` is what was read."""
        return data

    def frames(self) -> tuple["Frames", ...]:
        """The cropped cameras that it is made of, if it is pixels."""
        return ()


def _stored_rows(selection: Selection, plan: Plan) -> Ints:
    """Each slot's frame, counted in the whole video."""
    return np.where(plan.frame < 0, -1, plan.frame + selection.first[plan.video])


@dataclass(frozen=True)
class Frames(Field):
    """A camera's frames through a crop."""

    crop: Crop | None
    camera: str | None = None  # By default, the selection's frames.
    salt: int | None = None  # With one, the crop has a draw of its own.
    spec = FieldSpec("pixels")

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        windows, window = self.windows(selection, plan)
        ids, row = selection.ids[plan.video], _stored_rows(selection, plan)
        return Rows(selection.stream(self.camera), ids, row, windows=windows, window=window)

    def frames(self) -> tuple["Frames", ...]:
        return (self,)

    def windows(self, selection: Selection, plan: Plan) -> tuple[list[Window], Ints]:
        """The batch's crops, and which is each slot's. A sample has one for each of its videos."""
        crop, (starts, run) = self.crop, runs(plan.video)
        sizes = selection.frame_sizes(plan.video.ravel()[starts], self.camera)
        if crop is None:
            first, number = distinct(sizes[:, 0] << 32 | sizes[:, 1])
            return [Window.whole(Size(*size)) for size in sizes[first].tolist()], number[run]
        hashes = np.broadcast_to(plan.draws, run.shape).ravel()[starts]
        if self.salt is not None:
            hashes = draws.mix(self.salt, hashes)
        views = plan.indices[starts // run[0].size] % crop.views
        each = zip(sizes.tolist(), hashes.tolist(), views.tolist())
        return [crop.window(height, width, draw, view) for (height, width), draw, view in each], run

    def sizes(self, selection: Selection, video: Ints) -> Ints:
        """(B, 2): the height and width that these videos' frames come out at."""
        sizes = selection.frame_sizes(video, self.camera)
        return self.crop.sizes(sizes) if self.crop else sizes


@dataclass(frozen=True)
class Views(Field):
    """Several crops of the same frames, of one size, along a first axis."""

    spec: FieldSpec
    crops: tuple[Frames, ...]

    def frames(self) -> tuple[Frames, ...]:
        return self.crops

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        windows: list[Window] = []
        numbers = []
        for crop in self.crops:
            own, window = crop.windows(selection, plan)
            numbers.append(window + len(windows))
            windows += own
        ids, row = (
            each[:, None].repeat(len(self.crops), 1)
            for each in (selection.ids[plan.video], _stored_rows(selection, plan))
        )
        return Rows(selection.stream(), ids, row, windows=windows, window=np.stack(numbers, 1))


@dataclass(frozen=True)
class ArrayRows(Field):
    """The rows of an array that go with the frames. Padding is zeros."""

    spec: FieldSpec
    stream: str
    dtype: np.dtype[Any]

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        return Rows(self.stream, selection.ids[plan.video], _stored_rows(selection, plan))

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        return data.astype(self.dtype, copy=False)


@dataclass(frozen=True)
class TextRows(Field):
    """An array of text: a `str` for a sample or, along time, a list of them. Padding is ""."""

    spec: FieldSpec
    array: str

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        ids, row = selection.ids[plan.video], _stored_rows(selection, plan)
        return Rows(f"{layout.ARRAYS}/{self.array}", ids, row)

    def values(self, selection: Selection, plan: Plan, data: Any) -> list[Any]:
        starts, _ = runs(plan.video)
        ids = selection.ids[plan.video.ravel()[starts]].tolist()
        found = np.full(data.size, "", object)
        for video, start, stop in zip(ids, starts.tolist(), [*starts[1:].tolist(), data.size]):
            real = start + np.flatnonzero(plan.frame.ravel()[start:stop] >= 0)
            found[real] = reader.texts(selection.snapshot, video, self.array, data.ravel()[real])
        if data.ndim == 1:
            return list(found)
        return [
            row[:length] for row, length in zip(found.reshape(data.shape).tolist(), plan.length)
        ]


@dataclass(frozen=True)
class AtOffsets(Field):
    """Gives a camera or an array of a step a time axis: the rows at these offsets from its own."""

    spec: FieldSpec
    field: Field
    offsets: Ints
    pads: bool  # Whether a row outside the video is padding, and not the nearest one.

    def rows(self, selection: Selection, plan: Plan) -> Rows | None:
        return self.field.rows(selection, self._plan(selection, plan))

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        is_text = isinstance(self.field, TextRows)  # Only it looks at the plan again.
        return self.field.values(selection, self._plan(selection, plan) if is_text else plan, data)

    def frames(self) -> tuple[Frames, ...]:
        return self.field.frames()

    def mask(self, selection: Selection, plan: Plan) -> NDArray[np.bool_]:
        wanted = plan.frame[:, None] + self.offsets
        return (wanted >= 0) & (wanted < selection.frames[plan.video][:, None])

    def _plan(self, selection: Selection, plan: Plan) -> Plan:
        wanted, count = plan.frame[:, None] + self.offsets, len(self.offsets)
        nearest = np.minimum(np.maximum(wanted, 0), selection.frames[plan.video][:, None] - 1)
        mask = nearest == wanted
        return plan._replace(
            video=plan.video[:, None].repeat(count, 1),
            frame=np.where(mask, wanted, -1) if self.pads else nearest,
            mask=mask,
            length=plan.length * count,
            draws=plan.draws[:, None],
        )


@dataclass(frozen=True)
class FromPlan(Field):
    """It needs nothing that is stored in a shard."""

    spec: FieldSpec
    compute: Callable[[Selection, Plan], Any]

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        return self.compute(selection, plan)


@dataclass(frozen=True)
class OfVideo(Field):
    """A value of each video, for each sample or, where samples cross videos, for each slot."""

    spec: FieldSpec
    per_slot: bool
    look_up: Callable[[Selection, Ints], Any]  # It takes videos' positions.

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        if not self.per_slot:
            return self.look_up(selection, plan.first_video)
        values = self.look_up(selection, plan.video)
        values[plan.frame < 0] = self.spec.padding
        return values


@dataclass(frozen=True)
class Affine(Field):
    """It carries points from the source's picture to the sample's."""

    spec: FieldSpec
    per_slot: bool
    camera: Frames

    def values(self, selection: Selection, plan: Plan, data: Any) -> Any:
        crops, window = self.camera.windows(selection, plan)
        video = plan.video
        if not self.per_slot:
            video, window = plan.first_video, window.reshape(len(window), -1)[:, 0]
        geometry = selection.snapshot.index.geometry(selection.ids[video.ravel()], selection.camera)
        built = np.zeros((video.size, 3, 3))
        built[:, [0, 1, 0, 1], [0, 1, 2, 2]], built[:, 2, 2] = geometry[:, 2:], 1
        cropped = np.array([crop.affine() for crop in crops])[window.ravel()] @ built
        values = cropped.astype(np.float32).reshape(*video.shape, 2, 3)
        if self.per_slot:
            values[plan.frame < 0] = 0
        return values


class SoundBatch(NamedTuple):
    """The sound of a batch."""

    values: NDArray[np.float32]  # (B, channels, the longest)
    extents: list[SoundExtent]


@dataclass(frozen=True)
class Audio(Field):
    """For samples that lie within one video. Their slots are `stride` frames or ticks apart."""

    stride: int
    fps: float | None
    whole: bool  # Or they are spread over the whole video, and take all of its sound.
    spec = FieldSpec("audio")

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        snapshot, video = selection.snapshot, plan.first_video
        ids, first = selection.ids[video], selection.first[video]
        begins = first if self.whole else first + plan.frame[:, 0]
        frames = np.stack([begins, first + selection.frames[video]])
        start, stop = timing.sound_at(snapshot, np.stack([ids, ids]), frames)
        if plan.first_tick is not None:  # The frame on screen may have come long before.
            start = timing.to_samples(plan.first_tick, snapshot.manifest.settings)
        if not self.whole:
            real = np.rint(plan.mask.sum(1) * self._per_slot(selection, ids)).astype(np.int64)
            stop = np.minimum(start + real, stop)
        return Rows(layout.AUDIO, ids, start, self._stored(selection, ids, start, stop))

    def _per_slot(self, selection: Selection, ids: Ints) -> Floats:
        rate, _ = timing.sound_format(selection.snapshot.manifest.settings)
        fps = selection.snapshot.index.numbers("fps")[ids]
        return self.stride * rate / (np.full_like(fps, self.fps) if self.fps else fps)

    def _stored(self, selection: Selection, ids: Ints, start: Ints, stop: Ints) -> Ints:
        """How many samples from `start` to `stop` there are. Sound may end before its video."""
        stored = np.nan_to_num(selection.snapshot.index.numbers("audio_samples")[ids])
        return np.maximum(np.minimum(stop, stored.astype(np.int64)) - start, 0)

    def _extents(self, selection: Selection, plan: Plan) -> list[SoundExtent]:
        video, real = plan.first_video, plan.mask.sum(1).tolist()
        ids, first = selection.ids[video], selection.first[video]
        if self.whole:
            ends = np.stack([first, first + selection.frames[video]])
            start, stop = timing.sound_at(selection.snapshot, np.stack([ids, ids]), ends)
            lengths = np.maximum(stop - start, 0).tolist()
            return [SoundExtent(n, n, n / slots) for n, slots in zip(lengths, real)]
        each = zip(plan.length.tolist(), real, self._per_slot(selection, ids).tolist())
        return [SoundExtent(round(n * rate), round(r * rate), rate) for n, r, rate in each]

    def values(self, selection: Selection, plan: Plan, data: Any) -> SoundBatch:
        extents = self._extents(selection, plan)
        longest = max(extent.length for extent in extents)
        values = np.empty((len(data), data[0].shape[1], longest), np.float32)
        # Row by row, so that each is converted and scaled while it is in the core's cache.
        for out, samples in zip(values, data):
            out[:, : len(samples)], out[:, len(samples) :] = samples.T, 0
            out *= 1 / timing.FULL_SCALE
        return SoundBatch(values, extents)


def video_ids(selection: Selection, video: Ints) -> Ints:
    return selection.ids[video]


def keys(selection: Selection, video: Ints) -> list[str]:
    return [selection.key(position) for position in video.tolist()]


def labels(selection: Selection, video: Ints) -> NDArray[Any]:
    """Numbers or, where labels are lists, a row of 0 and 1 for each."""
    if (lists := selection.label_lists) is None:
        return selection.labels[video]
    positions, each = np.unique(video, return_inverse=True)
    hot = np.zeros((len(positions), len(selection.classes)), np.float32)
    for row, position in zip(hot, positions.tolist()):
        row[lists[position].as_py()] = 1
    return hot[each.reshape(video.shape)]


def _mask(selection: Selection, plan: Plan) -> NDArray[Any]:
    return np.ascontiguousarray(plan.mask)


def _reset(selection: Selection, plan: Plan) -> NDArray[Any]:
    return np.ascontiguousarray(plan.reset)


def _index(selection: Selection, plan: Plan) -> Ints:
    return plan.indices.copy()


@dataclass(frozen=True)
class _Size(Field):
    camera: Frames
    spec = FieldSpec("stack", (2,))

    def values(self, selection: Selection, plan: Plan, data: Any) -> Ints:
        return self.camera.sizes(selection, plan.first_video)


def built_in(
    selection: Selection, frames: Frames, crosses_videos: bool, time_axis: bool
) -> dict[str, Field]:
    """What every clip, video and stripe has."""
    of_slot = "time" if time_axis else "stack"
    of_video = of_slot if crosses_videos else "stack"
    label = FieldSpec(of_video, (), NO_LABEL)
    if selection.label_lists is not None:
        label = FieldSpec(of_video, (len(selection.classes),))
    fields: dict[str, Field] = {
        "frames": frames,
        "mask": FromPlan(FieldSpec(of_slot), _mask),
        "frame": FromPlan(FieldSpec(of_slot, (), -1), _stored_rows),
        "time": ArrayRows(FieldSpec(of_slot), layout.TIME, np.dtype(np.float32)),
        "index": FromPlan(FieldSpec("stack"), _index),
        "size": _Size(frames),
        "video_id": OfVideo(FieldSpec(of_video, (), -1), crosses_videos, video_ids),
        "label": OfVideo(label, crosses_videos, labels),
    }
    if crosses_videos:
        fields["reset"] = FromPlan(FieldSpec(of_slot), _reset)
    return fields


def of_step(selection: Selection) -> dict[str, Field]:
    """What every step has."""
    fields = built_in(selection, Frames(None), crosses_videos=False, time_axis=False)
    return {name: fields[name] for name in ("video_id", "label", "index", "frame", "time")}
