import pickle

import numpy as np
import pytest
import torch

import cards
import framestore as fs


def test_a_store_is_a_sequence_of_videos_in_key_order(store):
    assert (len(store), store.num_frames, store.classes) == (5, 136, ["a", "b", "c"])
    assert [len(video) for video in store] == store.table["frames"].to_pylist()
    video = store["b/2.mp4"]
    assert video == store[2] == store[-3] == store.by_id(2) == store[torch.tensor(2)]
    assert (video.id, video.label, video.split, video.meta) == (2, 1, None, {})
    assert (video.shape, video.fps) == ((45, 64, 96, 3), 10)
    np.testing.assert_allclose(video.times, np.arange(45) / 10)


@pytest.mark.parametrize(
    "which",
    [3, -1, np.s_[10:40:4], np.s_[::-1], np.s_[5::-2], np.s_[30:99], np.s_[4:2], [3, 1, 4, -1], []],
    ids=repr,
)
def test_a_video_indexes_like_an_array(store, which):
    found = store[2][which]
    assert found.dtype == np.uint8
    assert cards.numbers(found) == np.arange(14, 59)[which].tolist()


@pytest.mark.parametrize("which", [3, np.s_[2:9], np.s_[::-4], [1, 2]], ids=repr)
def test_frames_are_the_callers_own_in_every_codec(store, which):
    video = store[0]
    for frames in (video[which], next(iter(video)), np.asarray(video)):
        frames[:] = 0
    assert cards.numbers(video[:]) == list(range(41))


@pytest.mark.parametrize(
    ("action", "builtin", "words"),
    [
        (lambda s: s[5], IndexError, "5 is out of range: this store has 5"),
        (lambda s: s[10**30], IndexError, "out of range"),
        (lambda s: s[4][8], IndexError, "'c/4.mp4': Frame 8 is out of range: it has 8"),
        (lambda s: s[4][[0, -9]], IndexError, "Frame -9"),
        (lambda s: s[4][1.5], TypeError, "whole number"),
        (lambda s: s[4][[True, False]], TypeError, "whole number"),
        (lambda s: s[4][0, 5, 7], TypeError, "by frame alone"),
        (lambda s: s.by_id([1, 2]), TypeError, "one id"),
        (lambda s: s.segments("c/4.mp4", 0.5, 2.0), TypeError, "whole number"),
        (lambda s: s.segments("c/4.mp4", 4, 8).segments("c/4.mp4", 0, 2), ValueError, "already"),
        (lambda s: s.by_id(-1), IndexError, "ids run from 0 to 4"),
        (lambda s: s["0.mp4"], KeyError, "such as 'a/0.mp4'"),
        (lambda s: s.select(split="train"), KeyError, "no splits"),
        (lambda s: s.select(ids=[]), ValueError, "empty"),
        (lambda s: s.select(ids=[7]), IndexError, "id 7"),
        (lambda s: s.select(ids=[0], keys=["a/0.mp4"]), ValueError, "not both"),
        (lambda s: s.select(ids=[1])["a/0.mp4"], KeyError, "not in this selection"),
        (lambda s: s.random_split([0.5, 0.4]), ValueError, "sum to 1"),
        (lambda s: s.random_split([0.99, 0.01]), ValueError, "part empty"),
        (lambda s: s.segments(["c/4.mp4"], [0], [9]), ValueError, "stop <= 8"),
        (lambda s: s.segments(["c/4.mp4"], [3], [3]), ValueError, "start < stop"),
        (lambda s: s.segments(["c/4.mp4"], [0, 1], [3]), ValueError, "one length"),
        (lambda s: s.segments(["c/4.mp4"], [0.5], [3]), TypeError, "whole number"),
        (lambda s: s.segments(["c/4.mp4"], [0], [3], ["z"]), KeyError, "no class 'z'"),
    ],
)
def test_each_refusal_is_also_its_builtin(store, action, builtin, words):
    with pytest.raises(builtin, match=words) as caught:
        action(store)
    assert isinstance(caught.value, fs.FrameStoreError)


def test_a_selection_keeps_ids_and_follows_the_order_given(store):
    chosen = store.select(keys=["c/4.mp4", "a/1.mp4"])
    assert [video.id for video in chosen] == [4, 1]
    assert chosen.table["key"].to_pylist() == ["c/4.mp4", "a/1.mp4"]
    assert (chosen.num_frames, chosen.classes, chosen.by_id(0)) == (30, store.classes, store[0])
    assert list(chosen.select(ids=torch.tensor([1]))) == [store[1]]


def test_split_folders_give_splits_and_classes(mixed):
    assert [(v.split, v.label) for v in mixed] == [("train", 0), ("train", 1), ("val", None)]
    assert [v.id for v in mixed.select(split="val")] == [2]
    with pytest.raises(KeyError, match="Choose from 'train', 'val'"):
        mixed.select(split="test")


def test_random_split_deals_whole_videos_by_its_seed(store):
    def ids(parts):
        return [[video.id for video in part] for part in parts]

    assert (
        ids(store.random_split([0.6, 0.4]))
        == ids(store.random_split([3, 2]))
        == [[1, 2, 4], [0, 3]]
    )
    assert len({str(ids(store.random_split([3, 2], seed=n))) for n in range(8)}) > 3
    twice = store.segments(["a/0.mp4", "a/1.mp4"] * 2, [0, 0, 5, 5], [5, 5, 9, 9])
    assert sorted(ids(twice.random_split([0.5, 0.5]))) == [[0, 0], [1, 1]]


def test_a_segment_acts_as_a_video(store):
    actions = store.segments(["a/1.mp4", "a/1.mp4"], [2, 10], [6, 22], labels=["c", 7])
    assert [(v.id, v.label, len(v)) for v in actions] == [(1, 2, 4), (1, 7, 12)]
    assert cards.numbers(actions[0][:]) == [9, 10, 11, 12]
    assert cards.numbers(actions[0][-1]) == 12
    assert actions[0].source_frames.tolist() == [2, 3, 4, 5]
    np.testing.assert_allclose(actions.table["duration"], [0.4, 1.2])
    with pytest.raises(IndexError):
        actions[0][4]


def test_a_pickle_holds_no_pixels(store):
    chosen = store.select(ids=[3, 1])
    before = cards.contents(chosen)
    data = pickle.dumps(chosen)
    assert len(data) < 2000
    assert cards.contents(pickle.loads(data)) == before


@pytest.mark.one_codec
def test_rows_of_one_video_differ_by_their_labels_and_columns(store):
    table = [{"video": "a/0.mp4", "does": d, "says": s} for d, s in ("xp", "yp", "yq", "yq")]
    rows = store.annotate(table, label="does")
    assert [rows.index(row) for row in rows] == [0, 1, 2, 2] and len(set(rows)) == 3
    assert store[1:][0] == store[1] != store[0]
