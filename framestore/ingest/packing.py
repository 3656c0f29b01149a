"""Packing videos into shards, by the inputs and settings alone."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from framestore.common.names import digest
from framestore.format import contents
from framestore.format.manifest import Settings
from framestore.sources.source import ProbedVideo, Source, VideoInfo

_TASKS = 32  # A small job is cut into about this many, to spread it and to lose little in a crash.


def kind(info: VideoInfo) -> Hashable:
    """What the videos of one shard have in common."""
    return tuple(info.sizes.items()), contents.encode_arrays(info.arrays or {})


@dataclass(frozen=True, slots=True)
class Job:
    """One video to decode."""

    key: str
    source: Source
    fingerprint: str  # When it was probed.
    modified: str | None
    probed: ProbedVideo
    required_checksum: str | None = None  # Of the damaged video that a copy is to repair.
    required_frames: int | None = None  # Of the stored video that is to gain an array.

    @property
    def info(self) -> VideoInfo:
        return self.probed.info

    @property
    def pixels(self) -> int:
        """Of one stored frame, in all its cameras."""
        return sum(height * width for height, width in self.info.sizes.values())

    def bytes(self, ratio: float = 1) -> int:
        info = self.info
        arrays = info.arrays or {}
        beside = contents.BYTES_BESIDE_A_FRAME * len(info.cameras)
        beside += sum(column.bytes for column in arrays.values())
        return int(info.frames * (self.pixels * 3 / ratio + beside)) + info.sound_bytes


@dataclass(frozen=True)
class ShardTask:
    """One shard to write."""

    name: str
    build_id: str
    settings: Settings
    jobs: list[Job]

    @property
    def frames(self) -> int:
        return sum(job.info.frames for job in self.jobs)

    @property
    def work(self) -> int:
        """In pixels to decode and to write."""
        return sum(job.info.work + job.bytes(3) for job in self.jobs)


def pack(
    jobs: Sequence[Job], settings: Settings, shard_size: int, build_id: str
) -> list[ShardTask]:
    ratio = settings.coder.typical_ratio
    target = min(shard_size, sum(job.bytes(ratio) for job in jobs) // _TASKS)
    shards: list[list[Job]] = []
    filling: dict[Hashable, tuple[list[Job], int]] = {}
    for job in sorted(jobs, key=lambda job: job.key):
        shard, used = filling.get(alike := kind(job.info), ([], 0))
        if not shard or used + job.bytes(ratio) > target:
            shard, used = [], 0
            shards.append(shard)
        shard.append(job)
        filling[alike] = shard, used + job.bytes(ratio)

    def name(shard: list[Job]) -> str:
        videos = [(job.key, job.fingerprint, job.source.copy_of()) for job in shard]
        return digest([build_id, settings.encode(), videos])

    return [ShardTask(name(shard), build_id, settings, shard) for shard in shards]
