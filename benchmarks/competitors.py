"""The readers that are compared, each with the settings to try."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import framestore as fs
from benchmarks import peers, readers
from benchmarks.readers import CORES, Epoch, Pattern
from framestore.common.text import count
from framestore.sampling.crops import Crop
from framestore.store.resample import resampler

COPY, COPIES = "bare copy (the ceiling)", "bare copy, into four batches in turn"
RAW, JPEG, H264 = "framestore raw", "framestore JPEG", "framestore H.264"
CROPPED, RESIZED = "framestore raw, RandomCrop and flip", "framestore raw, RandomResizedCrop"
H264_RESIZED = "framestore H.264, RandomResizedCrop"
OPENCV, OPENCV_ANTIALIASED = "those crops in bare OpenCV", "those crops in bare OpenCV, antialiased"
NO_WORKERS, WORKERS = "framestore raw, DataLoader", "framestore raw, DataLoader with workers"
FOLDER, SHORT_GOP = "folder of JPEGs", "torchcodec, keyframe every 2 frames"
TORCHCODEC, DECORD, SPDL = DECODERS = "torchcodec", "decord", "SPDL"
STORES = {RAW: "raw", JPEG: "jpeg", H264: "h264"}
_THREAD_COUNTS = {(CORES, 1), (1, CORES)}  # (reading threads, threads inside each decoder)


class Competitor(NamedTuple):
    folder: Path  # The files that it reads.
    settings: dict[str, Callable[[Pattern], Epoch]]
    crop: Crop | None = None
    reads_stripes: bool = True
    cold: bool = True  # Whether it is also timed with an empty page cache.


def _peer(
    raw: Path, opener: Callable[[], peers.Opener], threads: int = CORES, crop: Crop | None = None
) -> Callable[[Pattern], Epoch]:
    return lambda pattern: readers.peer(raw, pattern, opener(), threads, crop=crop)


def _decoder_competitor(
    folder: Path, raw: Path, decoder: Callable[..., peers.Decode], prescaled: bool = False
) -> Competitor:
    modes = ("exact", "approximate") if decoder is peers.torchcodec else ("",)
    settings = {}
    for (threads, decoder_threads), mode in product(_THREAD_COUNTS, modes):
        configured = partial(
            decoder, threads=decoder_threads, **{"seek_mode": mode} if mode else {}
        )
        opener = partial(peers.video_files, folder, raw, configured, prescaled)
        settings[f"{threads}×{decoder_threads} threads {mode}".strip()] = _peer(
            raw, opener, threads
        )
    # SPDL's sampling starts at a keyframe each time, so it is not how one would read in order.
    return Competitor(folder, settings, reads_stripes=decoder is not peers.spdl)


def decoders(work: Path) -> dict[str, Competitor]:
    found: dict[str, Callable[..., peers.Decode]] = {
        TORCHCODEC: peers.torchcodec,
        DECORD: peers.decord,
        SPDL: peers.spdl,
    }
    return {
        name: _decoder_competitor(work / "videos", work / "raw", each)
        for name, each in found.items()
    }


def codecs_and_decoders(work: Path) -> dict[str, Competitor]:
    """The three codecs through a Loader, and the three decoders on the videos."""
    ours = {
        n: Competitor(work / c, {"": partial(readers.loader, work / c)}) for n, c in STORES.items()
    }
    return ours | decoders(work)


def all_competitors(work: Path) -> dict[str, Competitor]:
    """Those of `codecs_and_decoders`, and the baselines, DataLoaders and crops."""
    raw, main = work / "raw", codecs_and_decoders(work)
    side = min(224, *fs.FrameStore(raw)[0].shape[1:3])
    resized = fs.RandomResizedCrop(224, flip=True)

    def baseline(
        folder: Path, opener: Callable[[Path], peers.Opener], cold: bool = True
    ) -> Competitor:
        settings = {count(n, "thread"): _peer(raw, partial(opener, folder), n) for n in {1, CORES}}
        return Competitor(folder, settings, cold=cold)

    def cropped(store: Path, crop: Crop) -> Competitor:
        return Competitor(
            store, {"": partial(readers.loader, store, crop=crop)}, crop, False, False
        )

    def opencv(painters: dict[str, peers.Painter]) -> Competitor:
        openers = {name: partial(peers.bare_crop, raw, each) for name, each in painters.items()}
        settings = {name: _peer(raw, opener, crop=resized) for name, opener in openers.items()}
        return Competitor(raw, settings, resized, False, False)

    def dataloader(workers: int) -> Competitor:
        return Competitor(raw, {"": partial(readers.dataloader, raw, workers=workers)}, cold=False)

    def four_batches(pattern: Pattern) -> Epoch:
        return readers.peer(raw, pattern, peers.bare_copy(raw), buffers=4)

    return main | {
        SHORT_GOP: _decoder_competitor(work / "short-gop", raw, peers.torchcodec, prescaled=True),
        FOLDER: baseline(work / "frames", peers.jpeg_folder),
        "zarr's own reader, raw": baseline(raw, peers.plain_zarr, cold=False),
        COPY: baseline(raw, peers.bare_copy, cold=False),
        COPIES: Competitor(raw, {"": four_batches}, cold=False),
        NO_WORKERS: dataloader(0),
        WORKERS: dataloader(CORES),
        CROPPED: cropped(raw, fs.RandomCrop(side, flip=True)),
        RESIZED: cropped(raw, resized),
        OPENCV: opencv({"resize": peers.resize_and_flip, "warpAffine": peers.warp}),
        OPENCV_ANTIALIASED: opencv({"": resampler}),
        H264_RESIZED: cropped(work / "h264", resized),
    }
