"""The reader against LeRobotDataset, on a set from lerobot's own writer."""

import pickle
import shutil

import numpy as np
import pytest
import torch
from lerobot.datasets import EpisodeAwareSampler
from lerobot.datasets.compute_stats import aggregate_stats
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import cards
import framestore as fs
import lerobot_sets
from framestore.lerobot.reader import localize_root
from framestore.sources.lerobot.info import json_lines
from lerobot_items import assert_same, opened

pytestmark = pytest.mark.filterwarnings("default", "error::framestore.FrameStoreWarning")
DELTAS = {
    "observation.images.top": [-0.1, 0],
    "observation.images.wrist": [0.2],
    "observation.images.png": [0],
    "observation.state": [-0.1, 0],
    "action": [n / 10 for n in range(-1, 9)],
    "next.done": [0, 0.1],
    "pose": [0.1],
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"return_uint8": True},
        {"delta_timestamps": DELTAS},
        {"delta_timestamps": DELTAS, "episodes": [3, 1], "return_uint8": True},
        {"delta_timestamps": DELTAS, "image_transforms": v2.CenterCrop(48)},
        {"episode_filter": lambda episode: episode["length"] > 7},
    ],
    ids=",".join,
)
def test_items_are_those_of_the_original(options, original, raw):
    ours, theirs = opened(raw, **options), opened(original, **options)
    for name in "episodes", "num_episodes", "num_frames", "absolute_to_relative_idx":
        assert getattr(ours, name) == getattr(theirs, name)
    order = np.random.default_rng(0).permutation(len(theirs)).tolist()
    for item, expected in zip(ours.__getitems__(order), theirs.__getitems__(order), strict=True):
        assert_same(item, expected)
    assert_same(ours[-1], theirs[-1])
    assert ours.__getitems__([]) == []
    with pytest.raises(IndexError):
        ours[len(ours)]


def test_a_neighbouring_frame_would_not_pass_for_the_right_one(original, raw):
    top = "observation.images.top"
    with pytest.raises(AssertionError):
        assert_same({top: opened(raw)[1][top]}, {top: opened(original)[2][top]})


def test_the_metadata_is_that_of_the_original(original, raw):
    ours, theirs = opened(raw).meta, opened(original).meta
    assert ours.shapes == theirs.shapes and ours.names == theirs.names
    assert ours.camera_keys == theirs.camera_keys and ours.video_keys == theirs.video_keys
    assert ours.tasks.equals(theirs.tasks)
    for name in "tasks", "length", "dataset_from_index", "dataset_to_index":
        assert list(ours.episodes[name]) == list(theirs.episodes[name])
    np.testing.assert_equal(ours.stats, theirs.stats)


def test_spawned_workers_give_the_same_batches(original, raw):
    options = {"delta_timestamps": DELTAS, "episodes": [0, 2], "return_uint8": True}
    ours = DataLoader(opened(raw, **options), 8, num_workers=1, multiprocessing_context="spawn")
    for batch, expected in zip(ours, DataLoader(opened(original, **options), 8), strict=True):
        assert_same(batch, expected)


def test_transforms_can_be_set_and_cleared_later(raw):
    dataset = opened(raw)
    dataset.set_image_transforms(v2.CenterCrop(8))
    assert dataset[0]["observation.images.png"].shape == (3, 8, 8)
    dataset.clear_image_transforms()
    assert dataset[0]["observation.images.png"].shape == (3, 64, 96)


def test_the_reader_holds_no_rows(tmp_path):
    sizes = []
    for length in 10, 500:
        root = tmp_path / f"{length:03}"
        lerobot_sets.write(root / "set", "3.0", {0: length}, {lerobot_sets.WRIST: "video"})
        fs.build(root / "set", root / "store", quiet=True)
        reader = opened(root / "store").reader
        assert reader.get_item(length - 1)["index"] == length - 1
        sizes.append(len(pickle.dumps(reader)))
    assert sizes[1] - sizes[0] < 100


def sampled(dataset):
    """The episode and frame of each item that lerobot-train's sampler asks for."""
    episodes = dataset.meta.episodes
    sampler = EpisodeAwareSampler(
        episodes["dataset_from_index"],
        episodes["dataset_to_index"],
        dataset.episodes,
        drop_n_last_frames=5,
        absolute_to_relative_idx=dataset.absolute_to_relative_idx,
    )
    return [tuple(item["action"].int().tolist()) for item in dataset.__getitems__(list(sampler))]


def test_version_2_with_absent_episodes_is_read(old):
    dataset = opened(old)
    assert (dataset.episodes, len(dataset)) == ([1, 3, 4], 23)
    assert sampled(dataset) == [(1, 0), (1, 1), (1, 2), (1, 3), (3, 0), (4, 0), (4, 1), (4, 2)]
    item = opened(old, episodes=[2, 4], return_uint8=True)[3]
    assert (item["index"], item["task"], item["grip/force"]) == (18, "place", 1.5)
    assert cards.numbers(item[lerobot_sets.TOP].permute(1, 2, 0)) == 18
    with pytest.raises(fs.OptionError, match="It has 1, 3, 4"):
        opened(old, episodes=[0])


def test_statistics_of_version_2_1_are_pooled_as_lerobot_does(old):
    rows = json_lines(old.with_name("set") / "meta/episodes_stats.jsonl")
    each = [{"action": {k: np.array(v) for k, v in r["stats"]["action"].items()}} for r in rows]
    ours = opened(old).meta.stats["action"]
    for name, expected in aggregate_stats(each)["action"].items():
        np.testing.assert_allclose(ours[name], expected)


def test_failed_and_removed_episodes_are_left_out_with_one_warning(old, tmp_path):
    root = shutil.copytree(old.with_name("set"), tmp_path / "set")
    (root / "data/chunk-001/episode_000003.parquet").unlink()
    fs.build(root, tmp_path / "store", quiet=True)
    fs.remove(tmp_path / "store", ["episode_000001"])
    for _ in "as it is", "after another build":
        with pytest.warns(fs.FrameStoreWarning, match=r"Leaving out 2 episodes.*1, 3") as caught:
            dataset = opened(tmp_path / "store")
        assert sum(each.category is fs.FrameStoreWarning for each in caught) == 1
        assert (dataset.episodes, sampled(dataset)) == ([4], [(4, 0), (4, 1), (4, 2)])
        fs.build(root, tmp_path / "store", quiet=True)


def test_a_meta_of_other_videos_is_refused(old, raw, tmp_path):
    store = shutil.copytree(old, tmp_path / "store")
    shutil.copytree(raw / "meta", store / "meta", dirs_exist_ok=True)
    with pytest.raises(fs.StoreError, match="does not match its manifest"):
        opened(store)


def test_deltas_are_checked(raw):
    with pytest.raises(ValueError, match="tolerance"):
        opened(raw, delta_timestamps={"action": [0.05]})
    with pytest.raises(KeyError, match="'depth', which the store lacks"):
        opened(raw, delta_timestamps={"depth": [0]})


def test_a_url_is_left_to_other_formats():
    with pytest.raises(FileNotFoundError):
        localize_root("local/set", "s3://bucket/store", None, token=None)


def test_a_store_of_format_version_3_gives_its_items():
    dataset = opened(cards.ROOT / "tests/format/version_3/lerobot", return_uint8=True)
    items = [dataset[n] for n in range(len(dataset))]
    assert [item["action"].tolist() for item in items] == [[0, 0], [0, 1], [0, 2], [2, 0], [2, 1]]
    wrist = torch.stack([item[lerobot_sets.WRIST] for item in items]).movedim(1, -1)
    assert cards.numbers(wrist) == [30, 31, 32, 33, 34]
    assert {item["task"] for item in items} == {"pick"}
