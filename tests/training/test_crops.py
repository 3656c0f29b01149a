import numpy as np
import pytest
import torch

import cards
import framestore as fs


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Each pixel's red is its row and its green its column."""
    folder = tmp_path_factory.mktemp("ramps")
    y, x = np.indices((60, 100))
    for name in "ab":
        frames = [np.dstack([y, x, np.full_like(x, n)]) for n in range(6)]
        cards.encode(folder / "videos" / f"{name}.mkv", frames, "-c:v ffv1 -pix_fmt gbrp")
    return cards.build(folder / "videos", folder / "store")


def corners(frames):
    """Each frame's top left pixel and top right column."""
    return list(zip(*frames[:, 0, 0, :2].T.tolist(), frames[:, 0, -1, 1].tolist()))


def test_a_number_or_a_pair_is_a_centre_crop(store):
    for crop, (top, left) in (
        (32, (16, 32)),
        (torch.tensor([21, 95]), (21, 0)),
        (fs.CenterCrop(64), (0, 16)),
    ):
        sample = fs.VideoDataset(store, crop=crop)[2]
        height, width = sample["size"].tolist()
        expected = store[2][:][:, top : top + height, left : left + width]
        assert np.array_equal(sample["frames"], expected)


def test_three_crops_are_the_ends_and_the_centre_of_one_clip(ramps, mixed):
    batch = fs.ClipDataset(ramps, 2, crop=fs.ThreeCrop(50))[[3, 4, 5]]
    assert corners(batch["frames"][:, 0]) == [(5, 0, 49), (5, 25, 74), (5, 50, 99)]
    assert batch["video_id"].tolist() == [1] * 3 and len(batch["frame"].unique(dim=0)) == 1
    tall = fs.VideoDataset(mixed[1:2], crop=fs.ThreeCrop(48))
    assert np.array_equal(tall[2]["frames"], mixed[1][:][:, 32:])


def test_a_random_crop_is_drawn_once_a_clip_from_every_place(ramps):
    crop = fs.RandomCrop((59, 98), flip=True)
    dataset = fs.ClipDataset(ramps, 8, clips_per_video=60, crop=crop, seed=0)
    drawn = [set(corners(sample["frames"])) for sample in dataset]
    assert {len(one) for one in drawn} == {1}
    plain = {(top, left, left + 97) for top in range(2) for left in range(3)}
    assert set().union(*drawn) == plain | {(top, right, left) for top, left, right in plain}


def test_a_flip_mirrors_the_pixels_of_either_codec(store):
    dataset = fs.VideoDataset(store, crop=fs.RandomCrop((64, 96), flip=True), seed=0)
    kinds = {
        tuple(np.array_equal(sample["frames"], video[:][:, :, ::way]) for way in (1, -1))
        for sample, video in zip(dataset, store)
    }
    assert kinds == {(True, False), (False, True)}


def test_stripes_draw_a_crop_once_a_video_an_epoch(ramps):
    loader = fs.Loader(fs.StripeDataset(ramps, 3, 2, crop=fs.RandomCrop(9, flip=True)))

    def epoch():
        batches = [(b["video_id"].flatten(), b["frames"].flatten(0, 1)) for b in loader]
        return {pair for ids, frames in batches for pair in zip(ids.tolist(), corners(frames))}

    first, second = epoch(), epoch()
    assert len(first) == len(second) == len({corner for _, corner in first}) == 2
    assert first != second


@pytest.fixture(scope="module")
def texture(tmp_path_factory):
    """Detail at every scale, falling off as a photograph's does."""
    folder, random = tmp_path_factory.mktemp("texture"), np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(120)[:, None], np.fft.fftfreq(180)) + 0.005
    planes = np.fft.ifft2(np.fft.fft2(random.normal(size=(3, 120, 180))) / frequency**1.4).real
    picture = (128 + 45 * planes / planes.std()).clip(0, 255).transpose(1, 2, 0)
    cards.encode(folder / "videos/a.mkv", [picture], "-c:v ffv1 -pix_fmt gbrp")
    return cards.build(folder / "videos", folder / "store")


@pytest.mark.parametrize("short", [300, 130, 115, 109, 100, 90, 80, 70, 60, 45, 20, 7])
def test_resizing_is_within_45_db_of_torchs_antialiased_bilinear(short, texture):
    size = short, (3 * short + 1) // 2
    frames = fs.VideoDataset(texture, crop=fs.CenterCrop(short, resize=short))[0]["frames"]
    whole = torch.tensor(texture[0][:]).permute(0, 3, 1, 2).float()
    expected = torch.nn.functional.interpolate(whole, size, mode="bilinear", antialias=True)
    expected = expected.permute(0, 2, 3, 1)[:, :, (size[1] - short) // 2 :][:, :, :short]
    assert 10 * torch.log10(255**2 / (frames - expected).square().mean()) > 45


def test_a_resized_flip_is_the_mirror_of_the_resize(texture):
    def frames(flip):
        crop = fs.RandomResizedCrop((50, 70), flip=flip)
        clips = fs.ClipDataset(texture, 1, clips_per_video=12, crop=crop, seed=0)
        return clips[list(range(12))]["frames"].int()

    same, mirrored = (
        (frames(True) - x).abs().flatten(1).amax(1) <= 3  # OpenCV 4 rounds to 1/32 pixel.
        for x in (frames(False), frames(False).flip(3))
    )
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_a_random_resized_crop_keeps_to_its_scale_and_ratio(ramps):
    crop = fs.RandomResizedCrop(100, scale=(0.2, 0.3), ratio=(1, 1.5))
    places = set()
    for sample in fs.ClipDataset(ramps, 2, clips_per_video=20, crop=crop, seed=0):
        first, second = sample["frames"][..., :2].int()
        height, width = (first[-1, -1] - first[0, 0] + 1).tolist()
        assert first.shape == (100, 100, 2) and first.equal(second)
        assert 0.19 < height * width / 6000 < 0.31 and 0.95 < width / height < 1.56
        places.add(tuple(first[0, 0].tolist()))
    assert len(places) > 30


@pytest.mark.parametrize(
    "make",
    [
        lambda: fs.CenterCrop(0),
        lambda: fs.CenterCrop((1, 2, 3)),
        lambda: fs.CenterCrop(32, resize=16),
        lambda: fs.RandomCrop(1.5),
        lambda: fs.RandomCrop(32, 48),
        lambda: fs.RandomResizedCrop(8, scale=(0.5, 2)),
        lambda: fs.RandomResizedCrop(8, ratio=(2, 1)),
    ],
)
def test_a_crop_that_cannot_be_is_refused(make):
    with pytest.raises(fs.FrameStoreError, match=r"got|does not fit"):
        make()


def test_a_crop_must_fit_every_selected_video(mixed):
    with pytest.raises(ValueError, match="does not fit frames of 48×80"):
        fs.ClipDataset(mixed, 2, crop=fs.RandomCrop(50))
    assert fs.ClipDataset(mixed[:1], 2, crop=fs.RandomCrop(50))[0]["size"].tolist() == [50, 50]


def test_an_aspect_crop_covers_the_nearest_shape_about_the_centre(ramps):
    frames = fs.VideoDataset(ramps, crop=fs.AspectCrop([(50, 20), (30, 40), (10, 30)]))[0]["frames"]
    assert frames.equal(fs.VideoDataset(ramps, crop=fs.CenterCrop((30, 40), 30))[0]["frames"])
    uncut = fs.VideoDataset(ramps, crop=fs.AspectCrop(np.array([[60, 60], [40, 100]])))[0]["frames"]
    assert np.array_equal(uncut, ramps[0][:][:, 10:50])


def test_aspect_buckets_are_batched_apart(mixed):
    crop = fs.AspectCrop([(32, 32), (24, 40), (160, 96)])
    clips = fs.ClipDataset(mixed, 2, clips_per_video=2, crop=crop)
    batches = fs.Loader(clips, batch_sampler=fs.BucketSampler(clips, batch_size=4))
    found = {batch["frames"].shape[2:4]: sorted(batch["video_id"].tolist()) for batch in batches}
    assert found == {(24, 40): [0, 0, 2, 2], (160, 96): [1, 1]}
    for refused in (lambda: fs.DataIter(clips), lambda: fs.StripeDataset(mixed, 1, crop=crop)):
        with pytest.raises(fs.OptionError, match="AspectCrop gives several"):
            refused()


@pytest.mark.parametrize("sizes", [[], 224, (256, 320), [(1, 2, 3)], [(0, 4)], "256x320"])
def test_an_aspect_crop_needs_pairs(sizes):
    with pytest.raises(fs.OptionError, match="must be"):
        fs.AspectCrop(sizes)
