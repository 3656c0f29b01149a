import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framestore.sampling import draws
from framestore.sampling.clips import Clips, WholeVideos


def clips(lengths, clip_len, stride=1, sampling="uniform", per_video=1, hop=None, tail="repeat"):
    picker = Clips(np.array(lengths), clip_len, stride, sampling, per_video, hop, tail)
    indices = np.arange(len(picker))
    plan = picker.plan(indices, draws.mix(indices))
    return [row[:length] for row, length in zip(plan.frame.tolist(), plan.length)]


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("repeat", [[0, 2, 4, 4]]),
        ("wrap", [[0, 2, 4, 0]]),
        ("pad", [[0, 2, 4, -1]]),
        ("shrink", [[0, 2, 4]]),
        ("drop", []),
    ],
)
def test_a_clip_past_the_end_follows_its_tail(tail, expected):
    assert clips([5, 7], 4, 2, tail=tail) == [*expected, [0, 2, 4, 6]]


def test_uniform_starts_run_from_the_first_to_the_last_and_one_is_the_centre():
    assert [c[0] for c in clips([20], 4, 2, per_video=4)] == [0, 4, 9, 13]
    assert clips([20], 4, 2) == [[6, 8, 10, 12]]


def test_random_starts_are_all_those_that_fit():
    assert {c[0] for c in clips([12], 3, 4, "random", 200)} == {0, 1, 2, 3}


def test_sliding_goes_on_until_the_video_is_covered():
    assert clips([7], 3, sampling="sliding", tail="pad") == [[0, 1, 2], [3, 4, 5], [6, -1, -1]]
    assert clips([7], 4, sampling="sliding", hop=2)[1:] == [[2, 3, 4, 5], [4, 5, 6, 6]]
    assert clips([7], 4, sampling="sliding", hop=2, tail="drop")[1:] == [[2, 3, 4, 5]]


@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 3))
def test_sliding_end_to_end_takes_each_strided_frame_once(length, clip_len, stride):
    found = [
        f for clip in clips([length], clip_len, stride, "sliding", tail="shrink") for f in clip
    ]
    assert found == list(range(0, length, stride))


def test_spread_takes_the_middle_of_each_part_and_segments_any_of_it():
    assert clips([10, 2], 4, sampling="spread") == [[1, 3, 6, 8], [0, 0, 1, 1]]
    drawn = clips([10], 4, sampling="segments", per_video=200)
    assert [set(part) for part in zip(*drawn)] == [{0, 1}, {2, 3, 4}, {5, 6}, {7, 8, 9}]
    assert len(set(map(tuple, drawn))) > 30


def test_clips_cost_no_memory_of_their_own():
    picker = Clips(np.array([10**12, 10**12]), 2, 1, "sliding", 1, 1, "drop")
    last = np.array([len(picker) - 1])
    assert picker.plan(last, draws.mix(last)).frame.tolist() == [[10**12 - 2, 10**12 - 1]]


def test_max_len_takes_any_window_of_a_longer_video_and_all_of_a_shorter():
    indices = np.array([0] * 99 + [1])
    frames = (
        WholeVideos(np.array([9, 3]), 2, 3).plan(indices, draws.mix(np.arange(100))).frame.tolist()
    )
    assert set(map(tuple, frames[:-1])) == {(0, 2, 4), (2, 4, 6), (4, 6, 8)}
    assert frames[-1] == [0, 2, -1]
