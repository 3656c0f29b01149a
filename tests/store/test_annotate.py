"""A table's rows as the videos of a selection."""

import gc
import json
import pickle
import re
import sys
from contextlib import nullcontext
from functools import partial
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import cards
import framestore as fs
from benchmarks import synthetic

TIMED = {"start": "start", "stop": "stop"}
ROWS = [
    {"video": "b/2.mp4", "start": 1.0, "stop": 2.5, "does": "run", "n": 7, "said": "caf\xe9, then"},
    {"video": "0", "start": 0.25, "stop": None, "does": "NA", "n": 8, "said": "007"},
    {"video": "2.mp4", "start": None, "stop": 0.3, "does": None, "n": 9, "said": "x"},
]
LISTS = [
    {"video": "0", "does": ["b", "c"], "box": [1, 2], "score": 0.5, "said": "one", "ids": [1]},
    {"video": "4", "does": [], "box": None, "said": None, "ids": [1, 2]},
    {"video": "0", "does": ["a"], "box": [3, 4], "score": 2, "said": "three", "ids": []},
]


@pytest.fixture(scope="module")
def plain(videos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    rows = [{"id": n, "label": "ab"[n % 2], "n": -n, "kept": {"by": n}} for n in range(5)]
    (folder / "labels.json").write_text(json.dumps(rows))
    return cards.build(videos, folder / "store", labels=folder / "labels.json")


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    """Matroska rounds times to the millisecond."""
    folder = tmp_path_factory.mktemp("rates")
    for name, rate in {"a.mp4": 30, "b.mkv": 30, "c.mp4": "30000/1001"}.items():
        cards.video(folder / "videos" / name, 60, rate=rate)
    return cards.build(folder / "videos", folder / "store")


def seen(events):
    return [(v.id, v.source_frames[0], len(v), v.label) for v in events]


def test_each_row_is_a_video_with_its_frames_label_and_columns(videos, out):
    store = cards.build(videos, out)
    events = store.annotate(ROWS, **TIMED, label="does")
    assert seen(events) == [(2, 10, 15, 1), (0, 3, 38, 0), (2, 0, 3, None)]
    assert cards.numbers(events[0][:]) == list(range(24, 39))
    assert [video.meta for video in events] == ROWS
    assert (events.classes, events.table["label"].to_pylist()) == (["NA", "run"], [1, 0, None])
    assert events.by_id(0) == store[0] and events.by_id(2).label == store[2].label
    assert store.classes == ["a", "b", "c"]


def test_columns_override_the_stored_meta_and_labels_stay(plain):
    [video] = events = plain.annotate([{"video": "3", "n": 5}])
    assert video.meta == {"video": "3", "n": 5, "kept": {"by": 3}}
    assert (events.classes[video.label], len(video)) == ("b", 20)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("separator", "point"), [",.", ";,", ";.", "\t,"])
def test_a_csv_reads_the_same_however_it_was_saved(encoding, separator, point, plain, tmp_path):
    lines = [
        "My actions",
        "video|start|stop|does|n|said||",
        'b\\2.mp4|1.0| 2.5 |run|7|"caf\xe9, then"||',
        "|||||",
        "0|0.25||NA|8|007",
        "video|start|stop|does|n|said||",
        "2||0.3||9|x",
    ]
    content = "\r\n".join(lines).replace("|", separator).replace(".mp4", "").replace(".", point)
    (tmp_path / "a.csv").write_bytes(content.encode(encoding))
    events = plain.annotate(tmp_path / "a.csv", start="Start", stop="STOP", label="does")
    assert seen(events) == seen(plain.annotate(ROWS, **TIMED, label="does"))
    assert [v.meta for v in events] == [
        plain[v].meta | row | {"video": video, "does": row["does"] or ""}
        for row, v, video in zip(ROWS, [2, 0, 2], ["b\\2", "0", "2"])
    ]
    assert type(events[0].meta["n"]) is int


def test_every_kind_of_table_gives_the_same(plain, tmp_path):
    table = pa.Table.from_pylist(ROWS)
    pq.write_table(table, tmp_path / "a.parquet")
    (tmp_path / "a.json").write_text(json.dumps(ROWS))
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    coded = table.set_column(3, "does", table["does"].dictionary_encode())
    for source in (*tmp_path.iterdir(), table, coded, table.to_pydict(), iter(ROWS)):
        events = plain.annotate(source, **TIMED, label="does")
        assert seen(events) == [(2, 10, 15, 1), (0, 3, 38, 0), (2, 0, 3, None)]
        assert [video.meta for video in events] == [
            plain[v.id].meta | r for v, r in zip(events, ROWS)
        ]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "", "NA", "-2"], [1, None, None, -2]),
        (["1", "+.5", "1e3", "#N/A"], [1.0, 0.5, 1000.0, None]),
        (['"1,250.5"', '"2,000"', "0.5"], [1250.5, 2000.0, 0.5]),
        (["1 250.5", "3"], [1250.5, 3.0]),
        (['"1,250"', "3"], ["1,250", "3"]),
        (["007", "8"], None),
        (["1", "x"], None),
        (['"3,7"', "1"], ["3,7", "1"]),
        (["1" * 20], None),
        (["NA", "null"], None),
    ],
)
def test_a_csvs_column_is_numbers_only_if_all_of_it_is(cells, values, plain, tmp_path):
    (tmp_path / "a.csv").write_text("\n".join(["video,x", *(f"0,{cell}" for cell in cells)]))
    is_doubtful = cells[0] in ('"1,250"', '"3,7"') or "x" in cells
    with pytest.warns(fs.FrameStoreWarning, match="is text") if is_doubtful else nullcontext():
        rows = plain.annotate(tmp_path / "a.csv")
    assert repr([v.meta["x"] for v in rows]) == repr(values or cells)


@pytest.mark.parametrize("group", ["", ".", "\xa0", "\u202f"])
def test_thousands_are_read_beside_decimal_commas(group, plain, tmp_path):
    content = f"video;x\n0;1{group}250,5\n0;2{group}000\n0;0,125"
    (tmp_path / "a.csv").write_bytes(content.encode())
    assert [v.meta["x"] for v in plain.annotate(tmp_path / "a.csv")] == [1250.5, 2000, 0.125]


def test_values_of_no_one_type_stay_as_they_are(plain):
    values = [1, "a", True, {"b": [1]}, {"c": None}, None]
    events = plain.annotate([{"video": 0, "x": x} for x in values])
    assert repr([video.meta["x"] for video in events]) == repr(values)


def test_times_have_many_spellings(plain):
    starts = ["1.5", " 00:01.50", "0:00:01.5", "15e-1", 1.5, "1.45"]
    for column in (starts, ["00:00:01,500"], ["1,5"], pa.array([1500], pa.duration("ms"))):
        rows = [{"video": 0, "start": start} for start in column]
        table = rows if isinstance(column, list) else {"video": [0], "start": column}
        assert set(seen(plain.annotate(table, start="start"))) == {(0, 15, 26, 0)}
    rows = [{"video": 0, "start": "1:00:00", "stop": "59:59.5"}]
    with pytest.raises(fs.InputError, match=r"stop, 3599\.5, is before the start, 3600\."):
        plain.annotate(rows, **TIMED)


@given(st.integers(0, 2), st.integers(-500, 19_900), st.integers(0, 25_000))
def test_a_row_holds_the_frames_of_its_stretch_or_the_one_on_screen(rates, video, start, length):
    start, stop = start / 1e4, max(start + length, 0) / 1e4
    times = rates[video].times - 1.000001e-3
    held = np.flatnonzero((start <= times + 2.000002e-3) & (times + 2.000002e-3 < stop)).tolist()
    [event] = rates.annotate([{"key": rates[video].key, "start": start, "stop": stop}], **TIMED)
    assert cards.numbers(event[:]) == (held or [max((times <= start).sum() - 1, 0)])


def test_a_frames_own_time_finds_it_however_it_is_rounded(rates):
    for video, rate in zip(rates, [30, 30, 30000 / 1001]):
        exact = np.arange(60) / rate
        for times in (exact, exact.round(3), exact.astype(np.float32), exact + 0.9 / rate):
            assert video.frame_at(times).tolist() == list(range(60))
        for times in (exact, exact.round(3)):
            table = {"video": [video.key] * 59, "start": times[:-1], "stop": times[1:]}
            found = seen(rates.annotate(table, **TIMED))
            assert found == [(video.id, n, 1, None) for n in range(59)]


def test_frame_at_counts_in_the_whole_video_and_refuses_other_times(plain):
    [part] = plain.segments(["a/0.mp4"], [10], [20])
    assert part.frame_at(1.25) == 2 and type(part.frame_at(torch.tensor(1.0))) is int
    assert part.frame_at([[1], [2]]).tolist() == [[0], [9]]
    for seconds in (0.5, 2.01, np.nan, [1, -1]):
        with pytest.raises(IndexError, match="runs from 1 to 2 s"):
            part.frame_at(seconds)
    with pytest.raises(fs.OptionError, match="must be a number"):
        part.frame_at("00:01")


def test_frame_numbers_are_the_sources(videos, plain, out):
    table = {"video": [0] * 5, "start": [4, 5, 40, None, 44], "stop": [9, 6, 99, 2, 45]}
    with pytest.warns(fs.FrameStoreWarning, match="1 with a start past"):
        every = plain.annotate(table, **TIMED, unit="frames")
        halved = cards.build(videos, out, fps=5).annotate(table, **TIMED, unit="frames")
    assert [v.source_frames.tolist() for v in every] == [[4, 5, 6, 7, 8], [5], [40], [0, 1]]
    assert [v.source_frames.tolist() for v in halved] == [[4, 6, 8], [4], [40], [0]]


def test_rows_that_are_left_out_are_counted_unless_outside_the_selection(plain):
    names, starts = ["gone", "4", "4", "0", "gone", None], [0, 0.8, 0.79, 99, 0, 0]
    table = {"video": names, "start": starts, "does": list("abcdef")}
    with pytest.warns(fs.FrameStoreWarning) as caught:
        events = plain[1:].annotate(table, start="start", label="does")
    [warning] = caught
    assert warning.filename == __file__
    words = r"4 of 6 rows: 3 with no video.*row 0 \(video='gone'.*1 with a start past.*row 1 "
    assert re.search(words, str(warning.message))
    assert (seen(events), events.classes) == ([(4, 7, 1, 2)], list("abcdef"))
    assert len(plain[4:].annotate(ROWS, **TIMED, label="does")) == 0


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ("0,1,2,a", {"start": "begin"}, r"line 2 \(video='1', start='0'.*no column is 'begin'"),
        ("0,1,2,a", {"video": "clip"}, r"no column is 'clip'.*video="),
        ("0,soon,2,a", TIMED, r"line 3 \(video='0', start='soon'.*cannot read 'start'"),
        ("0,n/a,2,a", TIMED, "line 3.*cannot read"),
        ("0,0:75,90,a", TIMED, "line 3.*cannot read"),
        ("0,1:00:00:12,2,a", TIMED, "line 3.*cannot read"),
        ('0,1,"1,234",a', TIMED, "line 3.*cannot read 'stop'"),
        ("0,1.5,2,a", TIMED | {"unit": "frames"}, "line 3.*whole number"),
        ("0,2,1,a", TIMED, r"line 3 \(video='0', start='2', stop='1'.*before the start"),
        ("0,-1,-1,a", TIMED, "line 3.*before the start"),
        ("0,1,2,3", {"label": "does"}, r"(?s)line 3.*integer label.*classes="),
        ("0,1,2,A", {"label": "does"}, "Spell both one way"),
        ("0,1,2,z", {"label": "does", "classes": ["a"]}, "line 3.*'z', which classes= lacks"),
        ("0,1,2,a", {"label": "does", "classes": ["a", "a"]}, "twice"),
        ("0,1,2,a", {"label": "does", "classes": {"a": 1}}, "a list of names"),
        ("0,1,2,a", {"label": "does", "classes": {"a", "b"}}, "in their order"),
        ("0,1,2,a", {"label": "does", "classes": []}, "every class"),
        ("0,1,2,a", {"classes": ["a"]}, "label="),
        ("0,1,2,a", {"start": 1}, "name of a column"),
        ("0,1,2,a", {"unit": "ms"}, "seconds, frames"),
        ("#NAME?,1,2,a", {}, "line 3.*spreadsheet"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_row(row, options, words, plain, tmp_path):
    (tmp_path / "a.csv").write_text(f"video,start,stop,does\n1,0,1,a\n{row}\n")
    with pytest.raises(fs.FrameStoreError, match=words):
        plain.annotate(tmp_path / "a.csv", **options)


def test_what_is_no_table_of_these_videos_is_refused(plain, tmp_path):
    (tmp_path / "bare.csv").write_text("0,902,0.1\n")
    for table, words in [
        (tmp_path / "bare.csv", "no header.*'0,902,0.1'"),
        (tmp_path / "absent.csv", "not a file"),
        ([], "no rows"),
        ([("0", 1)], "row 0 is not an object"),
        (7, "Cannot make a table"),
        ([{"video": "other"}], "No row matches"),
    ]:
        with pytest.raises(fs.InputError, match=words):
            plain.annotate(table)


def test_rows_find_their_videos_as_in_label_files(out):
    with fs.Writer(out) as writer:
        for key in ("a/1.mp4", "b/1.mp4", "b/007.mp4", "a/xyz_000010_000020.mp4"):
            writer.add(key, [cards.card(0)], fps=1)
    store = fs.FrameStore(out)
    for rows, key in [
        ([{"id": 5, "Video ID": "C:\\data\\b\\1.avi"}], "b/1.mp4"),
        ([{"youtube_id": "xyz", "time_start": 10, "time_end": 20}], "a/xyz_000010_000020.mp4"),
        ([{"path": "a/1.mp4"}, {"video": "a/1"}], "a/1.mp4"),
    ]:
        assert [video.key for video in store.annotate(rows)] == [key] * len(rows)
    for name, words in [("1", "row 1.*ambiguous"), (7, "row 1.*leading zeros")]:
        with pytest.raises(fs.InputError, match=words):
            store.annotate([{"video": "a/1"}, {"video": name}])


def test_labels_are_numbered_by_classes_or_sorted_or_as_they_are(plain, tmp_path):
    def labelled(labels, classes=None):
        rows = [{"video": 0, "does": label} for label in labels]
        events = plain.annotate(rows, label="does", classes=classes)
        assert events.table["label"].to_pylist() == [video.label for video in events]
        return [video.label for video in events], events.classes

    (tmp_path / "classes.txt").write_text("1 q\n2 p\n")
    assert labelled([2, None, 0.0]) == ([2, None, 0], ["0", "1", "2"])
    assert labelled(["p", "q"], ["q", "r", "p"]) == ([2, 0], ["q", "r", "p"])
    assert labelled([2, "q"], tmp_path / "classes.txt") == ([1, 0], ["q", "p"])
    assert labelled([[1, 3], None], range(1, 4)) == ([[0, 2], []], ["1", "2", "3"])
    assert labelled([["q", "p"], "q", []]) == ([[1, 0], [1], []], ["p", "q"])
    assert labelled(["[2, 0]", "[]", ""]) == ([[2, 0], [], []], ["0", "1", "2"])
    assert labelled([[], []]) == ([[], []], [])
    with pytest.raises(fs.InputError, match=r"0\.5 is no class.*fields="):
        labelled([0.5])


def test_every_selection_of_rows_keeps_their_labels_and_columns(plain):
    rows = [{"video": n % 5, "n": n, "does": [n]} for n in range(15)]
    events = plain.annotate(rows, label="does")
    for part, expected in [
        (events[::-5], [14, 9, 4]),
        (events[[3, -1]], [3, 14]),
        (events[np.arange(15) > 12], [13, 14]),
        (events.select(keys=["a/1.mp4"])[1:], [6, 11]),
        (pickle.loads(pickle.dumps(events[2:4])), [2, 3]),
    ]:
        assert [(v.meta["n"], v.label) for v in part] == [(n, [n]) for n in expected]
        assert len(part.classes) == 15
    assert pickle.loads(pickle.dumps(events[7])).meta["n"] == 7
    one, other = events.random_split([0.6, 0.4])
    assert (len(one), len(other)) == (9, 6) and not {v.id for v in one} & {v.id for v in other}


def test_whole_videos_pass_on_their_labels_and_columns_and_segments_do_not(plain):
    tagged = plain.annotate([{"video": 2, "tag": ["y"]}, {"video": 0, "tag": ["x"]}], label="tag")
    chained = tagged.annotate(ROWS, **TIMED)
    assert [(v.label, v.meta["tag"]) for v in chained] == [([1], ["y"]), ([0], ["x"]), ([1], ["y"])]
    assert chained.classes == ["x", "y"]
    [cut] = tagged.segments(["b/2.mp4"], [1], [3])
    [named] = tagged.segments(["b/2.mp4"], [1], [3], labels=["x"])
    assert (cut.label, named.label, named.meta["tag"]) == ([1], 0, ["y"])
    for parts in (chained, plain.segments(["a/0.mp4", "b/2.mp4"], [0, 5], [2, 6], [8, 9])):
        again = parts.annotate([*ROWS, {"video": "1"}], **TIMED)
        assert seen(again) == seen(plain.annotate(ROWS, **TIMED)) and again.classes == ["a", "b"]


@pytest.mark.parametrize(
    "load",
    [
        fs.Loader,
        partial(DataLoader, collate_fn=fs.collate, num_workers=1),
    ],
    ids=["threads", "fork"],
)
def test_samples_carry_lists_as_labels_and_columns_as_fields(load, plain):
    events, names = (
        plain.annotate(LISTS, label="does"),
        ["box", "score", "said", "ids", "n", "kept"],
    )
    clips, whole = fs.ClipDataset(events, 3, fields=names), fs.VideoDataset(events, fields=names)
    both = pickle.loads(pickle.dumps(torch.utils.data.ConcatDataset([clips, whole])))  # As spawn.
    for batch in load(both, batch_size=3):
        assert batch["label"].dtype == torch.float32
        assert batch["label"].tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 0]]
        np.testing.assert_equal(batch["box"].numpy(), [[1, 2], [np.nan] * 2, [3, 4]])
        np.testing.assert_equal(batch["score"].numpy(), [0.5, np.nan, 2])
        assert (batch["n"].dtype, batch["n"].tolist()) == (torch.int64, [0, -4, 0])
        assert (batch["said"], batch["ids"]) == (["one", None, "three"], [[1], [1, 2], []])
        assert batch["kept"] == [{"by": 0}, {"by": 4}, {"by": 0}]
        cards.assert_true_to_its_fields(batch)


def test_as_many_classes_as_frames_are_not_taken_for_time(plain):
    clips = fs.ClipDataset(plain.annotate(LISTS, label="does"), 3)
    assert fs.collate([clips[0]], length=2)["label"].tolist() == [[0, 1, 1]]


@pytest.mark.parametrize("load", [fs.Loader, partial(DataLoader, num_workers=1)])
def test_in_stripes_each_frame_has_its_rows_labels_and_numbers(load, plain):
    events = plain.annotate(LISTS, label="does")
    stripes = fs.StripeDataset(events, 1, 92, tail="pad", fields=["box"])
    [batch] = load(stripes, batch_size=1, collate_fn=partial(fs.collate, length=95))
    lengths = [41, 8, 41, 5]
    labels, boxes = [[0, 1, 1], [0] * 3, [1, 0, 0], [0] * 3], [[1, 2], [np.nan] * 2, [3, 4], [0, 0]]
    np.testing.assert_equal(batch["label"][0].numpy(), np.repeat(labels, lengths, 0))
    np.testing.assert_equal(batch["box"][0].numpy(), np.repeat(boxes, lengths, 0))
    assert fs.StripeDataset(events, 2)[0]["label"].tolist() == [0, 1, 1]
    with pytest.raises(fs.OptionError, match="'said' holds values such as 'one'"):
        fs.StripeDataset(events, 1, fields=["said"])


def test_a_saved_state_is_refused_for_other_rows(plain):
    def loader(rows):
        return fs.Loader(fs.ClipDataset(plain.annotate(rows, **TIMED, label="does"), 2), 2)

    state = loader(ROWS).state_dict()
    loader(pa.Table.from_pylist(ROWS)).load_state_dict(state)
    for change in ({"said": "other"}, {"start": 1.2}, {"does": "NA"}, {"video": "0"}):
        with pytest.raises(fs.OptionError, match="another dataset"):
            loader([ROWS[0] | change, *ROWS[1:]]).load_state_dict(state)


def test_many_rows_stay_out_of_python_objects(tmp_path):
    synthetic.write(tmp_path / "store", 2, 10)
    store = fs.FrameStore(tmp_path / "store")
    keys = [video.key for video in store]
    lines = (f'{keys[n % 20]},0.0{n % 7},"[{n % 3}]",caption {n}' for n in range(40_000))
    (tmp_path / "a.csv").write_text("\n".join(["video,start,does,said", *lines]))

    def made():
        events = store.annotate(tmp_path / "a.csv", start="start", label="does")
        clips = fs.ClipDataset(events, 2, fields=["said", "start"])
        return clips, pickle.loads(pickle.dumps(clips))

    made()
    gc.collect()
    before = sys.getallocatedblocks()
    clips, copy = made()
    gc.collect()
    assert sys.getallocatedblocks() - before < 2_000
    assert clips[-1]["said"] == copy[-1]["said"] == "caption 39999"
    assert len(pickle.dumps(clips.store[5])) < 10_000


def test_a_boolean_array_selects(plain):
    mask = [True, False, False, True, False]
    nulls = pa.chunked_array([[True, None, False, True, None]])
    for which in (mask, np.array(mask), torch.tensor(mask), nulls):
        assert [video.id for video in plain[which]] == [0, 3]
    assert len(plain[np.zeros(5, bool)]) == 0
    with pytest.raises(IndexError, match="each of this store's 5 videos"):
        plain[mask[:4]]


@pytest.mark.parametrize(
    "spelled",
    ["['a b', \"it's\"]", "['a b' \"it's\"]", "['a b'\n \"it's\"]", "[np.str_('a b'), 'it\\'s']"],
)
def test_a_list_of_names_reads_the_same_however_it_was_printed(spelled, plain):
    events = plain.annotate({"video": ["0", "1"], "does": [spelled, "[music]"]}, label="does")
    assert (events.classes, events[0].label) == (["[music]", "a b", "it's"], [1, 2])


@pytest.mark.parametrize(
    "spelled", ["[2,10]", "[ 2 10]", "[ 2. 10.]", "[np.int64(2), np.int64(10)]"]
)
def test_a_list_of_numbers_reads_the_same_however_it_was_printed(spelled, plain):
    assert plain.annotate([{"video": "0", "does": spelled}], label="does")[0].label == [2, 10]


def test_lists_that_would_be_misread_as_classes_are_refused(plain):
    def labels(*cells, **options):
        table = {"video": ["0"] * len(cells), "does": cells}
        return [video.label for video in plain.annotate(table, label="does", **options)]

    for hot in ([0, 1, 0], [0.0, 1.0, 0.0], [False, True, False], "[0 1 0]"):
        with pytest.raises(fs.InputError, match=r"row 1.*a 0 or a 1 for each class.*fields="):
            labels(None, hot, hot)
    assert labels([0, 1], [1, 0]) == [[0, 1], [1, 0]]
    assert labels([0, 1, 0], [1]) == [[0, 1, 0], [1]]
    with pytest.raises(fs.InputError, match=r"row 1.*one class or several"):
        labels("[c]", "[a, b]")
    assert labels("[a, b]", classes=["c", "[a, b]"]) == [1]


def test_a_row_takes_the_copy_of_a_kinetics_clip_that_is_selected(tmp_path):
    with fs.Writer(tmp_path / "store") as writer:
        for folder in ("train", "val"):
            writer.add(f"{folder}/abcdefghijk_000010_000020.mp4", [cards.card(0)], fps=1)
    store = fs.FrameStore(tmp_path / "store")
    rows = [{"youtube_id": "abcdefghijk", "time_start": 10, "time_end": 20}]
    found = [[video.id for video in part.annotate(rows)] for part in (store, store[:1], store[1:])]
    assert found == [[0], [0], [1]]


def test_counts_of_rows_are_refused_by_random_split_with_the_reason(plain):
    with pytest.raises(fs.OptionError, match=r"sum to 2.*rows or segments of a video count as one"):
        plain.annotate(ROWS).random_split([2, 1])


def test_names_that_the_store_has_keep_its_numbers(videos, out):
    store = cards.build(videos, out)

    def annotated(*labels, of=store, **options):
        rows = [{"video": str(n), "does": label} for n, label in enumerate(labels)]
        events = of.annotate(rows, label="does", **options)
        return events.classes, [event.label for event in events]

    assert annotated("c", "B", None) == (["a", "b", "c"], [2, 1, None])
    assert annotated("c", of=store[:1]) == (["a", "b", "c"], [2])
    assert annotated(["c"], ["c", "b"]) == (["a", "b", "c"], [[2], [2, 1]])
    assert annotated("c", "d") == (["c", "d"], [0, 1])
    assert annotated("c", "b", classes=["c", "b"]) == (["c", "b"], [0, 1])
    assert annotated(1, 0) == (["0", "1"], [1, 0])
    earlier = store.annotate([{"video": "0", "x": "y"}], label="x", classes=["x", "y"])
    assert annotated("y", of=earlier) == (["x", "y"], [1])


@pytest.mark.parametrize(
    ("item", "suffix"),
    [(str, ".csv"), *product([str, lambda name: {"path": name}], [None, ".json", ".parquet"])],
)
def test_a_list_of_one_video_is_that_video(item, suffix, plain, tmp_path):
    def annotated(*lists):
        rows = [{"video": list(map(item, names)), "n": n} for n, names in enumerate(lists)]
        path = tmp_path / f"table{suffix}"
        if suffix == ".json":
            path.write_text(json.dumps(rows))
        elif suffix == ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        elif suffix == ".csv":
            path.write_text("video,n\n" + "".join(f'"{r["video"]}",{r["n"]}\n' for r in rows))
        return plain.annotate(path if suffix else rows)

    assert [video.key for video in annotated(["b/3.mp4"], ["0.mp4"])] == ["b/3.mp4", "a/0.mp4"]
    with pytest.warns(fs.FrameStoreWarning, match="Left out 1 of 2"):
        assert [video.meta["n"] for video in annotated([], ["0.mp4"])] == [1]
    with pytest.raises(fs.InputError, match="names 2 videos"):
        annotated(["0.mp4"], ["1.mp4", "2.mp4"])
