"""Draw the sample videos: `python data_samples/draw.py`.

In each, a ball drifts left, right, up or down, and comes back in at the opposite edge. It may be
anywhere in any class, so no single frame tells the class: a model must look at several.
"""

import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from numpy.typing import NDArray

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
SIZES = ((48, 64), (54, 96))  # 4:3 and 16:9.
PER_CLASS = 16


def draw(direction: tuple[int, int], size: tuple[int, int], seed: int) -> NDArray[np.uint8]:
    random = np.random.default_rng(seed)
    frames, speed = random.integers(16, 41), random.uniform(0.04, 0.06) * size[0]
    ball, ground = random.uniform(170, 255, 3), random.uniform(10, 70, 3)
    centre = random.uniform(0.3, 0.7, 2) * size  # Across its path, it stays near the middle.
    centre += np.abs(direction) * random.uniform(0, 1) * size
    path = centre + speed * np.outer(np.arange(frames), direction)
    apart = np.moveaxis(np.indices(size), 0, -1) - path[:, None, None]
    apart = (apart + np.divide(size, 2)) % size - np.divide(size, 2)
    cover = (size[0] / 6 - np.linalg.norm(apart, axis=-1, keepdims=True)).clip(0, 1)
    return np.asarray(ground + cover * (ball - ground), np.uint8)


def save(frames: NDArray[np.uint8], path: Path) -> None:
    source = f"-f rawvideo -pix_fmt rgb24 -s {frames.shape[2]}x{frames.shape[1]} -r 10 -i -"
    options = f"-v error -y {source} -c:v libx264 -crf 20 -pix_fmt yuv420p -bitexact".split()
    path.parent.mkdir(exist_ok=True)
    program = imageio_ffmpeg.get_ffmpeg_exe()
    subprocess.run([program, *options, path], input=frames.tobytes(), check=True)


if __name__ == "__main__":
    for label, (name, direction) in enumerate(DIRECTIONS.items()):
        for n in range(PER_CLASS):
            video = draw(direction, SIZES[n % 2], seed=label * PER_CLASS + n)
            save(video, Path(__file__).resolve().parent / name / f"{n:02}.mp4")
