"""Sets that lerobot's own tools, or their users, have changed. Both must give the same items."""

import shutil

import numpy as np
import pytest
from lerobot.datasets import LeRobotDataset, dataset_tools

import cards
import framestore as fs
import lerobot_sets
from lerobot_items import assert_same, opened

pytestmark = pytest.mark.filterwarnings("default", "error::framestore.FrameStoreWarning")


@pytest.fixture
def root(editable, tmp_path):
    return shutil.copytree(editable, tmp_path / "set")


@pytest.fixture
def stored(root, out):
    fs.build(root, out, quiet=True)
    return out


def assert_read_alike(root, store, **options):
    report = fs.build(root, store, quiet=True, strict=True, **options)
    ours, theirs = opened(store), opened(root)
    assert len(ours) == len(theirs)
    for index in range(len(theirs)):
        assert_same(ours[index], theirs[index])
    return report


def assert_refused(root, store):
    before = cards.files(store)
    with pytest.raises(fs.BuildError, match="--overwrite"):
        fs.build(root, store, quiet=True)
    assert cards.files(store) == before


def test_a_recording_that_goes_on_only_adds(root, stored):
    first = opened(root, return_uint8=True)[0]
    recorder = LeRobotDataset.resume("local/set", root=root)
    row = {"task": "wave", "subtask_text": "again"}
    for key, feature in recorder.features.items():
        if "images" in key:
            row[key] = np.full(feature["shape"], 90, np.uint8)
        elif key not in row and "index" not in key and key != "timestamp":
            row[key] = np.asarray(first[key], feature["dtype"]).reshape(feature["shape"])
    for _ in range(3):
        recorder.add_frame(dict(row))
    recorder.save_episode(parallel_encoding=False)
    recorder.finalize()
    assert assert_read_alike(root, stored).decoded == 1


def test_a_set_without_an_episode_is_renumbered_and_needs_overwrite(root, stored, tmp_path):
    dataset_tools.delete_episodes(opened(root), [1], tmp_path / "fewer", "local/set")
    assert_refused(tmp_path / "fewer", stored)
    with pytest.warns(fs.FrameStoreWarning, match="episode_000003"):
        assert_read_alike(tmp_path / "fewer", stored, overwrite=True)


def test_new_tasks_are_taken_only_under_replace(root, stored):
    dataset_tools.modify_tasks(opened(root), new_task="stack")
    assert_refused(root, stored)
    assert_read_alike(root, stored, replace=True)


def test_a_merged_set_adds_to_the_store_of_its_first_part(root, stored, tmp_path):
    dataset_tools.merge_datasets([opened(root), opened(root)], "local/set", tmp_path / "both")
    assert assert_read_alike(tmp_path / "both", stored).decoded == 4


def test_rows_with_other_timestamps_and_a_stale_file_number_are_read_alike(root, out):
    def restamp(rows):
        rows[1]["timestamp"], rows[2]["timestamp"] = 0.5, 0.0

    [data] = root.glob("data/*/*.parquet")
    lerobot_sets.edit_rows(data, restamp)
    data.rename(data.with_name("file-001.parquet"))
    assert_read_alike(root, out)


def test_hf_dataset_has_the_numbers_of_the_chosen_episodes(original, raw):
    ours, theirs = (opened(root, episodes=[1, 3]).hf_dataset for root in (raw, original))
    for name in "task_index", "index", "action":
        assert ours.data.column(name).to_pylist() == theirs.data.column(name).to_pylist()
