from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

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


def hinted(batches, threads=1):
    """Whether each batch of 400 sliding clips counts as in order, as threads ask in turn."""
    picker = Clips(np.array([400]), 1, 1, "sliding", 1, None, "repeat")
    with ExitStack() as stack:
        pools = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(threads)]
        return [
            pools[n % threads].submit(picker.hint, np.array(batch)).result() is not None
            for n, batch in enumerate(batches)
        ]


CLIPS = np.arange(400)
IN_ORDER = {
    "ones, by the threads that fetch from a URL": (CLIPS.reshape(-1, 1), 36),
    "twos, by the threads that fetch from a URL": (CLIPS.reshape(-1, 2), 36),
    "one rank's of eight": (CLIPS[::8].reshape(-1, 1), 8),
    "a wrapper's batches of 50, two at once": (
        CLIPS.reshape(-1, 2, 50).swapaxes(1, 2).reshape(-1, 1),
        2,
    ),
    "a short last batch": ([*CLIPS[:320].reshape(-1, 64), [320]], 2),
    "a batch that comes late": (np.r_[:10, 11:80, 10, 80:400].reshape(-1, 1), 1),
    "two passes": (np.tile(CLIPS, 2).reshape(-1, 1), 1),
}


@pytest.mark.parametrize(("batches", "threads"), IN_ORDER.values(), ids=IN_ORDER)
def test_sliding_clips_are_in_order_whichever_threads_ask(batches, threads):
    assert all(hinted(batches, threads)[2:])  # The first two cannot show an order.


@pytest.mark.parametrize("size", [1, 2, 8])
@pytest.mark.parametrize("threads", [1, 36])
def test_shuffled_sliding_clips_are_seldom_taken_to_be_in_order(size, threads):
    shuffled = np.random.default_rng(0).permutation(CLIPS).reshape(-1, size)
    assert np.mean(hinted(shuffled, threads)) < 0.05


def test_a_pass_in_order_is_soon_noticed_after_a_shuffled_one():
    both = np.r_[np.random.default_rng(0).permutation(CLIPS), CLIPS].reshape(-1, 1)
    assert all(hinted(both)[len(CLIPS) + 10 :])
