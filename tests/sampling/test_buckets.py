import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from framestore.sampling import buckets


def batches(lengths, sizes=None, epoch=0, **options):
    defaults = {"batch_size": None, "max_frames": None, "drop_last": False, "ranks": 1}
    sizes = np.zeros_like(lengths) if sizes is None else sizes
    return buckets.batches(lengths, sizes, coordinates=(0, epoch), **defaults | options)


def test_a_long_tail_of_lengths_leaves_under_a_twentieth_of_padding():
    lengths = np.random.default_rng(0).lognormal(4.5, 1, 10_000).astype(np.int64) + 1
    epochs = [batches(lengths, epoch=epoch, batch_size=16) for epoch in range(2)]
    for found in epochs:
        assert 1 - lengths.sum() / sum(len(b) * lengths[b].max() for b in found) < 0.05
    assert len({frozenset(batch) for found in epochs for batch in found}) > 1.9 * len(epochs[0])


@given(
    samples=st.lists(st.tuples(st.integers(1, 30), st.integers(0, 2)), min_size=1, max_size=60),
    bound=st.sampled_from([{"batch_size": 1}, {"batch_size": 4}, {"max_frames": 50}]),
    ranks=st.integers(1, 4),
    drop_last=st.booleans(),
)
def test_batches_keep_their_bounds_and_their_number(samples, bound, ranks, drop_last):
    lengths, sizes = np.array(samples).T
    found, later = (
        batches(lengths, sizes, epoch, ranks=ranks, drop_last=drop_last, **bound)
        for epoch in range(2)
    )
    assert len(found) == len(later) and len(found) % ranks == 0
    for batch in found:
        assert len(set(sizes[batch])) == 1
        assert len(batch) <= bound.get("batch_size", 50 // lengths[batch].max())
        assert not drop_last or len(batch) == bound.get("batch_size", len(batch))
    taken = [i for batch in found for i in batch]
    assert drop_last or set(taken) == set(range(len(samples)))
    assert len(taken) == len(set(taken)) or all(len(batch) == 1 for batch in found)
