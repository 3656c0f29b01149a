"""Where a table could be read in two ways, a build or `annotate` says so, and names the option."""

import csv
import json

import numpy as np
import pyarrow as pa
import pytest

import cards
import framestore as fs

KEYS = ["cats/1.mp4", "cats/2.mp4", "dogs/3.mp4"]
HUB = [f"{split}/{name}.mp4" for split in ("test", "train") for name in "ab"]


def written(folder, keys):
    with fs.Writer(folder / "store") as writer:
        for key in keys:
            writer.add(key, np.zeros((1, 2, 2, 3), np.uint8), fps=1)
    return fs.FrameStore(folder / "store")


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    return written(tmp_path_factory.mktemp("pets"), KEYS)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("cells", "captions"),
    [
        (['"Sit.', "Stay.", 'Good."'], None),
        (['"Woof" says the dog', "it barks", "x"], None),
        (['a 5" bone', '"never closed', "x"], None),
        (['"a\tb"', '"two\nlines"', '"say ""hi"""'], ["a\tb", "two\nlines", 'say "hi"']),
    ],
)
def test_a_tsvs_quotes_are_text_unless_they_quote_whole_cells(cells, captions, pets, saved):
    table = saved("video\ttext\n" + "".join(f"{n}\t{c}\n" for n, c in enumerate(cells, 1)))
    assert [video.meta["text"] for video in pets.annotate(table)] == (captions or cells)


def test_a_cell_may_be_longer_than_the_csv_modules_limit(pets, saved):
    limit = csv.field_size_limit()
    [video] = pets.annotate(saved(f"video,text\n1,{'z' * 2 * limit}\n"))
    assert (video.meta["text"], csv.field_size_limit()) == ("z" * 2 * limit, limit)


def test_a_name_is_first_tried_beside_its_table(label, saved):
    saved("file_name,label\na.mp4,p\nb.mp4,q\n", "hub/test/metadata.csv")
    saved("file_name,label\nb,r\n./a.mp4,s\n", "hub/train/metadata.csv")
    found = label({}, HUB, specs=["hub/*/metadata.csv"])
    assert found == [("p", "test"), ("q", "test"), ("s", "train"), ("r", "train")]


def test_a_video_that_is_missing_beside_the_table_is_not_its_namesake(tmp_path, saved):
    store = written(tmp_path, HUB[:3])
    with pytest.warns(fs.FrameStoreWarning, match="1 with no video"):
        rows = store.annotate(saved("file_name\na.mp4\nb.mp4\ntest/a.mp4\n", "train/metadata.csv"))
    assert [video.key for video in rows] == ["train/a.mp4", "test/a.mp4"]


def test_a_table_in_a_folder_may_name_videos_elsewhere(pets, saved):
    assert [video.id for video in pets.annotate(saved("video\n1\n3\n", "cats/t.csv"))] == [0, 2]


def test_a_source_that_has_a_folder_of_its_own_name_is_not_taken_for_that(tmp_path, saved):
    store = written(tmp_path, ["a.mp4", "data/a.mp4"])
    saved("", "data/data/a.mp4")
    assert store.annotate(saved("video\na.mp4\n", "data/t.csv"))[0].key == "a.mp4"


@pytest.mark.parametrize("ending", ["", ".mp4"])
def test_captions_below_an_unknown_header_are_no_classes(ending, label):
    content = f"movie,sentence\n1{ending},a cat naps\n3{ending},a dog digs\n"
    with pytest.raises(fs.InputError, match=r"line 1.*may be a header.*--video-column 'movie'"):
        label(content, KEYS)
    label(content, KEYS, video_column="movie")
    assert label.found.of[KEYS[0]]["meta"] == {"sentence": "a cat naps"}


@pytest.mark.parametrize("above", ["movie,category", "gone,p", "x9,rare", "Pets"])
def test_a_title_a_missing_video_or_a_header_of_classes_may_begin_a_list(above, label):
    assert label(f"{above}\n1,p\n3,q\n", KEYS)[::2] == [("p", None), ("q", None)]


@pytest.mark.parametrize("separator", ", ")
def test_a_label_before_its_path_is_refused(separator, label):
    with pytest.raises(fs.InputError, match=r"line 1.*before the path.*label,path"):
        label(f"p{separator}cats/1.mp4\nq{separator}dogs/3.mp4\n", KEYS)


@pytest.mark.parametrize("line", ["{},{}", "{} {}", "{}\t{}", "{},{},1"])
def test_two_videos_on_a_line_are_refused(line, label):
    with pytest.raises(fs.InputError, match=r"line 1.*names two videos"):
        label(line.format(KEYS[0], KEYS[2]), KEYS)
    assert label("a.mp4 b/c.mp4 p", ["a.mp4", "a.mp4 b/c.mp4"])[1] == ("p", None)


def test_two_numbers_are_frames_and_label_only_after_a_folder_of_images(label, videos, out, saved):
    assert label("cats/1.mp4 30 2\n", KEYS)[0] == ("2", None)
    with pytest.raises(fs.InputError, match="more than a path and a label"):
        cards.build(videos, out, labels=saved("a/0.mp4 30 2\n"))


@pytest.mark.parametrize(
    ("columns", "other"),
    [
        ({"id": [1, 2], "source": [3, 3]}, "source"),
        ({"id": [2, 1], "vid": ["3", "3"]}, "vid"),
        ({"key": [1, 2], "video_id": [3, 3]}, "video_id"),
    ],
)
def test_a_row_number_that_finds_videos_is_refused(columns, other, pets):
    with pytest.raises(fs.InputError, match=f"may only number the rows.* {other} .*video="):
        pets.annotate(columns)
    assert [video.id for video in pets.annotate(columns, video=other)] == [2, 2]


def test_a_build_refuses_row_numbers_too(label):
    with pytest.raises(fs.InputError, match="--video-column"):
        label("id,vid,label\n1,3,p\n2,3,q\n", KEYS)


def test_labels_times_and_other_numbers_are_not_taken_for_videos(pets):
    columns = {"id": [1, 2], "does": [3, 3], "stop": [3, 3], "views": [70, 80], "same": [1, 2]}
    assert [video.id for video in pets.annotate(columns, label="does", stop="stop")] == [0, 1]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["sit|beg", "dig"], "may be several"),
        (["sit; beg", "beg", "sit"], "may be several"),
        (["sit,beg", "beg,sit"], "may be several"),
        (["3 7", "1 2"], "may be several"),
        (["sit", "sit."], "two classes"),
        (["sit down", "sit_down"], "two classes"),
        ([f"a dog digs hole {n}" for n in range(30)], "30 labels make 30 classes"),
    ],
)
def test_unlikely_classes_draw_a_warning_unless_they_are_listed(names, words, pets):
    columns = {"video": ["1"] * len(names), "does": names}
    with pytest.warns(fs.FrameStoreWarning, match=f"{words}.*classes=") as caught:
        pets.annotate(columns, label="does")
    assert caught[0].filename == __file__
    assert pets.annotate(columns, label="does", classes=names).classes == names


def test_a_build_warns_of_unlikely_classes_too(label):
    label("1,sit|beg\n", KEYS)
    assert "--classes" in label.found.warnings[0]
    label("1,sit|beg\n", KEYS, "sit|beg\n")
    assert label.found.warnings == []


def test_a_comma_may_be_part_of_a_class(pets):
    names = ["lifting it, then dropping it", "tipping it, then dropping it"]
    rows = pets.annotate({"video": ["1"] * 2, "does": names}, label="does")
    assert rows.classes == names


@pytest.mark.parametrize(
    ("content", "classes"),
    [
        ('id,key,synonyms,group\n1,beg,"a, b",x\n0,sit,c,y\n', ["sit", "beg"]),
        ("index\tmid\tdisplay_name\n0\t/m/1\tsit\n1\t/m/2\tbeg\n", ["sit", "beg"]),
        ("name;colour\nsit;red\nbeg;blue\n", ["sit", "beg"]),
        ("sit, stay\nbeg, wait\n", ["sit, stay", "beg, wait"]),
        ("0,sit, stay\n1,beg, wait\n", ["sit, stay", "beg, wait"]),
        ("0,sit,x\n1,beg,y\n", None),
        ("verb,group\nsit,x\nbeg,y\n", None),
        ("id,name,label\n0,sit,x\n1,beg,y\n", None),
    ],
)
def test_a_class_table_gives_its_column_of_names_or_is_refused(content, classes, pets, saved):
    def read():
        return pets.annotate([{"video": 1, "n": 1}], label="n", classes=saved(content)).classes

    if classes:
        assert read() == classes
    else:
        with pytest.raises(fs.InputError, match=r"columns.*`id` and `name`"):
            read()


def test_text_may_be_held_in_views_as_polars_exports_it(pets):
    view = pa.string_view()
    columns = {
        "video": pa.array(["3", None, "1"], view),
        "tags": pa.array([["b"], None, ["a", "b"]], pa.large_list(view)),
        "who": pa.array([{"name": "x"}, None, None], pa.struct({"name": view})),
        "kind": pa.DictionaryArray.from_arrays([0, None, 0], pa.array(["pet"], view)),
    }
    [video] = pets[:1].annotate(pa.table(columns), label="tags")
    assert video.meta == {"video": "1", "tags": ["a", "b"], "who": None, "kind": "pet"}
    assert video.label == [0, 1]


def test_a_hugging_face_dataset_gives_the_rows_that_its_filter_left(pets):
    class Filtered:
        """As `datasets.Dataset`: `data` has all rows, and a slice of the Arrow format has some."""

        data = pa.table({"video": [{"bytes": None, "path": f"/hub/{key}"} for key in KEYS]})

        def __len__(self):
            return 2

        def with_format(self, name):
            return {"arrow": self.data.take([2, 0])}[name]

    assert [video.id for video in pets.annotate(Filtered())] == [2, 0]


@pytest.mark.parametrize(
    "data",
    [
        {"1": {"text": "x"}, "3": {"text": "y"}},
        {"1": ["x"], "3": ["y"]},
        {"1": "x", "3": "y"},
        {"info": {}, "sentences": [{"video": "1"}]},
    ],
)
def test_json_that_is_no_list_of_rows_is_told_to_become_one(data, pets, saved):
    for table in (data, saved(json.dumps(data), "a"), saved(json.dumps(data, indent=1), "b")):
        with pytest.raises(fs.InputError, match="Make a list with an object for each") as caught:
            pets.annotate(table)
        assert "video=" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("1,0.5,2\n", "Add a first line that names the columns"),
        ("movie,text\n1,x\n", "Pass that column as video="),
        ('{"text": "x", "movie": "1"}', "as video=: perhaps 'movie'"),
        ("path,movie\nx,1\n", "as video=: perhaps 'movie'"),
    ],
)
def test_the_advice_for_a_table_whose_videos_are_not_found_works(content, advice, pets, saved):
    with pytest.raises(fs.InputError, match=advice):
        pets.annotate(saved(content))
    if "video=" in advice:
        assert pets.annotate(saved(content), video="movie")[0].id == 0
    else:
        assert pets.annotate(saved(f"video,start,stop\n{content}"))[0].id == 0


def test_objects_with_no_members_in_common_are_refused_before_they_fill_memory(pets):
    with pytest.raises(fs.InputError, match="2,000 columns, nearly all empty"):
        pets.annotate([{f"clip{n}": "x"} for n in range(2000)])


def test_a_label_files_objects_keep_their_own_members_and_numbers(label):
    rows = [{"path": "1", "n": 1, "label": "p"}, {"video": "2", "n": 0.5, "class": "q", "x": None}]
    assert label(json.dumps(rows), KEYS)[:2] == [("p", None), ("q", None)]
    metas = [label.found.of[key]["meta"] for key in KEYS[:2]]
    assert repr(metas) == repr([{"n": 1}, {"n": 0.5, "x": None}])
