"""The field seam: all that a sample can hold, from its frames to its label.

A field says which rows of which stream it needs for a plan, if any, and makes its part of the batch
from them. `field_names.py` chooses the fields for a Dataset.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Bools, Ints, Size
from framestore.format import layout
from framestore.format.index import NO_LABEL
from framestore.sampling import draws
from framestore.sampling.crops import Crop, Window
from framestore.sampling.plan import Plan, runs
from framestore.store import reader
from framestore.store.locate import distinct
from framestore.store.reader import Rows
from framestore.store.selection import Selection

LookUp = Callable[[Selection, Ints], Any]  # From videos' positions to a value for each.


class Camera(NamedTuple):
    """A camera's frames through a crop."""

    crop: Crop | None
    name: str | None = None  # By default, the selection's frames.
    salt: int | None = None  # With one, the crop has a draw of its own.

    def rows(self, selection: Selection, plan: Plan) -> Rows:
        windows, window = self.windows(selection, plan)
        rows = _slot_rows(selection.stream(self.name), selection, plan)
        return rows._replace(windows=windows, window=window)

    def windows(self, selection: Selection, plan: Plan) -> tuple[list[Window], Ints]:
        """The batch's crops, and which is each slot's. A sample has one for each of its videos."""
        crop, (starts, run) = self.crop, runs(plan.video)
        sizes = selection.frame_sizes(plan.video.ravel()[starts], self.name)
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
        sizes = selection.frame_sizes(video, self.name)
        return self.crop.sizes(sizes) if self.crop else sizes


class Field(NamedTuple):
    """Its functions are partials and methods, never closures, since Datasets are pickled.

    | kind | in a sample | in a batch |
    | pixels | frames in the Dataset's layout, perhaps after an axis of views | padded in time |
    | time | a row for each frame | padded in time |
    | audio | (channels, S): time at a rate of its own | padded to match |
    | stack | an array of one shape | stacked |
    | list | any Python value | a list |
    | None | a single number or text, which `collate` need not be told of | a tensor; a list |
    """

    kind: str | None
    rows: Callable[[Selection, Plan], Rows] | None  # What the reader should fetch for it.
    # From what was fetched to an array or a list with a row for each sample. Pixels are decoded.
    values: Callable[[Selection, Plan, Any], Any] | None = None
    cameras: tuple[Camera, ...] = ()  # Of pixels: one, or one for each view.


def _frame(selection: Selection, plan: Plan, data: None = None) -> Ints:
    """Each slot's frame, counted in the whole video."""
    return np.where(plan.frame < 0, -1, plan.frame + selection.first[plan.video])


def _slot_rows(stream: str, selection: Selection, plan: Plan) -> Rows:
    return Rows(stream, selection.ids[plan.video], _frame(selection, plan))


def pixels(camera: Camera) -> Field:
    return Field("pixels", camera.rows, cameras=(camera,))


def views(cameras: tuple[Camera, ...]) -> Field:
    """Several crops of the same frames, of one size, along a first axis."""
    return Field("pixels", partial(_view_rows, cameras), cameras=cameras)


def _view_rows(cameras: tuple[Camera, ...], selection: Selection, plan: Plan) -> Rows:
    windows: list[Window] = []
    numbers = []
    for camera in cameras:
        own, window = camera.windows(selection, plan)
        numbers.append(window + len(windows))
        windows += own
    rows = _slot_rows(selection.stream(), selection, plan)
    ids, row = (each[:, None].repeat(len(cameras), 1) for each in (rows.video, rows.row))
    return Rows(rows.stream, ids, row, windows=windows, window=np.stack(numbers, 1))


def array(stream: str, dtype: str) -> Field:
    """The rows of an array that go with the frames. Padding is zeros."""
    return Field("time", partial(_slot_rows, stream), partial(_as_type, dtype))


def _as_type(dtype: str, selection: Selection, plan: Plan, data: NDArray[Any]) -> NDArray[Any]:
    return data.astype(dtype, copy=False)


def text_array(name: str) -> Field:
    """A `str` for a sample or, along time, a list of them. Padding is ""."""
    return Field(None, partial(_slot_rows, f"{layout.ARRAYS}/{name}"), partial(_texts, name))


def _texts(name: str, selection: Selection, plan: Plan, data: Ints) -> list[Any]:
    starts, _ = runs(plan.video)
    ids = selection.ids[plan.video.ravel()[starts]].tolist()
    found = np.full(data.size, "", object)
    for video, start, stop in zip(ids, starts.tolist(), [*starts[1:].tolist(), data.size]):
        real = start + np.flatnonzero(plan.frame.ravel()[start:stop] >= 0)
        found[real] = reader.texts(selection.snapshot, video, name, data.ravel()[real])
    if data.ndim == 1:
        return list(found)
    return [row[:length] for row, length in zip(found.reshape(data.shape).tolist(), plan.length)]


def at_offsets(field: Field, offsets: Ints, pads: bool) -> Field:
    """A step's camera or array with a time axis: the rows at these offsets from its own.

    With `pads`, a row outside the video is padding, and not the nearest one.
    """
    assert field.rows
    rows = partial(_at_offsets, field.rows, offsets, pads)
    if field.kind is None and field.values:  # Only text looks at the plan again.
        return Field(None, rows, partial(_at_offsets, field.values, offsets, pads))
    return field._replace(kind="pixels" if field.cameras else "stack", rows=rows)


def _at_offsets(
    function: Callable[..., Any],
    offsets: Ints,
    pads: bool,
    selection: Selection,
    plan: Plan,
    *data: Any,
) -> Any:
    wanted, count = plan.frame[:, None] + offsets, len(offsets)
    nearest = np.minimum(np.maximum(wanted, 0), selection.frames[plan.video][:, None] - 1)
    mask = nearest == wanted
    widened = plan._replace(
        video=plan.video[:, None].repeat(count, 1),
        frame=np.where(mask, wanted, -1) if pads else nearest,
        mask=mask,
        length=plan.length * count,
        draws=plan.draws[:, None],
    )
    return function(selection, widened, *data)


def offsets_mask(offsets: Ints) -> Field:
    return Field("stack", None, partial(_are_inside, offsets))


def _are_inside(offsets: Ints, selection: Selection, plan: Plan, data: None) -> Bools:
    wanted = plan.frame[:, None] + offsets
    return (wanted >= 0) & (wanted < selection.frames[plan.video][:, None])


def of_video(kind: str | None, look_up: LookUp, per_frame: bool, padding: int = 0) -> Field:
    """A value of each video: for each sample or, where samples cross videos, for each frame."""
    if per_frame:
        return Field("time", None, partial(_of_each_frame, look_up, padding))
    return Field(kind, None, partial(_of_each_sample, look_up))


def _of_each_sample(look_up: LookUp, selection: Selection, plan: Plan, data: None) -> Any:
    return look_up(selection, plan.first_video)


def _of_each_frame(
    look_up: LookUp, padding: int, selection: Selection, plan: Plan, data: None
) -> NDArray[Any]:
    values: NDArray[Any] = look_up(selection, plan.video)
    values[plan.frame < 0] = padding
    return values


def affine(camera: Camera, per_frame: bool) -> Field:
    """It carries points from the source's picture to the sample's."""
    return Field("time" if per_frame else "stack", None, partial(_matrices, camera, per_frame))


def _matrices(
    camera: Camera, per_frame: bool, selection: Selection, plan: Plan, data: None
) -> NDArray[np.float32]:
    crops, window = camera.windows(selection, plan)
    video = plan.video
    if not per_frame:
        video, window = plan.first_video, window.reshape(len(window), -1)[:, 0]
    geometry = selection.snapshot.index.geometry(selection.ids[video.ravel()], selection.camera)
    built = np.zeros((video.size, 3, 3))
    built[:, [0, 1, 0, 1], [0, 1, 2, 2]], built[:, 2, 2] = geometry[:, 2:], 1
    cropped = np.array([crop.affine() for crop in crops])[window.ravel()] @ built
    values: NDArray[np.float32] = cropped.astype(np.float32).reshape(*video.shape, 2, 3)
    if per_frame:
        values[plan.frame < 0] = 0
    return values


def _video_ids(selection: Selection, video: Ints) -> Ints:
    return selection.ids[video]


def keys(selection: Selection, video: Ints) -> list[str]:
    return [selection.key(position) for position in video.tolist()]


def _labels(selection: Selection, video: Ints) -> NDArray[Any]:
    """Numbers or, where labels are lists, a row of 0 and 1 for each."""
    if (lists := selection.label_lists) is None:
        return selection.labels[video]
    positions, each = np.unique(video, return_inverse=True)
    hot = np.zeros((len(positions), len(selection.classes)), np.float32)
    for row, position in zip(hot, positions.tolist()):
        row[lists[position].as_py()] = 1
    return hot[each.reshape(video.shape)]


def _of_plan(name: str, selection: Selection, plan: Plan, data: None) -> NDArray[Any]:
    return np.array(getattr(plan, name), order="C")


def built_in(selection: Selection, camera: Camera, crosses_videos: bool) -> dict[str, Field]:
    """What every clip, video and stripe has."""
    if selection.label_lists is None:
        label = of_video(None, _labels, crosses_videos, NO_LABEL)
    else:
        label = of_video("stack", _labels, crosses_videos)
    fields = {
        "frames": pixels(camera),
        "mask": Field("time", None, partial(_of_plan, "mask")),
        "frame": Field("time", None, _frame),
        "time": array(layout.TIME, "float32"),
        "index": Field(None, None, partial(_of_plan, "indices")),
        "size": of_video("stack", camera.sizes, per_frame=False),
        "video_id": of_video(None, _video_ids, crosses_videos, -1),
        "label": label,
    }
    if crosses_videos:
        fields["reset"] = Field("time", None, partial(_of_plan, "reset"))
    return fields


def of_step(selection: Selection) -> dict[str, Field]:
    """What every step has."""
    fields = built_in(selection, Camera(None), crosses_videos=False)
    return {name: fields[name] for name in ("video_id", "label", "index", "frame", "time")}
