"""A build's options: checked, spelled one way, and reconciled with the store's."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from framestore.common import checks, cores
from framestore.common.text import as_key
from framestore.errors import BuildError, OptionError
from framestore.format import codecs
from framestore.format.manifest import Settings
from framestore.labels.assign import LabelOptions
from framestore.labels.files import Location, expand
from framestore.sources import cameras, sidecars
from framestore.sources.geometry import MAX_PIXELS, MAX_SIDE
from framestore.storage.locations import local_path
from framestore.storage.urls import is_url

FITS = ("crop", "pad", "stretch")
SHARD_SIZE = 1 << 30
_DOWNLOAD = "Download the file first."
# What a resume never takes from the unfinished build: to replace is asked for each time.
_JOURNAL_ONLY = ("source", "overwrite", "replace", "is_selection")
_THIS_RUN_ONLY = ("workers", "scheduler", "executor", "strict", "dry_run", "quiet")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(LabelOptions):
    """The arguments of `build`, checked. One that was left out is None, False or empty."""

    source: str = ""
    size: str | None = None
    fit: str | None = None
    fps: float | None = None
    codec: str | None = None
    quality: int | None = None
    crf: int | None = None
    group: int | None = None
    audio: int | None = None
    audio_channels: int | None = None
    sidecars: str | None = None
    cameras: str | None = None
    camera_clock: str | None = None
    shard_size: int | None = None
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    repair: bool = False
    overwrite: bool = False
    replace: bool = False
    is_selection: bool = False  # A program gave part of `source`, so no command line is the same.
    workers: int = 1
    scheduler: str | None = None
    executor: Executor | None = None
    strict: bool = False
    dry_run: bool = False
    quiet: bool = False

    def given(self) -> dict[str, Any]:
        """The options that were given, and that a resume may leave out."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in _JOURNAL_ONLY + _THIS_RUN_ONLY and (value or type(value) is int)
        }

    def for_journal(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _JOURNAL_ONLY} | self.given()

    @property
    def key_filter(self) -> tuple[object, ...]:
        """The options, but for --exclude, that decide which keys SOURCE has."""
        return list(self.include), self.images, self.prefix, self.cameras

    def continues(self, killed: "BuildOptions", has_finished_shards: bool) -> bool:
        """Whether the options that were left out are the killed command's."""
        if self.overwrite:  # With options of its own, it says all that it wants.
            return killed.overwrite and not self.given() and self._shares_source(killed)
        # A command that was stopped at once, and then corrected, leaves nothing to go on from.
        ours, theirs = self.absolute().given(), killed.given()
        agrees = all(ours[name] == theirs[name] for name in ours.keys() & theirs.keys())
        return has_finished_shards or (agrees and self._shares_source(killed))

    def filled_from(self, other: "BuildOptions") -> Self:
        """With `other`'s options where it has none. The two lists of --exclude add up."""
        filled = replace(self, **other.given() | self.given())
        excluded = list(dict.fromkeys([*other.exclude, *self.exclude]))
        return replace(filled, exclude=excluded)

    def absolute(self) -> Self:
        """The same, from any working directory."""

        def anchored(specs: Sequence[str]) -> list[str]:
            return [_spec(path.absolute(), split) for path, split in expand(specs)]

        return replace(
            self,
            source=self.source if is_url(self.source) else str(Path(self.source).resolve()),
            labels=anchored(self.labels),
            add_labels=anchored(self.add_labels),
            classes=self.classes and str(Path(self.classes).absolute()),
        )

    def _shares_source(self, earlier: "BuildOptions") -> bool:
        """A SOURCE that is no longer there is taken to have moved here."""
        if is_url(self.source) or is_url(earlier.source):
            return self.source == earlier.source
        return not os.path.exists(earlier.source) or os.path.samefile(self.source, earlier.source)

    def words(self) -> list[str]:
        words = []
        for name, value in self.given().items():
            for one in value if isinstance(value, list) else [value]:
                words += [_flag(name), *([] if one is True else [str(one)])]
        return words + ["--overwrite"] * self.overwrite + ["--replace"] * self.replace

    def line(self, store: Path) -> str:
        if self.is_selection:
            return " ".join([f"fs.build with the same selection of {self.source!r}", *self.words()])
        return shlex.join(["framestore", "build", self.source, str(store), *self.words()])


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _label_files(flag: str, given: Location | Sequence[Location] | None) -> list[str]:
    for spec in [given] if isinstance(given, str | os.PathLike) else given or ():
        local_path(flag, re.sub(r"\A[\w.-]+=", "", os.fspath(spec)), _DOWNLOAD)
    return [_spec(path, split) for path, split in expand(given)]


def _spec(path: Path, split: str | None) -> str:
    return str(path) if split is None else f"{split}={path}"


def _size(size: int | str) -> str:
    spelled = re.sub(r"\s*[x×]\s*", "x", str(size).strip().lower())
    if spelled == "native":
        return spelled
    if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})?", spelled):
        raise OptionError(
            f"--size must be a short side such as 256, WIDTHxHEIGHT such as 340x256, or native; "
            f"got {size!r}."
        )
    sides = [checks.integer("--size", int(side), 1, MAX_SIDE) for side in spelled.split("x")]
    if sides[0] * sides[-1] > MAX_PIXELS:
        raise OptionError(f"--size {size} is past the limit of {MAX_PIXELS:,} pixels a frame.")
    return "x".join(map(str, sides))


def _prefix(given: Any) -> str | None:
    if not isinstance(given, str):
        raise OptionError(f"--prefix must be text such as 'ucf/'; got {given!r}.")
    return as_key(given) if given else None


def _globs(flag: str, given: Any) -> list[str]:
    patterns = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(pattern, str) and pattern for pattern in patterns):
        raise OptionError(f"{flag} must be a glob such as 'train/*', or a list; got {given!r}.")
    return list(patterns)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "size": _size,
    "fit": partial(checks.one_of, "--fit", choices=FITS),
    "fps": partial(checks.rate, "--fps"),
    "codec": partial(checks.one_of, "--codec", choices=list(codecs.CODECS)),
    **{option: partial(codecs.checked, option) for option in codecs.OPTIONS},
    "audio": partial(checks.integer, "--audio", least=1_000, most=384_000),
    "audio_channels": partial(checks.integer, "--audio-channels", least=1, most=8),
    "sidecars": sidecars.setting,
    "cameras": cameras.setting,
    "camera_clock": partial(checks.one_of, "--camera-clock", choices=("shared", "own")),
    "shard_size": partial(checks.byte_count, "--shard-size"),
    "include": partial(_globs, "--include"),
    "exclude": partial(_globs, "--exclude"),
    "images": partial(checks.rate, "--images"),
    "prefix": _prefix,
    "labels": partial(_label_files, "--labels"),
    "add_labels": partial(_label_files, "--add-labels"),
    "classes": lambda given: local_path("--classes", given, _DOWNLOAD),
    "workers": partial(checks.integer, "--workers", least=1, most=4096),
    **{field.name: bool for field in fields(BuildOptions) if field.default is False},
}


def checked(**given: Any) -> BuildOptions:
    """From the arguments of `build`, of which those that are None were left out."""
    values = {
        name: _CHECKS[name](value) if name in _CHECKS else value
        for name, value in given.items()
        if value is not None
    }
    if values.get("overwrite") and values.get("repair"):
        raise OptionError("--overwrite and --repair exclude each other. Leave one out.")
    if "scheduler" in values and "executor" in values:
        raise OptionError("scheduler and executor exclude each other. Leave one out.")
    values.setdefault("workers", cores.available())
    return BuildOptions(**values)


def resolve_settings(
    options: BuildOptions, stored: Settings | None, defaults: Settings
) -> Settings:
    """Fill in what was left out, from the store if there is one, and refuse what conflicts."""
    kept = {field.name for field in fields(Settings)}
    chosen = {name: value for name, value in options.given().items() if name in kept}
    if options.camera_clock and not (options.cameras or (stored or defaults).cameras):
        raise OptionError("--camera-clock needs --cameras. Add them, or leave it out.")
    if stored is not None:
        stored = replace(stored, camera_clock=stored.camera_clock or options.camera_clock)
        if options.sidecars:
            both = sidecars.setting([*stored.suffixes, options.sidecars])
            if both != options.sidecars:
                raise BuildError(
                    f"The store was built with --sidecars {stored.sidecars}, and can only gain "
                    f"more. Leave the option out, or pass --sidecars {both}."
                )
            stored = replace(stored, sidecars=both)
        for name, value in chosen.items():
            if (old := getattr(stored, name)) != value:
                had = f"no {_flag(name)}" if old is None else f"{_flag(name)} {old}"
                raise BuildError(
                    f"The store was built with {had}, and this build asks for {_flag(name)} "
                    f"{value}. Leave the option out, or build into another folder. --overwrite "
                    "replaces the whole store."
                )
        return stored
    # A default that belongs to another size or codec does not carry over.
    if "x" not in chosen.get("size", defaults.size):
        defaults = replace(defaults, fit=Settings.fit)
    if chosen.get("codec", defaults.codec) != defaults.codec:
        chosen = dict.fromkeys(codecs.OPTIONS) | chosen
    chosen = vars(defaults) | chosen
    new = Settings(**chosen)
    if new.fit != "crop" and "x" not in new.size:
        raise OptionError(
            f"--fit {new.fit} needs an exact size such as --size 340x256; got {new.size}."
        )
    codecs.refuse_strange_options(new.codec, chosen)
    if new.audio:
        chosen["audio_channels"] = new.audio_channels or 1
    elif new.audio_channels:
        raise OptionError("--audio-channels needs --audio RATE. Add it, or leave it out.")
    return Settings(**chosen | new.coder.settings)
