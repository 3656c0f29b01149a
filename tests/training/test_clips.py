"""ClipDataset and VideoDataset."""

import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec

MAKERS = [
    lambda s, **o: fs.ClipDataset(s, 6, stride=2, clips_per_video=2, tail="wrap", **o),
    lambda s, **o: fs.ClipDataset(s, 6, stride=2, sampling="uniform", tail="pad", **o),
    lambda s, **o: fs.ClipDataset(s, 6, fps=4, sampling="sliding", tail="shrink", **o),
    lambda s, **o: fs.ClipDataset(s, 9, sampling="segments", **o),
    lambda s, **o: fs.ClipDataset(s, 9, sampling="spread", tail="drop", **o),
    lambda s, **o: fs.VideoDataset(s, stride=3, **o),
    lambda s, **o: fs.VideoDataset(s, fps=25, max_len=30, **o),
]


@pytest.mark.parametrize("segmented", [False, True])
@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.all_codecs
def test_pixels_and_fields_agree_on_every_path(make, segmented, store):
    if segmented:
        store = store.segments(["b/2.mp4", "a/1.mp4", "b/2.mp4"], [30, 3, 0], [45, 8, 20])
    dataset = make(store, seed=1)
    groups = [list(range(len(dataset)))[at : at + 3] for at in range(0, len(dataset), 3)]
    singly = [fs.collate([dataset[i] for i in group]) for group in groups]
    cards.assert_same([dataset[torch.tensor(group)] for group in groups], singly)
    cards.assert_same(list(DataLoader(dataset, 3, collate_fn=fs.collate)), singly)
    cards.assert_same(list(fs.Loader(dataset, 3)), singly)
    for batch in singly:
        cards.assert_true_to_its_fields(batch)


def test_a_segments_samples_keep_their_videos_numbers(store):
    sample = fs.VideoDataset(store.segments(["b/3.mp4"], [5], [9], [0]))[0]
    assert (sample["video_id"], sample["label"], sample["frame"].tolist()) == (3, 0, [5, 6, 7, 8])


def test_fps_takes_the_frame_on_screen_as_the_build_does(out):
    path = cards.ROOT / "tests/sources/cases/variable_rate.mp4"
    sample = fs.VideoDataset(cards.build(path, out), fps=2)[0]
    resampled = cards.build(path, out, fps=2, overwrite=True)[0]
    assert sample["frame"].tolist() == resampled.source_frames.tolist() == [0, 8, 9, 9, 14, 19]


def test_fps_evens_out_mixed_rates(mixed):
    dataset = fs.VideoDataset(mixed, fps=5)
    assert [dataset[i]["frame"].tolist() for i in range(3)] == [
        [0, 2, 4, 6, 8, 10],
        [0, 5],
        [0, 2, 4],
    ]
    assert dataset[2]["label"] == -100


def starts(dataset):
    return dataset[list(range(len(dataset)))]["frame"][:, 0].tolist()


def test_with_a_seed_a_sample_is_a_function_of_seed_epoch_and_index(store):
    dataset = fs.ClipDataset(store, 2, seed=0)
    assert starts(dataset) == starts(pickle.loads(pickle.dumps(dataset))) == [33, 19, 6, 13, 2]
    dataset.set_epoch(1)
    assert starts(dataset) not in ([33, 19, 6, 13, 2], starts(fs.ClipDataset(store, 2, seed=1)))


def test_with_no_seed_clips_follow_torchs_generator_and_are_new_each_epoch(store):
    dataset = fs.ClipDataset(store, 2)
    for loader in (
        DataLoader(dataset, 5),
        DataLoader(dataset, 5, num_workers=1),
        fs.Loader(dataset, 5),
    ):
        torch.manual_seed(0)
        assert len({str(next(iter(loader))["frame"]) for _ in range(3)}) == 3
    torch.manual_seed(5)
    first = starts(dataset)
    torch.manual_seed(5)
    assert starts(dataset) == first


@pytest.mark.parametrize(("layout", "shape"), [("TCHW", (4, 3, 64, 96)), ("CTHW", (3, 4, 64, 96))])
def test_a_layout_is_a_view(layout, shape, store):
    frames = fs.ClipDataset(store, 4, seed=0, layout=layout)[0]["frames"]
    back = frames.permute(*map(layout.index, "THWC"))
    assert frames.shape == shape and back.is_contiguous()
    assert back.equal(fs.ClipDataset(store, 4, seed=0)[0]["frames"])


def test_the_caller_owns_a_sample(store):
    dataset = fs.VideoDataset(store)
    for index in (0, [0, 1]):
        for field in dataset[index].values():
            field.zero_()
    cards.assert_true_to_its_fields(dataset[[0, 1, 2]])


def test_a_subclass_with_its_own_getitem_is_not_bypassed(store):
    class Pairs(fs.ClipDataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return sample["frames"], sample["label"]

    for loader in (DataLoader(Pairs(store, 2), 5), fs.Loader(Pairs(store, 2), 5)):
        [(frames, labels)] = loader
        assert (frames.shape[:2], labels.tolist()) == ((5, 2), [0, 0, 1, 1, 2])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda s: fs.ClipDataset(s, 0), "clip_len must be a whole number, 1 or more; got 0"),
        (lambda s: fs.ClipDataset(s, 2.5), "got 2.5"),
        (lambda s: fs.ClipDataset(s, 2, stride=0), "stride"),
        (lambda s: fs.ClipDataset(s, 2, fps=0), "fps"),
        (lambda s: fs.ClipDataset(s, 2, fps=float("nan")), "fps"),
        (lambda s: fs.ClipDataset(s, 2, stride=2, fps=5), "Leave one out"),
        (lambda s: fs.ClipDataset(s, 2, hop=1), 'hop=1 has no meaning with sampling="random"'),
        (lambda s: fs.ClipDataset(s, 2, sampling="sliding", clips_per_video=2), "clips_per_video"),
        (lambda s: fs.ClipDataset(s, 2, sampling="spread", stride=2), "stride=2"),
        (lambda s: fs.ClipDataset(s, 2, sampling="segments", fps=2), "fps=2"),
        (lambda s: fs.ClipDataset(s, 2, sampling="dense"), "one of random"),
        (lambda s: fs.ClipDataset(s, 46, tail="drop"), "the longest video has 45"),
        (lambda s: fs.ClipDataset(s, 2, seed=-1), "seed"),
        (lambda s: fs.ClipDataset(s[:0], 2), "empty"),
        (lambda s: fs.ClipDataset("videos.store", 2), r"fs\.FrameStore\(path\)"),
        (lambda s: fs.VideoDataset(s, max_len=0), "max_len"),
        (lambda s: fs.VideoDataset(s)[5], "Sample 5 is out of range"),
    ],
)
def test_bad_options_are_refused_with_their_value(make, words, store):
    with pytest.raises(fs.FrameStoreError, match=words):
        make(store)
