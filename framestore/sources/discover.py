"""Finding the videos among files: video files, the members of tars, and folders of images."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path

from framestore.common.names import IMAGES, USUAL, extension
from framestore.common.text import as_key, printable, quoted, some
from framestore.errors import BadVideoError, InputError, OptionError
from framestore.format.manifest import Settings
from framestore.labels.keys import split_cameras
from framestore.sources import cameras, sidecars, tar
from framestore.sources.file import InputFile
from framestore.sources.found import SECOND, Found, Wanted
from framestore.sources.globs import Globs
from framestore.sources.images.folder import ImageFolder
from framestore.sources.source import Source
from framestore.sources.video.file import VideoFile

_CLASS_DEPTH = 2  # As in train/jump/.


@dataclass(frozen=True)
class Files:
    """A folder, or one file, which is taken whatever its name."""

    name: str
    settings = Settings()

    def find(self, wanted: Wanted) -> Found:
        source = Path(self.name)
        search = _FileSearch(wanted, as_key((source.resolve() if source.is_dir() else source).name))
        if source.is_dir():
            search.folder(source := source.resolve())
        elif wanted.images:
            raise OptionError(
                f"--images takes folders of images, and SOURCE {quoted(self.name)} is a file. "
                "Give a folder, unpacked if it is in a tar, or leave --images out."
            )
        else:
            search.take(as_key(source.name), InputFile(str(source := source.absolute())))
        if wanted.sidecars and as_key(source.name) in search.found.sources:
            search.look_beside(source)
        found = search.finish()
        if not found.sources:
            raise InputError(_no_videos(self.name, found, wanted))
        return found


class _FileSearch:
    def __init__(self, wanted: Wanted, own_key: str) -> None:
        """`own_key` is for a video that is the whole of SOURCE."""
        self.found, self._wanted, self._own_key = Found(), wanted, own_key
        self._globs = Globs(wanted.include, wanted.exclude)
        self._passed_over: Counter[str] = Counter()
        self._empty: set[str] = set()
        self._sidecars: dict[str, InputFile] = {}  # The files that are named as such, by key.
        self._cameras: dict[str, dict[str, dict[str, Source]]] = {}  # By key, camera and path.
        self._folders: set[str] = set()  # The videos whose key is no file's name.

    def folder(self, root: Path) -> None:
        chosen = self._chosen(root, IMAGES if self._wanted.images else USUAL)
        if not self._wanted.images:
            for relative in chosen:
                self.take(as_key(relative), InputFile(f"{root}/{relative}"))
            return
        for folder, inside in groupby(chosen, os.path.dirname):
            names = sorted(map(os.path.basename, inside))
            images = ImageFolder(f"{root}/{folder}", "/".join(names), self._wanted.images)
            self._add(as_key(folder) or self._own_key, images, names)

    def _chosen(self, root: Path, usual: frozenset[str]) -> Iterator[str]:
        for relative in _walk(root, self.found.failed):
            key = as_key(relative)
            if key.endswith("/"):
                if key.count("/") <= _CLASS_DEPTH and self._globs.reach(key[:-1]):
                    self._empty.add(key[:-1])
                continue
            taken = self._globs.takes(key, usual)
            if taken or extension(key) in usual:  # A folder is not empty for being left out.
                self._empty.difference_update(accumulate(key.split("/")[:-1], "{}/{}".format))
            if taken:
                yield relative
            else:
                self._pass_over(key, InputFile(f"{root}/{relative}"))

    def take(self, key: str, file: InputFile) -> None:
        if not tar.is_tar(key):
            self._add(key, VideoFile(key, file), [key])
            return
        try:
            files, others, warning = tar.members(file)
        except BadVideoError as error:
            self.found.failed[key] = str(error)
            return
        self._passed_over.update(map(extension, others))
        if warning:
            self.found.warnings[key] = warning
        for name, member in files.items():
            inner = f"{key}/{name}"
            if extension(name) in USUAL and not self._globs.excludes(inner):
                self._add(inner, VideoFile(inner, member), [inner])
            else:
                self._pass_over(inner, member)

    def look_beside(self, source: Path) -> None:
        """The sidecars of a SOURCE that is itself a video lie outside it."""
        for name in os.listdir(source.parent):
            if name.startswith(source.stem):
                self._pass_over(as_key(name), InputFile(str(source.parent / name)), counted=False)

    def _add(self, path: str, source: Source, files: Iterable[str]) -> None:
        names, is_file = self._wanted.cameras, not self._wanted.images
        named, key = split_cameras(path, names, is_file)
        key = key or self._own_key
        if not is_file or key.rpartition("/")[2] != path.rpartition("/")[2]:
            self._folders.add(key)
        if not names:
            if self.found.sources.setdefault(key, source) is not source:
                reason = "another's name is spelled the same; rename one"
                self.found.failed[key + SECOND] = reason
        elif not named or self._globs.leaves_out(key):
            self._passed_over.update(map(extension, files))
        elif len(named) > 1:
            self.found.failed[path] = "its path names more than one camera; rename a part of it"
        else:
            self._cameras.setdefault(key, {name: {} for name in names})[named.pop()][path] = source

    def _pass_over(self, key: str, file: InputFile, counted: bool = True) -> None:
        self._passed_over[extension(key)] += counted
        folder, _, name = key.rpartition("/")
        if self._wanted.cameras and name in self._wanted.sidecars:
            key = f"{folder}.{name}"  # ep1/action.npy lies beside ep1/top.mp4.
        if sidecars.spelling(key, self._wanted.sidecars):
            self._sidecars[key] = file

    def _add_sidecars(self) -> Iterable[str]:
        """Give each video its sidecars, and return the keys of those that were used."""
        suffixes, sources, used = self._wanted.sidecars, self.found.sources, set[str]()
        files = {sidecars.spelling(key, suffixes) or "": key for key in self._sidecars}
        missing: Counter[str] = Counter()
        for key, source in sources.items():
            own = sidecars.find(key, key in self._folders, suffixes, files)
            sources[key] = sidecars.WithSidecars(source, {s: self._sidecars[own[s]] for s in own})
            used.update(own.values())
            missing.update(suffix for suffix in suffixes if suffix not in own)
        self.found.missing_sidecars = dict(sorted(missing.items()))
        return used

    def finish(self) -> Found:
        found = self.found
        found.sources |= {key: cameras.Cameras(each) for key, each in self._cameras.items()}
        if self._wanted.sidecars:
            self._passed_over.subtract(map(extension, self._add_sidecars()))
        counts = (+self._passed_over).items()
        found.passed_over = dict(sorted(counts, key=lambda item: (-item[1], item[0])))
        found.sources, found.empty_folders = (
            dict(sorted(found.sources.items())),
            sorted(self._empty),
        )
        return found


def _no_videos(source: str, found: Found, wanted: Wanted) -> str:
    chosen = bool(wanted.include or wanted.exclude)
    message = f"There are no {'images' if wanted.images else 'videos'} in {quoted(source)}"
    if problems := found.failed | found.warnings:
        key, cause = next(iter(problems.items()))
        return f"{message} that can be read: {key!r}: {cause}."
    if chosen:
        message += " that --include and --exclude let through"
    if wanted.cameras:
        message += f" for --cameras {','.join(wanted.cameras)}"
    if found.passed_over:
        message += f". Passed over: {describe_passed_over(found.passed_over)}"
    if not wanted.images and not IMAGES.isdisjoint(found.passed_over):
        return f"{message}. To store each folder of images as a video, add --images FPS."
    if wanted.cameras:
        first = wanted.cameras[0]
        return f"{message}. Name files or folders by camera: ep1/{first}.mp4, or {first}/a.mp4."
    if chosen:
        return f"{message}. A glob must match the whole path below SOURCE, as 'train/*' does."
    if wanted.images:
        return f"{message}. Give a folder with .jpg, .png, .webp, .bmp or .tif files below it."
    return (
        f"{message}. Give a folder with files such as .mp4, .mkv, .mov, .webm or .avi in it or "
        f"below it, or name others with --include, as in --include "
        f"'*{'.tar' if '.tar' in found.passed_over else '.gif'}'."
    )


def describe_passed_over(counts: Mapping[str, int]) -> str:
    """For example `12 .jpg, 1 with no extension`."""
    return some(f"{n:,} {printable(kind) or 'with no extension'}" for kind, n in counts.items())


def _walk(root: Path, failed: dict[str, str]) -> Iterator[str]:
    """The relative path of each folder, with a final slash, and then those of its files.

    Links are followed, except to an ancestor, or through a second link to a folder already seen.
    """
    seen: set[tuple[int, int]] = set()
    stack = [("", frozenset(map(_inode, root.parents)), 0)]
    while stack:
        prefix, above, links = stack.pop()
        try:
            inode = _inode(root / prefix)
            if inode in above or (links > 1 and inode in seen):
                continue
            seen.add(inode)
            with os.scandir(root / prefix) as listing:
                entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            failed[as_key(prefix) or "./"] = f"cannot list the folder: {error.strerror}"
            continue
        if prefix:
            yield prefix
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            # A link that cannot be followed is no folder to isdir, where is_dir would raise.
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                stack.append(
                    (f"{prefix}{entry.name}/", above | {inode}, links + entry.is_symlink())
                )
            else:
                yield prefix + entry.name


def _inode(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino
