"""Samplers that repeat an index, and Datasets that are joined, stacked or wrapped."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset

import cards
import framestore as fs
from cards import Wrapper

pytestmark = pytest.mark.one_codec


class BatchWrapper(Wrapper):
    def __getitems__(self, indices):
        return self.dataset.__getitems__(indices)


def seeded(store, **options):
    return fs.ClipDataset(store, 2, seed=0, crop=fs.RandomCrop(8), fields=["affine"], **options)


def draws(samples):
    return [(s["frame"][0].item(), *s["affine"][:, 2].tolist()) for s in samples]


def read(dataset, order, **options):
    loader = fs.Loader(dataset, 3, sampler=order, collate_fn=list, **options)
    return draws(sample for batch in loader for sample in batch)


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Wrapper, BatchWrapper])
@pytest.mark.parametrize("options", [{}, {"threads": 2}, {"num_workers": 2}])
def test_a_repeated_index_is_drawn_anew_and_first_draws_stay(wrap, options, store):
    clips, order = seeded(store), [0, 0, 2, 1, 0, 2, 0, 3]
    found = read(wrap(clips), order, **options)
    assert len(set(found)) == len(order)
    assert [found[order.index(n)] for n in range(4)] == draws(clips[n] for n in range(4))
    assert found == read(seeded(store), order)


def test_repeats_are_counted_beneath_subsets_and_mixtures(store):
    expected = read(seeded(store), [0, 0, 0, 0])
    assert read(Subset(seeded(store), [0] * 4), None) == expected
    assert read(ConcatDataset([seeded(store)] * 4), [0, 5, 10, 15]) == expected


def test_a_resumed_pass_knows_what_came_before(store):
    def make():
        return fs.Loader(seeded(store), 2, sampler=[0] * 8)

    loader, resumed = make(), make()
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    cards.assert_same(list(resumed), list(batches))


def test_the_three_crops_of_a_repeated_clip_agree(store):
    torch.manual_seed(0)
    clips = fs.ClipDataset(store, 2, crop=fs.ThreeCrop(32))
    starts = [b["frame"][:, 0].tolist() for b in fs.Loader(clips, 3, sampler=[0, 1, 2] * 6)]
    assert all(len(set(each)) == 1 for each in starts) and len(set(map(tuple, starts))) > 1


def test_repeats_cost_no_memory_for_samples_that_are_not_read(store):
    clips = seeded(store, clips_per_video=10**14)
    assert len(set(read(clips, [len(clips) - 1] * 3))) == 3


@pytest.mark.parametrize(
    "nest",
    [
        lambda s, n: StackDataset(a=fs.ClipDataset(s[n : n + 2], 2)),
        lambda s, n: StackDataset(range(2), Subset(fs.ClipDataset(s, 2), [n, 4])),
        lambda s, n: Wrapper(Subset(fs.ClipDataset(s, 2), [n, 4])),
    ],
)
def test_a_state_covers_every_dataset_that_the_epoch_reaches(nest, store):
    state = fs.Loader(nest(store, 0)).state_dict()
    fs.Loader(nest(store, 0)).load_state_dict(state)
    with pytest.raises(fs.OptionError, match="another dataset"):
        fs.Loader(nest(store, 1)).load_state_dict(state)


def annotated(store, *labels):
    rows = [{"video": f"train/a/{n}", "c": label} for n, label in enumerate(labels)]
    return fs.ClipDataset(store.annotate(rows, label="c"), 2)


@pytest.mark.parametrize(
    ("make", "saved"),
    [
        (lambda s: StackDataset(a=fs.ClipDataset(s, 2)), "63e81925da1d173e06993ef4"),
        (lambda s: Wrapper(Subset(fs.ClipDataset(s, 2), [2, 0])), "92655a8509287ff59d7e5cf0"),
        (lambda s: annotated(s, "b"), "0b8e4993ddd22c4e05737393"),
        (lambda s: annotated(s, ["b"], []), "95e477574c11723f9f4a5c67"),
    ],
)
def test_states_that_version_0_3_saved_still_load(make, saved):
    dataset = make(fs.FrameStore(Path(__file__).parents[1] / "format/version_3/raw"))
    loader = fs.Loader(dataset)
    loader.load_state_dict(loader.state_dict() | {"loader": saved, "epoch": 3})
    assert loader.state_dict()["epoch"] == 3


def labelled(folder, *names):
    with fs.Writer(folder) as writer:
        for n, name in enumerate(names):
            writer.add(f"v{n}", np.zeros((2, 8, 8, 3), np.uint8), fps=10, label=name)
    return fs.ClipDataset(fs.FrameStore(folder), 2)


def test_one_number_for_two_classes_is_refused(tmp_path):
    pets, birds = labelled(tmp_path / "a", "cat", "dog"), labelled(tmp_path / "b", "cat", "emu")
    for mixture in ConcatDataset([pets, birds]), Wrapper(ConcatDataset([pets, Wrapper(birds)])):
        with pytest.raises(fs.InputError, match=r"1 is 'dog'.*'emu'.*check_classes=False"):
            fs.Loader(mixture)
        assert len(list(fs.Loader(mixture, check_classes=False))) == 4
    assert len(list(fs.Loader(StackDataset(a=pets, b=birds)))) == 2  # Each has its own `label`.


@pytest.mark.parametrize("names", [["Cat"], ["cat", "dog", "emu"], [1, 0], [None]])
def test_classes_that_agree_or_have_no_names_may_be_mixed(names, tmp_path):
    parts = labelled(tmp_path / "a", "cat", "dog"), labelled(tmp_path / "b", *names)
    assert len(list(fs.Loader(ConcatDataset(parts)))) == 2 + len(names)
