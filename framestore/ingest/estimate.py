"""How much disk a build will take. Unless they are raw, real frames are encoded to find out."""

import os
import shutil
from collections.abc import Iterator, Sequence

import numpy as np

from framestore.common import text
from framestore.errors import BuildError
from framestore.format import codecs, contents
from framestore.format.codecs.codec import Codec
from framestore.format.contents import Camera
from framestore.format.index import Row
from framestore.ingest.packing import Job
from framestore.ingest.report import BuildReport
from framestore.ingest.tasks import BuildPaths
from framestore.ingest.transaction import Transaction
from framestore.ingest.workers import BuildPool

_SAMPLES, _MOST_PIXELS = 16, 150_000_000  # Of huge frames, fewer are taken.


def describe(
    report: BuildReport, jobs: Sequence[Job], transaction: Transaction, workers: BuildPool
) -> None:
    """Note the bytes that the jobs need, and those that are free. Refuses what cannot fit."""
    coder, root = transaction.settings.coder, workers.paths.root
    unknown = [job for job in jobs if job.info.bytes is None]
    need = _known(jobs) + (_bytes(unknown, coder, workers) if unknown else 0)
    free = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists())).free
    if need > free:
        smallest = max(codecs.CODECS.values(), key=lambda codec: codec.typical_ratio).name
        smaller = " or ".join(f"another --{option}" for option in coder.options)
        if smallest != coder.name:
            size = text.size(_bytes(jobs, codecs.named(smallest, {}), workers))
            smaller = f"--codec {smallest} (about {size})"
        raise BuildError(
            f"This build needs about {text.size(need)}, and only {text.size(free)} of space is "
            f"free.\nShrink it with {smaller}, a smaller --size or a lower --fps."
        )
    report.estimated_bytes, report.free_bytes = need, free
    total = need + int(transaction.table["bytes"].to_numpy().sum())
    if coder.name == "raw" and total > memory():
        scale = total / sum(job.bytes() for job in jobs)
        for name in (name for name in codecs.CODECS if name != coder.name):
            report.other_codecs[name] = int(scale * _bytes(jobs, codecs.named(name, {}), workers))


def memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def line(jobs: Sequence[Job], report: BuildReport) -> str:
    frames = text.count(sum(job.info.frames for job in jobs), "frame")
    return (
        f"Decoding {text.count(len(jobs), 'video')}: an estimated {frames} and "
        f"{text.size(report.estimated_bytes)}, with {text.size(report.free_bytes)} free."
    )


def rows(jobs: Sequence[Job], need: int) -> list[Row]:
    """What a dry run expects the index to say of them."""
    raw = sum(job.bytes() for job in jobs if job.info.bytes is None)
    scale = (need - _known(jobs)) / max(raw, 1)
    return [
        {
            "key": job.key,
            "frames": job.info.frames,
            **job.info.geometry.stored._asdict(),
            "fps": job.info.fps,
            "bytes": job.info.bytes or int(job.bytes() * scale),
            "warning": None,
            "arrays": contents.encode_arrays(job.info.arrays or {}),
            "cameras": contents.encode_cameras({n: Camera(s) for n, s in job.info.sizes.items()}),
            "audio_samples": job.info.sound_bytes // 2,
        }
        for job in jobs
    ]


def _known(jobs: Sequence[Job]) -> int:
    return sum(job.info.bytes or 0 for job in jobs)


def _bytes(jobs: Sequence[Job], codec: Codec, workers: BuildPool) -> int:
    if codec.chunk_bytes(jobs[0].info.geometry.stored):
        return sum(job.bytes() for job in jobs)
    calls = ((job, fraction, codec) for job, fraction in _places(jobs, codec.group))
    shares = [share for _, share in sorted(workers.map(_share, calls)) if share is not None]
    ratio = len(shares) / sum(shares) if shares else codec.typical_ratio
    return sum(job.bytes(ratio) for job in jobs)


def _places(jobs: Sequence[Job], frames: int) -> Iterator[tuple[Job, float]]:
    """Evenly spaced places in all the raw bytes, each as a video and a fraction of it."""
    sizes = np.array([job.bytes() for job in jobs], np.float64)
    ends = np.cumsum(sizes)
    largest = frames * max(job.pixels for job in jobs)
    # Long chunks must not make the estimate much of a small build.
    affordable = max(sum(job.info.frames for job in jobs) // 20, 100) // frames
    count = int(np.clip(min(_MOST_PIXELS // largest, affordable), 1, _SAMPLES))
    # Steps of the golden ratio, so that videos of equal length are not all met at one place.
    offsets = (0.5 + 0.618034 * np.arange(count)) % 1
    for place in (np.arange(count) + offsets) / count * ends[-1]:
        at = int(np.searchsorted(ends, place))
        yield jobs[at], 1 - (ends[at] - place) / sizes[at]


def _share(paths: BuildPaths, job: Job, fraction: float, codec: Codec) -> float | None:
    """The size of a sample when encoded over its size raw; None if it cannot be decoded."""
    paths.check()
    most = max(_MOST_PIXELS // job.pixels, 1)
    runs = [frames for frames in job.probed.sample(fraction, min(codec.group, most)) if frames]
    raw = sum(len(frames) * frames[0].size for frames in runs)
    return sum(len(codec.encode(frames)) for frames in runs) / raw if raw else None
