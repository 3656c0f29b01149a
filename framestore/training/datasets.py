"""Stripes, clips, whole videos and steps."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch

from framestore.common import checks, text
from framestore.common.shapes import Ints
from framestore.errors import OptionError, warn_at_caller
from framestore.sampling import draws
from framestore.sampling.clips import Clips, WholeVideos
from framestore.sampling.crops import Crop
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan
from framestore.sampling.steps import Steps
from framestore.sampling.stripes import Stripes
from framestore.store import field_names, timing
from framestore.store.audio import Audio
from framestore.store.field_names import FieldsOption
from framestore.store.fields import of_step
from framestore.store.framestore import FrameStore
from framestore.training import ranks
from framestore.training.continuity import Continuity
from framestore.training.epoch import BatchContext
from framestore.training.frame_dataset import (
    Columns,
    CropOption,
    FrameDataset,
    OneCrop,
    Transform,
)


class StripeDataset(FrameDataset):
    """All videos as one stream, cut so that row r of each batch continues row r of the last.

    A sample's `frames` are uint8 (clip_len, H, W, 3). `reset` marks where a video or a row begins,
    and `video_id` and `label` have a value for each frame. `__getitem__` lists the fields. A
    loader that would break the rows is refused.

    Args:
        store: A FrameStore or a selection. Videos of different frame sizes need a `crop`.
        batch_size: The rows of each rank. Give the loader the same.
        clip_len: The frames of a sample. With None it is one frame, and no field has a time axis.
        overlap: How many frames a sample shares with the one before it in its row.
        stride: Keep frames 0, stride, 2 × stride... of each video.
        fps: Instead, keep the frame on screen every 1 / fps seconds.
        tail: What fills the ragged end, where `mask` is False: the stream's start ("wrap"), its
            last frame ("repeat"), zeros ("pad"), or nothing ("shrink"). "drop" cuts it off.
        shuffle: Give each epoch its own order of whole videos.
        seed: Decides, with the epoch, that order and a random crop's one window for each video.
        world_size: The ranks that train. By default torch.distributed's, else $WORLD_SIZE, else 1.
        crop: A number or (height, width) for the centre, or a crop such as `RandomResizedCrop`.
            It serves all cameras with one draw. A dict of them, by the sample's names, gives each
            its own, and leaves the others whole.
        layout: "THWC", "TCHW" or "CTHW". It is a view, with no copy.
        fields: Names of what else a sample carries, or a dict that renames them, as in
            `{"caption": "meta.label"}`. `__getitem__` lists them.
        transform: Takes a sample and returns a sample. A torchvision pipeline gets its pixels,
            through `Augment`.

    Example:
        >>> stripes = fs.StripeDataset(fs.FrameStore("videos.store"), 2, clip_len=3, crop=224)
        >>> [batch["frame"][0].tolist() for batch in fs.Loader(stripes)][:2]
        [[0, 1, 2], [3, 4, 5]]
    """

    continuity: Continuity

    def __init__(
        self,
        store: FrameStore,
        batch_size: int,
        clip_len: int | None = None,
        *,
        overlap: int = 0,
        stride: int = 1,
        fps: float | None = None,
        tail: str = "wrap",
        shuffle: bool = False,
        seed: int = 0,
        world_size: int | None = None,
        crop: CropOption = None,
        layout: str = "THWC",
        fields: FieldsOption = (),
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform)
        self._time_axis = clip_len is not None
        self._use_frames(fields, audio=None)
        self.batch_size, self._seed = checks.integer("batch_size", batch_size), checks.seed(seed)
        self.shuffle, given = bool(shuffle), world_size is not None
        self.world_size = checks.integer("world_size", world_size) if given else ranks.current()[1]
        self._fps = _checked_fps(fps, stride)
        self._stripes = Stripes(
            timing.lengths(store.selection, self._fps),
            self.batch_size * self.world_size,
            1 if clip_len is None else checks.integer("clip_len", clip_len),
            overlap,
            stride,
            tail,
            self._seed if shuffle else None,
        )
        varies = self.shuffle or self._random_crop
        self.continuity = Continuity(self.batch_size, self.world_size, given=given, varies=varies)
        if tail == "shrink" and self.world_size > 1:
            raise OptionError(
                f'tail="shrink" with world_size={self.world_size} could leave a rank with no rows. '
                'Use tail="pad" or "wrap", and the mask.'
            )
        self.require_one_size("Stripes need")
        if self._samples_a_clip > 1:
            raise OptionError("ThreeCrop would break the rows of stripes. Use CenterCrop.")

    def __len__(self) -> int:
        return len(self._stripes)

    def _options(self) -> object:
        s, fps = self._stripes, self._fps
        options = s.rows, s.clip_len, s.hop, s.stride, s.tail, s.seed, self._seed
        return options if fps is None else (*options, fps)

    def plan_batch(self, indices: Ints, context: BatchContext) -> Plan:
        plan = self._stripes.plan(indices, context.epoch)._replace(fps=self._fps)
        if not self._time_axis:
            assert plan.reset is not None
            plan = plan._replace(
                video=plan.video[:, 0],
                frame=plan.frame[:, 0],
                mask=plan.mask[:, 0],
                reset=plan.reset[:, 0],
            )
        if self._random_crop:  # Once a video an epoch, so that motion stays continuous.
            return plan._replace(draws=draws.mix(self._seed, context.epoch, draws.CROP, plan.video))
        return plan

    def length_range(self) -> tuple[int, int]:
        longest = self._stripes.clip_len
        return 1 if self._stripes.tail == "shrink" else longest, longest


class PerVideoDataset(FrameDataset):
    """A Dataset whose samples each lie within one video."""

    _fps: float | None = None

    def _use_picker(self, picker: Clips | WholeVideos | Steps, seed: int | None) -> None:
        """`picker` numbers the samples and chooses their frames. The fields must be chosen."""
        self._picker, self._seed = picker, None if seed is None else checks.seed(seed)
        self._is_random = picker.random or self._random_crop
        self.repeats_draws = self._is_random and (seed is not None or self._samples_a_clip > 1)
        if self.repeats_draws and seed is None:
            self._three_crop_seed = int(_entropy(1)[0])

    def _seeds(self, count: int, context: BatchContext) -> int | Ints:
        if self._seed is not None:
            return self._seed
        if self._samples_a_clip > 1:  # Three workers may read one clip's crops, and must agree.
            return self._three_crop_seed if context.base_seed is None else context.base_seed
        if context.sample_seeds is None:
            return _entropy(count)
        return np.fromiter(context.sample_seeds, np.int64, count)

    def __len__(self) -> int:
        return len(self._picker) * self._samples_a_clip

    def _options(self) -> object:
        return self._picker.options(), self._fps, self._seed

    def length_range(self) -> tuple[int, int]:
        return self._picker.length_range()

    def sample_shapes(self, indices: Ints) -> tuple[Ints, list[Ints]]:
        """The length (B,) of these samples in any epoch, and the size (B, 2) of each crop."""
        clips = indices // self._samples_a_clip
        videos = self._picker.videos(clips)
        first_crops = dict(reversed(self._pixels))  # Those of a list have one size.
        names = dict.fromkeys(name for name, _ in self._pixels)
        sizes = [first_crops[name].sizes(self.store.selection, videos) for name in names]
        return self._picker.lengths(clips), sizes

    def plan_batch(self, indices: Ints, context: BatchContext) -> Plan:
        clips = indices // self._samples_a_clip
        hashes: Hashes = np.zeros(len(clips), np.uint64)
        if self._is_random:
            hashes = draws.mix(self._seeds(len(clips), context), context.epoch, clips)
        if self.repeats_draws and context.repeats:
            repeats = np.fromiter(context.repeats, np.int64, len(clips))
            hashes = np.where(repeats > 0, draws.mix(hashes, draws.REPEAT, repeats), hashes)
        plan = self._picker.plan(clips, hashes)
        hashes = hashes if plan.video.ndim == 1 else hashes[:, None]
        return plan._replace(indices=indices, draws=hashes, fps=self._fps)


def _checked_fps(fps: float | None, stride: int) -> float | None:
    if fps is None:
        return None
    fps = checks.rate("fps", fps)
    if stride != 1:
        raise OptionError(f"stride={stride} and fps={fps:g} both set the spacing. Leave one out.")
    return fps


def _entropy(count: int) -> Ints:
    drawn: Ints = torch.randint(2**62, (count,), device="cpu").numpy()
    return drawn


class ClipDataset(PerVideoDataset):
    """Clips of a fixed length, numbered video by video. A clip never crosses videos.

    A sample's `frames` are uint8 (clip_len, H, W, 3). `__getitem__` lists the other fields.

    Args:
        store: A FrameStore or a selection.
        clip_len: The frames of a clip.
        stride: Take every stride-th frame.
        fps: Instead, take the frame on screen every 1 / fps seconds. `hop` then counts those ticks.
        sampling: Where the clips lie. An argument that has no meaning with it is refused.

            - "random": `clips_per_video` random starts.
            - "uniform": that many evenly spaced starts, from the first possible to the last. One
              alone is the centre.
            - "sliding": one every `hop` frames, until the video is covered.
            - "segments": a random frame from each of `clip_len` equal parts. No `stride` or `fps`.
            - "spread": the middle frame of each part. Nor `clips_per_video`.
        clips_per_video: How many samples each video gives.
        hop: For "sliding". By default `clip_len * stride`.
        tail: For a clip that runs past its video. Four frames at stride 2 from a video of five are
            0 2 4 4 ("repeat"), 0 2 4 0 ("wrap"), 0 2 4 and padding ("pad"), 0 2 4 ("shrink"), or
            no clip ("drop"). `mask` is False on the filler. With "segments" and "spread", "repeat"
            repeats a short video's frames evenly, unmasked.
        seed: With one, a sample is a pure function of (seed, epoch, index), but an index that
            comes again in a Loader's pass is drawn anew. With none it draws from torch's
            generator, and is new each time. The exception is random clips under `ThreeCrop`,
            whose views must agree: outside a `Loader` only `set_epoch` changes them.
        crop: A number or (height, width) for the centre, or a crop such as `RandomResizedCrop`.
            It serves all cameras with one draw. A dict of them, by the sample's names, gives each
            its own, and leaves the others whole.
        views: More crops of the same frames, by name, each with its own draw. The frames are
            decoded once. A list of crops of one size gives a first axis.
        layout: "THWC", "TCHW" or "CTHW". It is a view, with no copy.
        fields: Names of what else a sample carries, or a dict that renames them, as in
            `{"caption": "meta.label"}`. `__getitem__` lists them.
        transform: Takes a sample and returns a sample. A torchvision pipeline gets its pixels,
            through `Augment`.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> clip = fs.ClipDataset(store, 4, stride=2, sampling="sliding", crop=224)[1]
        >>> clip["frames"].shape, clip["frame"].tolist()
        (torch.Size([4, 224, 224, 3]), [8, 10, 12, 14])
    """

    def __init__(
        self,
        store: FrameStore,
        clip_len: int,
        *,
        stride: int = 1,
        fps: float | None = None,
        sampling: str = "random",
        clips_per_video: int = 1,
        hop: int | None = None,
        tail: str = "repeat",
        seed: int | None = None,
        crop: CropOption = None,
        views: Mapping[str, OneCrop | list[Crop]] | None = None,
        layout: str = "THWC",
        fields: FieldsOption = (),
        transform: Transform | None = None,
    ) -> None:
        whole = sampling in ("segments", "spread")
        super().__init__(store, crop, layout, transform)
        if fps is not None and whole:
            raise OptionError(
                f'fps={fps} has no meaning with sampling="{sampling}", which spans the whole '
                "video. Leave it out, or choose another sampling."
            )
        self._fps = _checked_fps(fps, stride)
        audio = Audio(stride, self._fps, whole)
        self._use_frames(fields, audio, views)
        lengths = timing.lengths(store.selection, self._fps)
        self._clips = Clips(lengths, clip_len, stride, sampling, clips_per_video, hop, tail)
        self._use_picker(self._clips, seed)

    def fetch_batch(self, plan: Plan) -> Columns:
        # A batch may be planned several times, but it is fetched once.
        hint = self._clips.hint(plan.indices // self._samples_a_clip)
        return super().fetch_batch(plan._replace(sequential=hint))


class VideoDataset(PerVideoDataset):
    """Each video whole, as one sample.

    A sample's `frames` are uint8 (T, H, W, 3), where T is the video's own. `__getitem__` lists the
    other fields. `BucketSampler` batches videos of similar length.

    Args:
        store: A FrameStore or a selection.
        stride: Take every stride-th frame.
        fps: Instead, take the frame on screen every 1 / fps seconds.
        max_len: Of a longer video, take this many frames, counted after `stride` or `fps`.
        lengths: Instead, each video gives the longest of these that it can fill. Those that fill
            none are left out, with a warning.
        sampling: Which frames a longer video gives: a "random" window, the "start", or the middle
            frame of each of so many equal parts ("spread"), with `fps` of its duration.
        seed: With one, a sample is a pure function of (seed, epoch, index), but an index that
            comes again in a Loader's pass is drawn anew. With none it draws from torch's generator.
        crop: A number or (height, width) for the centre, or a crop such as `RandomResizedCrop`.
            It serves all cameras with one draw. A dict of them, by the sample's names, gives each
            its own, and leaves the others whole.
        views: More crops of the same frames, by name, each with its own draw. The frames are
            decoded once. A list of crops of one size gives a first axis.
        layout: "THWC", "TCHW" or "CTHW". It is a view, with no copy.
        fields: Names of what else a sample carries, or a dict that renames them, as in
            `{"caption": "meta.label"}`. `__getitem__` lists them.
        transform: Takes a sample and returns a sample. A torchvision pipeline gets its pixels,
            through `Augment`.

    Example:
        >>> videos = fs.VideoDataset(fs.FrameStore("videos.store"), stride=2, crop=224)
        >>> videos[0]["frames"].shape
        torch.Size([21, 224, 224, 3])
    """

    def __init__(
        self,
        store: FrameStore,
        *,
        stride: int = 1,
        fps: float | None = None,
        max_len: int | None = None,
        lengths: Iterable[int] | None = None,
        sampling: str = "random",
        seed: int | None = None,
        crop: CropOption = None,
        views: Mapping[str, OneCrop | list[Crop]] | None = None,
        layout: str = "THWC",
        fields: FieldsOption = (),
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform)
        self._fps = _checked_fps(fps, stride)
        audio = Audio(stride, self._fps, whole=sampling == "spread")
        self._use_frames(fields, audio, views)
        available = timing.lengths(store.selection, self._fps)
        picker = WholeVideos(available, stride, max_len, lengths, sampling)
        self._use_picker(picker, seed)
        self._videos, self._durations = picker, None
        if sampling == "spread" and self._fps:
            self._durations = store.selection.durations()
        if picker.choices and len(picker.left_out):
            keys = text.some((repr(store.selection.key(int(n))) for n in picker.left_out), 3)
            warn_at_caller(
                f"Left out {len(picker.left_out):,} of {text.count(len(store), 'video')} that "
                f"cannot fill {picker.choices[0]:,} frames: {keys}. A shorter length takes them."
            )

    def plan_batch(self, indices: Ints, context: BatchContext) -> Plan:
        plan = super().plan_batch(indices, context)
        if self._durations is None or self._fps is None:
            return plan
        # Some of a video's ticks would be unevenly spaced. So a longer video gets a rate of its
        # own, whose odd ticks are the middles of equal parts.
        is_longer = self._videos.available(indices // self._samples_a_clip) > plan.length
        odd = 2 * np.arange(plan.mask.shape[1]) + 1
        rates = np.where(is_longer, 2 * plan.length / self._durations[plan.first_video], self._fps)
        frame = np.where(is_longer[:, None] & plan.mask, odd, plan.frame)
        return plan._replace(frame=frame, fps=rates[:, None])


class StepDataset(PerVideoDataset):
    """A sample for every frame: cameras and arrays at one instant, or at offsets from it.

    Steps are numbered video by video. A sample holds what `fields` names, and the scalars
    `video_id`, `label`, `index`, `frame` and `time`. A camera is uint8 (H, W, 3), under its own
    name; an array is one row; and text is a `str`. All samples have one shape, so torch's default
    collate batches them too.

    Args:
        store: A FrameStore or a selection.
        fields: Names of what a sample holds, or a dict that renames them. By default every camera
            and array, but for an array that has a scalar's name. There is no "audio".
        offsets: Gives some of them a time axis, as in `{"top": [-3, 0], "action": range(50)}`:
            those rows, counted in stored frames from the sample's own. `NAME_mask`, bool (T,), is
            False where a row lies outside the video or segment. Text is then a list.
        stride: Take a sample at every stride-th frame. It does not scale the offsets.
        tail: For a row outside: "repeat" the nearest, "pad" with zeros, or "drop" the sample.
        seed: With one, a random crop is a pure function of (seed, epoch, index), but an index
            that comes again in a Loader's pass is drawn anew. With none it draws from torch's
            generator.
        crop: A number or (height, width) for the centre, or a crop such as `RandomResizedCrop`.
            It serves all cameras with one draw. A dict of them, by the sample's names, gives each
            its own, and leaves the others whole.
        layout: "THWC", "TCHW" or "CTHW", less the T where there is no time axis.
        transform: Takes a sample and returns a sample. A torchvision pipeline gets its pixels,
            through `Augment`.

    Example:
        >>> store = fs.FrameStore("videos.store")
        >>> steps = fs.StepDataset(store, offsets={"frames": [-3, 0]}, crop=64)
        >>> steps[1]["frames"].shape, steps[1]["frames_mask"].tolist()
        (torch.Size([2, 64, 64, 3]), [False, True])
    """

    is_step = True

    def __init__(
        self,
        store: FrameStore,
        fields: FieldsOption | None = None,
        *,
        offsets: Mapping[str, Iterable[int]] | None = None,
        stride: int = 1,
        tail: str = "repeat",
        seed: int | None = None,
        crop: CropOption = None,
        layout: str = "THWC",
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform)
        selection = store.selection
        steps, scalars = Steps(selection.frames, offsets, stride, tail), of_step(selection)
        if fields is None:
            fields = field_names.cameras_and_arrays(selection, scalars)
        chosen = field_names.resolve(selection, fields, scalars, self._crops)
        chosen = field_names.offset_fields(chosen, steps.offsets, pads=tail == "pad")
        self._use_fields(chosen | scalars, chosen)
        if self._samples_a_clip > 1:
            raise OptionError("ThreeCrop makes three samples of a clip. For steps, use CenterCrop.")
        self.require_one_size("Steps need")
        self._use_picker(steps, seed)
