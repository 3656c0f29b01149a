"""Whole v2 pipelines on Datasets, against the same pipelines without framestore."""

import multiprocessing
import re

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import cards
import framestore as fs

pytestmark = pytest.mark.one_codec
BILINEAR = v2.InterpolationMode.BILINEAR
ONE_OPERATION = [
    v2.RandAugment(1, 7),
    v2.RandAugment(1, 20, interpolation=BILINEAR, fill=(1, 99, 200)),
    v2.TrivialAugmentWide(interpolation=BILINEAR),
    v2.AugMix(chain_depth=1),
    v2.ColorJitter(0.4, 0.4, 0.2, 0.1),
    v2.GaussianBlur(9),
    v2.RandomAffine(30, (0.1, 0.1), (0.8, 1.2), (-9, 9, -9, 9), BILINEAR),
    v2.RandomRotation(30, expand=True),
    v2.RandomGrayscale(0.5),
    v2.RandomErasing(value=7),
    v2.RandomResizedCrop(20),
    v2.Compose([v2.Grayscale(), v2.RGB()]),
]


def error(one, other):
    return (one.float() - other.float()).square().mean().item()


@pytest.mark.parametrize("pipeline", [*ONE_OPERATION, v2.AutoAugment(), v2.RandAugment(4, 7)])
def test_the_draws_and_the_pixels_are_torchvisions(pipeline, store):
    frames = fs.ClipDataset(store, 3, sampling="uniform", layout="TCHW")[0]["frames"]
    clips, errors = fs.ClipDataset(store, 3, sampling="uniform", transform=pipeline), []
    for seed in range(40):
        torch.manual_seed(seed)
        found, next_draw = clips[0]["frames"].movedim(3, 1), torch.rand(())
        torch.manual_seed(seed)
        # AugMix takes a plain tensor's frames for a batch of images.
        expected = pipeline(tv_tensors.Video(frames) if type(pipeline) is v2.AugMix else frames)
        assert type(found) is torch.Tensor and torch.rand(()) == next_draw
        errors.append(error(found, expected))
    # In a chain, a later threshold may make much of a difference of one level.
    worst = max(errors) if pipeline in ONE_OPERATION else sorted(errors)[32]
    assert worst < 255**2 / 10**4.2


@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
@pytest.mark.parametrize(
    "make",
    [
        lambda s, **o: fs.ClipDataset(s, 3, seed=0, views={"v": [fs.RandomCrop(9)] * 2}, **o),
        lambda s, **o: fs.VideoDataset(s, **o),
        lambda s, **o: fs.StripeDataset(s, 2, **o),
        lambda s, **o: fs.StepDataset(s, offsets={"frames": [-1, 0, 1]}, **o),
    ],
)
def test_a_flip_mirrors_every_dataset_in_every_layout(make, layout, store):
    flip = v2.Compose(
        [v2.RandomApply(nn.ModuleList([v2.RandomHorizontalFlip(1)]), 1), nn.Identity()]
    )
    plain = make(store, layout=layout)[[0, 1]]
    found = make(store, layout=layout, transform=flip)[[0, 1]]
    width = -2 if layout == "THWC" else -1
    cards.assert_same(found, plain | {n: plain[n].flip(width) for n in {"frames", "v"} & {*plain}})
    assert found["frames"].stride() == plain["frames"].stride()


def test_a_pipeline_with_a_part_of_the_users_gets_the_sample(store):
    seen = []
    pipeline = v2.Compose([lambda s: seen.append(s["index"]) or s, v2.RandomHorizontalFlip(1)])
    plain = fs.ClipDataset(store, 2, seed=0, layout="TCHW")[1]
    found = fs.ClipDataset(store, 2, seed=0, layout="TCHW", transform=pipeline)[1]
    assert seen == [1] and found["frames"].equal(plain["frames"].flip(-1))
    permuted = v2.Compose([v2.Lambda(lambda x: x.permute(0, 3, 1, 2), torch.Tensor), v2.Pad(1)])
    assert fs.ClipDataset(store, 2, transform=permuted)[0]["frames"].shape == (2, 3, 66, 98)


@pytest.mark.parametrize("key", [tv_tensors.Video, tv_tensors.Image, torch.Tensor])
def test_options_by_type_hold_for_our_frames(key, store):
    pipeline = v2.Compose(
        [
            v2.RandomRotation((45, 45), fill={key: (1, 2, 3), "others": 9}),
            v2.RandomApply([v2.ToDtype({key: torch.float64, "others": None})], 1),
        ]
    )
    corner = fs.ClipDataset(store, 2, transform=pipeline)[0]["frames"][0, 0, 0]
    assert corner.tolist() == [1, 2, 3] and corner.dtype == torch.float64


def test_one_draw_serves_a_clip_after_a_function_of_the_users(store):
    still = fs.VideoDecoder("a/0.mp4", store=store)[0].repeat(4, 1, 1, 1)
    mixed = fs.Augment(v2.Compose([v2.Compose([lambda frames: frames.flip(0)]), v2.AugMix()]))(
        still
    )
    assert (mixed == mixed[0]).all()


def test_what_cannot_work_on_these_frames_is_refused(store):
    with pytest.raises(fs.OptionError, match="Leave ToPILImage"):
        fs.StepDataset(store, transform=v2.Compose([v2.ToPILImage(), v2.ColorJitter(1)]))
    with pytest.raises(fs.InputError, match="made 2 frames"):
        fs.StepDataset(store, transform=v2.UniformTemporalSubsample(2))[0]


def test_torchvisions_older_transforms_get_the_frames_too(store):
    clips = fs.ClipDataset(store, 2, seed=0, transform=transforms.RandomHorizontalFlip(1))
    assert clips[0]["frames"].equal(fs.ClipDataset(store, 2, seed=0)[0]["frames"].flip(2))


def test_size_channels_and_type_may_change(store):
    steps = [v2.Resize((8, 9)), v2.Grayscale(), v2.ToDtype(torch.half, scale=True)]
    clips = fs.ClipDataset(store, 4, transform=v2.Compose([*steps, v2.UniformTemporalSubsample(2)]))
    frames = next(iter(fs.Loader(clips, 5)))["frames"]
    assert frames.shape == (5, 2, 8, 9, 1) and frames.dtype == torch.half
    with pytest.raises(fs.InputError, match="returned a tuple"):
        fs.ClipDataset(store, 4, transform=v2.FiveCrop(8))[0]


def test_a_stand_ins_frames_may_be_augmented(store):
    frames = fs.VideoDecoder("a/0.mp4", store=store)[:4]
    assert fs.Augment(v2.RandomSolarize(9, 1))(frames).equal(v2.functional.solarize(frames, 9))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_and_a_resume_give_the_same_augmented_batches(method, robot, monkeypatch):
    monkeypatch.setattr(multiprocessing, "Process", multiprocessing.get_context(method).Process)
    strong = v2.RandAugment(4, 7, fill={tv_tensors.Video: 77})
    clips = fs.ClipDataset(
        robot, 2, clips_per_video=3, crop=16, fields=["wrist"], views={"v": [fs.RandomCrop(9)] * 2}
    )
    clips.transform = fs.Augment({"frames": strong, "wrist": v2.ColorJitter(1), "v": strong})

    def make(**options):
        torch.manual_seed(0)
        return fs.Loader(clips, 2, shuffle=True, mean=[0.4, 0.5, 0.6], **options)

    loader = make()
    batches, states = zip(*((batch, loader.state_dict()) for batch in loader))
    assert {batches[0][name].dtype for name in ("frames", "wrist", "v")} == {torch.float32}
    resumed = make(num_workers=2)
    resumed.load_state_dict(states[0])
    cards.assert_same(list(resumed), list(batches[1:]))


def test_a_dataloaders_workers_run_it_after_the_main_process_has(store):
    clips = fs.ClipDataset(store, 8, seed=0, transform=v2.GaussianBlur(5, sigma=1))
    expected = list(fs.Loader(clips, 2))
    options = {"collate_fn": fs.collate, "multiprocessing_context": "fork", "timeout": 60}
    cards.assert_same(list(DataLoader(clips, 2, num_workers=1, **options)), expected)


def test_the_guides_code_runs(videos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fs.build(videos, "videos.store", quiet=True)
    page = (cards.ROOT / "docs/guides/finetuning.md").read_text()
    blocks, names = re.findall(r"^```python\n(.*?)^```", page, re.S | re.M), {}
    for code in blocks:
        exec(code, names)
    assert blocks
