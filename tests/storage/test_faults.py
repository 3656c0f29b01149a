"""A server's faults become retries or clear errors, and never pixels."""

import multiprocessing
import os
import signal
import traceback

import pytest

import cards
import framestore as fs
from framestore.storage import client, schemes, urls
from framestore_cli.main import app

raw = pytest.mark.parametrize("codec", ["raw"], indirect=True)  # No checksum stands behind it.
slow = pytest.mark.slow
http_and_s3 = pytest.mark.parametrize("scheme", ["open", pytest.param("open_as_s3", marks=slow)])


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(schemes, "READ_TIMEOUT", 0.5)


def asked_for_frames(web):
    return sum("/frames/c" in name for name in web.asked)


@raw
@pytest.mark.parametrize("fault", [408, 429, 500, 503, "reset", "stall", "cut", "short"])
def test_a_transient_fault_is_retried(fault, web, built, store):
    far = web.open(built)
    web.fail(fault, times=2)
    assert (far[1][3:9] == store[1][3:9]).all() and asked_for_frames(web) >= 3


@slow
@raw
@pytest.mark.parametrize("fault", [429, 503, "reset", "cut", "short"])
def test_a_transient_fault_of_s3_is_retried(fault, web, built, store):
    far = web.open_as_s3(built)
    web.fail(fault, times=1)
    assert (far[1][3:9] == store[1][3:9]).all() and asked_for_frames(web) == 2


@raw
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(503, "503 Service Unavailable"), ("cut", "Payload"), ("short", "was cut short")],
)
def test_a_lasting_fault_names_the_url_and_the_video(fault, cause, web, built):
    far = web.open(built)
    web.fail(fault)
    with pytest.raises(fs.StoreError, match=rf"^'a/1\.mp4': .*{cause}.*after 6 tries") as caught:
        far[1][3:9]
    assert web.url_of(built) in str(caught.value) and "verify" not in str(caught.value)
    assert asked_for_frames(web) == client.ATTEMPTS


@slow
@raw
def test_s3_is_left_to_its_own_retries(web, built):
    far = web.open_as_s3(built, retries={"total_max_attempts": 2})
    web.fail(500)
    with pytest.raises(fs.StoreError, match=r"'a/1\.mp4': Cannot read 's3://.*500 Internal"):
        far[1][3:9]
    assert asked_for_frames(web) == 2


@raw
def test_the_error_names_the_video_whose_range_failed(web, built, store):
    far = web.open(built)
    start = far.table["start"][0].as_py() * store[0][0].nbytes
    shard = far.table["shard"][0].as_py()
    web.fault = lambda r: (
        500 if f"{shard}/frames" in r.name and f"={start}-" in r.headers["Range"] else None
    )
    with pytest.raises(fs.StoreError, match=r"^'a/0\.mp4'"):
        fs.VideoDataset(far)[[1, 0, 2, 3, 4]]


@raw
@http_and_s3
@pytest.mark.parametrize(("status", "said"), [(403, "403 Forbidden"), (404, "404 Not Found")])
@pytest.mark.parametrize("part", ["manifest", "index-", "/time/c", "/frames/c"])
def test_a_refusal_fails_at_once_and_says_which(scheme, status, said, part, web, built):
    web.fail(status, part=part)
    with pytest.raises(fs.StoreError, match=said) as caught:
        fs.VideoDataset(getattr(web, scheme)(built))[1]
    assert sum(part in name for name in web.asked) == 1 and "--repair" not in str(caught.value)


@raw
@http_and_s3
@pytest.mark.parametrize("fault", ["whole", "shifted"])
@pytest.mark.parametrize("frame", [0, 5])
def test_another_range_than_was_asked_for_is_refused(scheme, fault, frame, web, built):
    far = getattr(web, scheme)(built)
    web.fail(fault)
    with pytest.raises(fs.StoreError, match="the server ignores Range requests"):
        far[0][frame]


def test_a_reader_recovers_once_the_server_has(web, built, store):
    far = web.open(built)
    web.fail(500, part="/shards/")
    with pytest.raises(fs.StoreError):
        list(far[0])
    web.fail(None)
    assert (list(far[0]) == store[0][:]).all()


@http_and_s3
@pytest.mark.parametrize("change", [-1, 1, None])
def test_a_half_uploaded_file_is_refused(scheme, change, web, copied):
    far, path = getattr(web, scheme)(copied), cards.frames_file(copied, 0)
    far[0][0]
    os.truncate(path, path.stat().st_size + change if change else 0)
    with pytest.raises(fs.StoreError, match=r"(?s)'a/0\.mp4': .*(length|ends early).*Upload"):
        far[0][0]


@raw
def test_a_store_that_is_overwritten_behind_a_reader_gives_an_error(web, copied, videos):
    far = web.open(copied)
    far[0][0]
    with pytest.warns(fs.FrameStoreWarning, match="will lose a label"):
        cards.build(videos / "a", copied, overwrite=True)
    with pytest.raises(fs.StoreError, match=r"404 Not Found.*overwritten"):
        far[0][0]


@pytest.mark.parametrize("command", ["verify", "inspect", "preview", "build"])
def test_ctrl_c_ends_a_command_whose_server_stalls(command, web, tiny, tmp_path, capfd):
    target = {"preview": [tmp_path / "a.png"], "build": [tmp_path / "copy"]}.get(command, [])

    def run():
        schemes.READ_TIMEOUT = 600
        signal.signal(signal.SIGINT, signal.default_int_handler)
        app([command, web.url_of(tiny), *map(str, target)])

    web.fail("stall")
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    try:
        cards.wait_for(lambda: asked_for_frames(web))
        os.kill(process.pid, signal.SIGINT)
        process.join(30)
    finally:
        process.kill()
    stderr = capfd.readouterr().err
    assert process.exitcode == 130 and "Interrupted." in stderr and "Traceback" not in stderr


@raw
def test_verify_tells_damage_from_a_server_that_is_down(web, copied):
    cards.flip(cards.frames_file(copied, 0), 5)
    said = cards.run("verify", web.url_of(copied))
    assert "damaged: a/0.mp4" in said.stdout and "Upload the store again" in said.stdout
    web.fail(403)
    said = cards.run("verify", web.url_of(copied))
    assert said.returncode == 1 and "403 Forbidden" in said.stderr and not said.stdout


@raw
@pytest.mark.parametrize("fault", [403, 404, 500, "reset", "cut", "whole"])
@pytest.mark.parametrize("way", ["password", "header", pytest.param("s3", marks=slow)])
def test_no_secret_is_shown_or_saved(way, fault, web, built, tmp_path):
    secret, url, options = "-".join(["open", "sesame"]), web.url_of(built), {}
    if way == "password":
        url = url.replace("://", f"://me:{secret}@") + f"?signature={secret}"
    elif way == "header":
        options = {"headers": {"Authorization": f"Bearer {secret}"}}
    else:
        url, options = url.replace(web.url, "s3:/"), web.s3_options(web.url) | {"token": secret}
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    far = fs.FrameStore(url, storage_options=options, cache=tmp_path / "cache")
    loader = fs.Loader(fs.ClipDataset(far[:1], 2))
    list(loader)
    shown = [repr(far), repr(far[0]), repr(loader.state_dict())]
    shown += [f"{path} {path.read_bytes()}" for path in (tmp_path / "cache").iterdir()]
    web.fail(fault, times=1 if (way, fault) == ("s3", "reset") else 99)
    try:
        far[2][-1]
    except fs.StoreError as error:
        shown += traceback.format_exception(error)
        while error := error.__cause__ or error.__context__:
            shown.append(repr(error))
    else:
        assert (way, fault) == ("s3", "reset")  # s3fs's own retries would take seconds.
    assert secret not in " ".join(shown)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:w@rd@host:8/a/?s=1&t=a b", "https://host:8/a"),
        ("https://me:wo/rd@host/a", "https://host/a"),
        ("https://token@host/a#part", "https://host/a#part"),
        ("http://host:8/a@b", "http://host:8/a@b"),
        ("s3://bucket/a b.store/", "s3://bucket/a b.store"),
        ("hf://datasets/me/set@main/a", "hf://datasets/me/set@main/a"),
        ("zip://a::ftp://me:word@host/a.zip", "zip://a::ftp://host/a.zip"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, public):
    assert urls.public(url) == public


def test_another_librarys_message_is_shown_without_secrets():
    said = "p@ss and tok3n were refused by http://u:x@host/a?sig=9 for KEY-1"
    options = {"headers": {"A": "Bearer tok3n"}, "keys": ("KEY-1", 5)}
    clean = urls.scrubbed(said, "http://u:p%40ss@host", options)
    assert clean == "*** and *** were refused by http://host/a for ***"
