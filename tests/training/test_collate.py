import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec


def test_time_is_padded_to_the_longest(store):
    batch = fs.VideoDataset(store)[[4, 3]]
    assert batch["length"].tolist() == batch["mask"].sum(1).tolist() == [8, 20]
    assert batch["frame"][0].tolist() == [*range(8), *[-1] * 12]
    assert not batch["frames"][0, 8:].any() and not batch["time"][0, 8:].any()


@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
@pytest.mark.parametrize("length", [2, 3, 10, 50])
def test_length_pads_and_truncates_in_every_layout(length, layout, store):
    dataset = fs.VideoDataset(store, layout=layout)
    batch = fs.collate([dataset[4], None, dataset[3]], length=length, layout=layout)
    assert batch["length"].tolist() == [min(8, length), min(20, length)]
    assert batch["size"].tolist() == [[64, 96]] * 2 and batch["mask"].shape == (2, length)
    batch["frames"] = batch["frames"].permute(0, *(1 + layout.index(axis) for axis in "THWC"))
    cards.assert_true_to_its_fields(batch)


@pytest.mark.parametrize("layout", ["TCHW", "CTHW"])
def test_a_dataloader_need_not_tell_collate_the_layout(layout, store):
    dataset = fs.VideoDataset(store, layout=layout)
    found = list(DataLoader(dataset, 3, collate_fn=fs.collate))
    cards.assert_same(found, list(fs.Loader(dataset, 3)))


def test_sizes_are_padded_only_on_request(mixed):
    samples = list(fs.VideoDataset(mixed))[:2]
    with pytest.raises(ValueError, match="crop, batch with BucketSampler, or pass pad_space"):
        fs.collate(samples)
    batch = fs.collate(samples, pad_space=True)
    expected = np.zeros((2, 12, 80, 96, 3), np.uint8)
    expected[0, :, :64], expected[1, :9, :, :48] = mixed[0][:], mixed[1][:]
    assert np.array_equal(batch["frames"], expected)
    assert batch["size"].tolist() == [[64, 96], [80, 48]]


def test_what_a_transform_adds_or_changes_is_collated(store):
    def transform(sample):
        frames, n = sample["frames"], int(sample["index"])
        return sample | {
            "frames": frames.permute(3, 0, 1, 2) / 255,
            "key": store[n].key,
            "weight": n / 2,
            "flag": n > 3,
            "phase": np.ones(len(frames), np.int16),
            "code": torch.ones(7),
            "boxes": torch.ones(n, 4),
            "extra": {"n": n},
        }

    [batch] = fs.Loader(fs.VideoDataset(store, transform=transform), 2, sampler=[4, 3])
    assert (batch["frames"].shape, batch["frames"].dtype) == ((2, 3, 20, 64, 96), torch.float32)
    assert batch["frames"][0, :, 7].any() and not batch["frames"][0, :, 8:].any()
    assert batch["key"] == ["c/4.mp4", "b/3.mp4"]
    assert (batch["weight"].tolist(), batch["flag"].tolist()) == ([2, 1.5], [True, False])
    assert batch["phase"].sum(1).tolist() == [8, 20] and batch["code"].shape == (2, 7)
    assert [len(boxes) for boxes in batch["boxes"]] == [4, 3]
    assert batch["extra"]["n"].tolist() == [4, 3]


def test_a_collate_fn_may_change_the_samples_before_it_calls_collate(store):
    def inverted(samples):
        samples[1]["frames"] = 255 - samples[1]["frames"]
        samples.reverse()
        return fs.collate(samples, transform=lambda batch: batch["frames"])

    dataset = fs.ClipDataset(store, 2, seed=0)
    frames = next(iter(DataLoader(dataset, 2, collate_fn=inverted)))
    assert frames[0].equal(255 - dataset[1]["frames"]) and frames[1].equal(dataset[0]["frames"])


@pytest.mark.parametrize("make", [fs.Loader, DataLoader])
def test_list_gives_unpadded_samples(make, mixed):
    dataset = fs.VideoDataset(mixed)
    cards.assert_same(next(iter(make(dataset, 3, collate_fn=list))), list(dataset))


def test_torchs_default_collate_serves_clips(store):
    dataset = fs.ClipDataset(store, 9, seed=0, tail="pad")
    [batch] = DataLoader(dataset, 5, num_workers=1)
    cards.assert_same(batch | {"length": torch.tensor([9, 9, 9, 9, 8])}, dataset[[0, 1, 2, 3, 4]])


def test_what_cannot_be_collated_is_named(store):
    sample, cube = fs.VideoDataset(store)[4], fs.ClipDataset(store, 3, layout="CTHW")[0]
    for action, words in (
        (lambda: fs.collate(sample), r"Pass \[sample\]"),
        (lambda: fs.collate([cube], length=8), "could be TCHW or CTHW"),
        (lambda: fs.collate([sample | {"frames": sample["frames"][::2]}], length=8), "mask of 8"),
        (lambda: fs.collate([(torch.ones(1),), (torch.ones(2),)]), "dicts"),
        (lambda: fs.collate([None]), "no sample"),
        (lambda: fs.collate([sample], length=0), "length must be"),
        (lambda: fs.collate([sample, sample | {"x": 1}]), "Only some samples have 'x'"),
        (lambda: fs.collate([fs.StripeDataset(store, 1)[0]], length=2), "clip_len"),
    ):
        with pytest.raises(fs.FrameStoreError, match=words):
            action()


def test_kinds_say_how_to_batch_what_is_as_long_as_the_clip(store):
    def transform(sample):
        tokens = {"ids": list(range(8)), "attention": torch.ones(8)}
        return sample | {"tokens": tokens, "boxes": torch.ones(8, 4), "phase": np.ones((8, 8))}

    samples = list(fs.ClipDataset(store[:2], 8, transform=transform))
    kinds = {"tokens": "stack", "boxes": "list", "phase": "time"}
    batch = fs.collate(samples, length=5, kinds=kinds)
    assert batch["tokens"]["ids"].shape == batch["tokens"]["attention"].shape == (2, 8)
    assert [boxes.shape for boxes in batch["boxes"]] == [(8, 4)] * 2
    assert type(batch["boxes"]) is list and batch["phase"].shape == (2, 5, 8)


def test_a_kind_that_does_not_fit_is_refused(store):
    videos = fs.VideoDataset(store[:2], transform=lambda s: s | {"x": s["frame"][1:], "text": "a"})
    for kinds, words in (
        ({"x": "stack"}, r"'x' is of the kind 'stack', but has the shapes \(40,\), \(21,\)"),
        ({"x": "time"}, r"for \[41, 22\] frames"),
        ({"text": "stack"}, "does not hold numbers"),
        ({"x": "pad"}, "must be one of stack, list, time"),
        ({"y": "list"}, "kinds names 'y', but the samples have .*'x'"),
        (["x"], "must be a dict"),
    ):
        with pytest.raises(fs.FrameStoreError, match=words):
            fs.collate(list(videos), kinds=kinds)


def test_frames_that_are_said_to_run_with_time_keep_their_colours(store):
    clips = fs.ClipDataset(store, 3, layout="CTHW", crop=8)
    batch = fs.collate([clips[0]], length=2, layout="CTHW", kinds={"frames": "time"})
    assert batch["frames"].shape == (1, 3, 2, 8, 8)
