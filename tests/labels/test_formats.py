"""Each kind of label file, as data sets ship it and as people save it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import framestore as fs
from framestore.labels import files

KEYS = ["x/007.mp4", "x/my caf\xe9.mp4", "y/z.avi"]
ROWS = [("x/007.mp4", "NA", "train"), ("x/my caf\xe9.mp4", "b, c", "val")]
EXPECTED = [("NA", "train"), ("b, c", "val"), (None, None)]


@pytest.fixture
def read(label):
    def labelled(contents, keys=KEYS, *more, **options):
        found, labelled.found = label(contents, keys, *more, **options), label.found
        return found

    return labelled


@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_reads_the_same_however_it_was_saved(separator, read):
    headers = [("path", "label", "split"), (" File Name", "CLASS ", "Split")]
    for header, newline, title, encoding in [
        (headers[0], "\n", 0, "utf-8-sig"),
        (headers[1], "\r\n", 1, "utf-16"),
        (headers[1], "\r\n", 2, "utf-8"),
    ]:
        lines = [
            separator.join(f'"{c}"' if "," in c else c for c in row) for row in [header, *ROWS]
        ]
        above = [[], ["Labels, version 2", ""], [f"sep={separator}"]][title]
        content = newline.join([*above, *lines[:2], 2 * separator, "", *lines[2:], ""])
        assert read(content.encode(encoding)) == EXPECTED, content


def test_json_json_lines_and_parquet_keep_other_columns_as_meta(read, tmp_path):
    records = [{"video": v, "label": c, "split": s, "score": 0.5, "tags": [1]} for v, c, s in ROWS]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "made")
    for name, content in {
        "a.json": json.dumps(records, indent=1),
        "a.jsonl": "\n".join(map(json.dumps, records)),
        "a.parquet": (tmp_path / "made").read_bytes(),
    }.items():
        assert read({name: content}) == EXPECTED
        assert read.found.of[KEYS[0]]["meta"] == {"score": 0.5, "tags": [1]}


@pytest.mark.parametrize(
    "names",
    [
        ["007.mp4", "my cafe\u0301.mp4"],
        ["007", "my caf\xe9"],
        ["x\\007.mp4", "./x/my caf\xe9.mp4"],
        ["/data/videos/x/007.mp4", "C:\\videos\\x\\my caf\xe9.webm"],
    ],
)
def test_a_row_finds_its_video_by_key_name_or_stem(names, read):
    assert read("id,label\n{},p\n{},q\n".format(*names))[:2] == [("p", None), ("q", None)]


def test_kinetics(read):
    content = (
        "label,youtube_id,time_start,time_end,split\n"
        "abseiling,--3ouPhoy2A,20,30,train\n"
        "air drumming,deleted0000,0,10,train\n"
        '"playing cards, badly",_b_c-d,417,427,val\n'
    )
    keys = ["train/--3ouPhoy2A_000020_000030.mp4", "val/_b_c-d_000417_000427.mp4"]
    assert read(content, keys) == [("abseiling", "train"), ("playing cards, badly", "val")]
    assert (read.found.classes[1], read.found.rows_without_video) == ("air drumming", 1)


def test_something_something(read):
    row = {"id": "78687", "label": "holding a potato", "template": "Holding [something]"}
    contents = {"train.json": json.dumps([row]), "test.json": '[{"id": "1420"}]'}
    classes = '{"Holding something": "1", "Folding something": "0"}'
    specs = ["train=train.json", "test=test.json"]
    found = read(contents, ["1420.webm", "78687.webm"], classes, specs)
    assert found == [(None, "test"), ("Holding something", "train")]
    assert read.found.classes == ["Folding something", "Holding something"]
    assert read.found.of["78687.webm"]["meta"] == {"label": "holding a potato"}


@pytest.mark.parametrize("separator", [" ", ",", "\t", "  ", ";"])
def test_mmaction2_lists_use_their_integers_as_they_are(separator, read):
    content = f"x/007.mp4{separator}3\nx/my caf\xe9.mp4{separator}0\n"
    assert read(content) == [("3", None), ("0", None), (None, None)]
    assert read.found.classes == ["0", "1", "2", "3"]


UCF = {"trainlist01.txt": "Walk/v1.avi 1\r\nBox/v2.avi 2\r\n", "testlist01.txt": "Box/v3.avi\r\n"}
UCF_KEYS = ["Walk/v1.avi", "Box/v2.avi", "Box/v3.avi"]


def test_ucf101(read):
    specs = ["train=trainlist01.txt", "test=testlist01.txt"]
    found = read(UCF, UCF_KEYS, "1 Walk\r\n2 Box\r\n", specs)
    assert found == [("Walk", "train"), ("Box", "train"), ("Box", "test")]
    assert read.found.of["Walk/v1.avi"]["label"] == 0


def test_ucf101_is_never_one_off(read):
    with pytest.raises(fs.FrameStoreError, match=r"(?s)integer label.*Pass --classes"):
        read(UCF, UCF_KEYS)
    with pytest.raises(fs.FrameStoreError, match="one off"):
        read(UCF, UCF_KEYS, "Walk\nBox\nRun\n")


def test_hmdb51s_tag_is_a_split_and_no_label(read):
    contents = {
        "run_test_split1.txt": "a[1].avi 1 \nb.avi 2 \n",
        "sit_test_split1.txt": "b.avi 0 \n",
        "sit_test_split2.txt": "b.avi 1 \n",
    }
    found = read(contents, ["run/a[1].avi", "run/b.avi", "sit/b.avi"], specs=["*_split1.txt"])
    assert found == [("run", "train"), ("run", "test"), ("sit", None)]


@pytest.mark.parametrize(
    "classes",
    [
        "q\r\np\r\n",
        "\ufeffq\n\np",
        "1 p\n0 q\n",
        "p 1\nq 0\n",
        "name,id\np,1\nq,0\n",
        "id,name\n0,q\n1,p\n",
        '{"p": 1, "q": 0}',
    ],
)
def test_classes_are_named_and_ordered_by_their_file(classes, read):
    assert read("007 p\nz 0\n", classes=classes) == [("p", None), (None, None), ("q", None)]
    assert read.found.classes == ["q", "p"]


def test_class_names_may_end_in_a_number(read):
    assert read("007 0\n", classes="Level 1\nLevel 2\n")[0] == ("Level 1", None)


def test_names_that_look_the_same_are_one_class(read):
    assert (
        read("id,label\n007,caf\xe9\xa0noir\nz,cafe\u0301 noir\n")[::2]
        == [("caf\xe9 noir", None)] * 2
    )


def test_padding_is_no_part_of_a_name(read):
    assert read("id,label\n007\0,p\0\0\n")[0] == ("p", None)


def test_a_failed_download_does_not_lend_its_label_to_a_namesake(read):
    assert read("a/1.mp4 p\na/2.mp4 p\n", ["a/2.mp4", "b/1.mp4"]) == [("p", None), (None, None)]
    found = read("train/a/1.mp4 p\ntrain/a/2.mp4 p\n", ["train/a/2.mp4", "test/a/1.mp4"])
    assert found == [("p", "train"), (None, "test")]


def test_a_column_that_may_be_the_label_and_a_stray_folder_are_pointed_out(read):
    read("path,category\n007.mp4,p\n")
    assert "'category'" in read.found.notes[0]
    read({}, ["train/a/1.mp4", "extra/2.mp4"])
    [note] = read.found.notes
    assert "'extra'" in note


def test_a_parquet_column_of_nanoseconds_becomes_text(read, tmp_path):
    when = pa.array([1], pa.timestamp("ns"))
    pq.write_table(pa.table({"id": ["007"], "when": when}), tmp_path / "a.parquet")
    read({}, specs=["a.parquet"])
    assert "00:00:00.000000001" in read.found.of[KEYS[0]]["meta"]["when"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,label\n1,p\n", r"line 2 \(id='1', label='p'\) is ambiguous.*'a/1\.mp4', 'b/1\.mp4'"),
        ("id,label\n007,p\n007,q\n", "line 2.*line 3.*conflict over the label"),
        ("id,label\nnone,p\n", r"No row matches.*\(id='none', label='p'\)"),
        ("id,label\na/1,p\n7,q\n", "leading zeros"),
        ("id,label\na/1,p\n#NAME?,q\n", "spreadsheet"),
        ("id,label\na/1,run\n007,Run\n", "Spell both one way"),
        ("id,label\na/1,p\n007,3\n", "integer label"),
        ("id,label\n007,-1\n", "from 0 to 999,999"),
        ("id,label\n007,p,q\n", "more cells than the header"),
        ('id,label\n007,"p\n', "not valid CSV"),
        ("id,label,label\n007,p,q\n", "two columns"),
        ("clip,label\n007,p\n", "no column names the video"),
        ("007.mp4 120 3 4\n", "more than a path and a label"),
        ("id,label\n", "no rows"),
        ("id,clip,label\n1,007.mp4,p\n", "either could be the video"),
        ('[{"id": "007", "label": [1, 2]}]', "one value"),
        ('[{"id": "007"', "not valid JSON"),
        ("id,label\n007,caf\xe9\n".encode("cp1252"), "line 2, is not UTF-8"),
        (b"PAR1 oops", "damaged Parquet"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_row(content, words, read):
    with pytest.raises(fs.FrameStoreError, match=words):
        read(content, ["007.mp4", "a/1.mp4", "b/1.mp4"])


@pytest.mark.parametrize(
    ("classes", "words"),
    [("q\n", "'p', which .* lacks"), ("p\np\n", "twice"), ("Classes:\np\nq\n", "may be a title")],
)
def test_a_class_file_that_does_not_fit_is_refused(classes, words, read):
    with pytest.raises(fs.FrameStoreError, match=words):
        read("007 p\n", classes=classes)


def test_a_file_past_the_limit_is_not_read(read, tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(fs.FrameStoreError, match=r"limit for a label file is 256\.0 MiB"):
        read({}, specs=["big.csv"])


@pytest.mark.parametrize("column", ["videoid", "videoID", "VideoName", "video-id", "youtube_id"])
def test_other_spellings_of_the_video_column(column, read):
    assert read(f"{column},label\n007,p\n")[0] == ("p", None)


@pytest.mark.parametrize(
    ("content", "meta"),
    [
        ("id,video_id,label\n0,007,p\n", {"id": "0"}),
        ("id,video_id,label\n007,a9Xq,p\n", {"video_id": "a9Xq"}),
        ("key,video_id,label\nret0,007,p\n", {"key": "ret0"}),
        ("id,video_id,label\nz,007,p\n", {"id": "z"}),
    ],
)
def test_the_column_that_finds_videos_is_the_video_column(content, meta, read):
    assert read(content) == [("p", None), (None, None), (None, None)]
    assert read.found.of[KEYS[0]]["meta"] == meta


def test_named_columns_override_the_guess(read):
    chosen = {"video_column": "my clip", "label_column": "Verb"}
    assert read("Title\n\nMy Clip;verb\n007;p\n", **chosen)[0] == ("p", None)
    contents = {"a.csv": "path,my_clip,label,verb\nz,007,q,p\n", "test.csv": "my_clip\nz\n"}
    assert read(contents, **chosen) == [("p", None), (None, None), (None, None)]
    assert read.found.of[KEYS[0]]["meta"] == {"path": "z", "label": "q"}


@pytest.mark.parametrize("content", ["id,label\n007,p\n", "id,verb\n007,p\n", "007 p\n"])
@pytest.mark.parametrize("what", ["video", "label"])
def test_a_named_column_must_exist(what, content, read):
    with pytest.raises(fs.FrameStoreError, match=f"'typo'.*--{what}-column"):
        read(content, **{f"{what}_column": "typo"})
    with pytest.raises(fs.FrameStoreError, match=f"--{what}-column needs --labels"):
        read({}, **{f"{what}_column": "id"})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("007 p\n", {"specs": ["caf\udce9=labels.txt"]}),
        (r'[{"id": "007", "split": "caf\udce9"}]', {}),
        (r'[{"id": "007", "label": "\ud83d"}]', {}),
        ("007 p\n", {"classes": r'["p", "\ud83d"]'}),
    ],
)
def test_a_split_or_class_that_is_not_utf8_is_refused(content, options, read):
    with pytest.raises(fs.FrameStoreError, match=r"has the (split|label|class) .* not UTF-8"):
        read(content, **options)


def test_parquets_unmarked_text_is_read_as_utf8(read, tmp_path):
    pq.write_table(pa.table({"id": [b"007"], "split": [b"val"]}), tmp_path / "a.parquet")
    assert read({}, specs=["a.parquet"])[0] == (None, "val")
    for kind in (pa.binary(), pa.string()):
        split = pa.array([b"caf\xe9"]).view(kind)
        pq.write_table(pa.table({"id": ["007"], "split": split}), tmp_path / "a.parquet")
        with pytest.raises(fs.FrameStoreError, match="not UTF-8"):
            read({}, specs=["a.parquet"])


def test_a_file_name_that_is_not_utf8_is_spelled_as_in_keys(read):
    assert read(r'[{"path": "caf\udce9.mp4", "label": "p"}]', [r"caf\xe9.mp4"]) == [("p", None)]
    found = read({"caf\udce9_test_split1.txt": "a.avi 1\n"}, [r"caf\xe9/a.avi"])
    assert found == [(r"caf\xe9", "train")]


def test_labels_in_numpys_exponent_notation_are_integers(label):
    rows = f"video,label\na,{2:.18e}\nb,{10:.18e}\nc,0E+00\n"
    assert label(rows, ["a", "b", "c"]) == [("2", None), ("10", None), ("0", None)]
    assert [video["label"] for video in label.found.of.values()] == [2, 10, 0]
