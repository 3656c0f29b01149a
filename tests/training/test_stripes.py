import warnings

import pytest
import torch
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, DistributedSampler

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec

EVERY_FRAME = [(v, f) for v, n in enumerate([41, 22, 45, 20, 8]) for f in range(n)]


def stock(dataset, **options):
    return DataLoader(dataset, dataset.batch_size, collate_fn=fs.collate, **options)


def along_rows(batches, name):
    return torch.stack([batch[name] for batch in batches], 1)


def test_the_reference_example(store):
    batches = list(stock(fs.StripeDataset(store, batch_size=5)))
    assert len(batches) == 28 and batches[0]["frames"].shape == (5, 64, 96, 3)
    assert cards.places(batches) == [*EVERY_FRAME, (0, 0), (0, 1), (0, 2), (0, 3)]
    assert (~along_rows(batches, "mask")).nonzero().tolist() == [
        [4, step] for step in range(24, 28)
    ]
    starts = [[row, 0] for row in range(5)] + [[1, 13], [2, 7], [3, 24], [4, 16], [4, 24]]
    assert along_rows(batches, "reset").nonzero().tolist() == sorted(starts)


def test_shrink_makes_smaller_batches_once_a_row_is_spent(store):
    dataset = fs.StripeDataset(store, 5, tail="shrink")
    for loader in (stock(dataset), fs.Loader(dataset)):
        assert [len(batch["frames"]) for batch in loader] == [5] * 24 + [4] * 4
    assert dataset[-1] is None


def test_a_sample_has_the_designed_fields(store):
    found = {k: (v.dtype, v.shape) for k, v in fs.StripeDataset(store, 2, 4)[0].items()}
    assert found == {
        "frames": (torch.uint8, (4, 64, 96, 3)),
        "time": (torch.float32, (4,)),
        "index": (torch.int64, ()),
        "size": (torch.int64, (2,)),
        **dict.fromkeys(["mask", "reset"], (torch.bool, (4,))),
        **dict.fromkeys(["frame", "video_id", "label"], (torch.int64, (4,))),
    }


@pytest.mark.parametrize("tail", ["wrap", "repeat", "pad", "shrink", "drop"])
@pytest.mark.parametrize("options", [{}, {"clip_len": 6, "overlap": 1, "stride": 2}])
@pytest.mark.all_codecs
def test_pixels_and_fields_agree_on_every_path(tail, options, store):
    dataset = fs.StripeDataset(store, 3, tail=tail, shuffle=True, **options)
    singly = [
        fs.collate([dataset[i] for i in range(at, at + 3)]) for at in range(0, len(dataset), 3)
    ]
    cards.assert_same(list(stock(dataset)), singly)
    cards.assert_same(list(fs.Loader(dataset)), singly)
    for batch in singly:
        cards.assert_true_to_its_fields(batch)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_persistent_workers_give_the_same_stripes_in_each_epoch(context, store):
    dataset = fs.StripeDataset(store, 4, 5, shuffle=True)
    loader = stock(dataset, num_workers=2, multiprocessing_context=context, persistent_workers=True)
    orders = []
    for epoch in range(3):
        dataset.set_epoch(epoch)
        cards.assert_same(batches := list(loader), list(stock(dataset)))
        orders.append(cards.places(batches, real=True))
        assert sorted(orders[-1]) == EVERY_FRAME
    assert orders[0] != orders[1] != orders[2]


def test_overlap_gives_each_pair_of_neighbours_once_as_a_target(store):
    targets = []
    for batch in fs.Loader(fs.StripeDataset(store, 3, 5, overlap=1)):
        valid = batch["mask"][:, 1:] & ~batch["reset"][:, 1:]
        targets += zip(*(batch[name][:, 1:][valid].tolist() for name in ("video_id", "frame")))
    assert sorted(targets) == [place for place in EVERY_FRAME if place[1]]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda d: DataLoader(d, 4, shuffle=True),
        lambda d: DataLoader(d, 3),
        lambda d: DataLoader(d, 8),
        lambda d: DataLoader(d),
        lambda d: DataLoader(d, 2, num_workers=1),
        lambda d: fs.Loader(d, 3),
        lambda d: fs.Loader(d, shuffle=True),
        lambda d: fs.Loader(d, sampler=range(1, len(d))),
        lambda d: fs.Loader(d, batch_sampler=[range(4 * t, 4 * t + 4) for t in (4, 9, 2)]),
        lambda d: fs.EpochSampler(d, shuffle=True),
    ],
)
def test_a_loader_that_would_break_the_rows_is_given_the_right_call(misuse, store):
    with pytest.raises(ValueError, match=r"DataLoader\(dataset, batch_size=4, shuffle=False"):
        list(misuse(fs.StripeDataset(store, 4, 2)))


def test_shuffling_one_row_is_noticed_too(store):
    dataset = fs.StripeDataset(store, 1, 2)
    assert len(list(stock(dataset)) + list(stock(dataset))) == 136
    with pytest.raises(ValueError, match="out of order"):
        list(stock(dataset, shuffle=True, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda d, order: (d, {"batch_size": None, "sampler": order}),
        lambda d, order: (d, {"batch_size": None, "sampler": BatchSampler(order, 2, False)}),
        lambda d, order: (ConcatDataset([d]), {"batch_size": 2, "sampler": order}),
    ],
)
def test_workers_that_index_one_by_one_warn_of_shuffled_stripes(make, shuffled, store, tmp_path):
    def log_warnings(worker):
        warnings.simplefilter("always", fs.FrameStoreWarning)
        warnings.showwarning = lambda message, *_: (tmp_path / "log").write_text(str(message))

    stripes = fs.StripeDataset(store, 2, 8, crop=8)
    dataset, options = make(stripes, DistributedSampler(stripes, 1, 0, shuffled))
    options |= {"multiprocessing_context": "fork", "persistent_workers": True}
    loader = DataLoader(dataset, num_workers=2, worker_init_fn=log_warnings, **options)
    assert [len(list(loader)) for _ in range(3)] == [len(loader)] * 3
    assert (tmp_path / "log").exists() == shuffled
    assert not shuffled or "out of order" in (tmp_path / "log").read_text()


def test_a_new_epoch_in_the_middle_of_a_pass_never_breaks_the_rows(store):
    dataset = fs.StripeDataset(store, 2, 4, shuffle=True)
    expected = list(stock(dataset))
    batches = iter(stock(dataset, sampler=fs.EpochSampler(dataset), num_workers=2))
    first = next(batches)
    dataset.set_epoch(1)
    cards.assert_same([first, *batches], expected)
    with pytest.raises(ValueError, match="in the middle of a pass"):
        for _ in stock(dataset):
            dataset.set_epoch(2)


def test_ranks_need_a_sampler_and_one_that_does_not_shuffle(store, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    dataset = fs.StripeDataset(store, 2, 4)
    for sampler in (
        None,
        DistributedSampler(dataset, 2, 1),
        DistributedSampler(dataset, 2, 0, False),
    ):
        with pytest.raises(ValueError, match=r"sampler=fs\.EpochSampler\(dataset\)"):
            list(stock(dataset, sampler=sampler))
    right = stock(dataset, sampler=DistributedSampler(dataset, 2, 1, shuffle=False))
    cards.assert_same(list(right), list(fs.Loader(dataset)))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number, 1 or more; got 0"),
        ({"clip_len": 0}, "clip_len"),
        ({"stride": -1}, "stride"),
        ({"overlap": 1}, "overlap=1 leaves no new frame"),
        ({"tail": "loop"}, "one of wrap, repeat, pad, shrink, drop"),
        ({"tail": "drop", "clip_len": 99}, "leaves no step"),
        ({"tail": "shrink", "world_size": 2}, "world_size=2"),
        ({"crop": 65}, "does not fit frames of 96×64"),
        ({"crop": fs.ThreeCrop(8)}, "ThreeCrop"),
        ({"layout": "HWC"}, "THWC, TCHW, CTHW"),
    ],
)
def test_bad_options_are_refused_at_construction(options, words, store):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.StripeDataset(store, **{"batch_size": 2} | options)


def test_mixed_sizes_need_a_crop(mixed):
    with pytest.raises(ValueError, match=r"96×64 \(2 videos\), 48×80 \(1\)\.\nPass crop=48"):
        fs.StripeDataset(mixed, 2)
    assert fs.StripeDataset(mixed, 1, 26, crop=48)[0]["label"].tolist()[11::9] == [0, 1]


@pytest.mark.parametrize("fps", [4, 25])
def test_stripes_with_fps_hold_the_frames_that_videos_with_it_do(fps, store):
    batches = list(fs.Loader(fs.StripeDataset(store, 3, 5, fps=fps, tail="pad")))
    videos = fs.VideoDataset(store, fps=fps)
    expected = [(n, frame) for n, video in enumerate(videos) for frame in video["frame"].tolist()]
    assert cards.places(batches, real=True) == expected
    assert sum(batch["reset"].sum() for batch in batches) == 5 + 2
    for batch in batches:
        cards.assert_true_to_its_fields(batch)
    with pytest.raises(fs.OptionError, match="both set the spacing"):
        fs.StripeDataset(store, 3, stride=2, fps=fps)
