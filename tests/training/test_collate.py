import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, StackDataset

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
            "extra": {"n": n},
        }

    [batch] = fs.Loader(fs.VideoDataset(store, transform=transform), 2, sampler=[4, 3])
    assert (batch["frames"].shape, batch["frames"].dtype) == ((2, 3, 20, 64, 96), torch.float32)
    assert batch["frames"][0, :, 7].any() and not batch["frames"][0, :, 8:].any()
    assert batch["key"] == ["c/4.mp4", "b/3.mp4"]
    assert (batch["weight"].tolist(), batch["flag"].tolist()) == ([2, 1.5], [True, False])
    assert batch["phase"].sum(1).tolist() == [8, 20] and batch["code"].shape == (2, 7)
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
        (lambda: fs.collate([dict(cube)], length=8), "layout="),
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
        ({"x": "list", "text": "stack"}, "does not hold numbers"),
        ({"x": "pad"}, "must be one of stack, list, time"),
        ({"x": "list", "y": "list"}, "kinds names 'y', but the samples have .*'x'"),
        (["x"], "must be a dict"),
    ):
        with pytest.raises(fs.FrameStoreError, match=words):
            fs.collate(list(videos), kinds=kinds)


def test_frames_that_are_said_to_run_with_time_keep_their_colours(store):
    clips = fs.ClipDataset(store, 3, layout="CTHW", crop=8)
    batch = fs.collate([clips[0]], length=2, layout="CTHW", kinds={"frames": "time"})
    assert batch["frames"].shape == (1, 3, 2, 8, 8)


@pytest.mark.parametrize("make", [fs.Loader, partial(DataLoader, collate_fn=fs.collate)])
def test_an_added_array_that_is_ragged_but_not_in_time_is_refused_until_it_has_a_kind(make, store):
    counts = [2, 2, 1, 3, 0]
    clips = fs.ClipDataset(
        store, 4, transform=lambda s: s | {"boxes": np.ones((counts[s["index"]], 4))}
    )
    with pytest.raises(fs.InputError, match=r"kinds=\{'boxes': 'list'\}"):
        list(make(clips, 2))
    batches = make(clips, 2, collate_fn=partial(fs.collate, kinds={"boxes": "list"}))
    assert [[len(boxes) for boxes in batch["boxes"]] for batch in batches] == [[2, 2], [1, 3], [0]]


@pytest.mark.parametrize(
    "change",
    [
        lambda sample: sample | {"more": 1},
        lambda sample: {"more": 1} | sample,
        lambda sample: sample.copy(),
        copy.copy,
        copy.deepcopy,
        lambda sample: pickle.loads(pickle.dumps(sample)),
    ],
)
def test_a_sample_keeps_its_kinds_and_its_layout_and_marks_no_tensor(change, store):
    """Three frames of three pixels a side, so that no shape tells anything."""
    clips = fs.ClipDataset(store, 3, crop=3, layout="CTHW", views={"second": 3}, seed=0)
    sample = {name: value.contiguous() for name, value in clips[0].items()}
    batch = fs.collate([change(clips[0] | sample)], length=2)
    assert batch["frames"][0].equal(sample["frames"][:, :2]) and batch["size"].tolist() == [[3, 3]]
    assert batch["second"][0].equal(sample["second"][:, :2])
    assert not any(vars(tensor) for tensor in [*clips[0].values(), *batch.values()])


def test_two_samples_that_are_merged_keep_the_kinds_of_both(store):
    one, other = (fs.VideoDataset(store, layout="CTHW", views={name: 8}) for name in "ab")
    batch = fs.collate([one[n] | other[n] for n in (3, 4)])
    assert batch["a"].shape == batch["b"].shape == (2, 3, 20, 8, 8)


@pytest.mark.parametrize("layout", ["TCHW", "CTHW"])
def test_dicts_that_hide_their_layout_are_padded_only_when_it_is_named(layout, store):
    videos = fs.VideoDataset(store, layout=layout)
    hidden = [dict(videos[3]), dict(videos[4])]
    with pytest.raises(fs.InputError, match="layout="):
        fs.collate(hidden)
    cards.assert_same(fs.collate(hidden, layout=layout), videos[[3, 4]])
    assert fs.collate(hidden[:1])["length"].tolist() == [20]  # Nothing is padded.


def test_samples_of_two_layouts_are_not_mixed(store):
    with pytest.raises(fs.OptionError, match="layouts CTHW and TCHW"):
        fs.collate([fs.ClipDataset(store, 3, layout=each)[0] for each in ("TCHW", "CTHW")])


def test_samples_within_a_sample_are_padded_each_by_its_own_layout(store):
    a, b = fs.VideoDataset(store), fs.VideoDataset(store, stride=2, layout="CTHW")
    [batch] = fs.Loader(StackDataset(a=a, b=b), 5)
    cards.assert_same([batch["a"], batch["b"]], [a[range(5)], b[range(5)]])


def test_frames_as_they_were_decoded_are_not_copied_and_those_that_were_cut_are_padded(store):
    videos = fs.VideoDataset(store, crop=8, layout="CTHW")
    samples = videos.__getitems__([4, 3])
    assert fs.collate(samples)["frames"].data_ptr() == samples[0]["frames"].data_ptr()
    first = samples[0]
    cut = first | {name: first[name][:5] for name in ("mask", "frame", "time")}
    batch = fs.collate([cut | {"frames": first["frames"][:, :5]}, samples[1]])
    assert not batch["frames"][0, :, 5:].any() and first["frames"][:, 5:].any()


def test_two_names_for_the_frames_do_not_share_memory(store):
    clips = fs.ClipDataset(store, 2, transform=lambda s: s | {"target": s["frames"]})
    batch = fs.collate(clips.__getitems__([0, 1]), kinds={"target": "pixels"})
    batch["frames"].zero_()
    assert batch["target"].any()


@pytest.mark.parametrize("layout", ["THWC", "CTHW"])
def test_pixels_of_another_name_are_padded_without_a_mask(layout, store):
    videos = fs.VideoDataset(store, layout=layout, transform=lambda s: {"video": s["frames"]})
    batch = fs.collate([videos[3], videos[4]], kinds={"video": "pixels"})
    assert batch["video"].equal(fs.VideoDataset(store, layout=layout)[[3, 4]]["frames"])
    assert batch["length"].tolist() == [20, 8]


def test_tokens_in_place_of_a_conversation_are_stacked(store):
    rows = store.annotate([{"video": str(n), "talk": [{"role": "user"}]} for n in range(2)])
    clips = fs.ClipDataset(
        rows, 2, fields=["talk"], transform=lambda s: s | {"talk": torch.ones(3)}
    )
    assert clips[[0, 1]]["talk"].shape == (2, 3)


def test_torchs_tree_functions_reach_into_a_sample(store):
    sample = fs.ClipDataset(store, 2, layout="CTHW")[0]
    mapped = torch.utils._pytree.tree_map(torch.zeros_like, sample)
    assert not mapped["frames"].any() and mapped.sample_spec == sample.sample_spec
