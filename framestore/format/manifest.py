"""manifest.json: the settings, the classes, and which index is the current one."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from framestore.common.names import digest
from framestore.common.text import Problem, quoted
from framestore.errors import StoreError
from framestore.format import codecs, layout
from framestore.format.codecs.codec import Codec
from framestore.storage.storage import NotFoundError, Storage, answer, exists

RESTORE = "Restore it from a copy, or replace the whole store: build it again with --overwrite."


class NewerFormatError(StoreError):
    """The store was written by a later release."""


@dataclass(frozen=True)
class Settings:
    """All that decides what is stored of a video."""

    size: str = "256"
    fit: str = "crop"
    fps: float | None = None
    codec: str = "raw"
    quality: int | None = None
    crf: int | None = None
    audio: int | None = None  # Samples a second.
    audio_channels: int | None = None
    # Suffixes, with commas between. No finished shard depends on them, so more may be added.
    sidecars: str | None = field(default=None, compare=False)
    cameras: str | None = None  # Names, with commas between.
    group: int | None = None
    # "shared" or "own". It may be set later, since without it no video that needs it is stored.
    camera_clock: str | None = field(default=None, compare=False)

    @classmethod
    def decode(cls, saved: dict[str, Any]) -> "Settings":
        return replace(cls(**saved), group=saved.get("group", _usual_group(saved["codec"])))

    def encode(self) -> dict[str, Any]:
        """Settings from version 3 on are there only if they are used. Shards are named by this."""
        saved = asdict(self)
        for name in "cameras", "camera_clock":
            if saved[name] is None:
                del saved[name]
        if self.group is None or self.group == _usual_group(self.codec):
            del saved["group"]
        return saved

    @property
    def coder(self) -> Codec:
        return codecs.named(self.codec, vars(self))

    @property
    def suffixes(self) -> list[str]:
        return self.sidecars.split(",") if self.sidecars else []

    @property
    def camera_names(self) -> list[str]:
        return self.cameras.split(",") if self.cameras else []


def _usual_group(codec: str) -> int | None:
    return codecs.named(codec, {}).settings.get("group")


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
    commits: list[int] = field(default_factory=list)  # The videos after each that added some.
    format_version: int = layout.FORMAT_VERSION

    def encode(self) -> bytes:
        fields = asdict(self) | {"settings": self.settings.encode()}
        return json.dumps({**fields, "checksum": digest(fields)}, indent=1).encode() + b"\n"


def read(storage: Storage) -> Manifest:
    path = quoted(storage.describe(layout.MANIFEST))
    try:
        return _decode(json.loads(storage.read(layout.MANIFEST)), quoted(storage.describe()))
    except StoreError:
        raise
    except NotFoundError as error:
        raise StoreError(
            f"{quoted(storage.describe())} is not a store: it has no {layout.MANIFEST}"
            f"{answer(error)}. Check the URL, and that the upload has finished."
        ) from None
    except FileNotFoundError:
        raise StoreError(_why_absent(storage)) from None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StoreError(
            f"{path} is damaged, edited, or not a framestore manifest. {RESTORE}"
        ) from error


def _decode(fields: dict[str, Any], store: str) -> Manifest:
    if fields["format_version"] > layout.FORMAT_VERSION:
        raise NewerFormatError(
            f"{store} has format version {fields['format_version']}, and this framestore "
            f"reads up to version {layout.FORMAT_VERSION}. Upgrade framestore."
        )
    if fields.pop("checksum") != digest(fields):
        raise ValueError("wrong checksum")
    if (codec := fields["settings"]["codec"]) not in codecs.CODECS:
        raise NewerFormatError(
            f"{store} has the codec {codec!r}, and this framestore knows "
            f"{', '.join(codecs.CODECS)}. Upgrade framestore."
        )
    fields["settings"] = Settings.decode(fields["settings"])
    manifest = Manifest(**fields)
    if not layout.INDEX_NAME.fullmatch(manifest.index):
        raise ValueError("the index is outside the store")
    return manifest


def _why_absent(storage: Storage) -> str:
    store = quoted(storage.describe())
    if exists(storage, layout.JOURNAL) or exists(storage, layout.LOCK):
        return (
            f"The build of {store} is unfinished. If it is no longer running, run the same "
            "`framestore build` command again: it goes on from the finished shards."
        )
    cause = f"it has no {layout.MANIFEST}" if exists(storage, "") else "it does not exist"
    return f"{store} is not a store: {cause}. Make one with `framestore build SOURCE STORE`."
