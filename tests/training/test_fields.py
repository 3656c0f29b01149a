import io
import json
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader

import cards
import framestore as fs
from framestore.common.names import digest
from framestore.common.shapes import Size
from framestore.format import disk, index, layout
from framestore.format.contents import Column
from framestore.format.manifest import Manifest, Settings
from framestore.format.writer import ShardWriter

pytestmark = pytest.mark.one_codec

LENGTHS = [9, 5, 40]


def move(video, frames):
    return np.stack([np.full(frames, video + 1), np.arange(frames) + 1], 1).astype(np.float32)


def write(root, codec, videos):
    """`videos` has the frame count, meta and arrays of each."""
    (root / layout.SHARDS).mkdir(parents=True)
    settings, rows = Settings("native", codec=codec, quality=90, crf=18), []
    for n, (count, meta, arrays) in enumerate(videos):
        columns = {name: Column(a.dtype.name, a.shape[1:]) for name, a in arrays.items()}
        with ShardWriter(root / "new", Size(64, 96), settings.coder, 1, columns) as out:
            frames = ((cards.card(f), f / 10, f) for f in range(count))
            row = out.add(frames, {name: [a] for name, a in arrays.items()})
            row |= {"key": f"{n}.mp4", "fingerprint": "", "fps": 10.0, "duration": count / 10}
            row["meta"] = json.dumps(meta)
            rows += out.finish(layout.shard_path(root, digest(n)), [row], {"failures": []})
    disk.write(root / "index-1.parquet", data := index.encode(index.to_table(rows)))
    manifest = Manifest("fields", settings, 1, "index-1.parquet", digest(data), [])
    disk.write(root / layout.MANIFEST, manifest.encode())
    return fs.FrameStore(root)


@pytest.fixture(scope="module")
def rich(codec, tmp_path_factory):
    videos = []
    for n, count in enumerate(LENGTHS):
        meta = {"caption": f"number {n}", "score": n / 2, "box": [n, 1, 2, 3], "label": "x"}
        meta |= {"mixed": [7, 8, "nine"][n], "about": {f"part{n}": n}, "both": n, "key": "theirs"}
        arrays = {"move": move(n, count), "both": np.arange(count, dtype=["u2", "u2", "f4"][n])}
        arrays |= {"odd": np.ones((count, n + 1))} | ({"rare": np.ones(count)} if n else {})
        videos.append((count, meta, arrays))
    return write(tmp_path_factory.mktemp("rich") / "store", codec, videos)


def assert_moves_with_its_frames(batch):
    frame = batch["frame"]
    ids = batch["video_id"].reshape(len(frame), *[-1] * (frame.ndim - 1)).expand_as(frame)
    assert batch["move"].equal(torch.stack([ids + 1.0, frame + 1.0], -1) * (frame >= 0)[..., None])


@pytest.mark.parametrize("tail", ["repeat", "wrap", "pad", "shrink"])
def test_an_array_has_a_row_for_each_frame_and_zeros_on_padding(tail, rich):
    common = {"fields": ["move"], "tail": tail}
    for dataset in (
        fs.ClipDataset(rich, 4, stride=2, sampling="sliding", **common),
        fs.ClipDataset(rich, 7, sampling="segments", **common),
        fs.ClipDataset(rich, 8, fps=15, **common),
        fs.StripeDataset(rich, 2, 4, stride=2, **common),
        fs.StripeDataset(rich, 4, **common),
        fs.VideoDataset(rich.segments(["2.mp4", "0.mp4"], [30, 1], [37, 3]), fields=["move"]),
    ):
        for batch in fs.Loader(dataset, getattr(dataset, "batch_size", 3)):
            assert_moves_with_its_frames(batch)


class Rebuilding(cards.Wrapper):
    def __getitem__(self, n):
        return {**self.dataset[n], "more": 1}


class Extending(cards.Wrapper):
    def __getitem__(self, n):
        return self.dataset[n] | {"more": 1}


def adding(sample):
    return sample | {"more": 1}


def copying(sample):
    return {k: v.clone() if torch.is_tensor(v) else v for k, v in sample.items()}


@pytest.mark.parametrize("length", [None, 2, 6])
@pytest.mark.parametrize("transform", [None, adding, copying])
def test_fields_are_batched_by_what_they_are_though_as_long_as_the_clip(length, transform, rich):
    names = {name: name for name in ("caption", "score", "box", "mixed", "about", "move", "key")}
    clips = fs.ClipDataset(rich, 4, fields=names, transform=transform)
    collate = partial(fs.collate, length=length)
    for loader in (
        fs.Loader(clips, 2, collate_fn=collate if length else fs.collate),
        fs.Loader(Rebuilding(ConcatDataset([clips])), 2, collate_fn=collate),
        DataLoader(Extending(ConcatDataset([clips])), 2, collate_fn=collate),
    ):
        batch = next(iter(loader))
        assert type(batch) is dict and batch["move"].shape == (2, length or 4, 2)
        assert_moves_with_its_frames(batch)
        assert (batch["key"], batch["caption"]) == (["0.mp4", "1.mp4"], ["number 0", "number 1"])
        assert (batch["mixed"], batch["about"]) == ([7, 8], [{"part0": 0}, {"part1": 1}])
        assert batch["box"].tolist() == [[0, 1, 2, 3], [1, 1, 2, 3]]
        assert batch["score"].tolist() == [0, 0.5]


def test_samples_keep_their_kinds_from_a_worker_and_can_be_saved(rich):
    clips = fs.ClipDataset(rich, 4, fields=["box", "caption"])
    [samples] = DataLoader(clips, 3, num_workers=1, collate_fn=list)
    torch.save(samples, saved := io.BytesIO())
    batch = fs.collate(torch.load(io.BytesIO(saved.getvalue()), weights_only=True), length=2)
    assert batch["box"].shape == (3, 4) and batch["caption"][2] == "number 2"


def test_dataiter_fills_its_last_batch_in_every_field(rich):
    videos = fs.VideoDataset(rich, max_len=8, fields=["box", "caption", "move"])
    fields = fs.DataIter(videos, 4).next().fields
    assert (fields["box"].shape, fields["move"].shape) == ((4, 4), (4, 8, 2))
    assert fields["caption"] == [f"number {n}" for n in (0, 1, 2, 0)]


def test_a_field_that_a_transform_turns_into_something_else_is_batched_as_that(rich):
    def transform(sample):
        return sample | {"caption": len(sample["caption"]), "move": sample["move"][-1]}

    batch = fs.VideoDataset(rich, fields=["caption", "move"], transform=transform)[[0, 1]]
    assert (batch["caption"].tolist(), batch["move"].tolist()) == ([8, 8], [[1, 9], [2, 5]])


def test_lists_of_labels_are_not_taken_for_time_and_are_padded_with_zeros(store):
    rows = [{"video": "c/4.mp4", "tags": ["a", "c"]}, {"video": "b/3.mp4", "tags": ["b"]}]
    tagged = store.annotate(rows, video="video", label="tags")
    clips = fs.ClipDataset(tagged, 3, transform=adding)
    assert fs.collate(list(clips), length=2)["label"].tolist() == [[1, 0, 1], [0, 1, 0]]
    [batch] = fs.Loader(fs.StripeDataset(tagged, 2, 20, tail="shrink"))
    assert batch["label"].sum(1).tolist() == [[8, 12, 8], [0, 8, 0]]


def test_a_dict_renames_and_says_which_is_meant(rich):
    names = {"text": "meta.label", "n": "meta.both", "row": "arrays.both", "theirs": "meta.key"}
    sample = fs.ClipDataset(rich, 2, sampling="sliding", fields=names)[1]
    assert (sample["text"], sample["n"], sample["theirs"]) == ("x", 0, "theirs")
    assert (sample["row"].tolist(), sample["row"].dtype) == ([2, 3], torch.float32)
    assert fs.VideoDataset(rich[:2], fields="arrays.both")[[1, 0]]["arrays.both"].shape == (2, 9)


def test_numbers_have_a_value_a_frame_in_stripes(rich):
    for batch in fs.Loader(fs.StripeDataset(rich, 2, 4, fields=["score"])):
        assert (batch["score"] * 2).tolist() == batch["video_id"].tolist()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (["captoin"], "no field 'captoin'.*'caption'.*'meta.label'.*'move'"),
        (["label"], "already has 'label'.*'my_label': 'meta.label'"),
        (["length"], "already has 'length'. Leave it out"),
        ({"mask": "move"}, "already has 'mask'"),
        (["both"], "'meta.both' or 'arrays.both'. Choose with a dict"),
        (["key"], "'key' or 'meta.key'"),
        (["rare"], "'0.mp4' has no array 'rare'"),
        (["odd"], r"\(\d,\) in '\d.mp4' and the shape \(\d,\) in"),
        (["audio"], "no sound.*--audio"),
        (["affine"], "stored by framestore 0.1"),
        ([3], "fields must be names"),
        (None, "fields must be names"),
    ],
)
def test_a_name_that_cannot_be_served_is_refused_at_once(fields, words, rich):
    with pytest.raises(fs.FrameStoreError, match=words):
        fs.ClipDataset(rich, 4, fields=fields)


@pytest.mark.parametrize("name", ["key", "caption", "audio"])
def test_stripes_refuse_what_has_no_value_for_a_frame(name, rich):
    with pytest.raises(fs.OptionError, match="stripes"):
        fs.StripeDataset(rich, 2, 4, fields={"x": name})


class Cloning(Rebuilding):
    def __getitem__(self, n):
        return copying(self.dataset[n])


class CloningInBatches(Rebuilding):
    def __getitems__(self, indices):
        return [copying(sample) for sample in self.dataset.__getitems__(indices)]


@pytest.mark.parametrize(
    "wrap", [Cloning, CloningInBatches, lambda d: ConcatDataset([d, Cloning(d)])]
)
@pytest.mark.parametrize(
    "collate", [partial(fs.collate, length=2), lambda s: fs.collate(s[:], length=2)]
)
def test_a_loader_tells_collate_the_fields_of_a_wrapper_that_replaces_tensors(wrap, collate, rich):
    clips = fs.ClipDataset(rich, 4, fields=["box", "move"])
    batch = next(iter(fs.Loader(wrap(clips), 6, collate_fn=collate)))
    assert batch["box"][:3].tolist() == [[n, 1, 2, 3] for n in range(3)]
    assert batch["move"].shape[1:] == (2, 2)


@pytest.mark.parametrize("tubes", [(1568,), (8, 196), (3,)])
def test_a_mask_of_the_users_does_not_change_the_length(tubes, rich):
    clips = fs.ClipDataset(rich, 8, transform=lambda s: s | {"mask": torch.ones(tubes).bool()})
    batch = clips[[0, 1, 2]]
    assert batch["length"].tolist() == [8, 5, 8] and batch["mask"].shape == (3, *tubes)


@pytest.mark.parametrize("make", [fs.Loader, partial(DataLoader, collate_fn=fs.collate)])
def test_single_labels_and_lists_of_them_are_not_mixed_in_a_batch(make, store):
    tagged = store.annotate([{"video": "c/4.mp4", "tags": ["a", "c"]}], label="tags")
    both = ConcatDataset([fs.ClipDataset(store, 2), fs.ClipDataset(tagged, 2)])
    with pytest.raises(fs.InputError, match="mixes single labels with lists"):
        list(make(both, 6))


def test_integers_that_floats_would_round_stay_exact_beside_a_missing_one(store):
    large = 2**60 + 1
    rows = [{"video": "a/0.mp4", "uid": large, "pair": [large, 1], "small": 7}]
    rows.append({"video": "a/1.mp4", "uid": None, "pair": None, "small": None})
    batch = fs.ClipDataset(store.annotate(rows), 2, fields=["uid", "pair", "small"])[[0, 1]]
    assert (batch["uid"], batch["pair"]) == ([large, None], [[large, 1], None])
    assert batch["small"][0] == 7 and batch["small"][1].isnan()


def test_meta_is_parsed_no_more_often_for_many_fields_than_for_one(rich, monkeypatch):
    def parsed(fields):
        cells = []
        with monkeypatch.context() as patch:
            patch.setattr(
                json, "loads", lambda cell: cells.append(cell) or json.JSONDecoder().decode(cell)
            )
            fs.ClipDataset(rich, 2, fields=fields)
        return sum("caption" in cell for cell in cells)

    assert parsed(["score", "box", "caption"]) == parsed(["score"]) > 0


def test_asking_whether_a_video_has_an_array_reads_none_of_it(rich, monkeypatch):
    monkeypatch.setattr(rich.selection.snapshot.storage, "fetch", None)
    assert ["rare" in video.arrays for video in rich] == [False, True, True]
