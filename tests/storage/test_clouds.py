"""gcsfs and huggingface_hub, as an anonymous user of mocks on 127.0.0.1."""

import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.utils.data import DataLoader

import cards
import framestore as fs
from framestore.storage import schemes
from framestore.storage.web import Hub, hub_path

pytestmark = pytest.mark.slow


@pytest.fixture
def gcs(web, monkeypatch):
    """Opens a store as `gs://`, whose first folder is the bucket."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.url)
    gcsfs = pytest.importorskip("gcsfs")
    if gcsfs.GCSFileSystem is not gcsfs.core.GCSFileSystem:
        monkeypatch.setattr(gcsfs.GCSFileSystem, "__init__", None)  # It would open gRPC.
    web.rename = lambda name: name.removeprefix("download/storage/v1/b/").replace("/o/", "/", 1)
    options = {"token": "anon", "endpoint_url": web.url, "project": "test"}
    return lambda path: fs.FrameStore(
        f"gs://{path.relative_to(web.folder)}", storage_options=options
    )


@pytest.fixture
def hub(web, other_web, monkeypatch):
    """Opens a store as `hf://`. `web` redirects to `other_web`, and signs any range with it."""
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "ENDPOINT", web.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    web.signature = "%7E1"

    def resolve(request):
        repo, _, path = request.path.partition("/resolve/main/")
        if repo == "/datasets/me/renamed":
            return web.redirect(f"/datasets/me/set/resolve/main/{path}")
        if repo != "/datasets/me/set":
            return 401
        span = request.headers.get("Range", "")
        return web.redirect(f"{other_web.url}/{path}?{web.signature}{span}")

    def check_signature(request):
        valid = web.signature, web.signature + request.headers.get("Range", "")
        return None if request.path.partition("?")[2] in valid else 403

    def open_store(path, repo="me/set"):
        url = f"hf://datasets/{repo}/{path.relative_to(web.folder)}"
        return fs.FrameStore(url, storage_options={"endpoint": web.url, "token": False})

    web.fault, other_web.fault = resolve, check_signature
    return open_store


@pytest.mark.parametrize("cloud", ["gcs", "hub"])
def test_forked_workers_read_and_leave_their_parent_reading(cloud, request, web, tiny, capfd):
    far, near = request.getfixturevalue(cloud)(tiny), fs.FrameStore(tiny)
    far[0][0]
    there, here = (fs.ClipDataset(s, 3, clips_per_video=4, seed=0) for s in (far, near))
    options = {"collate_fn": fs.collate, "num_workers": 2, "multiprocessing_context": "fork"}
    cards.assert_same(list(DataLoader(there, 2, **options)), list(fs.Loader(here, 2)))
    assert cards.contents(far) == cards.contents(near) and not capfd.readouterr().err
    assert not any("Authorization" in request.headers for request in web.seen)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(403, "403 Forbidden"), (404, "404 Not Found"), ("whole", "Range"), ("stall", "timed out")],
)
def test_a_fault_of_gcs_is_named_and_left_to_its_own_retries(
    fault, message, gcs, web, tiny, pauses, monkeypatch
):
    monkeypatch.setattr(schemes, "READ_TIMEOUT", 0.5)
    far = gcs(tiny)
    web.fail(fault)
    with pytest.raises(fs.StoreError, match=message):
        far[1][3]
    assert sum("/frames/c" in name for name in web.asked) == (6 if fault == "stall" else 1)


@pytest.mark.parametrize("length", [0, 100_000])
def test_a_half_uploaded_file_in_gcs_is_refused(length, gcs, tiny, out):
    os.truncate(cards.frames_file(shutil.copytree(tiny, out), 0), length)
    with pytest.raises(fs.StoreError, match=r"length|ends early"):
        gcs(out)[0][0]


def test_gcs_uses_the_proxy_of_the_environment(gcs, web, other_web, tiny, monkeypatch):
    other_web.rename = lambda name: web.rename(name.removeprefix(f"{web.url}/"))
    monkeypatch.setenv("HTTP_PROXY", other_web.url)
    assert cards.numbers(gcs(tiny)[1][3]) == 23 and not web.asked


@pytest.mark.parametrize("repo", ["me/set", "me/renamed"])
def test_the_hub_is_asked_once_for_each_file_and_signature(repo, hub, web, tiny):
    video = hub(tiny, repo)[1]
    for web.signature in "%7E1", "%7E2":
        web.asked.clear()
        with ThreadPoolExecutor(8) as pool:
            assert cards.numbers(list(pool.map(video.__getitem__, range(8)))) == [*range(20, 28)]
        assert set(Counter(web.asked).values()) == {1}
        assert all("/resolve/main/" in name for name in web.asked)


def test_a_hub_that_serves_files_itself_is_read(hub, web, tiny):
    web.fault, web.rename = lambda request: None, lambda name: name.partition("/main/")[2]
    assert cards.contents(hub(tiny)) == cards.contents(fs.FrameStore(tiny))


@pytest.mark.parametrize("fault", [429, 500, 503, "reset"])
@pytest.mark.parametrize("part", ["manifest", "/frames/c"])
def test_a_transient_fault_of_the_hub_is_retried(fault, part, hub, web, tiny):
    resolve = web.fault
    web.fail(fault, times=3, part=part)
    spoil = web.fault
    web.fault = lambda request: spoil(request) or resolve(request)
    assert cards.numbers(hub(tiny)[1][3]) == 23 and sum(part in name for name in web.asked) == 4


def test_the_hub_says_why_a_store_does_not_open(hub, tiny, monkeypatch):
    with pytest.raises(fs.StoreError, match=r"(?s)401 Unauthorized.*credentials"):
        hub(tiny, "me/private")
    with pytest.raises(fs.OptionError, match="like hf://datasets/OWNER/NAME"):
        fs.FrameStore("hf://datasets/set")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(fs.OptionError, match="HF_HUB_OFFLINE is set"):
        hub(tiny)


def test_a_token_for_the_hub_becomes_a_header(hub, web):
    scheme = Hub("hf://datasets/me/set", {"endpoint": web.url, "token": "made-up"})
    assert scheme._own_headers() == {"Authorization": "Bearer made-up"}


@pytest.mark.parametrize(
    ("url", "kind", "revision"),
    [
        ("me/set", "model", None),
        ("models/me/set@v1", "model", "v1"),
        ("spaces/me/set@a%2Fb", "space", "a/b"),
        ("datasets/me/set@refs/pr/3", "dataset", "refs/pr/3"),
        ("datasets/me/set@refs/convert/parquet", "dataset", "refs/convert/parquet"),
    ],
)
def test_a_url_of_the_hub_is_the_one_that_its_library_makes(url, kind, revision, hub, web):
    from huggingface_hub import hf_hub_url

    expected = hf_hub_url("me/set", "é/a b@1", repo_type=kind, revision=revision)
    assert expected.split("/", 3)[3] == hub_path(f"hf://{url}/é/a b@1")
