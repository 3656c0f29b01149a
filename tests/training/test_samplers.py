import pytest
from torch.utils.data import ConcatDataset, DataLoader, DistributedSampler, Subset

import framestore as fs

pytestmark = pytest.mark.one_codec


def test_epoch_sampler_deals_as_a_distributed_sampler_does(store):
    dataset = fs.VideoDataset(store)
    for rank in range(3):
        sampler = fs.EpochSampler(dataset, rank=rank, world_size=3)
        assert isinstance(sampler, DistributedSampler)
        assert list(sampler) == list(DistributedSampler(dataset, 3, rank, shuffle=False))
    assert sorted(fs.EpochSampler(dataset, shuffle=True)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("make", [fs.EpochSampler, lambda d: fs.BucketSampler(d, batch_size=2)])
def test_set_epoch_is_passed_on_through_wrappers(make, store):
    one, other = fs.VideoDataset(store), fs.ClipDataset(store, 2)
    make(ConcatDataset([one, Subset(other, [0])])).set_epoch(4)
    assert one.epoch == other.epoch == 4


@pytest.mark.parametrize("make", [fs.EpochSampler, lambda d: fs.BucketSampler(d, batch_size=2)])
def test_a_sampler_from_before_the_ranks_started_is_refused(make, store, monkeypatch):
    sampler = make(fs.VideoDataset(store))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="made for 1 process, but 2"):
        list(sampler)


def test_buckets_hold_one_frame_size(mixed):
    dataset = fs.VideoDataset(mixed)
    sampler = fs.BucketSampler(dataset, batch_size=3)
    loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=fs.collate)
    assert sorted(sorted(batch["video_id"].tolist()) for batch in loader) == [[0, 2], [1]]


def test_a_frame_budget_counts_frames_as_read_and_serves_every_rank_alike(store):
    dataset, seen = fs.VideoDataset(store, stride=2), []
    for rank in range(2):
        sampler = fs.BucketSampler(dataset, max_frames=46, rank=rank, world_size=2)
        batches = list(fs.Loader(dataset, batch_sampler=sampler))
        assert len(batches) == len(sampler) == 1
        assert batches[0]["mask"].numel() <= 46
        seen += batches[0]["video_id"].tolist()
    assert sorted(seen) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "needs one of batch_size and max_frames"),
        ({"batch_size": 2, "max_frames": 99}, "needs one of"),
        ({"max_frames": 44}, "longest sample, of 45 frames"),
        ({"batch_size": 6, "drop_last": True}, "do not fill one batch"),
        ({"batch_size": 2, "world_size": 2}, "nothing says which"),
        ({"batch_size": 2, "world_size": 2, "rank": 2}, "rank must be at most 1"),
    ],
)
def test_bad_options_are_refused(options, words, store):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.BucketSampler(fs.VideoDataset(store), **options)


def test_a_bucket_sampler_tells_its_batch_size_unless_another_deals_its_batches(store, monkeypatch):
    dataset = fs.VideoDataset(store)
    assert fs.BucketSampler(dataset, batch_size=2).batch_size == 2
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert fs.BucketSampler(dataset, batch_size=2, rank=0).batch_size == 2
    assert fs.BucketSampler(dataset, batch_size=2, world_size=1).batch_size is None
