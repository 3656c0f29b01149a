"""What `Augment` hands to a function, and takes back. tests/augment has those with torchvision."""

import pytest
import torch

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec
VIEWS = {"one": fs.CenterCrop((3, 3)), "two": [fs.RandomCrop((8, 9))] * 2}


@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
def test_each_camera_and_view_is_a_call_with_colour_second(layout, robot):
    def make(**options):
        crop = fs.CenterCrop((5, 6))
        return fs.ClipDataset(robot, 3, seed=0, crop=crop, views=VIEWS, fields=["wrist"], **options)

    seen, sample = [], make(layout=layout)[0]
    found = fs.Augment(lambda frames: seen.append(frames) or frames)(sample)
    expected = make(layout="TCHW")[0]
    calls = expected["frames"], expected["wrist"], expected["one"], *expected["two"]
    assert all(one.equal(other) for one, other in zip(seen, calls, strict=True))
    cards.assert_same(found, sample)
    assert found.sample_spec == sample.sample_spec


@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
def test_a_single_frame_is_a_clip_of_one(layout, store):
    seen = []
    augment = fs.Augment(lambda frames: seen.append(frames.shape) or frames[..., :5].contiguous())
    batch = fs.StepDataset(store, layout=layout, transform=augment)[[0, 1]]
    assert seen == [(1, 3, 64, 96)] * 2
    assert batch["frames"].shape == ((2, 64, 5, 3) if layout == "THWC" else (2, 3, 64, 5))


def test_a_dict_leaves_other_pixels_alone_and_refuses_other_names(store):
    sample = fs.ClipDataset(store, 2, views=VIEWS)[0]
    found = fs.Augment({"two": torch.zeros_like})(sample)
    assert not found["two"].any() and sample["two"].any() and found["one"] is sample["one"]
    for name in "label", "locals":
        with pytest.raises(KeyError, match=f"'{name}'.*'frames', 'one', 'two'"):
            fs.Augment({name: abs})(sample)


def test_a_bare_tensors_clips_each_get_a_call():
    seen, frames = [], torch.zeros(2, 5, 4, 3, 8, 9)
    augment = fs.Augment(lambda clip: clip + len(seen.append(clip.shape) or seen))
    assert augment(frames)[:, :, 0, 0, 0, 0].flatten().tolist() == list(range(1, 11))
    assert set(seen) == {(4, 3, 8, 9)} and augment(frames[0, 0, 0]).shape == (3, 8, 9)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda frames: None,
        lambda frames: frames.numpy(),
        lambda frames: frames[0],
        lambda frames: {"frames": frames},
        lambda frames: frames.permute(1, 0, 2, 3),
        lambda frames: frames.permute(0, 2, 3, 1),
    ],
)
def test_a_result_that_is_no_tensor_of_frames_is_refused(wrong, store):
    with pytest.raises(fs.InputError, match=r"must return one tensor of frames.*'a/0\.mp4'"):
        fs.ClipDataset(store, 4, transform=fs.Augment(wrong))[0]


def test_input_whose_pixels_or_layout_are_unknown_is_refused(store):
    clips = fs.ClipDataset(store, 4)
    for wrong, message in ({**clips[0]}, r"sample \|"), (clips[0]["frames"], "colour axis"):
        with pytest.raises(fs.InputError, match=message):
            fs.Augment(abs)(wrong)
    with pytest.raises(fs.OptionError, match="Compose"):
        fs.Augment([abs, abs])
    with pytest.raises(fs.OptionError, match=r"fs\.Augment"):
        fs.ClipDataset(store, 4, transform={"frames": abs})
