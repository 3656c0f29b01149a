"""Which of four bells was struck? The videos all look alike, so only their sound can tell."""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import torch
from torch import Tensor, nn

import framestore as fs

torch.manual_seed(0)
for bell, pitch in {"bass": 220, "tenor": 440, "alto": 880, "treble": 1760}.items():
    Path("bells", bell).mkdir(parents=True, exist_ok=True)
    for n, tuning in enumerate(torch.empty(8).uniform_(0.9, 1.1).tolist()):
        sound = f"0.5*exp(-t)*sin(2*PI*{pitch * tuning}*t)+0.2*(random(0)-0.5)"
        inputs = f"-f lavfi -i testsrc=s=32x32:r=10:d=2 -f lavfi -i aevalsrc={sound}:s=16000:d=2"
        command = f"-v error -y {inputs} bells/{bell}/{n}.mp4"
        subprocess.run([imageio_ffmpeg.get_ffmpeg_exe(), *command.split()], check=True)

fs.build("bells", "bells.store", size="native", audio=8000, quiet=True)
train, validation = fs.FrameStore("bells.store").random_split([0.75, 0.25], seed=0)


def spectrum(audio: Tensor) -> Tensor:
    """(B, 1, S) to (B, 33): how loud each band is."""
    bands = torch.stft(audio[:, 0], 64, window=torch.hann_window(64), return_complex=True)
    return bands.abs().mean(2).log()


model = nn.Linear(33, len(train.classes))
optimizer = torch.optim.Adam(model.parameters(), 1e-2)
clips = fs.ClipDataset(train, 4, clips_per_video=4, fields=["audio"])
loader = fs.Loader(clips, batch_size=16, shuffle=True)
for _ in range(20):
    for batch in loader:
        loss = nn.functional.cross_entropy(model(spectrum(batch["audio"])), batch["label"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

clips = fs.ClipDataset(validation, 4, sampling="sliding", fields=["audio"])
with torch.no_grad():
    right = [model(spectrum(b["audio"])).argmax(1) == b["label"] for b in fs.Loader(clips, 16)]
print(f"validation accuracy: {torch.cat(right).float().mean():.0%} of clips (chance is 25%)")
