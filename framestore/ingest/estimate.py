"""How much disk a build will take. For JPEG, real frames are encoded to find out."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from framestore.format import codecs
from framestore.format.manifest import Settings
from framestore.ingest.options import QUALITY
from framestore.ingest.packing import Job
from framestore.sources.source import BadVideoError

_SAMPLES, _MOST_PIXELS = 16, 150_000_000  # Of huge frames, fewer are taken.
_FRAMES_PAST_A_KEYFRAME = 30


def samples(jobs: Sequence[Job]) -> Iterator[tuple[Job, float]]:
    """Evenly spaced places in all the raw bytes, each as a video and a fraction of it."""
    sizes = np.array([job.bytes() for job in jobs], np.float64)
    ends = np.cumsum(sizes)
    count = int(np.clip(_MOST_PIXELS // max(job.width * job.height for job in jobs), 1, _SAMPLES))
    # Steps of the golden ratio, so that videos of equal length are not all met at one place.
    offsets = (0.5 + 0.618034 * np.arange(count)) % 1
    for place in (np.arange(count) + offsets) / count * ends[-1]:
        at = int(np.searchsorted(ends, place))
        yield jobs[at], 1 - (ends[at] - place) / sizes[at]


def jpeg_share(sample: tuple[Job, float], settings: Settings) -> float | None:
    """The size of one frame as a JPEG over its size raw; None if it cannot be decoded."""
    import av  # Slow to import, and a build with nothing new never needs it.

    from framestore.sources.video.probe import opened

    job, fraction = sample
    frame = None
    with suppress(av.FFmpegError, BadVideoError, IndexError), opened(job.path) as container:
        stream = container.streams.video[job.properties.stream]
        goal = (stream.start_time or 0) + int(
            fraction * job.properties.seconds / (stream.time_base or 1)
        )
        with suppress(av.FFmpegError):  # Bare streams cannot seek.
            container.seek(goal, stream=stream)
        for frame in islice(container.decode(stream), _FRAMES_PAST_A_KEYFRAME):
            if (frame.pts or 0) >= goal:
                break
    if frame is None:
        return None
    turn = -1 if job.properties.transposed else 1
    _, (height, width), (down, across) = (
        size[::turn] for size in job.properties.geometry(settings)
    )
    pixels = frame.reformat(width, height, "rgb24", interpolation="BICUBIC").to_ndarray()
    pixels = pixels[max(height - down, 0) // 2 :, max(width - across, 0) // 2 :][:down, :across]
    stored = np.zeros((down, across, 3), np.uint8)
    stored[: pixels.shape[0], : pixels.shape[1]] = pixels
    return len(codecs.Jpeg(settings.quality or QUALITY).encode(stored)) / stored.size


def jpeg_bytes(jobs: Sequence[Job], shares: Sequence[float | None]) -> int:
    known = [share for share in shares if share is not None]
    ratio = len(known) / sum(known) if known else codecs.Jpeg.typical_ratio
    return sum(job.bytes(ratio) for job in jobs)
