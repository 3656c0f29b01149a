"""Who shares a Dataset's epoch."""

import copy
import os
import pickle

import pytest
import torch
from torch.utils.data import DataLoader, StackDataset

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec


def test_a_copy_has_an_epoch_of_its_own(store):
    dataset = fs.VideoDataset(store)
    dataset.set_epoch(torch.tensor(3))
    copies = [copy.copy(dataset), copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))]
    dataset.set_epoch(4)
    assert [other.epoch for other in copies] == [3, 3, 3]


def test_many_datasets_need_few_file_descriptors(store):
    before = len(os.listdir("/dev/fd"))
    datasets = [fs.VideoDataset(store) for _ in range(200)]
    assert len(os.listdir("/dev/fd")) - before < len(datasets) / 20


class Epochs(fs.VideoDataset):
    def __getitem__(self, index):
        return self.epoch


def rank(dataset):
    loader = DataLoader(
        dataset, 5, num_workers=1, persistent_workers=True, multiprocessing_context="fork"
    )
    assert next(iter(loader)).tolist() == [1] * 5
    dataset.set_epoch(7)
    assert next(iter(loader)).tolist() == [7] * 5


def test_a_ranks_epoch_reaches_its_workers_and_not_its_parent(store):
    dataset = Epochs(store)
    dataset.set_epoch(1)
    process = torch.multiprocessing.get_context("fork").Process(target=rank, args=[dataset])
    process.start()
    process.join()
    assert (process.exitcode, dataset.epoch) == (0, 1)


def test_a_dataset_that_was_made_in_inference_mode_can_move_on(store):
    """As under Lightning's validate() before fit(). Inference tensors refuse to be changed."""
    with torch.inference_mode():
        dataset = fs.ClipDataset(store, 8, seed=0)
        loader = fs.Loader(dataset, 2)
        before = list(loader)  # Its buffers go back to the Loader, to be used again.
        assert dataset[0]["frames"].is_inference()
    expected = [batch["frame"].tolist() for batch in before]
    del before
    after = list(loader)
    assert [batch["frame"].tolist() for batch in after] != expected
    for batch in [*after, dataset[0]]:
        assert [name for name, tensor in batch.items() if tensor.is_inference()] == []
        batch["frames"] += 1


@pytest.mark.parametrize("stack", [StackDataset, lambda a, b: StackDataset(one=a, other=b)])
def test_the_epoch_passes_into_a_stack_dataset(stack, store):
    one, other = fs.ClipDataset(store, 2, seed=0), fs.ClipDataset(store, 2, seed=1, layout="CTHW")
    both = stack(one, other)
    fs.EpochSampler(both).set_epoch(3)
    assert (one.epoch, other.epoch) == (3, 3)
    loader = fs.Loader(both, 2)
    one.set_epoch(7)
    list(loader)
    assert other.epoch == 7


@pytest.mark.parametrize("told", ["sampler", "dataset"])
def test_a_state_has_the_epoch_that_a_part_of_the_loader_was_given(told, store):
    def make():
        dataset = fs.ClipDataset(store, 2, seed=0)
        return fs.Loader(dataset, 2, sampler=fs.EpochSampler(dataset, shuffle=True))

    loader, resumed = make(), make()
    list(loader)
    getattr(loader, told).set_epoch(5)
    resumed.load_state_dict(state := loader.state_dict())
    assert (state["epoch"], state["batches"]) == (5, 0)
    cards.assert_same(list(resumed), list(loader))


class Wrapper(cards.Wrapper):
    def __getitem__(self, index):
        return self.dataset[index + 0]


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapper])
def test_a_pass_keeps_its_epoch_when_the_dataset_moves_on(wrap, store):
    dataset = fs.ClipDataset(store, 2, clips_per_video=4, seed=0)
    expected = [dataset[i]["frame"].tolist() for i in range(len(dataset))]
    for index, batch in enumerate(fs.Loader(wrap(dataset), threads=1, prefetch=0)):
        dataset.set_epoch(9)
        assert batch["frame"].tolist() == [expected[index]]
