"""Builds that are cut short, by real signals and by a failure at each step on the disk."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

import cards
import framestore as fs


@contextmanager
def stuck_build(videos, out, *options):
    """A real build whose ffmpeg hangs on the last video, once the other four are done."""
    before, pid = len(list(out.glob("shards/*"))), out.with_name("pid")
    action = f'echo $$ > "{pid}.new"; mv "{pid}.new" "{pid}"; exec sleep 100'
    env = os.environ | {"FRAMESTORE_FFMPEG": cards.wrapped_ffmpeg(out.parent, "c/4.mp4", action)}
    command = [*cards.CLI, "build", videos, out, "--size=native", "--workers=2", *options]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            cards.wait_for(lambda: pid.exists() and len(list(out.glob("shards/*"))) == before + 4)
            yield process, int(pid.read_text())
        finally:
            process.kill()
            with suppress(OSError):
                os.kill(int(pid.read_text()), signal.SIGKILL)


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9", "dead ffmpeg"])
def test_the_same_command_goes_on_from_the_finished_shards(how, videos, out, store, codec):
    with stuck_build(videos, out, "--codec", codec) as (process, ffmpeg):
        victim, sent, status = {
            "Ctrl-C": (process.pid, signal.SIGINT, 130),
            "kill -9": (process.pid, signal.SIGKILL, -9),
            "dead ffmpeg": (ffmpeg, signal.SIGKILL, 1),
        }[how]
        os.kill(victim, sent)
        assert process.wait(30) == status
        if how != "kill -9":
            assert "same command again" in process.stderr.read()
            assert not cards.is_running(ffmpeg)
    with pytest.raises(fs.FrameStoreError, match=r"unfinished.*run the same"):
        fs.FrameStore(out)
    assert fs.build(videos, out, quiet=True).decoded == 1
    assert cards.contents(fs.FrameStore(out)) == cards.contents(store)
    cards.assert_tidy(out)


def test_a_second_builder_is_refused(videos, out):
    with stuck_build(videos, out), pytest.raises(fs.FrameStoreError, match="Another build"):
        fs.build(videos, out)


def test_the_old_store_is_readable_until_the_new_one_commits(videos, copied, store):
    with stuck_build(videos, copied, "--overwrite", "--fps=5"):
        assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
    report = fs.build(videos, copied, size="native", fps=5, overwrite=True, quiet=True)
    assert (report.decoded, report.frames) == (1, 69)
    cards.assert_tidy(copied)


def test_a_source_that_changed_before_the_resume_is_decoded_again(source, out):
    with stuck_build(source, out):
        cards.video(source / "a/0.mp4", 2, first=33)
    assert fs.build(source, out, quiet=True).decoded == 2
    assert cards.numbers(fs.FrameStore(out)[0][:]) == [33, 34]
    cards.assert_tidy(out)


def test_a_write_that_the_system_refuses_is_a_plain_error_and_resumes(videos, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    done = cards.run("build", videos, out, "--size=native", "--quiet", preexec_fn=limit)
    assert done.returncode == 1 and "File too large.\nMend that, then run" in done.stderr
    assert cards.build(videos, out).num_frames == 136
    cards.assert_tidy(out)


@pytest.mark.parametrize("kind", ["first", "append", "overwrite"])
def test_a_failure_at_any_write_sync_or_rename_loses_nothing(kind, tmp_path, out, monkeypatch):
    monkeypatch.setenv("FRAMESTORE_FFMPEG", cards.BUNDLED)  # It starts ten times as fast.
    source, start = tmp_path / "source", tmp_path / "start"
    options = {"size": "native", "workers": 1, "overwrite": kind == "overwrite"}
    cards.video(source / "x/0.mp4", 2)
    old = [] if kind == "first" else [cards.contents(cards.build(source, start, size=16))]
    if kind == "append":
        options["size"] = None
    cards.video(source / "y/1.mp4", 2, first=9)

    def reset():
        shutil.rmtree(out, ignore_errors=True)
        if old:
            shutil.copytree(start, out)

    def failing(real):
        def call(*arguments):
            if next(countdown) == 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        return call

    reset()
    new = cards.contents(cards.build(source, out, **options))
    for step in itertools.count():
        reset()
        countdown = itertools.count(step, -1)
        with monkeypatch.context() as patch:
            for name in ("write", "fsync", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                cards.build(source, out, **options)
            except fs.FrameStoreError as error:
                assert "No space left" in str(error)
            else:
                break
        if old or (out / "manifest.json").exists():
            assert cards.contents(fs.FrameStore(out)) in [*old, new]
        assert cards.contents(cards.build(source, out, **options)) == new
        cards.assert_tidy(out, indexes=1 + (kind == "append"))
    assert next(countdown) >= 0 and step > 25  # It ended because no step was left to fail.
