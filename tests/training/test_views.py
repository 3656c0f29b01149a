"""Several crops of one clip, videos of chosen lengths, and the samplers' options for them."""

from collections import Counter

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import cards
import framestore as fs
from framestore.format.codecs import CODECS

pytestmark = pytest.mark.one_codec
LARGE, SMALL = fs.RandomResizedCrop(32, flip=True), fs.RandomResizedCrop(12, scale=(0.1, 0.3))
VIEWS = {"second": LARGE, "local": [SMALL] * 3, "whole": (64, 96)}


@pytest.mark.all_codecs
@pytest.mark.parametrize("seed", [None, 0])
def test_views_are_more_crops_of_the_same_frames_and_leave_those_as_they_were(seed, store):
    def read(**options):
        torch.manual_seed(0)
        return fs.ClipDataset(store, 6, stride=3, crop=LARGE, seed=seed, **options)[[0, 2, 4]]

    batch, plain = read(views=VIEWS), read()
    cards.assert_same({name: batch[name] for name in plain}, plain)
    cards.assert_true_to_its_fields(batch | {"frames": batch["whole"]})
    assert batch["local"].shape == (3, 3, 6, 12, 12, 3) and not batch["second"].equal(
        plain["frames"]
    )
    assert len({view.numpy().tobytes() for view in batch["local"].unbind(1)}) == 3


@pytest.mark.all_codecs
def test_a_view_has_the_pixels_of_the_same_crop_alone(store):
    crops = [fs.CenterCrop(16, resize=20), fs.CenterCrop(16)]
    batch = fs.VideoDataset(store, views={"both": crops})[[3, 4]]
    for n, crop in enumerate(crops):
        assert batch["both"][:, n].equal(fs.VideoDataset(store, crop=crop)[[3, 4]]["frames"])


@pytest.mark.parametrize("codec", ["jpeg", "h264"], indirect=True)
@pytest.mark.all_codecs
def test_frames_are_decoded_once_for_all_views(store, codec, monkeypatch):
    calls = Counter()
    for name in ("decode", "to_rgb"):
        real = getattr(CODECS[codec], name)
        monkeypatch.setattr(
            CODECS[codec], name, lambda *a, n=name, f=real: calls.update([n]) or f(*a)
        )
    fs.ClipDataset(store, 4, sampling="sliding", crop=LARGE, views=VIEWS)[0]
    assert calls == {"decode": 4 if codec == "jpeg" else 1, "to_rgb": 4}


@pytest.mark.parametrize("layout", ["THWC", "CTHW"])
def test_views_are_laid_out_and_padded_as_frames_are(layout, mixed):
    videos = fs.VideoDataset(mixed, crop=8, views={"local": [SMALL] * 9}, layout=layout, seed=0)
    [batch] = fs.Loader(videos, 3)
    assert batch["local"].shape == (
        3,
        9,
        *{"THWC": (12, 12, 12, 3), "CTHW": (3, 12, 12, 12)}[layout],
    )
    cards.assert_same(list(DataLoader(videos, 3, collate_fn=fs.collate)), [batch])
    axis = 2 + layout.index("T")
    assert not batch["local"][2:].narrow(axis, 5, 7).any()
    assert fs.collate(list(videos), length=4, layout=layout)["local"].equal(
        batch["local"].narrow(axis, 0, 4)
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"views": {"mask": 8}}, "already has 'mask'"),
        ({"views": {"key": 8}, "fields": ["key"]}, "already has 'key'"),
        ({"views": {"local": [LARGE, SMALL]}}, "differ in size"),
        ({"views": {"local": []}}, "list of crops"),
        ({"views": {"local": [8, 8]}}, "list of crops"),
        ({"views": {"local": fs.ThreeCrop(8)}}, "three samples"),
        ({"views": {"local": 99}}, "does not fit"),
        ({"views": [SMALL]}, "must be a dict"),
        ({"views": {"local": 8}, "crop": {"local": 4}}, "no camera"),
        ({"lengths": [9], "max_len": 9}, "Leave one out"),
        ({"lengths": [46]}, "No video fills"),
        ({"lengths": 9}, "must be a list"),
        ({"lengths": [0]}, "1 or more"),
        ({"sampling": "spread"}, "needs max_len or lengths"),
    ],
)
def test_bad_options_are_refused(options, words, store):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.VideoDataset(store, **options)


def test_each_video_gives_the_longest_length_that_it_fills(store):
    with pytest.warns(fs.FrameStoreWarning, match=r"1 of 5 videos.*'c/4\.mp4'") as caught:
        videos = fs.VideoDataset(store, stride=2, lengths=[21, 5, 11])
    assert caught[0].filename == __file__
    assert [len(video["frames"]) for video in videos] == [21, 11, 21, 5]
    cards.assert_true_to_its_fields(videos[[0, 1, 2, 3]])


def test_sampling_says_which_frames_a_longer_video_gives(store):
    def frames(**options):
        return [video["frame"].tolist() for video in fs.VideoDataset(store[3:], **options)]

    assert frames(max_len=10, sampling="start") == [[*range(10)], [*range(8)]]
    assert frames(max_len=10, sampling="spread") == [[*range(1, 20, 2)], [*range(8)]]
    assert frames(lengths=[4], sampling="spread") == [[2, 7, 12, 17], [1, 3, 5, 7]]
    assert len({frames(lengths=[4], seed=seed)[0][0] for seed in range(9)}) > 3


@pytest.mark.parametrize("budget", range(2, 13))
def test_a_budget_of_ticks_is_spread_evenly_over_the_videos_time(budget, store):
    parts = store.segments(["a/0.mp4", "a/1.mp4", "c/4.mp4"], [3, 0, 0], [41, 22, 8])
    videos = fs.VideoDataset(parts, fps=3, max_len=budget, sampling="spread")
    every_tick = fs.VideoDataset(parts, fps=3)
    for part, sample, ticks in zip(parts, videos, every_tick):
        middles = [(2 * n + 1) * len(part) // (2 * budget) for n in range(budget)]
        expected = part.source_frames[middles] if len(ticks["frame"]) > budget else ticks["frame"]
        assert sample["frame"].tolist() == expected.tolist()
    cards.assert_same(videos[[0, 1, 2]], fs.collate(list(videos)))


@pytest.mark.parametrize("limit", [{"batch_size": 3}, {"max_frames": 20}])
@pytest.mark.parametrize("ranks", [1, 3])
def test_exact_batches_have_one_length_and_size_and_every_rank_as_many(limit, ranks, store, mixed):
    both = ConcatDataset(
        [fs.VideoDataset(store, lengths=[5, 9]), fs.VideoDataset(mixed, lengths=[5, 9])]
        + [fs.ClipDataset(store, length) for length in (4, 5)]
    )
    samplers = [
        fs.BucketSampler(both, exact=True, rank=rank, world_size=ranks, **limit)
        for rank in range(ranks)
    ]
    assert len({len(list(sampler)) for sampler in samplers}) == 1
    batches = [batch for sampler in samplers for batch in sampler]
    assert sorted(index for batch in batches for index in batch) == list(range(len(both)))
    assert all(len({both[index]["frames"].shape for index in batch}) == 1 for batch in batches)
    assert max(map(len, batches)) > 1


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_without_padding_the_ranks_read_each_sample_once(ranks, store):
    videos = fs.VideoDataset(store, crop=8)
    shares = []
    for rank in range(ranks):
        sampler = fs.EpochSampler(videos, shuffle=True, rank=rank, world_size=ranks, pad=False)
        shares.append([batch["index"].item() for batch in fs.Loader(videos, sampler=sampler)])
        assert len(shares[-1]) == len(sampler) in (5 // ranks, 5 // ranks + 1)
    assert sorted(index for share in shares for index in share) == [0, 1, 2, 3, 4]


def test_aspect_crop_warns_when_it_enlarges_most_videos(mixed):
    with pytest.warns(fs.FrameStoreWarning, match="enlarges 2 of 3 videos.*96×64.*120×80"):
        fs.VideoDataset(mixed, crop=fs.AspectCrop([(80, 120), (40, 24)]))
    fs.VideoDataset(mixed, crop=fs.AspectCrop([(64, 96), (160, 96)]))
