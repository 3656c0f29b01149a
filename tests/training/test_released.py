"""Draws, orders, crops and saved states are those of version 0.1.

released.json holds what 0.1 gave. Never write it with a later version. With 0.1 first on the
path, `python test_released.py RAW_STORE JPEG_STORE GRADIENT_STORE` prints it.
"""

import hashlib
import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
)

import cards
import framestore as fs


class Halves:
    """A user's wrapper, which makes indices of its own."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return 2 * len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index // 2]


def clips(store, **options):
    return fs.ClipDataset(store, 3, clips_per_video=2, **options)


def sampled(dataset, make, **options):
    return fs.Loader(dataset, 3, sampler=make(dataset, **options))


def bucketed(dataset, **options):
    return fs.Loader(dataset, batch_sampler=fs.BucketSampler(dataset, **options))


def swapped(store):
    """A transform that reads another Dataset."""
    other = clips(store, stride=2)
    return clips(store, transform=lambda sample: other[sample["index"]])


LOADERS = {
    "unseeded": lambda s: fs.Loader(clips(s), 3, shuffle=True),
    "seeded": lambda s: fs.Loader(clips(s, seed=3, stride=2, crop=(8, 9)), 3, drop_last=True),
    "fps": lambda s: fs.Loader(clips(s, seed=1, fps=4, crop=fs.CenterCrop(8, resize=32)), 4),
    "segments": lambda s: fs.Loader(clips(s[1:], sampling="segments", seed=2), 3, shuffle=True),
    "uniform": lambda s: fs.Loader(clips(s, sampling="uniform", stride=5, tail="pad"), 4),
    "three crops": lambda s: fs.Loader(fs.ClipDataset(s, 2, crop=fs.ThreeCrop(9)), 4),
    "parts of videos": lambda s: fs.Loader(
        clips(s.segments(["b/2.mp4", "a/1.mp4"], [30, 3], [45, 18]), seed=0), 1
    ),
    "videos": lambda s: fs.Loader(fs.VideoDataset(s, stride=2, max_len=3), 2, shuffle=True),
    "stripes": lambda s: fs.Loader(
        fs.StripeDataset(
            s, 2, 3, overlap=1, stride=7, shuffle=True, seed=5, crop=fs.RandomCrop(9, flip=True)
        )
    ),
    "EpochSampler": lambda s: sampled(
        clips(s, seed=0, crop=fs.RandomResizedCrop((8, 9), scale=(0.5, 1), flip=True)),
        fs.EpochSampler,
        shuffle=True,
        seed=4,
        rank=1,
        world_size=2,
    ),
    "DistributedSampler": lambda s: sampled(clips(s), DistributedSampler, num_replicas=2, rank=0),
    "own generator": lambda s: sampled(
        clips(s), RandomSampler, generator=torch.Generator().manual_seed(7)
    ),
    "buckets": lambda s: bucketed(fs.VideoDataset(s, stride=9), batch_size=2, seed=1),
    "a frame budget": lambda s: bucketed(fs.VideoDataset(s, stride=5, max_len=4), max_frames=8),
    "nested": lambda s: fs.Loader(
        ConcatDataset([Subset(clips(s), [7, 1, 9]), Halves(clips(s[:1])), clips(s[3:])]),
        4,
        shuffle=True,
    ),
    "wrapped": lambda s: fs.Loader(Halves(clips(s[:2], seed=0)), 3),
    "read in a transform": lambda s: fs.Loader(swapped(s), 4),
}
CROPS = {
    "RandomCrop": lambda: fs.RandomCrop((20, 30), flip=True),
    "RandomResizedCrop": lambda: fs.RandomResizedCrop(48, flip=True),
    "CenterCrop": lambda: fs.CenterCrop((21, 31)),
    "ThreeCrop": lambda: fs.ThreeCrop(48, resize=48),
}


def told(batches):
    """For each batch, the index, video and frames of its samples."""
    return [str([b[name].tolist() for name in ("index", "video_id", "frame")]) for b in batches]


def shortened(state):
    """A generator's state is 10 kB, so its hash stands for it."""
    return state | {"generator": hashlib.sha256(state["generator"].encode()).hexdigest()[:16]}


def run(make, store):
    """Two epochs, and the state after the first batch of the second."""
    torch.manual_seed(0)
    loader = make(store)
    first, batches = told(loader), iter(loader)
    begun = told(islice(batches, 1))
    state = loader.state_dict()
    return [first, begun + told(batches)], state


def stock(make, store):
    """Epoch 2 through torch's DataLoader, in this process and in a worker."""
    torch.manual_seed(0)
    ours = make(store)
    ours.set_epoch(2)
    options = {"batch_sampler": ours.batch_sampler, "collate_fn": fs.collate}
    return [told(DataLoader(ours.dataset, num_workers=n, **options)) for n in (0, 1)]


def corners(crop, gradient):
    """The red and green at two corners of each sample, which say where its window lay."""
    found = []
    for dataset in (
        fs.ClipDataset(gradient, 1, clips_per_video=3, seed=1, crop=crop),
        fs.ClipDataset(gradient, 1, clips_per_video=3, crop=crop),
        *([] if crop.views > 1 else [fs.StripeDataset(gradient, 1, 2, seed=2, crop=crop)]),
    ):
        torch.manual_seed(0)
        loader = fs.Loader(dataset)
        for batch in [*loader, *loader]:
            found += batch["frames"][0, 0, [0, -1], [0, -1], :2].ravel().tolist()
    return found


@pytest.fixture(scope="module")
def released():
    return json.loads(Path(__file__).with_name("released.json").read_text())


@pytest.fixture(scope="module")
def gradient(tmp_path_factory):
    """Two frames whose red is 4x and whose green is 4y."""
    folder = tmp_path_factory.mktemp("gradient")
    y, x = np.mgrid[:48, :64].astype(np.uint8) * 4
    cards.encode(folder / "a.mov", [np.dstack([x, y, 0 * x])] * 2, "-c:v png")
    return cards.build(folder / "a.mov", folder / "store")


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("codec", ["raw", "jpeg"], indirect=True)  # Those that 0.1 had.
def test_a_loader_gives_the_released_batches_and_resumes_a_released_state(
    name, store, codec, released
):
    expected = released["loaders"][name]
    epochs, state = run(LOADERS[name], store)
    assert epochs == expected["epochs"]
    saved = expected["state"] | {"loader": expected["identities"][codec]}
    assert shortened(state) == saved
    torch.manual_seed(1)
    resumed = LOADERS[name](store)
    resumed.load_state_dict(saved | {"generator": state["generator"]})
    assert told(resumed) == expected["epochs"][1][1:]


@pytest.mark.parametrize("codec", ["raw"], indirect=True)
@pytest.mark.parametrize("name", ["unseeded", "three crops", "stripes", "EpochSampler", "nested"])
def test_a_dataloader_gives_the_released_batches(name, store, codec, released):
    assert stock(LOADERS[name], store) == released["loaders"][name]["stock"]


@pytest.mark.parametrize("name", CROPS)
def test_a_crop_takes_the_released_windows(name, gradient, released):
    # A window one pixel off is 4 levels off. Resizing may round otherwise.
    expected = json.loads(released["crops"][name])
    np.testing.assert_allclose(corners(CROPS[name](), gradient), expected, atol=2)


if __name__ == "__main__":
    raw, jpeg, shades = map(fs.FrameStore, sys.argv[1:])
    loaders = {}
    for name, make in LOADERS.items():
        epochs, state = run(make, raw)
        identities = {"raw": state.pop("loader"), "jpeg": make(jpeg).state_dict()["loader"]}
        loaders[name] = {"epochs": epochs, "state": shortened(state), "identities": identities}
        if name in ("unseeded", "three crops", "stripes", "EpochSampler", "nested"):
            loaders[name]["stock"] = stock(make, raw)
    crops = {name: str(corners(make(), shades)) for name, make in CROPS.items()}
    print(json.dumps({"loaders": loaders, "crops": crops}, indent=1))
