"""Builds that are cut short, by real signals and by a failure at each step on the disk."""

import errno
import itertools
import json
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
from contextlib import chdir, contextmanager, nullcontext, suppress
from unittest import mock

import pytest

import cards
import framestore as fs
import originals
from framestore.format import disk
from framestore.ingest import pipeline, tasks

KEPT = ("shards", "index", "manifest", "unfinished")


@contextmanager
def stuck_build(videos, out, *options):
    """A real build whose ffmpeg hangs on c/4.mp4, once the other four are done."""
    pid, goal = out.with_name("pid"), len(list(out.glob("shards/*"))) + 4
    pid.unlink(missing_ok=True)
    action = f'echo $$ > "{pid}.new"; mv "{pid}.new" "{pid}"; exec sleep 100'
    ffmpeg = cards.wrapped_ffmpeg(out.parent, "c/4.mp4", action)
    env = os.environ | {"FRAMESTORE_FFMPEG": ffmpeg}
    command = [*cards.CLI, "build", videos, out, "--size=native", "--workers=2", *options]
    # A shell's background job ignores Ctrl-C, and so do its children unless it sets a handler.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
    signal.signal(signal.SIGINT, inherited)
    with process:
        try:
            cards.wait_for(lambda: pid.exists() and len(list(out.glob("shards/*"))) == goal)
            yield process, int(pid.read_text())
        finally:
            process.kill()
            with suppress(OSError):
                os.kill(int(pid.read_text()), signal.SIGKILL)


def kill_build(source, out, *options, early=False):
    """What a stop leaves, as with `stuck_build`, with no process to start."""

    def decode(shards, workers, quiet):
        for task in [] if early else shards:
            if task.jobs[0].key != "c/4.mp4":
                tasks.write_shard(workers.paths, task, 1, nullcontext(), None)
        raise SystemExit(9)

    with mock.patch.object(pipeline, "_decode", decode):
        assert cards.run("build", source, out, "--size=native", *options).returncode == 9


def work(out):
    """The files that a refusal must leave as they are."""
    return {name: md5 for name, md5 in cards.files(out).items() if name.startswith(KEPT)}


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9", "dead ffmpeg"])
def test_the_same_command_goes_on_from_the_finished_shards(how, videos, out, store):
    with stuck_build(videos, out) as (process, ffmpeg):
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


@pytest.mark.parametrize("early", [True, False])
def test_a_resume_with_no_options_makes_the_killed_commands_store(early, source, out, tmp_path):
    cards.video(source / "a/unwanted.mp4", 2)
    cards.video(source / "other/5.mp4", 2)
    (tmp_path / "my list.csv").write_text("clip,kind,label\n0.mp4,mine,x\n4.mp4,yours,y\n")
    (tmp_path / "classes").write_text("yours\nmine\n")
    options = ["--codec=jpeg", "--quality=50", "--fps=5", "--shard-size=1kB", "--classes=classes"]
    options += ["--include=?/*", "--exclude=*unwanted*", "--labels=val=my list.csv"]
    options += ["--video-column=clip", "--label-column=kind"]
    with chdir(tmp_path):
        kill_build("source", out, *options, early=early)
        cards.run("build", "source", "whole", "--size=native", *options)
    resumed = cards.run("build", source, out)
    assert "Going on as: framestore build" in resumed.stderr, resumed.stderr
    assert f"Decoded {5 if early else 1} video" in resumed.stdout
    store, whole = fs.FrameStore(out), fs.FrameStore(tmp_path / "whole")
    assert store.table.drop_columns("shard") == whole.table.drop_columns("shard")
    assert (store.classes, store[0].label, store[0].split) == (["yours", "mine"], 1, "val")
    assert json.loads((out / "manifest.json").read_text())["shard_size"] == 1000
    cards.assert_tidy(out)
    assert not any(bytes(tmp_path) in p.read_bytes() for p in out.rglob("*") if p.is_file())


def test_a_command_that_was_stopped_at_once_and_corrected_stands_alone(videos, out):
    kill_build(videos, out, "--fps=5", early=True)
    report = fs.build(videos, out, size=16, quiet=True)
    assert (report.sizes, report.frames) == ({"24x16": 5}, 136)


def test_a_refused_command_leaves_the_killed_one_to_resume(videos, out):
    kill_build(videos, out, "--fps=5", early=True)
    with pytest.raises(fs.InputError, match="no videos"):
        fs.build(videos, out, size=16, include="nothing/*")
    assert fs.build(videos, out, quiet=True).frames == 69


def test_a_moved_source_resumes(source, out):
    kill_build(source, out)
    assert fs.build(source.rename(source.with_name("moved")), out, quiet=True).decoded == 1


@pytest.mark.parametrize("away", ["a b", "b", "a/0.mp4 b/2.mp4", "link"])
def test_sources_that_are_briefly_away_cost_no_finished_video(away, source, out, tmp_path):
    (source / "a/1.mp4").rename(tmp_path / "link")
    (source / "a/1.mp4").symlink_to(tmp_path / "link")
    kill_build(source, out)
    before = work(out)
    paths = [tmp_path / name if name == "link" else source / name for name in away.split()]
    hidden = [path.rename(path.with_name(f".{path.name}")) for path in paths]
    with pytest.raises(fs.BuildError, match=r"cannot find.*Put them back, or --exclude"):
        fs.build(source, out)
    assert work(out) == before
    for path, back in zip(hidden, paths):
        path.rename(back)
    report = fs.build(source, out, quiet=True)
    assert (report.videos, report.decoded) == (5, 1)


@pytest.mark.parametrize("then", ["back", "excluded"])
def test_a_resume_does_not_commit_while_the_videos_still_to_decode_are_away(
    then, source, out, tmp_path
):
    (tmp_path / "list.csv").write_text("path,label\na/0.mp4,x\nc/4.mp4,y\n")
    kill_build(source, out, "--labels", tmp_path / "list.csv")
    before, away = work(out), (source / "c").rename(tmp_path / "away")
    with pytest.raises(fs.BuildError, match=r"yet to decode 1 video .*'c/4.mp4'. Put them back"):
        fs.build(source, out)
    assert work(out) == before
    if then == "back":
        away.rename(source / "c")
    fs.build(source, out, exclude=None if then == "back" else "c/*", quiet=True)
    assert [v.label for v in fs.FrameStore(out)] == [0, None, None, None] + [1] * (then == "back")


@pytest.mark.parametrize("how", ["deleted", "excluded"])
def test_a_finished_video_that_is_no_longer_wanted_is_dropped_with_a_word(how, source, out, capsys):
    kill_build(source, out)
    if how == "deleted":
        (source / "b/2.mp4").unlink()
    report = fs.build(source, out, exclude="b/*" if how == "excluded" else None)
    assert (report.videos, report.decoded) == (4 if how == "deleted" else 3, 1)
    assert re.search("Dropping . video.*b/2.mp4", capsys.readouterr().err)
    cards.assert_tidy(out)


@pytest.mark.parametrize("key", ["d/other.mp4", "a/0.mp4"])
def test_another_append_is_refused_with_both_ways_on(key, videos, tmp_path, out):
    cards.build(cards.video(tmp_path / "first.mp4", 2), out)
    kill_build(videos, out)
    other = cards.video(tmp_path / "other" / key, 3).parents[1]
    before = work(out)
    with pytest.raises(fs.BuildError, match="unfinished build") as caught:
        fs.build(other, out)
    assert work(out) == before
    journal, command = re.search("delete '(.*)'.*run: framestore (.*)", str(caught.value)).groups()
    given_up = shutil.copytree(out, tmp_path / "given up")
    (given_up / os.path.relpath(journal, out)).unlink()
    assert [video.key for video in cards.build(other, given_up)] == ["first.mp4", key]
    cards.assert_tidy(given_up, indexes=2)
    assert "Decoded 1 video" in cards.run(*shlex.split(command)).stdout


def test_a_killed_overwrite_goes_on_only_under_overwrite(videos, out):
    old = cards.contents(cards.build(videos, out, size=16))
    kill_build(videos, out, "--overwrite", "--fps=5")
    before = work(out)
    with pytest.raises(fs.BuildError, match="needs --overwrite again"):
        fs.build(videos, out)
    assert work(out) == before and cards.contents(fs.FrameStore(out)) == old
    report = fs.build(videos, out, overwrite=True, quiet=True)
    assert (report.decoded, report.frames, report.sizes) == (1, 69, {"96x64": 5})


def test_overwrite_with_other_options_starts_again_and_says_so(videos, out, capsys):
    kill_build(videos, out, "--overwrite", "--fps=5")
    assert fs.build(videos, out, size=16, overwrite=True).frames == 136
    assert "Dropping 4 videos" in capsys.readouterr().err
    cards.assert_tidy(out)


def test_a_lost_manifest_costs_no_committed_frames_during_an_append(videos, tmp_path, out):
    cards.build(cards.video(tmp_path / "first.mp4", 2), out)
    kill_build(videos, out)
    for name in ("manifest.json", "index-1.parquet"):
        (out / name).unlink()
        before = work(out)
        with pytest.raises(fs.FrameStoreError, match=r"lost its manifest.*--overwrite"):
            fs.build(videos, out)
        assert work(out) == before
    assert len(cards.build(videos, out, overwrite=True)) == 5
    cards.assert_tidy(out)


def test_a_source_that_is_replaced_after_its_probe_is_not_stored_as_the_old_one(
    source, tmp_path, out, monkeypatch
):
    swap = f'mv "{cards.video(tmp_path / "new.mp4", 3, first=50)}" "{source / "b/3.mp4"}"'
    with monkeypatch.context() as patch:
        patch.setenv("FRAMESTORE_FFMPEG", cards.wrapped_ffmpeg(tmp_path, "b/3.mp4", swap))
        [failure] = fs.build(source, out, size="native", quiet=True).failed
    assert failure["key"] == "b/3.mp4" and "changed during the build" in failure["reason"]
    assert cards.numbers(cards.build(source, out)["b/3.mp4"][:]) == [50, 51, 52]


def test_the_old_store_is_readable_and_locked_until_the_new_one_commits(videos, copied, store):
    with stuck_build(videos, copied, "--overwrite", "--fps=5"):
        assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
        with pytest.raises(fs.FrameStoreError, match="Another build"):
            fs.build(videos, copied)
    assert cards.contents(fs.FrameStore(copied)) == cards.contents(store)
    report = fs.build(videos, copied, size="native", fps=5, overwrite=True, quiet=True)
    assert (report.decoded, report.frames) == (1, 69)
    cards.assert_tidy(copied)


def test_a_source_that_changed_before_the_resume_is_decoded_again(source, out):
    kill_build(source, out)
    cards.video(source / "a/0.mp4", 2, first=33)
    assert fs.build(source, out, quiet=True).decoded == 2
    assert cards.numbers(fs.FrameStore(out)[0][:]) == [33, 34]
    cards.assert_tidy(out)


def test_a_write_that_the_system_refuses_is_a_plain_error_and_resumes(videos, out):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    done = cards.run_process("build", videos, out, "--size=native", "--quiet", preexec_fn=limit)
    assert done.returncode == 1 and "File too large.\nMend that, then run" in done.stderr
    assert cards.build(videos, out).num_frames == 136
    cards.assert_tidy(out)


@pytest.mark.parametrize("kind", ["first", "append", "overwrite"])
def test_a_failure_at_any_write_sync_or_rename_loses_nothing(kind, tmp_path, out, monkeypatch):
    source, start = tmp_path / "source", tmp_path / "start"
    options = {"size": "native", "images": 10, "workers": 1, "overwrite": kind == "overwrite"}
    originals.images(source / "x/0", range(2))
    old = (
        [] if kind == "first" else [cards.contents(cards.build(source, start, size=16, images=10))]
    )
    if kind == "append":
        options["size"] = None
    if kind != "overwrite":
        originals.images(source / "y/1", range(2), first=9)

    # A shard is written the same way in each kind of build.
    steps = ("append", "sync", "rename") if kind == "first" else ("publish", "rename")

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
            for name in steps:
                patch.setattr(disk, name, failing(getattr(disk, name)))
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
    assert next(countdown) >= 0 and step > 8  # It ended because no step was left to fail.
