"""A 3D convolution that classifies random clips, checked on the clips of other videos."""

import torch
from torch import nn
from toy import train_and_validation

import framestore as fs

MEAN = 0.2, 0.2, 0.2

torch.manual_seed(0)
train, validation = train_and_validation()
model = nn.Sequential(
    nn.Conv3d(3, 16, (3, 5, 5), stride=(1, 2, 2)),
    nn.ReLU(),
    nn.AdaptiveMaxPool3d(1),
    nn.Flatten(),
    nn.Linear(16, len(train.classes)),
)
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
clips = fs.ClipDataset(train, 4, stride=2, clips_per_video=4, crop=fs.RandomCrop(22), layout="CTHW")
loader = fs.Loader(clips, batch_size=16, shuffle=True, mean=MEAN)
for _ in range(15):
    for batch in loader:
        loss = nn.functional.cross_entropy(model(batch["frames"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

clips = fs.ClipDataset(
    validation, 4, stride=2, sampling="uniform", clips_per_video=4, crop=22, layout="CTHW"
)
with torch.no_grad():
    right = [model(b["frames"]).argmax(1) == b["label"] for b in fs.Loader(clips, 16, mean=MEAN)]
print(f"validation accuracy: {torch.cat(right).float().mean():.0%} of clips (chance is 25%)")
