import re

import numpy as np
import pytest
import torch

import cards
import framestore as fs

CROPS = [
    None,
    40,
    fs.CenterCrop(56, resize=60),
    fs.ThreeCrop(44, resize=44),
    fs.RandomCrop(44, flip=True),
    fs.RandomResizedCrop((50, 70), scale=(0.6, 1), flip=True),
    fs.AspectCrop([(40, 50), (50, 40)]),
]
# The middle of the marker, as a player shows each video.
MARKERS = {"plain.mkv": (58, 44), "turned.mp4": (44, 128 - 58), "wide.mkv": (58 * 1.25, 44)}


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked") / "videos"
    frames = np.zeros((2, 96, 128, 3))
    frames[:, 38:50, 52:64] = 160
    plain = cards.encode(folder / "plain.mkv", frames, "-c:v libx264rgb -qp 0")
    cards.encode(folder / "wide.mkv", frames, "-vf setsar=5/4 -c:v libx264rgb -qp 0")
    cards.ffmpeg("-display_rotation 90 -i", plain, "-c copy", folder / "turned.mp4")
    return folder


@pytest.fixture(
    scope="module", params=["native", "61", "90x50 crop", "101x67 pad", "50x70 stretch"]
)
def fitted(request, marked, tmp_path_factory):
    options = dict(zip(("size", "fit"), request.param.split()))
    return cards.build(marked, tmp_path_factory.mktemp("fitted") / "store", **options)


def middle(frame):
    light = frame[..., 1].double()
    y, x = torch.meshgrid(*(torch.arange(side) + 0.5 for side in light.shape), indexing="ij")
    return [((light * axis).sum() / light.sum()).item() for axis in (x, y)]


@pytest.mark.parametrize("crop", CROPS, ids=lambda crop: type(crop).__name__)
def test_affine_finds_a_painted_marker_to_half_a_pixel(crop, fitted):
    clips = fs.ClipDataset(
        fitted, 1, clips_per_video=40, crop=crop, seed=0, fields=["key", "affine"]
    )
    found, mirrored = set(), set()
    for clip in clips:
        frame = clip["frames"][0]
        if frame[1:-1, 1:-1].sum() == frame.sum() > 0:  # The crop has left it whole.
            moved = clip["affine"] @ torch.tensor([*MARKERS[clip["key"]], 1.0])
            assert moved.tolist() == pytest.approx(middle(frame), abs=0.5)
            found.add(clip["key"])
            mirrored.add(bool(clip["affine"][0, 0] < 0))
    assert found == MARKERS.keys() and len(mirrored) == 1 + getattr(crop, "flip", False)


def test_stripes_have_an_affine_for_each_frame(fitted):
    crop = fs.RandomResizedCrop(48, scale=(0.9, 1), ratio=(0.5, 2), flip=True)
    [batch] = fs.Loader(fs.StripeDataset(fitted, 1, 7, crop=crop, tail="pad", fields=["affine"]))
    markers = [marker for marker in MARKERS.values() for _ in range(2)]
    for frame, affine, marker in zip(batch["frames"][0], batch["affine"][0], markers):
        moved = affine @ torch.tensor([*marker, 1.0])
        assert moved.tolist() == pytest.approx(middle(frame), abs=0.5)
    assert batch["affine"].shape == (1, 7, 2, 3) and not batch["affine"][0, 6].any()


def test_the_recipes_put_boxes_and_masks_on_the_marker(fitted):
    recipes = {"store": fitted[:1], "torch": torch, "fs": fs}
    for code in re.findall(
        r"```python\n(.*?)```", (cards.ROOT / "docs/guides/annotations.md").read_text(), re.S
    ):
        if "def add_boxes" in code or "def add_masks" in code:
            exec(code, recipes)
    mask = torch.zeros(1, 96, 128, dtype=torch.int64)
    mask[:, 38:50, 52:64] = 1
    recipes["boxes"] = {"plain.mkv": torch.tensor([[52.0, 38, 64, 50], [-900, 0, -800, 9]])}
    recipes["source_masks"] = lambda key, frames: mask
    crop = fs.RandomResizedCrop(112, scale=(0.7, 1), flip=True)
    fields = ["key", "affine"]
    for clip in fs.ClipDataset(fitted[:1], 1, clips_per_video=6, crop=crop, seed=0, fields=fields):
        lit = clip["frames"][0, ..., 1] > 80
        y, x = lit.numpy().nonzero()
        [box] = recipes["add_boxes"](clip)["boxes"].tolist()
        assert box == pytest.approx([x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1)
        masked = recipes["add_masks"](clip)["masks"][0] == 1
        assert (masked & lit).sum() / (masked | lit).sum() > 0.8
