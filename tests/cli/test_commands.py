"""The command line, run as a user runs it."""

import fcntl
import json
import os
import pty
import shutil
import struct
import subprocess
import termios
from contextlib import suppress

import cv2
import numpy as np
import pytest

import cards
import framestore as fs
from cards import run

DIAGRAM = """\
5 rows, 28 steps, 4 filler frames
row 0  >xxxx xxxxx xxxxx xxxxx xxxxx xxx
row 1  xxxxx xxxxx xxx>x xxxxx xxxxx xxx
row 2  xxxxx xx>xx xxxxx xxxxx xxxxx xxx
row 3  xxxxx xxxxx xxxxx xxxxx xxxx> xxx
row 4  xxxxx xxxxx xxxxx x>xxx xxxx~ ~~~
"""


@pytest.fixture(scope="module")
def built(videos, tmp_path_factory):
    """One codec, since the commands read through the library, which is tested with each."""
    folder = tmp_path_factory.mktemp("commands") / "raw"
    cards.build(videos, folder)
    return folder


def test_results_go_to_stdout_and_the_estimate_and_problems_to_stderr(source, out):
    cards.video(source / "tall.mp4", 4, size=(48, 64), rate=25)
    (source / "empty.mp4").touch()
    done = run("build", source, out, "--size", 32)
    assert done.returncode == 0
    estimate, problem = done.stderr.splitlines()
    assert "an estimated 140 frames" in estimate and problem == "failed: empty.mp4: empty file"
    assert "holds 6 videos, 140 frames" in done.stdout and "1 video failed" in done.stdout
    assert "Mixed frame sizes: 48×32 (5 videos), 32×43 (1)" in done.stdout
    assert "Mixed frame rates: 10 (5 videos), 25 (1)" in done.stdout
    quiet = run("build", source, out, "--quiet")
    assert (quiet.stdout, quiet.stderr) == ("", problem + "\n")
    for command in (("build", source, out), ("inspect", out)):
        facts = json.loads(run(*command, "--json").stdout)
        assert (facts["videos"], facts["frames"], facts["classes"]) == (6, 140, ["a", "b", "c"])
        assert facts["failed"] == [{"key": "empty.mp4", "reason": "empty file"}]


def test_a_loss_of_labels_is_said_once_and_plainly_even_when_quiet(source, copied, tmp_path):
    (tmp_path / "list").write_text("0.mp4 mine\n")
    done = run("build", source, copied, "--labels", tmp_path / "list", "--quiet")
    [line] = done.stderr.splitlines()
    assert done.returncode == 0 and line.startswith("warning: ") and "4 " in line


def test_a_terminal_gets_a_bar_in_frames(videos, out):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with subprocess.Popen([*cards.CLI, "build", videos, out], stderr=theirs), open(ours, "rb") as f:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := f.read1():
                shown += data
    assert b"Decoding:" in shown and b"/136 [" in shown and b"frames/s" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("build missing out", 1, "Cannot read SOURCE 'missing'"),
        ("build videos out --size 0", 2, "--size"),
        ("build videos store --fps 3", 1, "built with no --fps"),
        ("build videos videos", 1, "not a store"),
        ("inspect videos", 1, "not a store"),
        ("inspect store --stripes 0", 2, "--stripes"),
        ("verify missing", 1, "does not exist"),
        ("preview store out.jpg", 2, ".png"),
        ("preview store out.png --video none.mp4", 1, "No video has the key"),
        ("preview store out.png --video a/0.mp4 --stripes 2", 2, "exclude each other"),
        ("preview store missing/out.png", 1, "Cannot write"),
    ],
)
def test_an_error_is_one_or_two_lines_and_a_status(
    arguments, status, words, videos, tmp_path, built, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "videos").symlink_to(videos)
    shutil.copytree(built, tmp_path / "store")
    done = run(*arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr and len(done.stderr.splitlines()) <= 2


def test_inspect_shows_the_figures_and_the_designed_diagram(built):
    shown = run("inspect", built, "--videos", "--stripes", 5).stdout
    assert "shortest 8, median 22, longest 45 frames" in shown and "13.6 s" in shown
    assert "a (2 videos), b (2), c (1)" in shown and "--size native" in shown
    assert "2 45 96×64 10 4.5 s - b b/2.mp4" in " ".join(shown.split())
    assert DIAGRAM in shown


def test_the_diagram_is_scaled_to_the_terminal(built, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    shown = run("inspect", built, "--stripes", 1).stdout
    [row] = [line for line in shown.splitlines() if line.startswith("row")]
    assert 30 < len(row) <= 40 and row.count(">") == 5


def test_stats_are_the_channels_means_and_deviations(built):
    stats = json.loads(run("inspect", built, "--stats", "--json").stdout)["stats"]
    pixels = np.concatenate([video[:] for video in fs.FrameStore(built)]).reshape(-1, 3) / 255
    np.testing.assert_allclose([stats["mean"], stats["std"]], [pixels.mean(0), pixels.std(0)])


def test_names_are_shown_to_the_terminal_and_not_obeyed(tmp_path, out):
    folder = tmp_path / "source/\x1b[2J[bold]"
    cards.video(folder / "\x1b]0;x\x07\r.mp4", 2)
    (folder / "\x1b[31m\n.mp4").touch()
    for command in (("build", folder.parent, out), ("inspect", out, "--videos")):
        done = run(*command)
        shown = done.stdout + done.stderr
        assert "\\x1b[2J[bold]/\\x1b[31m\\n.mp4" in shown
        assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("options", "first_row"),
    [
        ([], [0, 6, 11, 17, 23, 29, 34, 40]),
        (["--video", "c/4.mp4"], list(range(28, 36))),
        (["--stripes", 3], list(range(8))),
    ],
)
def test_a_preview_shows_the_right_frames(options, first_row, built, tmp_path):
    assert run("preview", built, tmp_path / "sheet.png", *options).returncode == 0
    sheet = cv2.imread(str(tmp_path / "sheet.png"))[..., ::-1]
    cells = np.array([sheet[23:123, 6 + 156 * column :][:, :150] for column in range(8)])
    assert cards.numbers(cells) == first_row
    assert np.abs(cards.quadrants(cells) - cards.QUADRANTS).max() < 12
    marked = (cells[:, 50, 1] == (230, 30, 30)).all(1).tolist()
    assert marked == ["--stripes" in options] + [False] * 7
