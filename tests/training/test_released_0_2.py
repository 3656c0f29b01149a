"""Batches and saved states are those of version 0.2, for all that it added to 0.1.

released_0_2.json holds what 0.2 gave on its golden stores. Never write it with a later version.
With 0.2 first on the path, `python test_released_0_2.py` prints it.
"""

import hashlib
import json
from functools import partial
from pathlib import Path

import pytest
import torch

import framestore as fs

STORES = Path(__file__).parents[1] / "format/version_2"
ROWS = [
    {"video": "0.mkv", "from": 0.35, "to": 1.9, "tags": ["x", "y"], "text": "one", "score": 0.5},
    {"video": "1.mkv", "from": 0.0, "to": 0.2, "tags": ["y"], "text": "two", "score": 2},
    {"video": "0.mkv", "from": 2.0, "to": 2.7, "tags": [], "text": "three", "score": None},
]
FIELDS = ["key", "txt", "action", "audio", "affine"]


def rows(store):
    return store.annotate(ROWS, start="from", stop="to", label="tags")


def clips(store, **options):
    return fs.ClipDataset(store, 4, clips_per_video=3, **options)


def aspect_buckets(store):
    dataset = clips(store, seed=1, crop=fs.AspectCrop([(20, 24), (12, 20)]), fields=["affine"])
    return fs.Loader(dataset, batch_sampler=fs.BucketSampler(dataset, batch_size=2, seed=3))


LOADERS = {
    "fields": lambda s: fs.Loader(
        clips(s, stride=3, tail="pad", crop=fs.RandomCrop(9, flip=True), fields=FIELDS),
        2,
        shuffle=True,
    ),
    "fps": lambda s: fs.Loader(clips(s, fps=5, seed=2, fields=FIELDS, layout="CTHW"), 4),
    "spread": lambda s: fs.Loader(fs.ClipDataset(s, 3, sampling="spread", fields=FIELDS)),
    "annotated": lambda s: fs.Loader(
        clips(rows(s), seed=4, fields={"caption": "text", "score": "score", "sound": "audio"}), 4
    ),
    "whole rows": lambda s: fs.Loader(
        fs.VideoDataset(rows(s), max_len=9, fields=FIELDS),
        2,
        shuffle=True,
        collate_fn=partial(fs.collate, length=8),
    ),
    "stripes": lambda s: fs.Loader(
        fs.StripeDataset(rows(s), 2, 3, shuffle=True, tail="pad", fields=["action", "affine"])
    ),
    "single frames": lambda s: fs.Loader(fs.StripeDataset(s, 4, fps=5, fields=["action"])),
    "aspect buckets": aspect_buckets,
}


def digests(batches):
    """For each field, a hash of its types, shapes and values in all these batches."""
    hashes = {}
    for batch in batches:
        for name, value in batch.items():
            spelled = (value.dtype, value.tolist()) if torch.is_tensor(value) else value
            hashes.setdefault(name, hashlib.sha256()).update(repr(spelled).encode())
    return {name: hashed.hexdigest()[:12] for name, hashed in sorted(hashes.items())}


def run(make, codec):
    """An epoch and a batch, then the state, and then the rest of that epoch."""
    torch.manual_seed(0)
    loader = make(fs.FrameStore(STORES / codec))
    first, batches = list(loader), iter(loader)
    first.append(next(batches))
    return digests(first), loader.state_dict(), digests(batches)


def pinned(first, state, rest):
    generator = hashlib.sha256(state["generator"].encode()).hexdigest()[:12]
    return str([first, state | {"generator": generator}, rest])


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("codec", ["raw", "h264"])
def test_a_loader_gives_the_batches_and_the_state_of_0_2(name, codec):
    released = json.loads(Path(__file__).with_name("released_0_2.json").read_text())
    first, state, rest = run(LOADERS[name], codec)
    assert pinned(first, state, rest) == released[f"{name}, {codec}"]
    resumed = LOADERS[name](fs.FrameStore(STORES / codec))
    resumed.load_state_dict(state)
    assert digests(resumed) == rest


if __name__ == "__main__":
    found = {
        f"{name}, {codec}": pinned(*run(make, codec))
        for name, make in LOADERS.items()
        for codec in ("raw", "h264")
    }
    print(json.dumps(found, indent=1))
