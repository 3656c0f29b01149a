"""Random clips from a web server that answers after 30 ms, beside the same store on disk.

python -m benchmarks.remote FOLDER_OF_VIDEOS
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

import framestore as fs
from benchmarks import measure, report, server, targets, workload
from benchmarks.readers import CLIP, ROWS, STRIDE, stretches
from benchmarks.targets import format_rounds, ratios
from framestore.training.epoch import BatchContext

DELAY = 0.03
VIDEOS, CLIPS_PER_VIDEO = 48, 16
PEER_CLIPS, PEER_THREADS = 64, 16  # torchcodec blocks on each request, so it gets many threads.


class TimedRead(NamedTuple):
    clips: int
    seconds: float
    served: list[server.Served]


def _clips(store: fs.FrameStore) -> Any:
    return fs.ClipDataset(store, CLIP, stride=STRIDE, clips_per_video=CLIPS_PER_VIDEO, seed=0)


def _timed(url: str, clips: int, read: Callable[[], object]) -> TimedRead:
    server.take_log(url)
    return TimedRead(clips, measure.seconds(read), server.take_log(url))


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


def sections(videos: Path, work: Path, rounds: int) -> dict[str, str]:
    workload.copy(videos, work / "videos", VIDEOS)
    workload.build(work / "videos", work / "store", "--codec", "h264")
    local = fs.FrameStore(work / "store")
    with server.in_a_process(work, DELAY) as url:

        def cached() -> fs.FrameStore:
            return fs.FrameStore(f"{url}/store", cache=work / "cache", cache_size="1TiB")

        for _ in fs.Loader(fs.VideoDataset(cached())):  # The first pass reads everything.
            pass
        compared = {
            "a disk": lambda: _epoch(url, local),
            "a URL": lambda: _epoch(url, fs.FrameStore(f"{url}/store")),
            "a URL, with a full `cache`": lambda: _epoch(url, cached()),
            "the videos' URLs, by torchcodec": lambda: _torchcodec(url, local),
        }
        passes = measure.interleave(compared, rounds)
    rates = {name: [done.clips / done.seconds for done in passes[name]] for name in compared}
    share = ratios(rates["a URL"], rates["a disk"])
    targets.check("clips from a URL, over those from a disk", share)
    rows = []
    for name, each in passes.items():
        requests = [len(done.served) / done.clips for done in each]
        kilobytes = [sum(s.length for s in done.served) / done.clips / 1000 for done in each]
        rows.append([name, *map(format_rounds, (rates[name], requests, kilobytes))])
    header = ["H.264 clips from", "a second", "requests for each", "kB for each"]
    return {"remote": report.table(header, rows)}


if __name__ == "__main__":
    report.main(__doc__, sections, rounds=3)
