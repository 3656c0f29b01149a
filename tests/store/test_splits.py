"""`random_split` through appends and copies."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cards
import framestore as fs
from framestore.sampling import splits

FRAMES = np.zeros((8, 2, 2, 3), np.uint8)


def append(folder, numbers):
    with fs.Writer(folder) as writer:
        for number in numbers:
            writer.add(f"v{number}", FRAMES, fps=10)


def parts(folder):
    """Each key's part."""
    split = fs.FrameStore(folder).random_split([0.7, 0.3], seed=3)
    return {video.key: number for number, part in enumerate(split) for video in part}


@given(
    st.lists(st.integers(1, 20), min_size=2, max_size=5),
    st.lists(st.sampled_from([1, 1, 1, 2, 5, 40]), min_size=1, max_size=60),
    st.integers(0, 9),
)
def test_each_part_keeps_up_with_its_fraction_and_loses_no_video(weights, commits, seed):
    fractions, totals = np.array(weights) / sum(weights), np.cumsum(commits).tolist()
    dealt = splits.deal_in_turn(fractions, totals, seed)
    for total in totals:
        sizes = np.bincount(dealt[:total], minlength=len(weights))
        assert np.abs(sizes - fractions * total).max() <= 1 + 1e-9
    earlier = splits.deal_in_turn(fractions, totals[: len(totals) // 2 + 1], seed)
    assert dealt[: len(earlier)].tolist() == earlier.tolist()


def test_the_seed_decides_even_where_each_commit_adds_one_video():
    dealt = [splits.deal_in_turn(np.array([0.8, 0.2]), range(1, 21), seed) for seed in range(200)]
    assert np.abs(np.mean(dealt, 0)[5:] - 0.2).max() < 0.12


def test_later_commits_are_dealt_alike_in_every_release():
    dealt = splits.deal_in_turn(np.array([0.5, 0.3, 0.2]), [4, 5, 6, 16], 0)
    assert "".join(map(str, dealt)) == "1020010020121100"


def test_appends_removals_and_copies_move_no_video(tmp_path, out):
    before = {}
    for numbers in range(20), range(20, 21), range(21, 30):
        append(out, numbers)
        assert before.items() < parts(out).items()
        before = parts(out)
    fs.remove(out, ["v3", "v20"])
    del before["v3"], before["v20"]
    cards.build(out, tmp_path / "copy")
    assert parts(tmp_path / "copy") == parts(out) == before
    for numbers in range(30, 32), range(32, 40):
        append(out, numbers)
    cards.build(out, tmp_path / "copy")
    assert parts(tmp_path / "copy") == parts(out) and before.items() < parts(out).items()


def test_a_store_of_an_earlier_version_splits_as_it_did_after_an_append(out):
    shutil.copytree(cards.ROOT / "tests/format/version_1/raw", out)
    before = parts(out)
    append(out, range(10))
    assert before.items() < parts(out).items()


@pytest.mark.parametrize("lengths", [[0.5, 0.5], [3, 3]])
def test_copied_segments_stay_with_their_video(lengths, tmp_path, out):
    append(tmp_path / "whole", range(6))
    whole = fs.FrameStore(tmp_path / "whole")
    keys = [video.key for video in whole]
    for first in 0, 2:
        cut = cards.build(whole.segments(keys, [first] * 6, [first + 4] * 6), tmp_path / "cut")
    cards.build(cut, out, prefix="p/")
    cards.build(cut.segments(["v1#0-4"], [1], [2]), out, prefix="p/")
    store = cards.build(whole, out, prefix="p/")
    for seed in range(5):
        split = store.random_split(lengths, seed)
        one, other = ({video.key.partition("#")[0] for video in part} for part in split)
        assert len(one) == len(other) == 3 and not one & other
