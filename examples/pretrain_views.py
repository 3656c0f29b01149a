"""Pre-train as DINO does: from any view of a clip, predict a slow teacher's large views."""

import argparse
import os
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms import v2
from transformers import VideoMAEConfig, VideoMAEModel

import framestore as fs

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def colours(blur: float, solarize: float = 0) -> Any:
    return v2.Compose(
        [
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9)], blur),
            v2.RandomSolarize(128, solarize),
        ]
    )


def views_of(store: fs.FrameStore, config: Any, args: argparse.Namespace) -> fs.ClipDataset:
    if args.small_size > config.image_size or args.small_size % config.patch_size:
        raise SystemExit("--small-size must be whole patches, and at most the model's size.")
    large = fs.RandomResizedCrop(config.image_size, scale=(0.4, 1), flip=True)
    small = fs.RandomResizedCrop(args.small_size, scale=(0.05, 0.4), flip=True)
    return fs.ClipDataset(
        store,
        config.num_frames,
        fps=args.fps,
        crop=large,
        views={"second": large, "small": [small] * args.small_views},
        layout="TCHW",
        transform=fs.Augment(
            {"frames": colours(blur=1), "second": colours(0.1, solarize=0.2), "small": colours(0.5)}
        ),
    )


class Network(nn.Module):
    def __init__(self, config: Any, prototypes: int = 4096) -> None:
        super().__init__()
        self.config, self.encoder = config, VideoMAEModel(config)
        self.head = nn.Sequential(
            nn.Linear(config.hidden_size, 2048), nn.GELU(), nn.Linear(2048, 256)
        )
        self.prototypes = nn.Parameter(torch.randn(prototypes, 256))

    def forward(self, views: Tensor) -> Tensor:
        """From (B, views, T, 3, H, W) to (B, views, prototypes)."""
        config, clips = self.config, views.flatten(0, 1)
        # The encoder takes one size. So a small view is padded, and those patches are left out.
        extra = config.image_size - clips.shape[-1]
        outside = torch.arange(0, config.image_size, config.patch_size) >= clips.shape[-1]
        hidden = (outside[:, None] | outside).repeat(config.num_frames // config.tubelet_size, 1)
        padded = nn.functional.pad(clips, (0, extra, 0, extra))
        tokens = self.encoder(padded, hidden.flatten().expand(len(clips), -1)).last_hidden_state
        features = nn.functional.normalize(self.head(tokens.mean(1)))
        scores = features @ nn.functional.normalize(self.prototypes).T
        return scores.float().reshape(*views.shape[:2], -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("model", help="such as MCG-NJU/videomae-base, for its configuration")
    parser.add_argument("--out", default="encoder")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-4)
    parser.add_argument("--fps", type=float, default=7.5)
    parser.add_argument("--small-views", type=int, default=6)
    parser.add_argument("--small-size", type=int, default=96)
    parser.add_argument("--workers", type=int, default=4)
    args = parser.parse_args()
    if "RANK" in os.environ:
        parser.error("this script is for one process")

    torch.manual_seed(0)
    config = VideoMAEConfig.from_pretrained(args.model)
    store = fs.FrameStore(args.store)
    if any(video.split for video in store):
        store = store.select(split="train")
    if len(store) < args.batch_size:
        parser.error("the videos do not fill a batch")
    loader = fs.Loader(
        views_of(store, config, args),
        args.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=args.workers,
        device=DEVICE,
        mean=MEAN,
        std=STD,
    )
    student = Network(config).to(DEVICE)
    teacher = deepcopy(student).requires_grad_(False).eval()
    optimizer = torch.optim.AdamW(student.parameters(), args.lr, weight_decay=0.04)
    centre = torch.zeros(len(student.prototypes), device=DEVICE)
    is_other_view = ~torch.eye(2, 2 + args.small_views, dtype=torch.bool, device=DEVICE)
    for epoch in range(args.epochs):
        for batch in loader:
            large = torch.stack([batch["frames"], batch["second"]], 1)
            with torch.autocast("cuda", torch.bfloat16, enabled=DEVICE != "cpu"):
                taught = teacher(large)
                learnt = torch.cat([student(large), student(batch["small"])], 1)
            targets = ((taught - centre) / 0.04).softmax(2)
            predictions = (learnt / 0.1).log_softmax(2)
            loss = -(targets @ predictions.mT)[:, is_other_view].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                centre.lerp_(taught.mean((0, 1)), 0.1)
                for slow, fast in zip(teacher.parameters(), student.parameters()):
                    slow.lerp_(fast, 0.004)
        print(f"epoch {epoch}: loss {loss.item():.3f}")
        teacher.encoder.save_pretrained(args.out)


if __name__ == "__main__":
    main()
