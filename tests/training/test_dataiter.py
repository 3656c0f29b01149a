import numpy as np
import pytest

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec


@pytest.mark.parametrize(
    ("make", "size", "data", "label", "pads"),
    [
        (fs.VideoDataset, 2, (2, 45, 64, 96, 3), (2,), [0, 0, 1]),
        (lambda s: fs.ClipDataset(s, 4, layout="CTHW"), 4, (4, 3, 4, 64, 96), (4,), [0, 3]),
        (
            lambda s: fs.StripeDataset(s, 5, 7, tail="shrink"),
            None,
            (5, 7, 64, 96, 3),
            (5, 7),
            [0, 0, 0, 0],
        ),
        (
            lambda s: fs.StripeDataset(s, 5, tail="shrink"),
            None,
            (5, 64, 96, 3),
            (5,),
            [0] * 24 + [1] * 4,
        ),
    ],
)
def test_every_batch_has_the_provided_shapes(make, size, data, label, pads, store):
    batches = fs.DataIter(make(store), size)
    assert batches.provide_data == [("data", data)]
    assert batches.provide_label == [("softmax_label", label)]
    for _ in range(2):
        found = list(batches)
        assert [batch.pad for batch in found] == pads
        assert {(batch.data[0].shape, batch.label[0].shape) for batch in found} == {(data, label)}
        assert not found[-1].fields["mask"][data[0] - pads[-1] :].any()
        with pytest.raises(StopIteration):
            batches.next()
        batches.reset()


def test_arrays_are_numpy_and_pass_through_convert(store):
    dataset = fs.ClipDataset(store, 2, sampling="sliding")
    batch = fs.DataIter(dataset, 2, convert=lambda array: ("converted", array)).next()
    assert batch.data[0][0] == "converted" and isinstance(batch.data[0][1], np.ndarray)
    assert cards.numbers(batch.data[0][1]) == batch.fields["frame"][1].tolist() == [[0, 1], [2, 3]]


def test_mixed_sizes_are_refused_at_once(mixed):
    with pytest.raises(ValueError, match="DataIter needs frames of one size"):
        fs.DataIter(fs.VideoDataset(mixed), 1)
