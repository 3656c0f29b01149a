"""Clips and captions embedded side by side, as CLIP does, and matched on other videos."""

import torch
from torch import Tensor, nn
from toy import train_and_validation

import framestore as fs

SAYS = {
    "up": ["the ball rises", "a ball goes up", "it drifts to the top"],
    "down": ["the ball falls", "a ball goes down", "it drifts to the bottom"],
    "left": ["the ball moves left", "a ball goes west", "it drifts to the left"],
    "right": ["the ball moves right", "a ball goes east", "it drifts to the right"],
}
CAPTIONS = [caption for captions in SAYS.values() for caption in captions]
MEAN = 0.2, 0.2, 0.2
WORDS = sorted({word for caption in CAPTIONS for word in caption.split()})


def bags(captions: list[str]) -> Tensor:
    return torch.tensor([[float(word in text.split()) for word in WORDS] for text in captions])


def captioned(videos: fs.FrameStore, sampling: str) -> fs.ClipDataset:
    """Three rows for each video, and so three samples."""
    rows = [{"video": v.key, "caption": c} for v in videos for c in SAYS[videos.classes[v.label]]]
    return fs.ClipDataset(
        videos.annotate(rows), 4, stride=2, sampling=sampling, layout="CTHW", fields=["caption"]
    )


def similarity(frames: Tensor, captions: list[str]) -> Tensor:
    seen, said = see(frames), read(bags(captions))
    return 8 * nn.functional.normalize(seen) @ nn.functional.normalize(said).T


torch.manual_seed(0)
train, validation = train_and_validation()
see = nn.Sequential(
    nn.Conv3d(3, 16, (3, 5, 5), stride=(1, 2, 2)),
    nn.ReLU(),
    nn.AdaptiveMaxPool3d(1),
    nn.Flatten(),
    nn.Linear(16, 8),
)
read = nn.Linear(len(WORDS), 8)
optimizer = torch.optim.Adam([*see.parameters(), *read.parameters()], 1e-2)
loader = fs.Loader(captioned(train, "random"), batch_size=16, shuffle=True, mean=MEAN)
for _ in range(15):
    for batch in loader:
        scores = similarity(batch["frames"], batch["caption"])
        # A clip's own caption is on the diagonal.
        loss = -(scores.log_softmax(0) + scores.log_softmax(1)).diagonal().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

right = []
for batch in fs.Loader(captioned(validation, "uniform"), 16, mean=MEAN):
    best = similarity(batch["frames"], CAPTIONS).argmax(1)
    right += [CAPTIONS[n] in SAYS[train.classes[c]] for n, c in zip(best, batch["label"])]
print(f"the best caption is true of {sum(right) / len(right):.0%} of clips (chance is 25%)")
