"""`device`, `pin_memory` and `dtype`. With no GPU, a stand-in plays the part of CUDA."""

import threading
import weakref
from collections import OrderedDict, UserDict, namedtuple
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import StackDataset

import cards
import framestore as fs
from framestore.training import device as devices
from framestore.training import memory
from framestore.training.normalize import Normalizer

pytestmark = pytest.mark.one_codec
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Pair = namedtuple("Pair", "frames label")


@dataclass(frozen=True)
class Record:
    frames: torch.Tensor
    count: int = field(init=False, default=7)


class Feature(UserDict):
    """As Hugging Face's BatchFeature."""


def clips(store, length=8, **options):
    if length is None:
        return fs.StepDataset(store, **options)
    return fs.ClipDataset(store, length, clips_per_video=2, seed=0, **options)


def first(dataset, batch_size=2, **options):
    return next(iter(fs.Loader(dataset, batch_size, **options)))


def normalized(pixels, mean=MEAN, std=STD):
    """Of pixels whose last axis is colour."""
    return (pixels.double() / 255 - torch.tensor(mean).double()) / torch.tensor(std).double()


def assert_close(found, expected, dtype=torch.float32):
    assert found.dtype == dtype
    tolerance = max(torch.finfo(dtype).eps, 1e-6)
    torch.testing.assert_close(found.cpu().double(), expected, rtol=tolerance, atol=1e-6)


@pytest.mark.parametrize("workers", [0, 1])
def test_every_tensor_arrives_on_the_device(workers, store):
    options = {"device": "meta", "dtype": torch.bfloat16, "mean": MEAN, "num_workers": workers}
    batch = first(clips(store, fields=["key"], layout="TCHW"), **options)
    assert batch.pop("key") == ["a/0.mp4"] * 2
    assert {tensor.device.type for tensor in batch.values()} == {"meta"}
    assert (batch["frames"].shape, batch["frames"].dtype) == ((2, 8, 3, 64, 96), torch.bfloat16)
    assert (batch["label"].dtype, batch["mask"].dtype) == (torch.int64, torch.bool)


def test_the_cpu_as_a_device_changes_nothing(store):
    cards.assert_same(first(clips(store), device="cpu"), first(clips(store)))


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: OrderedDict(frames=x), lambda batch: batch["frames"]),
        (lambda x: Feature(frames=x), lambda batch: batch["frames"]),
        (lambda x: MappingProxyType({"frames": x}), lambda batch: batch["frames"]),
        (lambda x: Pair(x, "text"), lambda batch: batch.frames),
        (Record, lambda batch: batch.frames),
        (lambda x: (None, [{"frames": [x]}]), lambda batch: batch[1][0]["frames"][0]),
    ],
)
def test_tensors_are_found_in_any_container_which_keeps_its_type(wrap, unwrap, store):
    made = wrap(torch.zeros(2, 4, 4, 3, dtype=torch.uint8))
    batch = first(clips(store), collate_fn=lambda _: made, device="meta", dtype=torch.float16)
    assert type(batch) is type(made) and unwrap(made).is_cpu
    assert unwrap(batch).is_meta and unwrap(batch).dtype == torch.float16


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_cpu(store):
    def pack(samples):
        return pack_sequence([sample["time"] for sample in samples], enforce_sorted=False)

    batch = first(clips(store), collate_fn=pack, device="meta")
    assert batch.data.is_meta and batch.sorted_indices.is_meta and batch.batch_sizes.is_cpu


@pytest.mark.parametrize("dtype", [None, torch.float16, torch.bfloat16, torch.float64])
def test_pixels_are_normalized_with_their_padding_and_nothing_else_is(dtype, store):
    dataset = fs.VideoDataset(store, stride=2)
    batch, plain = first(dataset, 5, dtype=dtype, mean=MEAN, std=STD), first(dataset, 5)
    assert_close(batch.pop("frames"), normalized(plain.pop("frames")), dtype or torch.float32)
    cards.assert_same(batch, plain)


def test_dtype_alone_gives_pixels_from_0_to_1(store):
    frames = first(clips(store), dtype=torch.float32)["frames"]
    assert_close(frames, first(clips(store))["frames"].double() / 255)
    assert (frames.min(), frames.max()) == (0, 1)


@pytest.mark.parametrize("mean", [[123.7, 116.3, 103.5], [0, 0, 2]])
def test_a_mean_on_the_scale_of_bytes_is_refused(mean, store):
    with pytest.raises(fs.OptionError, match="by 255"):
        fs.Loader(clips(store), mean=mean, std=[58.4, 57.1, 57.4])


def copied(sample):
    return sample | {"frames": sample["frames"].contiguous()}


@pytest.mark.parametrize("transform", [None, copied])
@pytest.mark.parametrize("length", [3, None])
@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
def test_channels_are_found_where_other_axes_have_three_too(layout, length, transform, store):
    batch = first(clips(store, length, layout=layout, transform=transform), 3, mean=MEAN, std=STD)
    axes = layout if length else layout.replace("T", "")
    expected = normalized(first(clips(store, length), 3)["frames"])
    assert_close(batch["frames"].movedim(1 + axes.index("C"), -1), expected)


def test_pixels_are_normalized_after_a_transform_that_changes_the_layout(store):
    def transform(sample):
        return copied(sample | {"frames": 255 - sample["frames"].permute(3, 0, 1, 2)})

    frames = first(clips(store, transform=transform), mean=MEAN, std=STD)["frames"]
    assert_close(frames.movedim(1, -1), normalized(255 - first(clips(store))["frames"]))


class Hiding:
    """The Loader cannot see the Dataset in this."""

    def __init__(self, inner, change=lambda sample: sample):
        self._inner, self._change = inner, change

    def __len__(self):
        return len(self._inner)

    def __getitem__(self, index):
        return self._change(self._inner[index])


@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: Hiding(Hiding(d))])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("layout", ["THWC", "TCHW", "CTHW"])
def test_the_sample_says_what_is_pixels_and_where_colour_is(layout, workers, wrap, store):
    """Contiguous, and with every axis of length 3."""

    def contiguous(sample):
        return sample | {name: sample[name].contiguous() for name in ("frames", "local")}

    options = {"crop": fs.CenterCrop(3, resize=3), "views": {"local": [fs.CenterCrop(3)] * 3}}
    dataset = clips(store, 3, layout=layout, transform=contiguous, **options)
    batch = first(wrap(dataset), 3, mean=MEAN, std=STD, num_workers=workers)
    plain = first(clips(store, 3, **options), 3)
    for name in ("frames", "local"):
        assert_close(batch[name].movedim(layout.index("C") - 4, -1), normalized(plain[name]))
    assert first(wrap(dataset), device="meta", mean=MEAN)["local"].dtype == torch.float32


def test_a_wrapper_that_loses_the_layout_is_refused_where_the_shape_does_not_tell(store):
    def anew(sample):
        return {"frames": sample["frames"].contiguous(), "still": sample["frames"][0]}

    crop, options = fs.CenterCrop((8, 3), resize=8), {"mean": MEAN, "std": STD}
    dataset = Hiding(clips(store, 4, crop=crop, layout="TCHW"), anew)
    with pytest.raises(fs.InputError, match="layout="):
        first(dataset, **options)
    told = partial(fs.collate, layout="TCHW", kinds={"still": "pixels"})
    batch = first(dataset, collate_fn=told, **options)
    expected = normalized(first(clips(store, 4, crop=crop))["frames"])
    assert_close(batch["frames"].movedim(2, -1), expected)
    assert_close(batch["still"].movedim(1, -1), expected[:, 0])


def test_three_frames_that_a_transform_permutes_keep_their_colours(store):
    dataset = clips(
        store, 3, layout="TCHW", transform=lambda s: s | {"frames": s["frames"].transpose(0, 1)}
    )
    frames = first(dataset, mean=MEAN, std=STD)["frames"]
    assert_close(frames.movedim(1, -1), normalized(first(clips(store, 3))["frames"]))


def test_pixels_are_found_in_lists_of_samples_and_in_stacked_datasets(store):
    expected, options = normalized(first(clips(store))["frames"]), {"mean": MEAN, "std": STD}
    assert_close(first(clips(store), collate_fn=list, **options)[1]["frames"], expected[1])
    stacked = first(StackDataset(a=clips(store), b=clips(store)), **options)
    assert_close(stacked["b"]["frames"], expected)


@pytest.mark.parametrize("layout", ["THWC", "CTHW"])
def test_the_formula_for_devices_gives_the_same_numbers(layout, store, monkeypatch):
    """Meta tensors have no values, so CPU tensors take their path here."""
    pixels, normalize = first(clips(store, layout=layout))["frames"], Normalizer(None, MEAN, STD)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    frames = normalize({"frames": pixels}, {"frames": (layout, 4)}, memory.COMMON)["frames"]
    axis = 1 + layout.index("C")
    assert_close(frames.movedim(axis, -1), normalized(pixels.movedim(axis, -1)))


@pytest.mark.parametrize("device", [None, "meta"])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda sample: {"frames": sample["frames"] / 255}, "'frames' is torch.float32"),
        (lambda sample: {"video": sample["frames"]}, "the batch has no such tensor"),
        (lambda sample: {"frames": sample["frames"][..., 0]}, "one axis of three channels"),
    ],
)
def test_pixels_that_cannot_be_normalized_are_refused(transform, message, device, store):
    with pytest.raises(fs.FrameStoreError, match=message):
        first(clips(store, transform=transform), mean=MEAN, device=device)


def test_every_camera_and_view_is_normalized_and_no_array(robot):
    options = {"mean": MEAN, "std": STD}
    steps = fs.StepDataset(robot, ["top", "wrist", "action"], offsets={"top": [-1, 0]})
    views = fs.ClipDataset(robot, 3, seed=0, views={"local": [fs.RandomCrop(16)] * 3})
    for dataset, names in [(steps, ["top", "wrist"]), (views, ["frames", "local"])]:
        batch, plain = first(dataset, 3, **options), first(dataset, 3)
        for name in names:
            assert_close(batch.pop(name), normalized(plain.pop(name)))
        cards.assert_same(batch, plain)
    with pytest.raises(fs.FrameStoreError, match="the dataset has none"):
        fs.Loader(fs.StepDataset(robot, ["action"]), **options)


class FakeCuda:
    """Four GPUs. Tensors stay on the CPU, and are marked with what was done to them.

    As in CUDA, each thread has its own device and stream, and a copy is only queued. Its bytes
    move when an event that was recorded after it, on its stream, is waited for.
    """

    def __init__(self, patch):
        self.thread, self.copies, self.contexts, self.pinned_blocks = (
            threading.local(),
            [],
            set(),
            0,
        )
        self._empty, cuda, tensor = torch.empty, torch.cuda, torch.Tensor
        patch.setattr(cuda, "is_available", lambda: True)
        patch.setattr(cuda, "is_initialized", lambda: True)
        patch.setattr(cuda, "device_count", lambda: 4)
        patch.setattr(cuda, "current_device", lambda: getattr(self.thread, "gpu", 0))
        patch.setattr(cuda, "set_device", self.set_device)
        patch.setattr(cuda, "Stream", FakeStream)
        patch.setattr(cuda, "Event", FakeEvent)
        patch.setattr(cuda, "set_stream", lambda stream: setattr(self.thread, "stream", stream))
        patch.setattr(cuda, "current_stream", lambda device: getattr(self.thread, "stream", None))
        patch.setattr(torch, "empty", self.empty)
        patch.setattr(tensor, "pin_memory", lambda self: marked(self, pinned=True))
        patch.setattr(tensor, "to", lambda *arguments, **o: self.copy(*arguments, **o))
        patch.setattr(tensor, "record_stream", lambda self, user: setattr(self, "user", user))

    def set_device(self, gpu):
        self.thread.gpu = gpu
        self.contexts.add(gpu)

    def empty(self, *shape, pin_memory=False, **options):
        self.pinned_blocks += pin_memory
        return self._empty(*shape, **options)

    def copy(self, source, device, non_blocking):
        assert source.pinned and non_blocking and self.thread.stream.device == device
        target = marked(source, gpu=device.index).zero_()
        self.copies.append((source.dtype, source.ndim))
        self.thread.stream.queued.append((weakref.ref(source), target))
        return target


class FakeStream:
    def __init__(self, gpu):
        self.device, self.queued = torch.device("cuda", gpu), []


class FakeEvent:
    def __init__(self, blocking):
        self.before = []

    def record(self, stream):
        self.before, stream.queued = stream.queued, []

    def synchronize(self):
        for source, target in self.before:
            target.copy_(source())  # This fails for a source that was let go, to be used again.


def marked(tensor, **marks):
    """A copy with the same strides, as torch pins. An expanded tensor fails there too."""
    clone = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)
    vars(clone).update(marks)
    return clone


@pytest.fixture
def cuda(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the real one is tested below")
    threads = torch.get_num_threads()
    yield FakeCuda(monkeypatch)
    assert torch.get_num_threads() == threads
    torch.set_num_threads(threads)  # For threads that start later.
    devices._side_stream.cache_clear()


@pytest.mark.parametrize("workers", [0, 1])
def test_pin_memory_changes_no_batch(workers, store, cuda):
    batches = list(fs.Loader(clips(store), 4, pin_memory=True, num_workers=workers))
    assert all(tensor.pinned for batch in batches for tensor in batch.values())
    # Threads decode straight into pinned memory. A worker cannot, since it must not use CUDA.
    assert cuda.pinned_blocks == (0 if workers else len(batches))
    cards.assert_same(batches, list(fs.Loader(clips(store), 4)))


@pytest.mark.parametrize("kind", [Feature, OrderedDict])
def test_pin_memory_pins_every_tensor_in_any_mapping(kind, robot, cuda):
    steps = fs.StepDataset(robot, ["top", "action"], offsets={"action": range(3)})
    batch = first(steps, collate_fn=lambda samples: kind(fs.collate(samples)), pin_memory=True)
    assert type(batch) is kind and all(tensor.pinned for tensor in batch.values())


def test_a_batch_with_a_pin_memory_method_pins_itself(store, cuda):
    class Custom:
        def __init__(self, samples):
            pass

        def pin_memory(self):
            return "pinned"

    assert first(clips(store), collate_fn=Custom, pin_memory=True) == "pinned"


@pytest.mark.parametrize(("device", "gpu"), [("cuda", 2), ("cuda:3", 3)])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_is_handed_over_only_when_its_copy_is_done(workers, device, gpu, store, cuda):
    loader = fs.Loader(clips(store), 2, device=device, num_workers=workers)
    torch.cuda.set_device(2)
    for batch, expected in zip(loader, fs.Loader(clips(store), 2), strict=True):
        cards.assert_same(batch, expected)
        user = torch.cuda.current_stream(gpu)
        assert {(tensor.gpu, tensor.user) for tensor in batch.values()} == {(gpu, user)}
        torch.cuda.set_stream(FakeStream(gpu))  # The next batch is recorded on this one.
    assert cuda.contexts == {2, gpu}


def test_a_gpu_that_is_named_leaves_the_first_one_alone(store, cuda):
    assert first(clips(store), device="cuda:3")["frames"].gpu == 3 and cuda.contexts == {3}


def test_pixels_travel_as_uint8_one_batch_ahead(store, cuda):
    loader = fs.Loader(clips(store), 2, device="cuda", dtype=torch.float32)
    batches = iter(loader)
    assert next(batches)["frames"].dtype == torch.float32
    cards.wait_for(lambda: cuda.copies.count((torch.uint8, 5)) == 2)
    batches.close()
    assert [dtype for dtype, ndim in cuda.copies if ndim == 5] == [torch.uint8] * 2
    assert loader.state_dict()["batches"] == 1


def test_an_error_on_the_way_to_the_device_comes_in_its_turn_and_leaves_no_thread(store, cuda):
    dataset = clips(store, transform=lambda sample: 1 / 0 if sample["index"] == 4 else sample)
    before, batches = set(threading.enumerate()), []
    with pytest.raises(ZeroDivisionError):
        batches += fs.Loader(dataset, 2, device="cuda")
    assert len(batches) == 2 and not set(threading.enumerate()) - before


def with_gpu(sample):
    return sample | {"gpu": torch.cuda.current_device()}


def test_a_transform_sees_the_callers_gpu(store, cuda):
    torch.cuda.set_device(3)
    assert first(clips(store, transform=with_gpu), threads=1)["gpu"].tolist() == [3, 3]


@needs_a_gpu
@pytest.mark.parametrize("workers", [0, 2])
def test_on_a_gpu_pin_memory_pins_every_field(workers, store):
    batch = first(clips(store), 4, pin_memory=True, num_workers=workers)
    assert all(tensor.is_pinned() for tensor in batch.values())


@needs_a_gpu
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dtype", [None, torch.float32, torch.bfloat16])
def test_on_a_gpu_batches_stay_whole_while_the_callers_stream_lags(dtype, workers, store):
    dataset = fs.ClipDataset(store, 8, clips_per_video=40, seed=0, layout="TCHW")
    options = {"dtype": dtype, "mean": MEAN, "std": STD} if dtype else {}
    found, square = [], torch.ones(4096, 4096, device="cuda")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for batch in fs.Loader(dataset, 4, device="cuda", num_workers=workers, **options):
            assert all(tensor.is_cuda for tensor in batch.values())
            torch.mm(square, square)  # So the copy below runs after the batch is let go.
            found.append(batch["frames"].clone())
    stream.synchronize()
    dataset.set_epoch(0)
    for frames, batch in zip(found, fs.Loader(dataset, 4, **options), strict=True):
        torch.testing.assert_close(frames.cpu(), batch["frames"])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_on_a_second_gpu_transforms_and_batches_follow_the_caller(store):
    with torch.cuda.device(1):
        batch = first(clips(store, transform=with_gpu), device="cuda")
    assert batch["gpu"].tolist() == [1, 1] and batch["frames"].device.index == 1
