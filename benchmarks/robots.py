"""`python -m benchmarks.robots SET`: a store against LeRobot, on a data set of version 3.0.

It needs lerobot, as `make bench-robots` provides. All speeds are in CPU time, with a warm cache.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.datasets import LeRobotDataset
from torch.utils.data import default_collate
from torchcodec.decoders import VideoDecoder

import framestore as fs
import framestore.lerobot
from benchmarks import measure, report, targets
from benchmarks.targets import Rounds, format_number, format_rounds, ratios

BATCH, BATCHES = 8, 5  # In a round.
WARM_UP = 80
STORES: dict[str, dict[str, Any]] = {
    "raw": {},
    "JPEG": {"codec": "jpeg"},
    "JPEG at `--size 224`": {"codec": "jpeg", "size": 224},
}
POLICIES = {"ACT": (None, range(100)), "Diffusion Policy": (range(-1, 1), range(-1, 63))}
GROUPS = (25, 9, 4, 1)
Timer = Callable[[], float]
Offsets = dict[str, range]


def _timer(read: Callable[[list[int]], object], length: int, size: int, batches: int) -> Timer:
    """Seconds an item. All timers draw the same items, and new ones each round."""
    random = np.random.default_rng(0)
    # As after the first seconds of training: decoders are open, and a store gives no hints to
    # the disk once it finds its pages cached.
    for index in random.integers(length, size=WARM_UP).tolist():
        read([index])

    def timed() -> float:
        drawn = random.integers(length, size=(batches, size)).tolist()
        return sum(measure.cpu_seconds(partial(read, batch)) for batch in drawn) / (batches * size)

    return timed


def _rounds(timers: dict[Any, Timer], rounds: int) -> dict[Any, list[float]]:
    measure.interleave(timers, 1)  # It fills the pools of buffers.
    return measure.interleave(timers, rounds)


def _build(source: Path, store: Path, **options: Any) -> Path:
    measure.log(f"Building with {options}")
    fs.build(source, store, quiet=True, strict=True, **options)
    measure.warm_page_cache(store)
    return store


def _item_timers(root: Path, offsets: Offsets, fps: float) -> dict[str, Timer]:
    deltas = {key: [n / fps for n in rows] for key, rows in offsets.items()}
    dataset = LeRobotDataset(
        "local/set", root, delta_timestamps=deltas, return_uint8=True, video_backend="torchcodec"
    )

    def collated(indices: list[int]) -> object:
        return default_collate(dataset.__getitems__(indices))

    return {
        "items": _timer(dataset.__getitems__, len(dataset), BATCH, BATCHES),
        "collated": _timer(collated, len(dataset), BATCH, BATCHES),
    }


def _loader_timer(store: Path, offsets: Offsets) -> Timer:
    """A whole pass, so that what the Loader reads ahead is counted too."""
    steps = fs.StepDataset(fs.FrameStore(store), offsets=offsets, layout="TCHW")
    sampler = torch.utils.data.RandomSampler(steps, num_samples=4 * BATCH * BATCHES)
    loader = fs.Loader(steps, BATCH, sampler=sampler)
    return lambda: measure.cpu_seconds(lambda: sum(1 for _ in loader)) / len(sampler)


def policies(source: Path, stores: dict[str, Path], meta: Any, rounds: int) -> str:
    rows = []
    for policy, (history, actions) in POLICIES.items():
        measure.log(policy)
        offsets = {key: history for key in meta.features if history and "observation." in key}
        offsets["action"] = actions
        timers = {
            (name, how): timer
            for name, root in {"LeRobot": source, **stores}.items()
            for how, timer in _item_timers(root, offsets, meta.fps).items()
        }
        timers |= {(name, "Loader"): _loader_timer(root, offsets) for name, root in stores.items()}
        took = _rounds(timers, rounds)
        items, collated = took["LeRobot", "items"], took["LeRobot", "collated"]
        rows.append([policy, "LeRobot's files", "1×", _ms(items), _ms(collated), ""])
        for name, root in stores.items():
            peers = {"items": items, "collated": collated, "Loader": collated}
            gains = [ratios(peer, took[name, how]) for how, peer in peers.items()]
            size = format_number(measure.size(root) / measure.size(source), "×")
            rows.append([policy, name, size, *(format_rounds(gain, "×") for gain in gains)])
            if (policy, name) == ("ACT", "JPEG"):
                targets.check("ACT's items from JPEG, over LeRobot", gains[0])
    header = ["item", "read from", "size", "`__getitems__`", "and collated", "`StepDataset`"]
    return report.table(header, rows)


def _ms(seconds: Rounds) -> str:
    return format_rounds([1000 * each for each in seconds], "ms")


def single_frames(source: Path, work: Path, camera: str, rounds: int) -> str:
    files = sorted((source / "videos" / camera).rglob("*.mp4"))
    decoders = [VideoDecoder(f, seek_mode="approximate", num_ffmpeg_threads=1) for f in files]
    places = [(decoder, n) for decoder in decoders for n in range(len(decoder))]

    def decode(indices: list[int]) -> object:
        return [decoder.get_frame_at(n) for decoder, n in map(places.__getitem__, indices)]

    choices: dict[str, dict[str, Any]] = {
        f"`--codec h264 --group {group}`": {"codec": "h264", "group": group} for group in GROUPS
    }
    choices |= {"`--codec jpeg`": {"codec": "jpeg"}, "`--codec raw`": {}}
    timers, sizes = {"torchcodec": _timer(decode, len(places), BATCH, 2 * BATCHES)}, {}
    for number, (name, options) in enumerate(choices.items()):
        root = _build(source, work / f"frames-{number}", cameras=camera, **options)
        steps = fs.StepDataset(fs.FrameStore(root), [camera])
        timers[name] = _timer(steps.__getitems__, len(steps), BATCH, 2 * BATCHES)
        sizes[name] = measure.size(root) / sum(file.stat().st_size for file in files)
    took = _rounds(timers, rounds)
    rows = [
        [name, format_number(size, "×"), format_rounds(ratios(took["torchcodec"], took[name]), "×")]
        for name, size in sizes.items()
    ]
    return report.table(["store", "size", "single frames, over torchcodec"], rows)


def sections(source: Path, work: Path, rounds: int) -> dict[str, str]:
    torch.set_num_threads(1)  # As in a DataLoader's worker.
    meta = LeRobotDataset("local/set", source).meta
    stores = {
        name: _build(source, work / f"items-{number}", **options)
        for number, (name, options) in enumerate(STORES.items())
    }
    items = policies(source, stores, meta, rounds)
    camera = meta.video_keys[0]
    cameras = fs.FrameStore(stores["raw"])[0].cameras.values()
    sizes = ", ".join(f"{each.shape[2]}×{each.shape[1]}" for each in cameras)
    codec = meta.features[camera]["info"]["video.codec"]
    setting = (
        f"{meta.total_episodes} episodes, {meta.total_frames:,} steps; cameras of {sizes}, in "
        f"{codec}. {report.setting('lerobot', 'torchcodec', 'av')}"
    )
    return {
        "robot items": f"{items}\n\n{setting}",
        "single frames": single_frames(source, work, camera, rounds),
    }


if __name__ == "__main__":
    report.main(__doc__, sections)
