"""Stripes, clips and whole videos."""

from dataclasses import replace

import numpy as np
import torch

from framestore import checks, text, ticks
from framestore.checks import Ints
from framestore.errors import OptionError
from framestore.sampling import draws
from framestore.sampling.clips import Clips, Wholes
from framestore.sampling.draws import Hashes
from framestore.sampling.plan import Plan
from framestore.sampling.stripes import Stripes
from framestore.store.framestore import FrameStore
from framestore.training import context, ranks
from framestore.training.base import CropOption, FrameDataset, Transform
from framestore.training.continuity import Continuity


class StripeDataset(FrameDataset):
    """All videos as one stream, cut so that row r of each batch continues row r of the last.

    A sample's frames are uint8 (clip_len, H, W, 3), or (H, W, 3) where `clip_len` is None.
    """

    def __init__(
        self,
        store: FrameStore,
        batch_size: int,
        clip_len: int | None = None,
        *,
        overlap: int = 0,
        stride: int = 1,
        tail: str = "wrap",
        shuffle: bool = False,
        seed: int = 0,
        world_size: int | None = None,
        crop: CropOption = None,
        layout: str = "THWC",
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform, time_axis=clip_len is not None)
        self.batch_size, self._seed = checks.whole("batch_size", batch_size), checks.seed(seed)
        given = world_size is not None
        self.world_size = checks.whole("world_size", world_size) if given else ranks.current()[1]
        self._stripes = Stripes(
            store.selection.frames,
            self.batch_size * self.world_size,
            1 if clip_len is None else checks.whole("clip_len", clip_len),
            overlap,
            stride,
            tail,
            self._seed if shuffle else None,
        )
        self._continuity = Continuity(self.batch_size, self.world_size, given)
        if tail == "shrink" and self.world_size > 1:
            raise OptionError(
                f'tail="shrink" with world_size={self.world_size} could leave a rank with no rows. '
                'Use tail="pad" or "wrap", and the mask.'
            )
        if self._reader.crop is None:
            require_one_size(store, "Stripes need")
        elif self._reader.crop.views > 1:
            raise OptionError("ThreeCrop would break the rows of stripes. Use CenterCrop.")

    def __len__(self) -> int:
        return len(self._stripes)

    def _options(self) -> object:
        s = self._stripes
        return s.rows, s.clip_len, s.hop, s.stride, s.tail, s.seed, self._seed

    def _plan(self, indices: Ints, epoch: int) -> tuple[Plan, Hashes]:
        plan, crop = self._stripes.plan(indices, epoch), self._reader.crop
        if crop and crop.random:  # Once a video an epoch, so that motion stays continuous.
            return plan, draws.mix(self._seed, epoch, draws.CROP, plan.video)
        return plan, np.zeros(plan.video.shape, np.uint64)

    def _length_range(self) -> tuple[int, int]:
        longest = self._stripes.clip_len
        return 1 if self._stripes.tail == "shrink" else longest, longest

    def _check_batch(self, indices: list[int]) -> None:
        self._continuity.check_rows(indices)
        if not context.current.get().in_loader:  # Whose threads run in any order.
            crop = self._reader.crop
            varies = self._stripes.seed is not None or (crop and crop.random)
            self._continuity.check_order(indices, self._reading_epoch() if varies else 0)


def require_one_size(store: FrameStore, who_needs: str) -> None:
    sizes = store.selection.sizes()
    if len(sizes) > 1:
        (height, width), side = next(iter(sizes)), min(min(size) for size in sizes)
        found = text.tally({f"{w}×{h}": n for (h, w), n in sizes.items()})
        raise OptionError(
            f"{who_needs} frames of one size, but this store has {found}.\n"
            f"Pass crop={side}, or build with --size {width}x{height}."
        )


class PerVideoDataset(FrameDataset):
    """A Dataset whose samples each lie within one video."""

    _picker: Clips | Wholes

    def _positions(self, stride: int, fps: float | None, seed: int | None) -> Ints:
        """Take the options that clips and videos share, and count each video's frames or ticks."""
        self._fps = None if fps is None else checks.rate("fps", fps)
        self._seed = None if seed is None else checks.seed(seed)
        self._views = self._reader.crop.views if self._reader.crop else 1
        if self._fps is None:
            return self.store.selection.frames
        if stride != 1:
            raise OptionError(f"stride={stride} and fps={fps} both set the spacing. Leave one out.")
        return ticks.count(self.store.selection.durations(), self._fps).clip(1)

    def _use(self, picker: Clips | Wholes) -> None:
        self._picker = picker
        if self._seed is None and self._views > 1 and picker.random:
            self._views_seed = int(_entropy(1)[0])

    def _seeds(self, count: int) -> int | Ints:
        loader = context.current.get()
        if self._seed is not None:
            return self._seed
        if self._views > 1:  # A clip's views may be read by three workers, which must agree on it.
            return self._views_seed if loader.epoch_seed is None else loader.epoch_seed
        if loader.next_seed is None:
            return _entropy(count)
        return np.array([loader.next_seed() for _ in range(count)])

    def __len__(self) -> int:
        return len(self._picker) * self._views

    def _options(self) -> object:
        plain = {k: v for k, v in vars(self._picker).items() if not k.startswith("_")}
        return plain, self._fps, self._seed

    def _length_range(self) -> tuple[int, int]:
        return self._picker.length_range()

    def _shapes(self, indices: Ints) -> tuple[Ints, Ints]:
        """The length (B,) and the frame size (B, 2) of these samples, in any epoch."""
        clips = indices // self._views
        return self._picker.lengths(clips), self._reader.sizes(self._picker.videos(clips))

    def _plan(self, indices: Ints, epoch: int) -> tuple[Plan, Hashes]:
        clips, crop = indices // self._views, self._reader.crop
        hashes: Hashes = np.zeros(len(clips), np.uint64)
        if self._picker.random or (crop and crop.random):
            hashes = draws.mix(self._seeds(len(clips)), epoch, clips)
        plan = self._picker.plan(clips, hashes)
        if self._fps is not None:
            plan = replace(plan, frame=self._on_screen(plan, self._fps))
        return plan, hashes[:, None].repeat(plan.frame.shape[1], 1)

    def _on_screen(self, plan: Plan, fps: float) -> Ints:
        shown = [
            ticks.on_screen(self.store[video].times, row.clip(0), fps)
            for video, row in zip(plan.video[:, 0].tolist(), plan.frame)
        ]
        return np.where(plan.frame < 0, -1, shown)


def _entropy(count: int) -> Ints:
    drawn: Ints = torch.randint(2**62, (count,), device="cpu").numpy()
    return drawn


class ClipDataset(PerVideoDataset):
    """Clips of uint8 (clip_len, H, W, 3), video by video. A clip never crosses videos."""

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
        layout: str = "THWC",
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform)
        if fps is not None and sampling in ("segments", "spread"):
            raise OptionError(
                f'fps={fps} has no meaning with sampling="{sampling}", which spans the whole '
                "video. Leave it out, or choose another sampling."
            )
        lengths = self._positions(stride, fps, seed)
        self._use(Clips(lengths, clip_len, stride, sampling, clips_per_video, hop, tail))


class VideoDataset(PerVideoDataset):
    """Whole videos, as uint8 (T, H, W, 3). `max_len` takes a random window of a longer one."""

    def __init__(
        self,
        store: FrameStore,
        *,
        stride: int = 1,
        fps: float | None = None,
        max_len: int | None = None,
        seed: int | None = None,
        crop: CropOption = None,
        layout: str = "THWC",
        transform: Transform | None = None,
    ) -> None:
        super().__init__(store, crop, layout, transform)
        self._use(Wholes(self._positions(stride, fps, seed), stride, max_len))
