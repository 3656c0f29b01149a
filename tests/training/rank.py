"""One of two processes that read two epochs: `rank.py FRAMEWORK STORE OUT`."""

import os
import sys

import torch
from torch.utils.data import DataLoader

import framestore as fs

framework, path, out = sys.argv[1:]
store, epochs = fs.FrameStore(path), [[], []]


def stripes():
    return fs.StripeDataset(store, 2, 4, shuffle=True)


if framework == "gloo":
    torch.distributed.init_process_group("gloo")
    loader = fs.Loader(stripes())
    for seen in epochs:
        for batch in loader:
            torch.distributed.all_reduce(torch.ones(1))  # Hangs unless both take every step.
            seen.append(batch)

elif framework == "accelerate":
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader(stripes(), batch_size=2, collate_fn=fs.collate))
    for seen in epochs:
        seen += loader

else:
    import lightning

    buckets = framework == "lightning with buckets"

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            if buckets:
                clips = fs.ClipDataset(store, 4, sampling="sliding", tail="shrink")
                sampler = fs.BucketSampler(clips, max_frames=12)
                return DataLoader(clips, batch_sampler=sampler, collate_fn=fs.collate)
            dataset = stripes()
            if framework == "lightning with Loader":
                return fs.Loader(dataset)
            sampler = fs.EpochSampler(dataset)
            return DataLoader(dataset, batch_size=2, sampler=sampler, collate_fn=fs.collate)

        def training_step(self, batch):
            epochs[self.current_epoch].append(batch)
            return self.weight.square().sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
    lightning.Trainer(max_epochs=2, use_distributed_sampler=not buckets, **options).fit(Model())

torch.save(epochs, f"{out}/{os.environ['RANK']}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
