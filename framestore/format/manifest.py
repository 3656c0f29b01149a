"""manifest.json: the settings, the classes, and which index is the current one."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from framestore.digest import digest
from framestore.errors import StoreError
from framestore.format import codecs, layout
from framestore.problems import Problem
from framestore.text import quoted

FORMAT_VERSION = 1
RESTORE = "Restore it from a copy, or build the store again with --overwrite."


class NewerFormatError(StoreError):
    """The store was written by a later release."""


@dataclass(frozen=True)
class Settings:
    """All that decides the stored pixels."""

    size: str = "256"
    fit: str = "crop"
    fps: float | None = None
    codec: str = "raw"
    quality: int | None = None

    @property
    def coder(self) -> codecs.Codec:
        return codecs.named(self.codec, self.quality)


@dataclass(frozen=True)
class Manifest:
    build_id: str
    settings: Settings
    shard_size: int
    index: str = ""
    index_checksum: str = ""
    classes: list[str] = field(default_factory=list)
    labelling: dict[str, Any] = field(default_factory=dict)  # How new videos get their labels.
    failures: list[Problem] = field(default_factory=list)
    # Earlier indexes, and shards that only they use: an open reader may still need them.
    retired: list[str] = field(default_factory=list)

    def encode(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps({**fields, "checksum": digest(fields)}, indent=1).encode() + b"\n"


def read(root: Path) -> Manifest:
    path = root / layout.MANIFEST
    try:
        if not path.is_file():
            raise StoreError(_why_absent(root))
        return _decode(json.loads(path.read_bytes()), root)
    except StoreError:
        raise
    except OSError as error:
        raise StoreError(f"Cannot read {quoted(path)}: {error.strerror}.") from error
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StoreError(
            f"{quoted(path)} is damaged, edited, or not a framestore manifest. {RESTORE}"
        ) from error


def _decode(fields: dict[str, Any], root: Path) -> Manifest:
    if fields["format_version"] > FORMAT_VERSION:
        raise NewerFormatError(
            f"{quoted(root)} has format version {fields['format_version']}, and this framestore "
            f"reads up to version {FORMAT_VERSION}. Upgrade framestore."
        )
    if fields.pop("checksum") != digest(fields):
        raise ValueError("wrong checksum")
    del fields["format_version"]
    fields["settings"] = Settings(**fields["settings"])
    manifest = Manifest(**fields)
    if not layout.INDEX_NAME.fullmatch(manifest.index):
        raise ValueError("the index is outside the store")
    return manifest


def _why_absent(root: Path) -> str:
    if (root / layout.JOURNAL).exists() or (root / layout.LOCK).exists():
        return (
            f"The build of {quoted(root)} is unfinished. If it is no longer running, run the same "
            "`framestore build` command again: it goes on from the finished shards."
        )
    cause = f"it has no {layout.MANIFEST}" if root.exists() else "it does not exist"
    return f"{quoted(root)} is not a store: {cause}. Make one with `framestore build SOURCE STORE`."
