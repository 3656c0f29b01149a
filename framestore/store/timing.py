"""Time in a stored video: which frames ticks show, and which sound goes with frames.

Sample 0 of a video's sound is heard with its first frame.
"""

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Floats, Ints
from framestore.errors import OptionError
from framestore.format import layout
from framestore.format.manifest import Settings
from framestore.format.snapshot import Snapshot
from framestore.sampling import ticks
from framestore.sampling.plan import Plan, runs
from framestore.store import reader
from framestore.store.reader import Rows
from framestore.store.selection import Selection

FULL_SCALE = np.float32(32768)


def lengths(selection: Selection, fps: float | None) -> Ints:
    """What a Dataset counts in each video: its frames or, with an `fps`, its ticks."""
    if fps is None:
        return selection.frames
    return ticks.count(selection.durations(), fps).clip(1)


def resolve_ticks(selection: Selection, plan: Plan) -> Plan:
    """The plan with the frame on screen in place of each tick. One read gets all the times."""
    if plan.fps is None:
        return plan
    starts, run = runs(plan.video)
    video = plan.video.ravel()[starts]
    ids = selection.ids[video]
    spans = Rows(layout.TIME, ids, selection.first[video], selection.frames[video])
    clocks = reader.read(selection.snapshot, spans)
    tick = plan.frame.ravel()
    begins = selection.start_times(video, np.array([times[0] for times in clocks]))
    seconds = begins[run.ravel()] + (plan.frame / plan.fps).ravel()
    frame = np.concatenate(
        [ticks.shown_at(times, due) for times, due in zip(clocks, np.split(seconds, starts[1:]))]
    )
    hint = plan.sequential
    if hint:
        fastest = selection.snapshot.index.numbers("fps")[ids].max()
        hint = hint._replace(frames_per_tick=fastest / np.min(plan.fps))
    return plan._replace(
        frame=np.where(tick < 0, -1, frame).reshape(plan.frame.shape),
        sequential=hint,
        fps=None,
        first_tick=seconds.reshape(len(plan.indices), -1)[:, 0],
    )


def sound_format(settings: Settings) -> tuple[int, int]:
    """Samples a second, and channels."""
    if settings.audio is None or settings.audio_channels is None:
        raise OptionError(
            "This store has no sound. Build a new one from the videos, with --audio 16000, say."
        )
    return settings.audio, settings.audio_channels


def sound_at(snapshot: Snapshot, ids: Ints, frames: Ints) -> Ints:
    """The sample with which each stored frame begins. The frame after the last is the end."""
    index, settings = snapshot.index, snapshot.manifest.settings
    is_end = frames >= index.frames[ids]
    seconds: Floats
    if settings.fps:  # As in Selection.start_times.
        seconds = frames / settings.fps
    else:
        seconds = reader.read(snapshot, Rows(layout.TIME, ids, np.where(is_end, -1, frames)))
    seconds = np.where(is_end, index.numbers("duration")[ids], seconds)
    return to_samples(seconds, settings)


def to_samples(seconds: Floats, settings: Settings) -> Ints:
    return np.rint(seconds * sound_format(settings)[0]).astype(np.int64)


def sound_range(selection: Selection, position: int) -> range:
    """Where the sound of a video or a segment lies in its shard's."""
    snapshot, video = selection.snapshot, selection.ids.item(position)
    whole = snapshot.index.samples(video)
    first, count = selection.first[position], selection.frames[position]
    if count == snapshot.index.frames[video]:
        return whole
    start, stop = sound_at(snapshot, np.array([video, video]), np.array([first, first + count]))
    return whole[start:stop]


def sound_of(selection: Selection, position: int) -> NDArray[np.float32]:
    """(channels, samples) of a video or a segment."""
    snapshot, ids = selection.snapshot, selection.ids[position : position + 1]
    sound_format(snapshot.manifest.settings)
    wanted = sound_range(selection, position)
    start = wanted.start - snapshot.index.samples(ids.item()).start
    rows = Rows(layout.AUDIO, ids, np.array([start]), np.array([len(wanted)]))
    [samples] = reader.read(snapshot, rows)
    return np.ascontiguousarray(samples.T / FULL_SCALE)
