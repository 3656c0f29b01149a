"""`framestore.build`: check the options, lock the store, and run the pipeline."""

import dataclasses
import os
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

from framestore.common.text import quoted
from framestore.errors import BuildError
from framestore.ingest import options, pipeline
from framestore.ingest.report import BuildReport
from framestore.ingest.workers import AGAIN
from framestore.ingest.workspace import Workspace
from framestore.labels.files import Location
from framestore.sources import origins
from framestore.storage.locations import local_path
from framestore.storage.urls import is_url
from framestore.store.framestore import FrameStore


def build(
    source: Location | FrameStore,
    store: Location,
    *,
    size: int | str | None = None,
    fit: str | None = None,
    fps: float | None = None,
    codec: str | None = None,
    quality: int | None = None,
    crf: int | None = None,
    group: int | None = None,
    audio: int | None = None,
    audio_channels: int | None = None,
    sidecars: str | Sequence[str] | None = None,
    cameras: str | Sequence[str] | None = None,
    camera_clock: str | None = None,
    include: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    images: float | None = None,
    prefix: str | None = None,
    labels: Location | Sequence[Location] | None = None,
    add_labels: Location | Sequence[Location] | None = None,
    video_column: str | None = None,
    label_column: str | None = None,
    classes: Location | None = None,
    only_listed: bool = False,
    workers: int | None = None,
    shard_size: int | str | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    strict: bool = False,
    replace: bool = False,
    overwrite: bool = False,
    repair: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
) -> BuildReport:
    """Decode the videos below `source` into `store`: all of them, or those that it still lacks.

    This is `framestore build`. Call it again to resume or to append. An option that is left out
    is taken from the store or its unfinished build, and otherwise has the default given here.

    Args:
        source: A folder of videos, one video, a tar or a LeRobot data set; or a store, by its path
            or URL, or any selection of one, whose settings a new `store` then has by default.
        store: A new or empty folder on a disk, or a store to add to.
        size: The short side (256), an exact `"WIDTHxHEIGHT"`, or `"native"`.
        fit: How an exact size is reached: `"crop"` (the default), `"pad"` or `"stretch"`.
        fps: Resample to this rate. By default every frame is stored once.
        codec: `"raw"` (the default) is the fastest to read, `"jpeg"` smaller, `"h264"` smallest.
        quality: JPEG's, from 1 to 100 (90).
        crf: H.264's, from 0 to 51 (20). Lower is larger and more exact.
        group: The frames in an H.264 chunk, from 1 to 250 (25). A small one suits single frames.
        audio: Store the sound too, at this many samples a second.
        audio_channels: What the sound is mixed to (1).
        sidecars: Suffixes, as in `"txt,json,action.npy"`, of files beside each video. Text and
            JSON join its `meta`, and .npy files become its `arrays`.
        cameras: Names, as in `"top,wrist"`. Files or folders of images with these names, or in
            folders of these names, are the cameras of one video. Of a store, take just these.
        camera_clock: For cameras whose files start at different times: `"shared"` if their
            timestamps can be compared, or `"own"` if their first frames are of one moment.
        include: A glob or several: take just the files whose path below `source` matches.
        exclude: A glob or several: leave out the files that match.
        images: Take each folder of images as a video at this rate, in place of video files.
        prefix: Text to put before every key of this build. It makes no class or split.
        labels: A `"[SPLIT=]FILE"` or several; FILE may be a glob. They set their columns for the
            videos that they list, and others lose their labels and splits. By default, folders give
            the classes.
        add_labels: As `labels`, but videos that are not listed keep what they have.
        video_column: The label files' column that names the video, if not the guessed one.
        label_column: The label files' column that holds the label, if not the guessed one.
        classes: A file that names and orders the classes.
        only_listed: Skip the videos that no label file lists.
        workers: How many videos are decoded at once (all usable cores).
        shard_size: The unit of work and of resume, in bytes or as `"512MiB"` (1 GiB).
        scheduler: The address of a Dask cluster to build on.
        executor: Any `concurrent.futures.Executor` to build on, in place of local threads.
        strict: Fail if a video cannot be read or is damaged. Finished shards are kept.
        replace: Store the videos and values that SOURCE now gives otherwise. Without it, a build
            only adds, and is refused if a stored video's files or sidecars have changed.
        overwrite: Replace the whole store instead of adding to it. A warning counts the labels,
            splits, meta, arrays, cameras and sound that go.
        repair: Verify the store, and decode the damaged videos again.
        dry_run: Estimate the size, and write nothing.
        quiet: Print no progress, notes or failed videos. The report still lists those.

    Returns:
        A `BuildReport`. A video that cannot be read is listed there, and stops nothing.

    Example:
        >>> report = fs.build("videos", "thumbnails.store", size="32x24", quiet=True)
        >>> list(report.sizes), report.failed
        (['32x24'], [])
    """
    given = {name: value for name, value in locals().items() if name not in ("source", "store")}
    began = time.monotonic()
    root = Path(local_path("STORE", store))
    checked = options.checked(**given)
    report = BuildReport(os.fspath(store), dry_run)
    origin = origins.opened(_store_or_path(source), root)
    is_selection = isinstance(source, FrameStore)
    checked = dataclasses.replace(checked, source=origin.name, is_selection=is_selection)
    try:
        with Workspace(root, checked.overwrite, checked.dry_run) as workspace:
            pipeline.run(checked, origin, workspace, report)
    except OSError as error:
        raise BuildError(
            f"Cannot build {quoted(store)}: {error.strerror or error}.\nMend that, then {AGAIN}"
        ) from error
    report.seconds = time.monotonic() - began
    return report


def _store_or_path(source: Location | FrameStore) -> FrameStore | str:
    if isinstance(source, FrameStore):
        return source
    if is_url(source):
        return FrameStore(source)
    return local_path("SOURCE", source, "Give a store's URL as a str; copy videos to a disk.")
