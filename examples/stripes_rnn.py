"""A recurrent model on stripes: its state goes on from batch to batch, and `reset` clears it.

No single frame shows which way the ball moves, and validation takes one frame a batch. So all
that the model gets right beyond chance, it knows from the state that it carried.
"""

import torch
from torch import Tensor, nn
from toy import Encoder, train_and_validation

import framestore as fs

ROWS, UNROLL = 16, 6


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.cell, self.head = Encoder(), nn.GRUCell(32, 64), nn.Linear(64, 4)

    def forward(self, frames: Tensor, reset: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        logits = []
        for features, clear in zip(self.encoder(frames).unbind(1), reset.unbind(1)):
            state = self.cell(features, state * ~clear[:, None])
            logits.append(self.head(state))
        return torch.stack(logits, 1), state


def accuracy(model: Model, store: fs.FrameStore, carry: bool) -> float:
    state, right = torch.zeros(4, 64), 0
    for batch in fs.Loader(fs.StripeDataset(store, batch_size=4, clip_len=1)):
        logits, state = model(batch["frames"], batch["reset"], state * carry)
        right += int((logits.argmax(2) == batch["label"])[batch["mask"]].sum())
    return right / store.num_frames


torch.manual_seed(0)
train, validation = train_and_validation()
model = Model()
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
# With tail="pad", filler has the label -100, which cross-entropy ignores.
loader = fs.Loader(fs.StripeDataset(train, ROWS, UNROLL, tail="pad", shuffle=True))
state = torch.zeros(ROWS, 64)
for _ in range(40):
    for batch in loader:
        logits, state = model(batch["frames"], batch["reset"], state.detach())
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch["label"].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

with torch.no_grad():
    print(f"validation accuracy: {accuracy(model, validation, carry=True):.0%} of frames")
    print(f"with the state cleared at every batch: {accuracy(model, validation, carry=False):.0%}")
