"""A URL gives the very samples of the local store."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import cards
import framestore as fs
from benchmarks import synthetic
from framestore.common.names import digest
from framestore.common.shapes import Size
from framestore.format import index, layout
from framestore.format.codecs.h264 import H264
from framestore.format.contents import Column
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import ShardWriter
from framestore.storage import remote, transfers

VERSION_1 = sorted(
    p.parent for p in Path(cards.__file__).parent.glob("format/version_1/*/manifest.json")
)
DATASETS = {
    "clips": lambda s: fs.ClipDataset(s, 4, stride=3, seed=0, crop=fs.RandomResizedCrop(16)),
    "wrapped": lambda s: fs.ClipDataset(s, 12, stride=2, tail="wrap", seed=1),
    "by time": lambda s: fs.ClipDataset(
        s.segments(["a/0.mp4", "b/2.mp4"], [3, 30], [20, 45]), 3, fps=4, seed=0
    ),
    "sliding": lambda s: fs.ClipDataset(s[::2], 6, sampling="sliding", hop=4),
    "videos": lambda s: fs.VideoDataset(s[[4, 0, 0]]),
}


@pytest.fixture(scope="module")
def moto():
    if "MOTO_PYTHON" not in os.environ and not find_spec("moto"):
        pytest.skip("needs moto, which `make test-slow` installs")
    code = """if True:
        import sys
        from moto.server import ThreadedMotoServer
        (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        print(server.get_host_and_port()[1], flush=True)
        sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    alone = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(
        [os.getenv("MOTO_PYTHON", sys.executable), "-c", code], env=alone, **pipes
    ) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


@pytest.fixture
def bucket(moto, web, built, codec):
    """The URL of the store in moto's S3, and its options."""
    import s3fs

    options = web.s3_options(moto)
    s3 = s3fs.S3FileSystem(**options)
    if not s3.exists(codec):
        s3.mkdir(codec)
        s3.put(str(built), f"{codec}/a b.store", recursive=True)
    return f"s3://{codec}/a b.store", options


@pytest.fixture(params=["http", pytest.param("s3", marks=pytest.mark.slow)])
def far(request, web, built):
    if request.param == "http":
        return web.open(built)
    url, options = request.getfixturevalue("bucket")
    return fs.FrameStore(url, storage_options=options)


def test_a_url_gives_the_videos_of_the_folder(far, store):
    assert cards.contents(far) == cards.contents(store)
    assert (pickle.loads(pickle.dumps(far[2]))[::-7] == store[2][::-7]).all()


@pytest.mark.parametrize("make", DATASETS.values(), ids=DATASETS)
def test_a_loader_gives_the_batches_of_the_folder(make, web, built, store):
    cards.assert_same(list(fs.Loader(make(web.open(built)), 3)), list(fs.Loader(make(store), 3)))


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_workers_that_fork_from_a_reading_process_read_too_and_leave_it_reading(far, store):
    far[0][0]
    make = DATASETS["clips"]
    options = {"collate_fn": fs.collate, "num_workers": 2, "multiprocessing_context": "fork"}
    cards.assert_same(list(DataLoader(make(far), 2, **options)), list(fs.Loader(make(store), 2)))
    assert (far[3][:] == store[3][:]).all()


@pytest.mark.slow
def test_a_dropped_s3_store_is_no_trouble_to_a_forked_child(web, tiny):
    program = """if True:
        import gc, json, os, sys, framestore as fs
        from fsspec.asyn import get_loop
        gc.disable()  # So that what is dropped is still there at the fork.
        def opened():
            return fs.FrameStore(sys.argv[1], storage_options=json.loads(sys.argv[2]))
        kept, in_a_cycle = opened(), [opened()]
        in_a_cycle.append(in_a_cycle)
        opened()[0][0]
        del in_a_cycle
        if not os.fork():
            get_loop().call_soon_threadsafe(gc.collect)  # Any thread may be the one to collect.
            kept[0][0]
            del kept
            gc.collect()
            os._exit(0)
        print(os.wait()[1], len(kept[1][:]))"""
    url, options = web.url_of(tiny).replace(web.url, "s3:/"), json.dumps(web.s3_options(web.url))
    done = subprocess.run([sys.executable, "-c", program, url, options], capture_output=True)
    assert (done.stdout, done.stderr) == (b"0 8\n", b"")


def test_a_pickle_reads_the_snapshot_that_was_opened(web, tiny):
    pickled = pickle.dumps(fs.VideoDataset(web.open(tiny)))
    web.log.clear()
    cards.assert_same(pickle.loads(pickled)[1], fs.VideoDataset(fs.FrameStore(tiny))[1])
    assert web.log and all("/shards/" in request.name for request in web.log)


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_spawned_workers_read_from_s3(bucket, store):
    make, far = DATASETS["clips"], fs.FrameStore(bucket[0], storage_options=bucket[1])
    options = {"collate_fn": fs.collate, "num_workers": 1, "multiprocessing_context": "spawn"}
    cards.assert_same(list(DataLoader(make(far), 2, **options)), list(fs.Loader(make(store), 2)))


@pytest.mark.parametrize("scheme", ["open", pytest.param("open_as_s3", marks=pytest.mark.slow)])
@pytest.mark.parametrize("golden", VERSION_1, ids=lambda path: path.name)
def test_version_1_is_read_from_a_url(golden, scheme, web, out):
    shutil.copytree(golden, out)
    assert cards.contents(getattr(web, scheme)(out)) == cards.contents(fs.FrameStore(golden))


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_samples_of_several_sizes_are_read_from_a_url(mixed, web):
    far = web.open(Path(mixed.selection.snapshot.storage.describe()))
    [there] = fs.Loader(fs.VideoDataset(far), 3, collate_fn=list)
    cards.assert_same(there, [fs.VideoDataset(mixed)[n] for n in range(3)])


def write_with_sound_and_an_array(root, codec):
    (root / layout.SHARDS).mkdir(parents=True)
    settings, rows = Settings("native", codec=codec, audio=8000, audio_channels=2), []
    random, columns = np.random.default_rng(0), {"möve+1": Column("float64", (3,))}
    with ShardWriter(root / "new", Size(64, 96), settings.coder, 1, columns, 2) as shard:
        for key, count in ("a.mp4", 40), ("b.mp4", 9):
            frames = ((cards.card(n), n / 10, n) for n in range(count))
            sound = random.integers(-9999, 9999, (800 * count, 2), np.int16)
            row = shard.add(frames, {"möve+1": [random.random((count, 3))]}, [sound])
            rows.append(row | {"key": key, "fingerprint": "", "fps": 10.0, "duration": count / 10})
        rows = shard.finish(layout.shard_path(root, digest(0)), rows, {"failures": []})
    (root / "index-1.parquet").write_bytes(data := index.encode(index.to_table(rows)))
    manifest = Manifest("sound", settings, 1, "index-1.parquet", digest(data))
    (root / layout.MANIFEST).write_bytes(manifest.encode())


@pytest.mark.parametrize("scheme", ["open", pytest.param("open_as_s3", marks=pytest.mark.slow)])
def test_annotations_arrays_and_sound_are_read_from_a_url(scheme, web, codec, out, tmp_path):
    write_with_sound_and_an_array(out, codec)
    table = [
        {"video": "a.mp4", "start": 2.5, "stop": 3.9, "caption": "late"},
        {"video": "b.mp4", "start": 0.1, "stop": 0.4, "caption": "short"},
    ]

    def read(store):
        events = store.annotate(table, video="video", start="start", stop="stop")
        clips = fs.ClipDataset(events, 4, stride=2, seed=0, fields=["audio", "möve+1", "caption"])
        [batch] = fs.Loader(clips, 2)
        assert batch.pop("caption") == ["late", "short"] and batch["audio"].any()
        return batch, events[0].audio.tolist(), events[1].arrays["möve+1"].tolist()

    batch, *rest = read(fs.FrameStore(out))
    for far in getattr(web, scheme)(out), web.open(out, cache=tmp_path / "cache"):
        far_batch, *far_rest = read(far)
        cards.assert_same(far_batch, batch)
        assert far_rest == rest


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
@pytest.mark.parametrize("scheme", ["file", "zip", "memory"])
def test_a_blocking_file_system_serves_many_threads(scheme, built, store, tmp_path):
    import fsspec

    url = f"file://{built}"
    if scheme == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for path in built.rglob("*"):
                archive.write(path, "in" / path.relative_to(built))
        url = f"zip://in::{tmp_path / 'a.zip'}"
    elif scheme == "memory":
        fsspec.filesystem("memory").put(str(built), url := f"memory://{tmp_path.name}", True)
    make = DATASETS["sliding"]
    cards.assert_same(list(fs.Loader(make(fs.FrameStore(url)))), list(fs.Loader(make(store))))


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_the_commands_take_a_url(web, built, tmp_path):
    url = web.url_of(built)
    here, there = (json.loads(cards.run("inspect", at, "--json").stdout) for at in (built, url))
    assert here == there and there["videos"] == 5
    assert cards.run("verify", url).stdout == "Intact: 5 videos, 136 frames.\n"
    for name, at in ("here.png", built), ("there.png", url):
        assert cards.run("preview", at, tmp_path / name).returncode == 0
    assert (tmp_path / "here.png").read_bytes() == (tmp_path / "there.png").read_bytes()


@pytest.mark.parametrize("codec", ["h264"], indirect=True)
def test_a_url_is_a_source_of_builds_and_its_secrets_stay_out(web, built, store, out):
    url = web.url_of(built).replace("://", "://me:PASSWORD@")
    web.fail(500)
    with pytest.raises(fs.StoreError, match="Cannot read") as caught:
        fs.build(url, out, quiet=True)
    journal = (out / "unfinished-build.json").read_text()
    assert web.url_of(built) in journal and "PASSWORD" not in f"{journal}{caught.value}"
    web.fail(None)
    fs.build(url, out, quiet=True)
    assert fs.FrameStore(out).table.drop_columns("shard") == store.table.drop_columns("shard")
    assert not any(b"PASSWORD" in p.read_bytes() for p in out.rglob("*") if p.is_file())
    part = web.open(built)[4:]
    [small] = cards.build(part, out.with_name("small"), size=32)
    assert cards.numbers(small[:]) == cards.numbers(store[4][:])


def test_a_clip_takes_three_requests_from_a_new_shard_and_one_after(web, built, codec):
    clips = fs.ClipDataset(web.open(built)[:1], 16, stride=2, clips_per_video=9, seed=0)
    assert [Path(request.name).suffix for request in web.log] == [".json", ".parquet"]
    web.log.clear()
    clips[0]
    assert len(web.log) == (2 if codec == "raw" else 3)
    web.log.clear()
    list(fs.Loader(fs.ClipDataset(clips.store, 4, fps=5, clips_per_video=9)))
    assert len(web.log) == 9


def test_only_the_touched_chunks_are_fetched(web, built, codec):
    far = web.open(built)
    far[2][0]
    web.log.clear()
    far[2][H264.group :]
    far[2][: H264.group]
    [last, first], video = web.log, far.table.slice(2, 1).to_pylist()[0]
    assert first.start + first.length == last.start and first.length + last.length < video["bytes"]


def test_the_first_batch_asks_for_no_other_shard(web, out):
    synthetic.write(out, 50, 1)
    far = web.open(out)
    batch = next(iter(fs.Loader(fs.ClipDataset(far, 2), 3, shuffle=True)))
    touched = set(far.table["shard"].take(batch["video_id"].numpy()).to_pylist())
    assert {r.name.split("/shards/")[1][:24] for r in web.served("/shards/")} == touched


def test_tables_are_kept_within_a_bound(web, out, monkeypatch):
    synthetic.write(out, 10, 1)
    for most, requests in (1 << 20, 10), (4000, 20):
        monkeypatch.setattr(remote, "MOST_TABLES", most)
        far = web.open(out)
        web.log.clear()
        assert [video.times[0] for _ in range(2) for video in far] == [0] * 20
        assert len(web.served("/time/")) == requests


@given(st.lists(st.tuples(st.integers(0, 20 << 20), st.integers(1, 3 << 20))))
def test_each_piece_lies_in_one_request_that_begins_and_ends_with_a_piece(pieces):
    requests = list(transfers.merged(pieces))
    assert [piece for _, inside in requests for piece in inside] == sorted(set(pieces))
    for span, inside in requests:
        assert (span.start, span.stop) == (inside[0][0], np.sum(inside, 1).max())
        assert len(span) <= 8 << 20


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a.store", {"cache": "c"}, "is a path, and storage_options and cache are for URLs"),
        ("a.store", {"storage_options": {"anon": True}}, "is a path"),
        ("memory://a", {"cache_size": 5}, "cache_size needs a cache"),
        ("memory://a", {"cache": "c", "cache_size": "much"}, "cache_size must be a size above 0"),
        ("memory://a", {"cache": True}, "cache must be the path of a local folder"),
        ("memory://a", {"cache": __file__}, "Cannot make the cache"),
        ("memory://a", {"storage_options": "anon"}, "storage_options must be a dict; got a str"),
        ("nonsense://a", {}, "Cannot open 'nonsense://a': .*Protocol not known"),
    ],
)
def test_bad_options_are_refused(path, options, message):
    with pytest.raises(fs.OptionError, match=message):
        fs.FrameStore(path, **options)


@pytest.mark.parametrize(
    ("hidden", "url", "install"),
    [
        ("fsspec", "http://127.0.0.1:1/a", "'framestore[remote]'"),
        ("aiohttp", "http://127.0.0.1:1/a", "'framestore[remote]'"),
        pytest.param("aiohttp", "hf://a/b", "'framestore[remote]'", marks=pytest.mark.slow),
        pytest.param("s3fs", "s3://a/b", "s3fs", marks=pytest.mark.slow),
        pytest.param("gcsfs", "gs://a/b", "gcsfs", marks=pytest.mark.slow),
        pytest.param("huggingface_hub", "hf://a/b", "huggingface_hub", marks=pytest.mark.slow),
    ],
)
def test_a_missing_package_names_its_install(hidden, url, install):
    program = """if True:
        import sys, framestore as fs
        sys.modules[sys.argv[1]] = None
        try:
            fs.FrameStore(sys.argv[2])
        except ImportError as error:
            print(isinstance(error, fs.FrameStoreError), error)"""
    said = cards.python(program, hidden, url).strip()
    assert said.startswith("True Reading") and said.endswith(f"pip install {install}")


def test_a_local_store_loads_no_fsspec(tiny):
    program = """if True:
        import sys, framestore as fs
        list(fs.Loader(fs.ClipDataset(fs.FrameStore(sys.argv[1]), 2)))
        print("fsspec" in sys.modules, "aiohttp" in sys.modules)"""
    assert cards.python(program, tiny).split() == ["False", "False"]
