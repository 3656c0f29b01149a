"""Fine-tune VideoMAE on a store's classes. Run it again to resume, or under torchrun for DDP."""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torchvision import tv_tensors
from torchvision.transforms import v2
from transformers import VideoMAEForVideoClassification, get_cosine_schedule_with_warmup

import framestore as fs

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
RANK = int(os.environ.get("RANK", 0))
DEVICE = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
AUTOCAST = torch.autocast("cuda", torch.bfloat16, enabled=DEVICE != "cpu")


def loader_of(clips: fs.ClipDataset, args: argparse.Namespace, **order: Any) -> fs.Loader:
    options = {"num_workers": args.workers, "device": DEVICE, "mean": MEAN, "std": STD}
    return fs.Loader(clips, args.batch_size, **options, **order)


def train(model: Any, videos: fs.FrameStore, args: argparse.Namespace) -> None:
    bilinear = v2.InterpolationMode.BILINEAR
    clips = fs.ClipDataset(
        videos,
        model.config.num_frames,
        fps=args.fps,
        crop=fs.RandomResizedCrop(model.config.image_size, flip=not args.no_flip),
        layout="TCHW",
        transform=v2.Compose(
            [v2.RandAugment(4, 7, interpolation=bilinear), v2.RandomErasing(0.25)]
        ),
    )
    loader = loader_of(clips, args, shuffle=True, drop_last=True)
    mixup = v2.MixUp(alpha=0.8, num_classes=len(videos.classes))
    optimizer = torch.optim.AdamW(model.parameters(), args.lr, weight_decay=0.05)
    if not (steps := args.epochs * len(loader)):
        raise SystemExit("The videos do not fill a batch on each rank. Lower --batch-size.")
    schedule = get_cosine_schedule_with_warmup(optimizer, steps // 10, steps)

    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": loader}
    checkpoint = args.out / "checkpoint.pt"
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, "cpu").items():
            parts[name].load_state_dict(state)
        print(f"resuming after step {schedule.last_epoch}")
    step = schedule.last_epoch
    network = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    network.train()
    for epoch in range(step // len(loader), args.epochs):
        torch.manual_seed(epoch)  # The Loader draws the pass's seed, alike on all ranks.
        loader.set_epoch(epoch)
        for batch in loader:
            torch.manual_seed(step << 16 | RANK)  # So that MixUp and dropout resume too.
            frames, targets = mixup(tv_tensors.Video(batch["frames"]), batch["label"])
            with AUTOCAST:
                logits = network(pixel_values=frames.as_subclass(torch.Tensor)).logits
                loss = torch.nn.functional.cross_entropy(logits, targets, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            step += 1
            if RANK == 0 and step % 10 == 0:
                print(f"step {step} of {steps}: loss {loss.item():.3f}")
            if RANK == 0 and step % args.save_every == 0:
                new = checkpoint.with_suffix(".new")
                torch.save({name: part.state_dict() for name, part in parts.items()}, new)
                new.replace(checkpoint)


@torch.no_grad()
def accuracy(model: Any, videos: fs.FrameStore, args: argparse.Namespace) -> float:
    """Of each video's mean prediction over several clips, with three crops of each."""
    size = model.config.image_size
    views = fs.ClipDataset(
        videos,
        model.config.num_frames,
        fps=args.fps,
        sampling="uniform",
        clips_per_video=args.test_clips,
        crop=fs.ThreeCrop(size, resize=size),
        layout="TCHW",
    )
    scores = torch.zeros(len(videos), len(videos.classes), device=DEVICE)
    model.eval()
    for batch in loader_of(views, args, sampler=fs.EpochSampler(views, pad=False)):
        with AUTOCAST:
            logits = model(pixel_values=batch["frames"]).logits
        scores.index_add_(0, batch["index"] // (3 * args.test_clips), logits.float().softmax(1))
    if dist.is_initialized():
        dist.all_reduce(scores)
    labels = torch.tensor([video.label for video in videos], device=DEVICE)
    return (scores.argmax(1) == labels).float().mean().item()


def train_and_test(store: fs.FrameStore, test_split: str | None) -> list[fs.FrameStore]:
    """The labelled videos of the store's splits or, if it has none, of a random one."""
    if test_split:
        parts = [store.select(split=name) for name in ("train", test_split)]
    elif any(video.split for video in store):
        raise SystemExit("The store has splits. Say which to test on, as in --test-split val.")
    else:
        parts = store.random_split([0.8, 0.2], seed=0)
    parts = [part[[video.label is not None for video in part]] for part in parts]
    if not all(map(len, parts)):
        raise SystemExit("The training videos or the test videos have no labels.")
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("model", help="a name such as MCG-NJU/videomae-base, or a folder")
    parser.add_argument("--out", type=Path, default=Path("classifier"))
    parser.add_argument("--test-split", help="test on this split, and train on `train`")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=8, help="of each rank")
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--fps", type=float, default=7.5)
    parser.add_argument("--no-flip", action="store_true", help="if left and right matter")
    parser.add_argument("--test-clips", type=int, default=5)
    parser.add_argument("--workers", type=int, default=4, help="of each rank")
    parser.add_argument("--save-every", type=int, default=500, help="steps")
    args = parser.parse_args()
    if DEVICE != "cpu":
        torch.cuda.set_device(DEVICE)
    if "RANK" in os.environ:
        dist.init_process_group("gloo" if DEVICE == "cpu" else "nccl")

    store = fs.FrameStore(args.store)
    training, test = train_and_test(store, args.test_split)
    torch.manual_seed(0)
    model = VideoMAEForVideoClassification.from_pretrained(
        args.model,
        id2label=dict(enumerate(store.classes)),
        label2id={name: number for number, name in enumerate(store.classes)},
        ignore_mismatched_sizes=True,
        use_mean_pooling=True,  # Without it, the head would see one patch: there is no CLS token.
        dtype=torch.float32,
    ).to(DEVICE)
    args.out.mkdir(parents=True, exist_ok=True)
    train(model, training, args)
    found = accuracy(model, test, args)
    if RANK == 0:
        model.save_pretrained(args.out)
        print(f"accuracy on {len(test)} videos: {found:.1%}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
