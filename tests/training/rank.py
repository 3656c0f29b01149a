"""One of two processes that read a few epochs: `rank.py FRAMEWORK STORE OUT`."""

import os
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import framestore as fs

framework, path, out = sys.argv[1:]
store, epochs = fs.FrameStore(path), [[], []]


def stripes():
    return fs.StripeDataset(store, 2, 4, shuffle=True)


if framework.startswith("gloo"):
    torch.distributed.init_process_group("gloo")
    loader = fs.Loader(stripes(), num_workers=2 if framework == "gloo with workers" else 0)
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

elif framework == "accelerate with buckets":
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    clips = fs.ClipDataset(store, 4, sampling="sliding", tail="shrink")

    def prepared(**options):
        sampler = fs.BucketSampler(clips, batch_size=5, **options)
        return accelerator.prepare(DataLoader(clips, batch_sampler=sampler, collate_fn=fs.collate))

    twice = DataLoader(
        clips, 2, sampler=fs.EpochSampler(clips, world_size=2), collate_fn=fs.collate
    )
    for wrong in prepared(), prepared(world_size=2), accelerator.prepare(twice):
        with pytest.raises(fs.OptionError, match="world_size=1"):
            list(wrong)
    loader = prepared(world_size=1)
    epochs = [list(loader) for _ in range(6)]

elif framework == "trainer":

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            logits = super().forward(pixel_values.mean((1, 3, 4)))
            return {"loss": torch.nn.functional.cross_entropy(logits, labels)}

    def note(sample):
        epochs[int(names["trainer"].state.epoch)].append(sample)
        return sample

    # The recipe is run as the docs have it.
    page = (Path(__file__).parents[2] / "docs/guides/training.md").read_text()
    recipe = page.split("## Hugging Face")[1].split("```python")[1].split("```")[0]
    clips = fs.ClipDataset(store, 2, clips_per_video=8, layout="TCHW", seed=0, transform=note)
    names = {"fs": fs, "clips": clips, "model": Model(3, 3)}
    exec(recipe.replace("num_train_epochs=3", "num_train_epochs=2, use_cpu=True"), names)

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
                return fs.Loader(dataset, num_workers=1)
            sampler = fs.EpochSampler(dataset)
            return DataLoader(dataset, batch_size=2, sampler=sampler, collate_fn=fs.collate)

        def training_step(self, batch):
            epochs[self.current_epoch].append(batch)
            return self.weight.square().sum()

        def val_dataloader(self):
            return fs.Loader(fs.ClipDataset(store, 2))

        def validation_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    options = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "barebones": True}
    trainer = lightning.Trainer(max_epochs=2, use_distributed_sampler=not buckets, **options)
    trainer.validate(Model(), verbose=False)  # Makes a Dataset in inference mode.
    trainer.fit(Model())

torch.save(epochs, f"{out}/{os.environ['RANK']}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
