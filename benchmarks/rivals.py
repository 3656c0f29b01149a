"""Who takes part in the races, and with which settings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import framestore as fs
from benchmarks import peers, readers
from benchmarks.readers import CORES, Epoch, Pattern
from framestore.common.text import count
from framestore.sampling.crops import Crop
from framestore.store.window import painter

COPY, COPIES = "bare copy (the ceiling)", "bare copy, into four batches in turn"
RAW, JPEG, H264 = "framestore raw", "framestore JPEG", "framestore H.264"
CROPPED, RESIZED = "framestore raw, RandomCrop and flip", "framestore raw, RandomResizedCrop"
H264_RESIZED = "framestore H.264, RandomResizedCrop"
OPENCV, OPENCV_SMOOTH = "those crops in bare OpenCV", "those crops in bare OpenCV, antialiased"
NO_WORKERS, WORKERS = "framestore raw, DataLoader", "framestore raw, DataLoader with workers"
FOLDER, SHORT_GOP = "folder of JPEGs", "torchcodec, keyframe every 2 frames"
TORCHCODEC, DECORD, SPDL = DECODERS = "torchcodec", "decord", "SPDL"
STORES = {RAW: "raw", JPEG: "jpeg", H264: "h264"}
_SPLITS = {(CORES, 1), (1, CORES)}  # Our threads, and each decoder's own.


class Rival(NamedTuple):
    folder: Path  # What it reads.
    settings: dict[str, Callable[[Pattern], Epoch]]
    crop: Crop | None = None
    reads_stripes: bool = True
    cold: bool = True  # Whether it is also raced with an empty cache.


def _peer(
    raw: Path, opener: Callable[[], peers.Opener], threads: int = CORES, crop: Crop | None = None
) -> Callable[[Pattern], Epoch]:
    return lambda pattern: readers.peer(raw, pattern, opener(), threads, crop=crop)


def _files(
    folder: Path, raw: Path, decoder: Callable[..., peers.Decode], ready: bool = False
) -> Rival:
    modes = ("exact", "approximate") if decoder is peers.torchcodec else ("",)
    settings = {}
    for (ours, own), mode in ((split, mode) for split in _SPLITS for mode in modes):
        configured = partial(decoder, threads=own, **{"seek_mode": mode} if mode else {})
        opener = partial(peers.video_files, folder, raw, configured, ready)
        settings[f"{ours}×{own} threads {mode}".strip()] = _peer(raw, opener, ours)
    # SPDL's sampling starts at a keyframe each time, so it is not how one would read in order.
    return Rival(folder, settings, reads_stripes=decoder is not peers.spdl)


def decoders(work: Path) -> dict[str, Rival]:
    found: dict[str, Callable[..., peers.Decode]] = {
        TORCHCODEC: peers.torchcodec,
        DECORD: peers.decord,
        SPDL: peers.spdl,
    }
    return {name: _files(work / "videos", work / "raw", each) for name, each in found.items()}


def main_field(work: Path) -> dict[str, Rival]:
    """The three codecs through a Loader, and the three decoders on the videos."""
    ours = {n: Rival(work / c, {"": partial(readers.loader, work / c)}) for n, c in STORES.items()}
    return ours | decoders(work)


def whole_field(work: Path) -> dict[str, Rival]:
    raw, main = work / "raw", main_field(work)
    side = min(224, *fs.FrameStore(raw)[0].shape[1:3])
    resized = fs.RandomResizedCrop(224, flip=True)

    def plain(folder: Path, opener: Callable[[Path], peers.Opener], cold: bool = True) -> Rival:
        settings = {count(n, "thread"): _peer(raw, partial(opener, folder), n) for n in {1, CORES}}
        return Rival(folder, settings, cold=cold)

    def cropped(store: Path, crop: Crop) -> Rival:
        return Rival(store, {"": partial(readers.loader, store, crop=crop)}, crop, False, False)

    def opencv(painters: dict[str, peers.Painter]) -> Rival:
        openers = {name: partial(peers.bare_crop, raw, each) for name, each in painters.items()}
        settings = {name: _peer(raw, opener, crop=resized) for name, opener in openers.items()}
        return Rival(raw, settings, resized, False, False)

    def stock(workers: int) -> Rival:
        return Rival(raw, {"": partial(readers.dataloader, raw, workers=workers)}, cold=False)

    def four_batches(pattern: Pattern) -> Epoch:
        return readers.peer(raw, pattern, peers.bare_copy(raw), buffers=4)

    return main | {
        SHORT_GOP: _files(work / "short-gop", raw, peers.torchcodec, ready=True),
        FOLDER: plain(work / "frames", peers.jpeg_folder),
        "zarr's own reader, raw": plain(raw, peers.stock_zarr, cold=False),
        COPY: plain(raw, peers.bare_copy, cold=False),
        COPIES: Rival(raw, {"": four_batches}, cold=False),
        NO_WORKERS: stock(0),
        WORKERS: stock(CORES),
        CROPPED: cropped(raw, fs.RandomCrop(side, flip=True)),
        RESIZED: cropped(raw, resized),
        OPENCV: opencv({"resize": peers.resize_and_flip, "warpAffine": peers.warp}),
        OPENCV_SMOOTH: opencv({"": painter}),
        H264_RESIZED: cropped(work / "h264", resized),
    }
