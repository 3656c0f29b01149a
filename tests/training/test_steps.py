"""StepDataset, and cameras in the other Datasets."""

import pickle
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import cards
import episodes
import framestore as fs

pytestmark = pytest.mark.one_codec
OFFSETS = st.lists(st.integers(-6, 12), min_size=1, max_size=4)


def test_a_step_has_every_camera_and_array_with_no_time_axis(robot):
    steps = fs.StepDataset(robot)
    step = steps[9 + 2]
    assert len(steps) == robot.num_frames
    assert list(step) == [
        "top",
        "side",
        "wrist",
        "action",
        "phase",
        "video_id",
        "label",
        "index",
        "frame",
        "time",
    ]
    assert [cards.numbers(step[name]) for name in episodes.SIZES] == [9, 19, 29]
    assert (step["action"].tolist(), step["phase"]) == ([2, 3], "reach 1")
    scalars = [step[name].item() for name in ("video_id", "label", "index", "frame", "time")]
    assert scalars == pytest.approx([1, -100, 11, 2, 0.2])


@pytest.mark.all_codecs
@given(
    OFFSETS, OFFSETS, st.integers(1, 4), st.sampled_from(["repeat", "pad", "drop"]), st.booleans()
)
def test_offsets_give_the_rows_that_a_loop_would(robot, seen, acted, stride, tail, cut):
    spans = [(2, 11, 17), (0, 2, 9)] if cut else [(0, 0, 9), (1, 0, 5)]
    selection = robot.segments(*zip(*((f"episode {n}", start, stop) for n, start, stop in spans)))
    expected = [
        (n, range(start, stop), frame)
        for n, start, stop in spans
        for frame in range(start, stop, stride)
        if tail != "drop" or all(start <= frame + offset < stop for offset in seen + acted)
    ]
    assume(expected)
    offsets = {"wrist": seen, "action": acted, "phase": acted}
    steps = fs.StepDataset(selection, [*offsets], offsets=offsets, stride=stride, tail=tail)
    batch = steps[list(range(len(steps)))]
    assert batch["frame"].tolist() == [frame for _, _, frame in expected]
    for row, (n, span, frame) in enumerate(expected):
        stored = episodes.arrays(n)
        stored["wrist"] = [episodes.card_of("wrist", n, t) for t in range(episodes.LENGTHS[n])]
        for name, zero in ("wrist", 0), ("action", [0, 0]), ("phase", ""):
            wanted = frame + np.array(offsets[name])
            inside = [t in span for t in wanted]
            rows = np.array(stored[name])[wanted.clip(span[0], span[-1])].tolist()
            rows = [r if real or tail != "pad" else zero for r, real in zip(rows, inside)]
            found = cards.numbers(batch[name][row]) if name == "wrist" else batch[name][row]
            assert (np.asarray(found).tolist(), batch[f"{name}_mask"][row].tolist()) == (
                rows,
                inside,
            )


@pytest.mark.parametrize(
    ("layout", "one", "two"),
    [("THWC", (16, 24, 3), (2, 16, 24, 3)), ("CTHW", (3, 16, 24), (3, 2, 16, 24))],
)
def test_every_way_to_batch_steps_agrees(layout, one, two, robot):
    steps = fs.StepDataset(
        robot,
        {"frames": "top", "wrist": "wrist", "mask": "action", "row": "arrays.index"},
        offsets={"frames": [-1, 0], "mask": range(2)},
        crop=fs.RandomCrop((16, 24)),
        layout=layout,
        seed=0,
    )
    ours = list(fs.Loader(steps, 16))
    assert (ours[0]["wrist"].shape[1:], ours[0]["frames"].shape[1:]) == (one, two)
    cards.assert_same(list(DataLoader(steps, 16, num_workers=1)), ours)
    cards.assert_same(list(DataLoader(steps, 16, collate_fn=fs.collate)), ours)
    cards.assert_same(
        fs.collate([pickle.loads(pickle.dumps(steps))[n] for n in range(16)]), ours[0]
    )


def test_a_state_resumes_steps_and_refuses_other_offsets(robot):
    def make(count):
        steps = fs.StepDataset(robot, ["top", "action"], offsets={"action": range(count)})
        return fs.Loader(steps, 8, sampler=fs.EpochSampler(steps, shuffle=True))

    loader, resumed = make(3), make(3)
    batches = iter(loader)
    list(islice(batches, 2))
    resumed.load_state_dict(state := loader.state_dict())
    cards.assert_same(list(resumed), list(batches))
    with pytest.raises(fs.OptionError, match="another dataset"):
        make(4).load_state_dict(state)


def windows(dataset, name):
    """Where each sample's window lay, told by which of the card's colours it shows."""
    return [sample[name].reshape(-1, 8, 8, 3)[0, [0, -1], [0, -1]].tolist() for sample in dataset]


def test_one_crop_has_one_draw_and_a_dict_of_crops_one_for_each(robot):
    crop = fs.RandomResizedCrop(8, scale=(0.8, 1), flip=True)
    shared = fs.StepDataset(robot, crop=crop, seed=0)
    assert windows(shared, "top") == windows(shared, "side")
    own = fs.StepDataset(robot, crop={"top": crop, "side": crop}, seed=0)
    assert windows(own, "top") != windows(own, "side")
    assert own[0]["wrist"].shape == (32, 48, 3)


@pytest.mark.all_codecs
@pytest.mark.parametrize(
    "make",
    [
        lambda s, **o: fs.ClipDataset(s, 8, stride=2, tail="pad", seed=0, **o),
        lambda s, **o: fs.VideoDataset(s, fps=4, **o),
        lambda s, **o: fs.StripeDataset(s, 3, 4, tail="shrink", **o),
    ],
)
def test_a_camera_in_fields_is_laid_out_and_padded_as_frames_is(make, robot):
    dataset = make(robot, fields=["wrist", "phase"], layout="TCHW", crop={"frames": 16})
    alone = make(robot.select(camera="wrist"), layout="TCHW")
    for batch, expected in zip(fs.Loader(dataset, 3), fs.Loader(alone, 3)):
        assert batch["wrist"].equal(expected["frames"])
        assert (batch["size"][0].tolist(), expected["size"][0].tolist()) == ([16, 16], [32, 48])
    samples = [dataset[0], dataset[1]]
    assert [len(sample["phase"]) for sample in samples] == [len(s["mask"]) for s in samples]
    short = fs.collate(samples, length=2, layout="TCHW")["wrist"]
    assert short.equal(torch.stack([sample["wrist"][:2] for sample in samples]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"offsets": {"actoin": [0]}}, "offsets names 'actoin'.*'action'"),
        ({"fields": ["key"], "offsets": {"key": [0]}}, "no camera or array"),
        ({"offsets": {"action": []}}, "must be a list of frames"),
        ({"offsets": {"action": [0.1]}}, "counted in frames"),
        ({"offsets": {"action": range(10**12)}}, "at most"),
        ({"offsets": [0, 1]}, "must be a dict"),
        ({"offsets": {"action": range(31)}, "tail": "drop"}, "leaves no step"),
        ({"fields": {"a": "action", "a_mask": "top"}, "offsets": {"a": [0]}}, "'a_mask'"),
        ({"fields": ["index"]}, "already has 'index'.*arrays.index"),
        ({"fields": ["audio"]}, "an instant"),
        ({"crop": {"frames": 8}}, "crop names 'frames'.*'top'"),
        ({"crop": 40}, "does not fit frames of 48×32"),
        ({"crop": fs.ThreeCrop(8)}, "ThreeCrop"),
        ({"tail": "wrap"}, "one of repeat, pad, drop"),
    ],
)
def test_what_cannot_be_served_is_refused_at_once(options, words, robot):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.StepDataset(robot, **options)


def test_videos_of_several_sizes_need_a_crop(mixed):
    with pytest.raises(fs.OptionError, match="Steps need frames of one size"):
        fs.StepDataset(mixed)
    assert fs.StepDataset(mixed, crop=8)[[0, -1]]["frames"].shape == (2, 8, 8, 3)
