"""The docs' code runs, and they name all that there is."""

import doctest
import inspect
import json
import re
import runpy
import shlex
import shutil

import pytest
import typer

import annotation_files
import cards
import framestore as fs
import lerobot_sets
import originals
from framestore.common.names import EXTENSIONS
from framestore_cli.main import app

DOCS = cards.ROOT / "docs"
PAGES = [cards.ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(python|sh)\n(.*?)^```", re.S | re.M)
SOMETHING = '[{{"id": "{}", "label": "holding tea", "template": "Holding [something]"}}]'
KINETICS = "label,youtube_id,time_start,time_end,split\nzumba,{0},0,10,{0}\n"
FILES = {
    "k400/annotations/train.csv": KINETICS.format("train"),
    "k400/annotations/val.csv": KINETICS.format("val"),
    "k400/train/train_000000_000010.mp4": "broken",
    "k400/replacement/replacement_for_corrupted_k400/train_000000_000010.mp4": None,
    "k400/val/val_000000_000010.mp4": None,
    "ucfTrainTestlist/classInd.txt": "1 Archery\r\n",
    "ucfTrainTestlist/trainlist01.txt": "Archery/a.avi 1\r\n",
    "ucfTrainTestlist/testlist01.txt": "Archery/b.avi\r\n",
    "UCF-101/Archery/a.avi": None,
    "UCF-101/Archery/b.avi": None,
    "labels/labels.json": json.dumps({"Holding something": "0"}),
    "labels/train.json": SOMETHING.format(1),
    "labels/validation.json": SOMETHING.format(2),
    "20bn-something-something-v2/1.webm": None,
    "20bn-something-something-v2/2.webm": None,
    "splits/run_test_split1.txt": "a.avi 1 \nb.avi 2 \n",
    "hmdb51/run/a.avi": None,
    "hmdb51/run/b.avi": None,
}


@pytest.fixture(scope="module")
def home(videos, tmp_path_factory):
    """The files that the docs speak of."""
    folder = tmp_path_factory.mktemp("docs")
    shutil.copytree(videos, folder / "videos")
    (folder / "data_samples").symlink_to(cards.ROOT / "data_samples")
    cards.video(folder / "videos/cats/a.mp4", 40, size=(64, 64))
    fs.build(folder / "videos", folder / "videos.store", quiet=True)
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            shutil.copy(videos / "c/4.mp4", folder / name)
        else:
            (folder / name).write_text(content)
    originals.for_the_docs(folder, videos / "c/4.mp4")
    lerobot_sets.write(folder / "my_set")
    annotation_files.write(folder, videos / "a/0.mp4")
    return folder


def cases(pages, slow=()):
    return [
        pytest.param(
            page,
            id=str(page.relative_to(cards.ROOT)),
            marks=[pytest.mark.slow] if page.name in slow else [],
        )
        for page in pages
    ]


@pytest.mark.parametrize("page", cases(PAGES, slow=["tutorial.md"]))
def test_a_pages_code_runs(page, home, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home", symlinks=True))
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^framestore (.*)", code.replace("\\\n", ""), re.M):
            words = shlex.split(line, comments=True)
            done = cards.run(*words)
            assert done.returncode == 0, done.stderr
            if page.name == "building.md" and "--labels" in words:
                found = [(v.label, v.split == "train") for v in fs.FrameStore(words[2])]
                assert found == [(0, True), (0, False)]
    if page.name == "annotations.md":
        annotation_files.check(names)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page", cases([*PAGES, cards.ROOT / "CHANGELOG.md", cards.ROOT / "benchmarks/README.md"])
)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in anchors(target), path


def test_the_readme_links_to_every_page():
    readme = (cards.ROOT / "README.md").read_text()
    paths = [str(page.relative_to(cards.ROOT)) for page in DOCS.rglob("*.md")]
    assert [path for path in paths if f"]({path})" not in readme] == []


def test_the_api_page_and_the_guides_scripts_are_what_the_code_gives():
    pages = runpy.run_path(str(DOCS / "make_api.py"))["pages"]()
    stale = [path.name for path, made in pages.items() if path.read_text(encoding="utf-8") != made]
    assert stale == [], "Run `make docs`, or `python docs/make_api.py`."


def test_every_command_option_and_extension_is_documented():
    page = (DOCS / "reference/commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        section = page.split(f"\n## {name}\n")[1].split("\n## ")[0]
        flags = [flag for option in command.params for flag in option.opts if flag[:2] == "--"]
        assert [flag for flag in flags if f"`{flag}" not in section] == []
    words = re.findall(r"\w+", (DOCS / "reference/special-cases.md").read_text())
    assert {extension[1:] for extension in EXTENSIONS} <= set(words)


@pytest.mark.parametrize("name", sorted(set(fs.__all__) - {"__version__"}))
def test_every_public_name_explains_its_arguments_with_an_example_that_runs(
    name, home, monkeypatch
):
    monkeypatch.chdir(home)
    public = getattr(fs, name)
    assert public.__doc__
    if inspect.isclass(public) and issubclass(public, Exception):
        return
    assert ">>> " in public.__doc__
    if name != "Video":  # Only a store makes one.
        arguments = inspect.signature(public).parameters
        assert [
            a for a in arguments if not re.search(rf"^ +(\w+, )*{a}[:,]", public.__doc__, re.M)
        ] == []
    members = inspect.getmembers(public) if inspect.isclass(public) else []
    ours = [m for n, m in members if n[0] != "_" or n == "__getitem__"]
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    for each in (public, *ours):
        if getattr(getattr(each, "fget", each), "__module__", "").startswith("framestore"):
            runner.run(
                doctest.DocTestParser().get_doctest(each.__doc__ or "", {"fs": fs}, name, None, 0)
            )
    assert runner.tries and not runner.failures
