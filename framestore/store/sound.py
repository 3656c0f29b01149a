"""A video's stored sound. Sample 0 is heard with its first frame."""

import numpy as np
from numpy.typing import NDArray

from framestore.common.shapes import Floats
from framestore.errors import OptionError
from framestore.format import layout
from framestore.format.manifest import Settings
from framestore.store.selection import Selection

FULL_SCALE = np.float32(32768)


def rate_and_channels(settings: Settings) -> tuple[int, int]:
    if settings.audio is None or settings.audio_channels is None:
        raise OptionError(
            "This store has no sound. Build it with --audio 16000, say; into a new folder, or "
            "with --overwrite."
        )
    return settings.audio, settings.audio_channels


def span(selection: Selection, position: int, times: Floats) -> range:
    """The samples, counted in the whole video, that are heard while a video or a segment is on
    screen. `times` are its shard's."""
    index, video = selection.snapshot.index, selection.ids.item(position)
    rate, _ = rate_and_channels(selection.snapshot.manifest.settings)
    start, first = index.start.item(video), selection.first.item(position)
    stop = first + selection.frames.item(position)
    is_cut = stop < index.frames.item(video)
    end = times.item(start + stop) if is_cut else index.numbers("duration").item(video)
    return range(round(times.item(start + first) * rate), round(end * rate))


def samples(selection: Selection, position: int) -> range:
    """Where the sound of a video or a segment lies in its shard's."""
    snapshot, video = selection.snapshot, selection.ids.item(position)
    whole = snapshot.index.samples(video)
    if selection.frames[position] == snapshot.index.frames[video]:
        return whole
    heard = span(selection, position, snapshot.locate(video)[0].times())
    return whole[heard.start : heard.stop]


def of_video(selection: Selection, position: int) -> NDArray[np.float32]:
    _, channels = rate_and_channels(selection.snapshot.manifest.settings)
    if not (wanted := samples(selection, position)):
        return np.zeros((channels, 0), np.float32)
    shard, _ = selection.snapshot.locate(selection.ids.item(position))
    return np.ascontiguousarray(shard.read_rows(layout.AUDIO, wanted).T / FULL_SCALE)
