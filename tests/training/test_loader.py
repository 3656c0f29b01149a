import copy
import gc
import json
import os
import resource
import sys
import threading
from functools import partial
from itertools import islice

import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
)

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec


def clips(store, **options):
    return fs.ClipDataset(store, 8, clips_per_video=4, **options)


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "drop_last": True}])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda a, b: a,
        lambda a, b: Subset(a, torch.arange(19, 2, -2)),
        lambda a, b: ConcatDataset([Subset(a, [7, 1, 9]), b, Subset(a, [0, 2, 8])]),
    ],
)
def test_it_yields_what_dataloader_would(wrap, options, store):
    dataset = wrap(clips(store, seed=0), fs.VideoDataset(store, stride=4))
    torch.manual_seed(1)
    expected = list(DataLoader(dataset, 3, collate_fn=fs.collate, **options))
    torch.manual_seed(1)
    loader = fs.Loader(dataset, 3, threads=3, **options)
    cards.assert_same(list(loader), expected)
    assert len(loader) == len(expected)


def test_each_pass_is_the_next_epoch_unless_one_is_set(store):
    dataset = clips(store, seed=0)
    sampler = fs.EpochSampler(dataset, shuffle=True)
    loader = fs.Loader(dataset, 20, sampler=sampler)
    passes = [list(loader) for _ in range(3)]
    assert (dataset.epoch, sampler.epoch) == (2, 2)
    assert not passes[0][0]["index"].equal(passes[1][0]["index"])
    for target in (loader, dataset, sampler):
        target.set_epoch(1)
        cards.assert_same([list(loader), list(loader)], passes[1:])


def test_setting_the_epoch_that_it_already_has_counts_too(store):
    dataset = clips(store, seed=0)
    sampler = DistributedSampler(dataset, 2, 0)
    loader, other = fs.Loader(dataset, 4, sampler=sampler), fs.Loader(Subset(dataset, [0]))
    peeked = next(iter(loader))
    sampler.set_epoch(0)
    cards.assert_same(next(iter(loader)), peeked)
    dataset.set_epoch(5)
    for each in (loader, other):
        list(each)
        assert each.state_dict()["epoch"] == 6


def test_unseeded_draws_do_not_depend_on_the_threads(store):
    def epoch(threads):
        torch.manual_seed(0)
        return list(fs.Loader(clips(store, crop=fs.RandomCrop(9)), 2, threads=threads))

    cards.assert_same(epoch(1), epoch(4))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("make", [fs.Loader, DataLoader])
def test_memory_is_used_again_but_never_while_a_view_of_it_is_held(make, workers, store):
    dataset = fs.ClipDataset(store, 8, clips_per_video=24, seed=0)
    held = [
        (batch["index"][1].item(), batch["frames"][1, 2:].numpy())
        for n, batch in enumerate(make(dataset, 4, collate_fn=fs.collate, num_workers=workers))
        if n % 3 == 0
    ]
    assert all((dataset[i]["frames"][2:].numpy() == view).all() for i, view in held)


def test_a_loader_cycles_through_few_buffers(store):
    loader = fs.Loader(fs.ClipDataset(store, 8, clips_per_video=40), 4, threads=2, prefetch=1)
    assert len({batch["frames"].data_ptr() for batch in loader}) <= 5


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux recycles shared memory")
def test_a_worker_cycles_through_few_buffers(store):
    dataset = fs.ClipDataset(store, 8, clips_per_video=40)
    files = [
        os.fstat(batch["frames"].untyped_storage()._get_shared_fd()).st_ino
        for batch in DataLoader(dataset, 4, num_workers=1, collate_fn=fs.collate)
    ]
    assert len(set(files)) <= 6 < len(files)


def test_leaving_a_loop_early_leaks_no_thread(store):
    before, loader = set(threading.enumerate()), fs.Loader(clips(store), 2)
    for _ in loader:
        assert set(threading.enumerate()) - before
        break
    assert not set(threading.enumerate()) - before


@pytest.mark.all_codecs
def test_an_error_in_a_thread_reaches_the_caller_with_the_key(store, copied):
    def transform(sample):
        if sample["video_id"] == 3:
            raise ZeroDivisionError("mine")
        return sample

    with pytest.raises(ZeroDivisionError, match=r"mine \(while reading 'b/3\.mp4'\)"):
        list(fs.Loader(clips(store, transform=transform), 3))
    os.truncate(cards.frames_file(copied, 2), 99)
    with pytest.raises(fs.FrameStoreError, match=r"'b/2\.mp4': Cannot read shard"):
        list(fs.Loader(clips(fs.FrameStore(copied)), 3))


def test_an_abandoned_pass_may_be_collected_in_one_of_its_own_threads(store, monkeypatch):
    abandoned, errors = threading.Event(), []
    monkeypatch.setattr(sys, "unraisablehook", errors.append)

    def collect(sample):
        if sample["index"] == 1:
            abandoned.wait(60)
            gc.collect()
        return sample

    before = set(threading.enumerate())
    cycle = [iter(fs.Loader(clips(store, transform=collect), threads=1))]
    cycle.append(cycle)
    next(cycle[0])
    [thread] = set(threading.enumerate()) - before
    del cycle
    abandoned.set()
    thread.join(60)
    assert not thread.is_alive() and not errors


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    spare = 2 * len(os.listdir("/dev/fd")) + 80
    resource.setrlimit(resource.RLIMIT_NOFILE, (spare, limits[1]))
    yield spare
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(
    ("make", "per_sample"),  # The descriptors that a sample would hold.
    [
        (partial(DataLoader, batch_size=None), 8),
        (DataLoader, 8),
        (partial(DataLoader, collate_fn=fs.collate), 8),
        (fs.Loader, 1),
    ],
)
def test_more_samples_from_workers_can_be_held_than_there_are_descriptors(
    make, per_sample, store, few_descriptors
):
    count = few_descriptors // per_sample + 5
    dataset = fs.ClipDataset(store[:1], 16, clips_per_video=count, seed=0)
    held = list(make(dataset, num_workers=1))
    assert all(isinstance(sample, dict) for sample in held)
    assert sum(a["frames"].squeeze().equal(b["frames"]) for a, b in zip(held, dataset)) == count


def test_workers_do_without_torchs_private_way_to_share_memory(store):
    def remove(worker):
        torch.UntypedStorage._new_shared_fd_cpu = None

    dataset = clips(store, seed=0)
    loader = DataLoader(
        dataset,
        4,
        num_workers=1,
        collate_fn=fs.collate,
        worker_init_fn=remove,
        multiprocessing_context="fork",
    )
    cards.assert_same(list(loader), list(fs.Loader(dataset, 4)))


@pytest.fixture
def two_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")


def test_shuffle_gives_each_rank_its_share_in_an_epoch_samplers_order(
    store, two_ranks, monkeypatch
):
    dataset, shares = clips(store), []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        loader = fs.Loader(dataset, 2, shuffle=True)
        sampler = fs.EpochSampler(dataset, shuffle=True)
        for epoch in (1, 0):
            loader.set_epoch(epoch), sampler.set_epoch(epoch)
            share = [index for batch in loader for index in batch["index"].tolist()]
            assert share == list(sampler)
        shares += share
    assert set(shares) == set(range(len(dataset))) and len(shares) <= len(dataset) + 1


def test_a_loader_from_before_the_ranks_started_takes_its_share(store, monkeypatch):
    def make():
        return fs.Loader(clips(store), shuffle=True)

    of_all, count = make().state_dict(), len(make())
    monkeypatch.setenv("WORLD_SIZE", "2")  # As in a process that Lightning has started.
    loader = make()
    assert len(loader) == count
    monkeypatch.setenv("RANK", "0")
    next(iter(loader))
    state = loader.state_dict()
    monkeypatch.setenv("RANK", "1")
    share = list(fs.EpochSampler(clips(store), shuffle=True))
    loader.load_state_dict(state)
    assert [batch["index"].item() for batch in loader] == share[1:] and len(loader) == len(share)
    with pytest.raises(fs.OptionError, match="another dataset, sampler"):
        make().load_state_dict(of_all)


@pytest.mark.one_codec
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda d, shuffle: fs.Loader(d, 2, shuffle=shuffle),
        lambda d, shuffle: fs.Loader(d, 2, sampler=fs.EpochSampler(d, shuffle=shuffle)),
        lambda d, shuffle: fs.Loader(d, 2, sampler=DistributedSampler(d, 2, 0, shuffle)),
        lambda d, shuffle: fs.Loader(
            d, batch_sampler=fs.BucketSampler(d, batch_size=2, shuffle=shuffle)
        ),
        lambda d, shuffle: fs.Loader(fs.StripeDataset(d.store, 2, 4, shuffle=shuffle)),
    ],
)
def test_after_a_peek_ranks_that_share_a_shuffle_need_set_epoch(make, shuffle, store, two_ranks):
    loader = make(clips(store), shuffle)
    next(iter(loader))
    for _ in range(2 if shuffle else 0):
        with pytest.raises(fs.OptionError, match="set_epoch"):
            next(iter(loader))
    if shuffle:
        loader.set_epoch(1)
    list(islice(loader, len(loader)))  # It took every batch, which leaves no doubt.
    list(loader)
    assert loader.dataset.epoch == 2


def test_ranks_that_each_shuffle_for_themselves_may_peek(store, two_ranks):
    dataset = clips(store)
    loader = fs.Loader(dataset, sampler=fs.EpochSampler(dataset, shuffle=True, world_size=1))
    next(iter(loader))
    assert len(list(loader)) == len(dataset)


def orders(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.parametrize("saved", ["after the loop", "in its last step"])
def test_a_sampler_with_its_own_generator_resumes_into_a_new_order(saved, store):
    def make():
        dataset, generator = clips(store), torch.Generator().manual_seed(0)
        return fs.Loader(dataset, 4, sampler=RandomSampler(dataset, generator=generator))

    loader, resumed = make(), make()
    states = [loader.state_dict() for _ in loader]
    resumed.load_state_dict(loader.state_dict() if saved == "after the loop" else states[-1])
    resumed.set_epoch(1)
    assert [orders(resumed), orders(resumed)] == [orders(loader), orders(loader)]


def test_one_ranks_state_resumes_every_rank_of_a_distributed_sampler(store):
    def make(rank, seed=0):
        dataset = clips(store)
        return fs.Loader(dataset, 2, sampler=DistributedSampler(dataset, 2, rank, seed=seed))

    def state_after_a_batch(loader):
        next(iter(loader))
        return loader.state_dict()

    state = state_after_a_batch(make(0))
    other, again, reseeded = make(1), make(1), make(1, seed=1)
    other.load_state_dict(state)
    again.load_state_dict(state_after_a_batch(other))
    assert orders(again) == orders(make(1))[2:]
    reseeded.load_state_dict(state)
    with pytest.raises(ValueError, match="gave another order"):
        list(reseeded)


def bucketed(store):
    dataset = fs.VideoDataset(store, max_len=21)
    return fs.Loader(dataset, batch_sampler=fs.BucketSampler(dataset, max_frames=30))


@pytest.mark.parametrize("taken", [0, 2, None])
@pytest.mark.parametrize(
    "make",
    [
        lambda s: fs.Loader(fs.StripeDataset(s, 3, 8, shuffle=True, crop=fs.RandomCrop(9))),
        lambda s: fs.Loader(fs.StripeDataset(s, 1, 20)),
        lambda s: fs.Loader(clips(s), 3, shuffle=True),
        lambda s: fs.Loader(clips(s, crop=fs.ThreeCrop(9)), 9),
        lambda s: fs.Loader(clips(s), 3, sampler=WeightedRandomSampler([1] * 20, 12)),
        lambda s: copy.deepcopy(fs.Loader(clips(s), 3, shuffle=True)),
        bucketed,
    ],
)
def test_a_state_gives_exactly_the_remaining_batches(make, taken, store):
    torch.manual_seed(0)
    loader = make(store)
    list(loader)
    batches = iter(loader)
    done = list(islice(batches, len(loader) if taken is None else taken))
    state, generator = json.loads(json.dumps(loader.state_dict())), torch.get_rng_state()
    rest = list(batches)
    assert len(done) + len(rest) == len(loader)
    torch.manual_seed(1)
    resumed = make(store)
    resumed.load_state_dict(state)
    if taken == 0:  # The epoch has drawn nothing yet, so it follows torch's generator.
        torch.set_rng_state(generator)
    cards.assert_same(list(resumed), rest)
    assert resumed.state_dict()["epoch"] == loader.state_dict()["epoch"] == 2


@pytest.mark.parametrize(
    "other",
    [
        lambda s: fs.Loader(clips(s), 4),
        lambda s: fs.Loader(clips(s), 3, shuffle=True),
        lambda s: fs.Loader(clips(s, stride=2), 3),
        lambda s: fs.Loader(clips(s[::-1]), 3),
    ],
)
def test_a_state_from_another_loader_is_refused(other, store):
    with pytest.raises(ValueError, match="from another dataset"):
        other(store).load_state_dict(fs.Loader(clips(store), 3).state_dict())
    with pytest.raises(ValueError, match="not a Loader's state"):
        other(store).load_state_dict({})


def test_a_state_from_another_subset_is_refused(store):
    one, other = (fs.Loader(ConcatDataset([Subset(clips(store), [n])])) for n in range(2))
    with pytest.raises(ValueError, match="from another dataset"):
        other.load_state_dict(one.state_dict())


def test_a_sampler_of_the_wrong_kind_is_named(store):
    dataset = clips(store)
    for options in ({"sampler": [[0, 1]]}, {"batch_sampler": fs.EpochSampler(dataset)}):
        with pytest.raises(ValueError, match="as batch_sampler="):
            list(fs.Loader(dataset, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"threads": 0},
        {"prefetch": -1},
        {"num_workers": -1},
        {"device": "gpu"},
        {"device": "cuda:99"},
        {"dtype": torch.uint8},
        {"dtype": "float32"},
        {"mean": 0.5},
        {"mean": "rgb"},
        {"std": [1, 1, 0]},
        {"std": [1, 1, float("nan")]},
        {"shuffle": True, "sampler": [0]},
        {"batch_size": 2, "batch_sampler": [[0]]},
    ],
)
def test_bad_options_are_refused(options, store):
    with pytest.raises(fs.FrameStoreError, match=next(iter(options))):
        fs.Loader(clips(store), **options)
