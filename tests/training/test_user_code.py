"""Where a Loader runs transforms, wrappers and a collate_fn, and what they draw."""

import multiprocessing
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec
PLACES = ["transform", "wrapper", "mixed with a wrapper", "collate_fn", "collate's transform"]


@pytest.fixture(autouse=True)
def fork(monkeypatch):
    """Tests' local functions reach only a forked worker."""
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context("fork").Process)


class Wrapper(cards.Wrapper):
    def __init__(self, dataset, function):
        super().__init__(dataset)
        self._function = function

    def __getitem__(self, index):
        return self._function(self.dataset[index])


def loader_with(function, place, store, make=fs.Loader, **options):
    """`function` takes a sample or a batch."""
    dataset = fs.ClipDataset(store, 2, clips_per_video=2, crop=8)
    collate = fs.collate
    if place == "transform":
        dataset.transform = function
    elif place == "wrapper":
        dataset = Wrapper(dataset, function)
    elif place == "mixed with a wrapper":
        ours = fs.ClipDataset(store[:1], 2, crop=8, transform=function)
        dataset = ConcatDataset([ours, Wrapper(dataset, function)])
    elif place == "collate_fn":

        def collate(samples):
            return function(fs.collate(samples))

    else:
        collate = partial(fs.collate, transform=function)
    return make(dataset, 2, collate_fn=collate, **options)


def draw(sample):
    return sample | {"draws": torch.tensor([random.random(), np.random.rand(), torch.rand(())])}


@pytest.mark.parametrize("place", PLACES)
def test_it_runs_in_the_callers_thread_and_in_order(place, store):
    seen = []

    def note(sample):
        seen.append((threading.get_ident(), sample["index"].reshape(-1).tolist()))
        return sample

    batches = list(loader_with(note, place, store))
    assert {thread for thread, _ in seen} == {threading.get_ident()}
    assert [n for _, each in seen for n in each] == [
        n for b in batches for n in b["index"].tolist()
    ]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("url", [False, True])
@pytest.mark.parametrize("threads", [1, 2])
def test_it_runs_in_threads_on_request_and_in_no_more(threads, url, place, store, built):
    seen = set()
    store = fs.FrameStore(built.as_uri()) if url else store
    list(loader_with(lambda s: seen.add(threading.get_ident()) or s, place, store, threads=threads))
    assert 1 <= len(seen) <= threads and threading.get_ident() not in seen


def test_a_wrapper_at_a_url_names_the_options_that_make_it_fast(built):
    far = fs.FrameStore(built.as_uri())
    with pytest.warns(fs.FrameStoreWarning, match="num_workers.*threads=") as caught:
        loader_with(draw, "wrapper", far)
    assert caught[0].filename == __file__
    loader_with(draw, "wrapper", far, num_workers=1)
    loader_with(draw, "transform", far)


@pytest.mark.parametrize("place", PLACES)
def test_its_draws_are_the_same_with_any_number_of_workers_and_after_a_resume(place, store):
    def two_epochs(**options):
        torch.manual_seed(0)
        loader = loader_with(draw, place, store, shuffle=True, **options)
        return [(batch, loader.state_dict()) for _ in range(2) for batch in loader]

    batches, states = zip(*two_epochs())
    draws = torch.cat([batch["draws"].ravel() for batch in batches])
    assert len(draws.unique()) == len(draws)
    for options in ({"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}):
        cards.assert_same([batch for batch, _ in two_epochs(**options)], list(batches))
    for workers in (0, 2):
        resumed = loader_with(draw, place, store, shuffle=True, num_workers=workers)
        resumed.load_state_dict(states[-3])
        cards.assert_same(list(resumed), list(batches[-2:]))


def test_ranks_with_one_seed_draw_differently(store, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    draws = []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        torch.manual_seed(0)
        draws += [batch["draws"] for batch in loader_with(draw, "transform", store)]
    assert len(torch.cat(draws).unique()) == 60


@pytest.mark.parametrize("fails", [False, True])
def test_the_callers_generators_are_left_as_they_were(fails, store):
    def own_draws(function):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        found = []
        try:
            found += (draw({})["draws"] for _ in loader_with(function, "transform", store))
        except ZeroDivisionError:
            assert fails
        return torch.stack([*found, draw({})["draws"]])

    def quiet(sample):
        return 1 / 0 if fails and sample["index"] == 5 else sample

    assert own_draws(lambda sample: quiet(draw(sample))).equal(own_draws(quiet))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("options", [{}, {"threads": 1}, {"num_workers": 1}])
def test_stop_iteration_is_an_error(options, place, store):
    few = iter(range(3))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(loader_with(lambda s: s | {"n": next(few)}, place, store, **options))


@pytest.mark.parametrize("place", ["transform", "collate's transform"])
def test_stop_iteration_does_not_end_a_dataloaders_epoch(place, store):
    few = iter(range(3))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(loader_with(lambda s: s | {"n": next(few)}, place, store, DataLoader))


def test_a_transforms_index_error_does_not_end_a_loop_over_a_dataset(store):
    with pytest.raises(IndexError, match="while reading 'b/2"):
        list(fs.ClipDataset(store, 2, transform=lambda sample: "ab"[sample["index"]]))
