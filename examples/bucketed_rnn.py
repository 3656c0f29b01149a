"""An RNN on whole videos of unequal length, with buckets and pack_padded_sequence."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from toy import Encoder, train_and_validation

import framestore as fs


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.rnn, self.head = Encoder(), nn.GRU(32, 64), nn.Linear(64, 4)

    def forward(self, frames: Tensor, length: Tensor) -> Tensor:
        packed = pack_padded_sequence(
            self.encoder(frames), length, batch_first=True, enforce_sorted=False
        )
        outputs, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        logits: Tensor = self.head(outputs.sum(1) / length[:, None])
        return logits


torch.manual_seed(0)
train, validation = train_and_validation()
model = Model()
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
videos = fs.VideoDataset(train)
loader = fs.Loader(videos, batch_sampler=fs.BucketSampler(videos, max_frames=200))
for _ in range(60):
    for batch in loader:
        loss = nn.functional.cross_entropy(model(batch["frames"], batch["length"]), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

[batch] = fs.Loader(fs.VideoDataset(validation), len(validation))
right = model(batch["frames"], batch["length"]).argmax(1) == batch["label"]
print(f"validation accuracy: {right.float().mean():.0%} of videos (chance is 25%)")
print(f"padding: {1 - train.num_frames / sum(b['mask'].numel() for b in loader):.0%} of the slots")
