"""The docs' code runs, and they name all that there is."""

import doctest
import inspect
import json
import re
import shlex
import shutil

import pytest
import typer

import annotation_files
import cards
import framestore as fs
import originals
from framestore.common.names import EXTENSIONS
from framestore_cli.main import app

DOCS = cards.ROOT / "docs"
PAGES = [cards.ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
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
    cards.video(folder / "videos/cats/a.mp4", 40, size=(64, 64))
    fs.build(folder / "videos", folder / "videos.store", quiet=True)
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            shutil.copy(videos / "c/4.mp4", folder / name)
        else:
            (folder / name).write_text(content)
    originals.for_the_docs(folder, videos / "c/4.mp4")
    annotation_files.write(folder, videos / "a/0.mp4")
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, home, monkeypatch):
    monkeypatch.chdir(home)
    content, names = page.read_text(), {}
    for language, code in BLOCK.findall(content):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^framestore (.*)", code.replace("\\\n", ""), re.M):
            done = cards.run(*(words := shlex.split(line)))
            assert done.returncode == 0, done.stderr
            if "--labels" in words:
                found = [(v.label, v.split == "train") for v in fs.FrameStore(words[2])]
                assert found == [(0, True), (0, False)]
    if page.name == "annotations.md":
        annotation_files.check(names)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", content):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            assert anchor in [h.lower().replace(",", "").replace(" ", "-") for h in headings]


def test_every_command_option_and_extension_is_documented():
    page = (DOCS / "commands.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        section = page.split(f"\n## {name}\n")[1].split("\n## ")[0]
        flags = [flag for option in command.params for flag in option.opts if flag[:2] == "--"]
        assert [flag for flag in flags if f"`{flag}" not in section] == []
    words = re.findall(r"\w+", (DOCS / "inputs.md").read_text())
    assert {extension[1:] for extension in EXTENSIONS} <= set(words)


@pytest.mark.parametrize("name", sorted(set(fs.__all__) - {"__version__"}))
def test_every_public_name_explains_its_arguments_with_an_example_that_runs(
    name, home, monkeypatch
):
    monkeypatch.chdir(home)
    public = getattr(fs, name)
    assert f"`{name}`" in (DOCS / "api.md").read_text() and inspect.getdoc(public)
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
