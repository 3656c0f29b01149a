import os
import shutil

import pytest
from hypothesis import settings

import cards
import episodes
from framestore.format.codecs import h264

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ.setdefault("FRAMESTORE_FFMPEG", cards.BUNDLED)

# The example of docs/guides/stripes.md. Video n starts at card 7n, so no two look alike.
REFERENCE = {"a/0.mp4": 41, "a/1.mp4": 22, "b/2.mp4": 45, "b/3.mp4": 20, "c/4.mp4": 8}


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for n, (key, count) in enumerate(REFERENCE.items()):
        cards.video(folder / key, count, first=7 * n)
    return folder


@pytest.fixture(scope="session", params=["raw", "jpeg", "h264"])
def codec(request):
    return request.param


@pytest.fixture(scope="session")
def built(videos, codec, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores") / codec
    cards.build(videos, folder, codec=codec)
    return folder


@pytest.fixture(scope="session")
def store(built):
    return cards.fs.FrameStore(built)


@pytest.fixture(scope="session")
def mixed(codec, tmp_path_factory):
    """Two frame sizes, two rates, two splits, and a video with no class."""
    folder = tmp_path_factory.mktemp("mixed")
    cards.video(folder / "videos/Train/x/wide.mp4", 12)
    cards.video(folder / "videos/Train/y/tall.mp4", 9, size=(48, 80), rate=25)
    cards.video(folder / "videos/val/loose.mp4", 5)
    return cards.build(folder / "videos", folder / "store", codec=codec)


@pytest.fixture(scope="session")
def robot(codec, tmp_path_factory):
    return episodes.write(tmp_path_factory.mktemp("robot") / "store", codec)


@pytest.fixture
def source(videos, tmp_path):
    """A copy of the videos that a test may change."""
    return shutil.copytree(videos, tmp_path / "source")


@pytest.fixture
def copied(built, tmp_path):
    """A copy of the store that a test may change."""
    return shutil.copytree(built, tmp_path / "copy")


@pytest.fixture
def decoded(monkeypatch):
    """A list of the packets that reach an H.264 decoder."""
    packets, real = [], h264._decoded
    monkeypatch.setattr(h264, "_decoded", lambda some: real(packets.extend(some) or some))
    return packets


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.store"


def pytest_collection_modifyitems(items):
    """Where the codec does not matter, raw stands for all three."""

    def is_needless(item):
        codec = getattr(item, "callspec", None) and item.callspec.params.get("codec")
        only_raw = item.get_closest_marker("one_codec") and not item.get_closest_marker(
            "all_codecs"
        )
        return only_raw and codec not in (None, "raw")

    items[:] = [item for item in items if not is_needless(item)]
