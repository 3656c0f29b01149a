"""Random clips from a web server that answers after 30 ms, beside the same store on disk.

python -m benchmarks.remote FOLDER_OF_VIDEOS
"""

import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

import framestore as fs
from benchmarks import measure, report, server, synthetic, workload
from benchmarks.readers import CLIP, ROWS, STRIDE, stretches
from benchmarks.targets import Target, ratios
from framestore.common.names import digest
from framestore.format import index, layout
from framestore.training.epoch import BatchContext

DELAY = 0.03
VIDEOS, CLIPS_PER_VIDEO, SHARDS = 48, 16, 5000
PEER_CLIPS, PEER_THREADS = 64, 16  # torchcodec blocks on each request, so it gets many threads.


class TimedRead(NamedTuple):
    clips: int
    seconds: float
    cpu_seconds: float  # Of this process, without the server's.
    served: list[server.Served]


def _clips(store: fs.FrameStore) -> Any:
    return fs.ClipDataset(store, CLIP, stride=STRIDE, clips_per_video=CLIPS_PER_VIDEO, seed=0)


def _timed(url: str, clips: int, read: Callable[[], object]) -> TimedRead:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])

    server.take_log(url)
    before, seconds = cpu(), measure.seconds(read)
    return TimedRead(clips, seconds, cpu() - before, server.take_log(url))


def _epoch(url: str, store: fs.FrameStore) -> TimedRead:
    """One epoch, through a new Loader with default settings."""
    clips = _clips(store)
    loader = fs.Loader(clips, ROWS, sampler=fs.EpochSampler(clips, shuffle=True))
    return _timed(url, len(clips), lambda: sum(1 for _ in loader))


def _runs(store: fs.FrameStore) -> list[Any]:
    clips = _clips(store)
    return list(stretches(clips.plan_batch(np.arange(len(clips)), BatchContext(0))))


def _torchcodec(url: str, store: fs.FrameStore) -> TimedRead:
    """The same clips, from the original videos, with no resizing."""
    from torchcodec.decoders import VideoDecoder

    def read(run: Any) -> None:
        _, _, video, frames = run
        source = f"{url}/videos/{quote(store[video].key)}"
        decoder = VideoDecoder(source, seek_mode="approximate", num_ffmpeg_threads=1)
        decoder.get_frames_at(list(frames))

    runs = _runs(store)
    runs = runs[:: max(len(runs) // PEER_CLIPS, 1)]
    with ThreadPoolExecutor(PEER_THREADS) as pool:
        return _timed(url, len(runs), lambda: list(pool.map(read, runs)))


def _touched_bytes(store: fs.FrameStore) -> int:
    """The bytes of the chunks that each clip of the first epoch touches, summed."""
    snapshot, total = store.selection.snapshot, 0
    for _, _, video, frames in _runs(store):
        shard, start = snapshot.locate(video)
        chunks = sorted({(start + frame) // shard.contents.group for frame in frames})
        total += int(shard.table()[chunks, 1].sum())
    return total


def _requests(url: str) -> Iterator[Target]:
    store = fs.FrameStore(f"{url}/store")
    clips, firsts = _clips(store), [int(videos[0]) for videos in store.selection.by_shard()]
    new = _timed(url, len(firsts), lambda: [clips[n * CLIPS_PER_VIDEO] for n in firsts])
    yield Target("requests for a clip from a new shard", len(new.served) / new.clips, "", at_most=3)
    seen = _epoch(url, store)
    yield Target("requests for a clip after that", len(seen.served) / seen.clips, "", at_most=1.2)


def _many_shards(root: Path) -> None:
    """A store whose shards are all links to one, since writing thousands would take minutes."""
    synthetic.write(root, 1, 1, "h264")
    snapshot, names = fs.FrameStore(root).selection.snapshot, [f"{n:024x}" for n in range(SHARDS)]
    [row] = snapshot.index.table.to_pylist()
    for name in names:
        layout.shard_path(root, name).symlink_to(row["shard"])
    data = index.encode(index.to_table([row | {"key": name, "shard": name} for name in names]))
    (root / snapshot.manifest.index).write_bytes(data)
    manifest = replace(snapshot.manifest, index_checksum=digest(data))
    (root / layout.MANIFEST).write_bytes(manifest.encode())


def _first_batch(url: str, work: Path) -> Iterator[Target]:
    _many_shards(work / "many")
    touched: set[str] = set()

    def first() -> None:
        store = fs.FrameStore(f"{url}/many")
        batch = next(iter(fs.Loader(fs.ClipDataset(store, 2), ROWS, shuffle=True)))
        touched.update(store.table["shard"].take(batch["video_id"].numpy()).to_pylist())

    done = _timed(url, ROWS, first)
    asked = [s.name.split("/")[2] for s in done.served if f"/{layout.SHARDS}/" in s.name]
    what, stray = f"{SHARDS:,} shards, to the first batch", sum(s not in touched for s in asked)
    yield Target(f"{what}: requests for other shards", stray, "", at_most=0)
    yield Target(f"{what}: time", done.seconds, "s")


def targets(videos: Path, work: Path, rounds: int) -> Iterator[Target]:
    work = workload.empty_folder(work / "remote")
    workload.copy(videos, work / "videos", VIDEOS)
    workload.build(work / "videos", work / "store", "--codec", "h264")
    local = fs.FrameStore(work / "store")
    with server.in_a_process(work, DELAY) as url:

        def cached() -> fs.FrameStore:
            return fs.FrameStore(f"{url}/store", cache=work / "cache", cache_size="1TiB")

        for _ in fs.Loader(fs.VideoDataset(cached())):  # The first pass reads everything.
            pass
        compared = {
            "local": lambda: _epoch(url, local),
            "remote": lambda: _epoch(url, fs.FrameStore(f"{url}/store")),
            "cached": lambda: _epoch(url, cached()),
            "torchcodec": lambda: _torchcodec(url, local),
        }
        passes = measure.interleave(compared, rounds)

        def per_clip(name: str, figure: Callable[[TimedRead], float]) -> list[float]:
            return [figure(done) / done.clips for done in passes[name]]

        rate = {name: [done.clips / done.seconds for done in passes[name]] for name in compared}
        for name in compared:
            yield Target(f"{name}: random clips", rate[name], "clips/s")
            cpu = per_clip(name, lambda done: 1000 * done.cpu_seconds)
            yield Target(f"{name}: the reader's processor time for a clip", cpu, "ms")
        yield Target("remote over local", ratios(rate["remote"], rate["local"]), "%", at_least=0.75)
        yield Target("cached over local", ratios(rate["cached"], rate["local"]), "%", at_least=0.9)
        yield Target("remote over torchcodec", ratios(rate["remote"], rate["torchcodec"]))
        yield Target("cached: requests", [len(p.served) for p in passes["cached"]], "", at_most=0)
        fetched = per_clip("remote", lambda done: sum(s.length for s in done.served))
        touched = _touched_bytes(local) / len(_clips(local))
        yield Target("bytes fetched for a clip", [n / 1000 for n in fetched], "kB")
        yield Target(
            "the same, over the size of the clip's chunks",
            [n / touched for n in fetched],
            at_most=1.3,
        )
        peer = per_clip("torchcodec", lambda done: len(done.served))
        yield Target("torchcodec: requests for a clip", peer, "")
        yield from _requests(url)
        yield from _first_batch(url, work)


def sections(videos: Path, work: Path, rounds: int, out: Path) -> dict[str, str]:
    found = report.targets(targets(videos, work, min(rounds, 3)))
    return {"remote": f"{report.setting('av', 'torchcodec')}\n\n{found}"}


if __name__ == "__main__":
    report.main(__doc__, sections)
