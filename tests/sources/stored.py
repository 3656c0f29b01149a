"""What one video looks like once it is stored."""

import numpy as np

import cards
import framestore as fs

HEVC = "-c:v libx265 -crf 12 -pix_fmt yuv420p -x265-params log-level=none"


def stored(path, **options):
    """The one video of a store built from `path`, which must draw no complaint."""
    folder = path.with_name(f"{path.name}.store")
    options.setdefault("size", "native")
    report = fs.build(path, folder, quiet=True, overwrite=True, **options)
    assert report.failed == report.warnings == [], report.failed + report.warnings
    return fs.FrameStore(folder)[0]


def assert_cards(video, numbers, size=(96, 64), tolerance=8):
    assert video.shape[1:3] == size[::-1]
    assert cards.numbers(video[:]) == list(numbers)
    assert np.abs(cards.quadrants(video[:]) - cards.QUADRANTS).max() <= tolerance


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def warned(path):
    """The one video of a store built from `path`, and its one warning."""
    folder = path.with_name(f"{path.name}.store")
    [warning] = fs.build(path, folder, size="native", quiet=True).warnings
    return fs.FrameStore(folder)[0], warning["reason"]
