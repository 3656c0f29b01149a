import pytest

import cards


@pytest.fixture(scope="session")
def built(videos, tmp_path_factory):
    """One codec, since committing and resuming are the same for all."""
    folder = tmp_path_factory.mktemp("ingest") / "raw"
    cards.build(videos, folder)
    return folder


@pytest.fixture(scope="session")
def store(built):
    return cards.fs.FrameStore(built)
