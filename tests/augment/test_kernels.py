"""Each kernel against torchvision's own on plain tensors. `make test-lerobot` has torchvision."""

import inspect
import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms.v2 import InterpolationMode, functional

from framestore.training import kernels
from framestore.training.kernels import Frames

SIDES = st.sampled_from([1, 2, 3, 7, 24, 33, 64])
FACTORS = st.floats(0, 2) | st.sampled_from([0.0, 1.0, 2.0, 0.5, 3.7])
LEVELS = st.integers(0, 255)
FILLS = st.one_of(
    st.none(),
    LEVELS,
    st.floats(0, 255),
    st.lists(LEVELS, min_size=1, max_size=1),
    st.tuples(LEVELS, LEVELS, LEVELS),
    st.lists(st.floats(0, 255), min_size=3, max_size=3),
)
MODES = st.sampled_from([InterpolationMode.NEAREST, InterpolationMode.BILINEAR, 0, 2])
ANGLES = st.floats(-360, 360) | st.sampled_from([0, 90, 180, -90, 45])
SHEARS = st.floats(-60, 60) | st.just(0.0)
CENTRES = st.none() | st.tuples(st.integers(-5, 40), st.floats(-5, 40)) | st.just([0, 0])
SIZES, SIGMAS = st.sampled_from([1, 3, 5, 9, 23]), st.floats(0.1, 5)
ARGUMENTS = {
    "adjust_brightness": {"brightness_factor": FACTORS},
    "adjust_contrast": {"contrast_factor": FACTORS},
    "adjust_hue": {"hue_factor": st.floats(-0.5, 0.5) | st.sampled_from([0, 1 / 6, -1 / 3])},
    "adjust_saturation": {"saturation_factor": FACTORS},
    "adjust_sharpness": {"sharpness_factor": FACTORS},
    "autocontrast": {},
    "equalize": {},
    "gaussian_blur": {
        "kernel_size": SIZES | st.tuples(SIZES, SIZES),
        "sigma": st.none() | SIGMAS | st.lists(SIGMAS, min_size=1, max_size=2),
    },
    "rgb_to_grayscale": {"num_output_channels": st.sampled_from([1, 3])},
    "solarize": {"threshold": st.integers(-1, 255) | st.floats(-1, 255)},
    "affine": {
        "angle": ANGLES | st.just(0),
        "translate": st.lists(st.integers(-40, 40) | st.floats(-9, 9), min_size=2, max_size=2),
        "scale": st.floats(0.3, 3) | st.sampled_from([1, 1, 0.5, 2]),
        "shear": SHEARS | st.lists(SHEARS, min_size=1, max_size=2),
        "interpolation": MODES,
        "fill": FILLS,
        "center": CENTRES,
    },
    "horizontal_flip": {},
    "rotate": {
        "angle": ANGLES,
        "interpolation": MODES,
        "expand": st.booleans(),
        "center": CENTRES,
        "fill": FILLS,
    },
}


@st.composite
def clips(draw):
    """uint8 (..., 3, H, W), with colour last or first in memory."""
    leading = draw(st.sampled_from([(), (1,), (3,), (1, 2), (2, 3)]))
    shape = *leading, draw(SIDES), draw(SIDES), 3
    random = np.random.default_rng(draw(st.integers(0, 9)))
    low, high = sorted(draw(st.tuples(LEVELS, LEVELS) | st.just((0, 255))))
    # Noise, gray noise, or flat frames of a colour each.
    drawn = draw(st.sampled_from([shape, (*shape[:-1], 1), (*leading, 1, 1, 3)]))
    pixels = np.broadcast_to(random.integers(low, high + 1, drawn, np.uint8), shape).copy()
    frames = torch.from_numpy(pixels).movedim(-1, -3)
    return frames.contiguous() if draw(st.booleans()) else frames


def decibels(one, other):
    error = (one.double() - other.double()).square().mean().item()
    return 10 * math.log10(255**2 / error) if error else math.inf


def check(name, frames, options):
    function, before = getattr(functional, name), frames.clone()
    try:
        expected = function(frames, **options)
    except RuntimeError:  # A blur that is larger than the frame.
        with pytest.raises(RuntimeError):
            function(frames.as_subclass(Frames), **options)
        return
    found = function(frames.as_subclass(Frames), **options)
    assert type(found) is Frames and (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.numel():
        assert decibels(found, expected) >= (35 if name in ("affine", "rotate") else 45)
    assert frames.equal(before)


@pytest.mark.parametrize("name", kernels.KERNELS)
@settings(max_examples=400)
@given(data=st.data(), frames=clips())
def test_a_kernel_gives_torchvisions_pixels(name, data, frames):
    check(name, frames, data.draw(st.fixed_dictionaries(ARGUMENTS[name])))


@given(clips(), st.integers(-70, 70), st.integers(-70, 70), MODES, FILLS)
def test_a_shift_by_whole_pixels_is_exact(frames, right, down, mode, fill):
    options = 0, [right, down], 1, [0, 0], InterpolationMode.NEAREST, fill
    expected = functional.affine(frames, *options)
    assert functional.affine(frames.as_subclass(Frames), *options).equal(expected)
    check("affine", frames, dict(zip(ARGUMENTS["affine"], (*options[:4], mode, fill))))


USUAL = {
    "adjust_brightness": [1.3],
    "adjust_contrast": [0.7],
    "adjust_hue": [0.1],
    "adjust_saturation": [1.4],
    "adjust_sharpness": [1.2],
    "autocontrast": [],
    "equalize": [],
    "gaussian_blur": [[5, 3], [1.0, 0.5]],
    "rgb_to_grayscale": [3],
    "solarize": [0.5],
    "affine": [10.0, [1, 2], 1.1, [3.0, 0.0], InterpolationMode.BILINEAR, [9.0, 9.0, 9.0], [0, 0]],
    "horizontal_flip": [],
    "rotate": [10.0, InterpolationMode.NEAREST, False, None, 0],
}


@pytest.fixture
def noise():
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=(2, 3, 20, 30), dtype="u1"))


@pytest.mark.parametrize("name", kernels.KERNELS)
def test_a_kernel_takes_its_functionals_arguments_and_serves_the_usual_ones(name, noise):
    ours, theirs = kernels.KERNELS[name], getattr(functional, name)

    def arguments(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()][1:]

    assert arguments(ours) == arguments(theirs)
    pixels = ours(noise.movedim(1, 3).contiguous().numpy(), *USUAL[name])
    assert theirs(noise.as_subclass(Frames), *USUAL[name]).equal(torch.tensor(pixels).movedim(3, 1))


@pytest.mark.parametrize("name", kernels.KERNELS)
@pytest.mark.parametrize("change", [lambda x: x / 255, lambda x: x[:, :1], lambda x: x[:0]])
def test_what_is_not_rgb_bytes_runs_on_torchvisions_kernel(change, name, noise):
    function, frames = getattr(functional, name), change(noise)
    arguments = [0.0 if isinstance(a, list) and len(a) == 3 else a for a in USUAL[name]]
    assert function(frames.as_subclass(Frames), *arguments).equal(function(frames, *arguments))


def test_frames_on_another_device_stay_there(noise):
    assert functional.adjust_brightness(noise.to("meta").as_subclass(Frames), 2).is_meta


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("adjust_brightness", [-1]),
        ("adjust_contrast", [-1]),
        ("adjust_hue", [0.6]),
        ("adjust_saturation", [-1]),
        ("adjust_sharpness", [-1]),
        ("gaussian_blur", [4]),
        ("gaussian_blur", [3, 0]),
        ("rgb_to_grayscale", [2]),
        ("solarize", [256]),
        ("affine", [0, [0, 0], 0, 0]),
        ("affine", [0, [1, 0], 1, 0, InterpolationMode.BICUBIC]),
        ("rotate", [5, InterpolationMode.BILINEAR, False, None, [1, 2]]),
    ],
)
def test_a_wrong_argument_gets_torchvisions_error(name, arguments, noise):
    with pytest.raises((ValueError, TypeError)) as theirs:
        getattr(functional, name)(noise, *arguments)
    with pytest.raises(theirs.type) as ours:
        getattr(functional, name)(noise.as_subclass(Frames), *arguments)
    assert str(ours.value) == str(theirs.value)


def test_no_functional_passes_our_frames_through_for_want_of_a_kernel():
    registry = functional._utils._KERNEL_REGISTRY
    for_tensors = {function for function, kinds in registry.items() if torch.Tensor in kinds}
    lacking = [f.__name__ for f in for_tensors if not registry[f].keys() & Frames.__mro__[:2]]
    assert len(for_tensors) > 30 and lacking == []


def test_a_result_stays_as_it_is_while_any_view_of_it_is_held():
    frames = torch.full((4, 3, 200, 200), 100, dtype=torch.uint8).as_subclass(Frames)
    held = [functional.adjust_brightness(frames, n / 10)[1, 0].numpy()[5] for n in range(12)]
    assert [cv2.mean(row)[0] for row in held] == pytest.approx(range(0, 120, 10), abs=1)
