"""Who shares a Dataset's epoch."""

import copy
import os
import pickle

import pytest
import torch
from torch.utils.data import DataLoader

import framestore as fs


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
    """As under Lightning's validate() before fit(). Many, in case they divide a block of memory."""
    with torch.inference_mode():
        datasets = [fs.VideoDataset(store) for _ in range(100)]
    for dataset in [*datasets, fs.VideoDataset(store)]:
        dataset.set_epoch(2)
        assert dataset.epoch == 2


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index + 0]


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapper])
def test_a_pass_keeps_its_epoch_when_the_dataset_moves_on(wrap, store):
    dataset = fs.ClipDataset(store, 2, clips_per_video=4, seed=0)
    expected = [dataset[i]["frame"].tolist() for i in range(len(dataset))]
    for index, batch in enumerate(fs.Loader(wrap(dataset), threads=1, prefetch=0)):
        dataset.set_epoch(9)
        assert batch["frame"].tolist() == [expected[index]]
