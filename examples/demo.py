"""Read one epoch of stripes: `python examples/demo.py STORE`."""

import sys

import framestore as fs

store = fs.FrameStore(sys.argv[1])
loader = fs.Loader(fs.StripeDataset(store, batch_size=8, clip_len=16, crop=48))
real = resets = 0
for batch in loader:
    real += int(batch["mask"].sum())
    resets += int(batch["reset"].sum())
print(f"{len(loader)} batches of {tuple(batch['frames'].shape)}")
print(f"{real:,} of the store's {store.num_frames:,} frames, with {resets} resets")
