"""Test videos with a click on a flashing frame."""

import wave

import numpy as np

import cards

RATE = 16_000


def wav(path, samples, rate=48_000):
    """`samples` is (samples,) or (samples, channels), from -1 to 1."""
    samples = np.asarray(samples).reshape(len(samples), -1)
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).astype("<i2").tobytes())
    return path


def clicks(seconds, at, rate=48_000):
    """A pulse half a millisecond wide at each of the times `at`."""
    time = np.arange(round(seconds * rate)) / rate
    return sum(0.8 * np.exp(-(((time - t) / 0.00025) ** 2)) for t in at)


def flashing(path, options, frames=75, flashes=(10, 35, 60), rate=25, sound="", **how):
    """`sound` has the options of that input. `samples` and `hertz` replace the clicks."""
    hertz = how.get("hertz", 48_000)
    samples = how.get("samples", clicks(frames / rate, np.array(flashes) / rate, hertz))
    track = wav(path.parent.parent / f"{path.name}.wav", samples, hertz)
    pixels = np.zeros((frames, 32, 48, 3), np.uint8)
    pixels[list(flashes)] = 255
    path.parent.mkdir(exist_ok=True)
    raw = f"-f rawvideo -pix_fmt rgb24 -s 48x32 -r {rate} -i -"
    cards.ffmpeg(raw, sound, "-i", track, "-pix_fmt yuv420p", options, path, data=pixels.tobytes())
    return path


def heard(audio):
    """The seconds at which the first channel of (channels, samples) clicks."""
    level = np.asarray(audio)[0]
    loud = np.flatnonzero(level > 0.1)
    groups = np.split(loud, np.flatnonzero(np.diff(loud) > RATE // 50) + 1) if len(loud) else []
    return [group[level[group].argmax()] / RATE for group in groups]


def seen(frames, times):
    """The seconds, from the first of `times`, at which a flash comes on."""
    times = np.asarray(times, float)
    return np.unique(times[np.asarray(frames)[:, 16, 24, 1] > 128] - times[0]).tolist()


def assert_in_step(video, flashes=3):
    lights = seen(video[:], video.times)
    assert len(lights) == flashes, video.key
    np.testing.assert_allclose(heard(video.audio), lights, atol=0.001, rtol=0, err_msg=video.key)
