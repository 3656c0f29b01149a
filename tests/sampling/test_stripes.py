import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from framestore.errors import OptionError
from framestore.sampling.plan import TAILS, runs
from framestore.sampling.stripes import Stripes

REFERENCE = np.array([41, 22, 45, 20, 8])


def oracle(lengths, rows, clip_len, overlap, stride, tail):
    """Each sample as a list of (video and frame, mask, reset)."""
    stream = [(v, f) for v, length in enumerate(lengths) for f in range(0, length, stride)]
    n, hop = len(stream), clip_len - overlap
    steps = (n - overlap) // (rows * hop) if tail == "drop" else -(-n // (rows * hop))
    endless = [(place, True, place[1] == 0) for place in stream]
    for position in range(n, rows * steps * hop + overlap):
        wrapped = stream[position % n]
        filler = {
            "wrap": [(wrapped, False, wrapped[1] == 0)],
            "repeat": [(stream[-1], False, False)],
            "pad": [(None, False, False)],
        }
        endless += filler.get(tail, [])
    samples = []
    for step in range(steps):
        for row in range(rows):
            sample = endless[(row * steps + step) * hop :][:clip_len]
            if step == 0 and sample:
                sample[0] = (*sample[0][:2], True)
            samples.append(sample)
    return samples


def listed(stripes, epoch=0):
    plan = stripes.plan(np.arange(len(stripes)), epoch)
    columns = (column.tolist() for column in (plan.video, plan.frame, plan.mask, plan.reset))
    return [
        [((v, f) if f >= 0 else None, mask, reset) for v, f, mask, reset in zip(*row)][:length]
        for *row, length in zip(*columns, plan.length)
    ]


@settings(max_examples=400)
@given(
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=6),
    rows=st.integers(1, 7),
    hop=st.integers(1, 5),
    overlap=st.integers(0, 3),
    stride=st.integers(1, 4),
    tail=st.sampled_from(TAILS),
)
def test_stripes_equal_a_plain_list(lengths, rows, hop, overlap, stride, tail):
    options = rows, hop + overlap, overlap, stride, tail
    if expected := oracle(lengths, *options):
        assert listed(Stripes(np.array(lengths), *options)) == expected
    else:
        with pytest.raises(OptionError, match="leaves no step"):
            Stripes(np.array(lengths), *options)


def test_a_run_ends_with_its_video_or_its_sample():
    firsts, run = runs(np.array([[7, 7, 8], [8, 8, 8]]))
    assert (firsts.tolist(), run.tolist()) == ([0, 2, 3], [[0, 0, 1], [2, 2, 2]])


def test_the_shuffled_order_is_pinned_and_each_seed_and_epoch_has_its_own():
    def order(seed, epoch):
        return Stripes(np.ones(8, np.int64), 2, seed=seed).stream(epoch)[0].tolist()

    assert order(0, 0) == [0, 1, 4, 2, 3, 6, 7, 5]
    assert len({tuple(order(seed, epoch)) for seed in range(3) for epoch in range(3)}) == 9


def test_shuffling_keeps_videos_whole():
    stripes = Stripes(REFERENCE, 1, 136, seed=3)
    expected = [(v, f) for v in stripes.stream(5)[0] for f in range(REFERENCE[v])]
    assert [slot[0] for slot in listed(stripes, 5)[0]] == expected
