"""What a build returns."""

from dataclasses import dataclass, field

from framestore.common import text
from framestore.common.text import Problem
from framestore.sources.discover import describe_passed_over


@dataclass
class BuildReport:
    """What `build` returns: the store after it, and what it did. It prints as the summary.

    Args:
        store: The store's path, as it was given.
        dry_run: If true, nothing was written, and the figures are estimates.
        videos: How many the whole store holds.
        frames: How many the whole store holds.
        bytes: The size of those frames on disk.
        decoded: The videos that this run decoded, or would.
        replaced: The keys of stored videos whose frames or values `replace` changed.
        differing: The keys for which SOURCE gives other values, where the stored ones stay.
        estimated_bytes: What the videos to decode were expected to take.
        free_bytes: The free space before decoding.
        other_codecs: If a raw store outgrows the machine's memory, its bytes in each other codec.
        seconds: How long this run took.
        classes: The class names, in the order of their numbers.
        sizes: How many videos have each `"WIDTHxHEIGHT"`.
        rates: How many videos have each frame rate.
        unlabelled: The videos that are stored with no label.
        unlisted: The videos that no label file lists, whether stored or skipped.
        rows_without_video: The rows of label files that match no video.
        passed_over: How many files below SOURCE were not taken, by extension.
        missing_sidecars: How many videos lack a sidecar, by its suffix.
        failed: A `{"key", "reason"}` for each video that could not be read.
        warnings: The same for each video that is stored, but damaged.
        removed: The videos of SOURCE that were left out, because `remove` took them from the store.

    Example:
        >>> report = fs.build("videos", "videos.store", quiet=True)
        >>> report.decoded, report.videos == len(fs.FrameStore("videos.store"))
        (0, True)
    """

    store: str
    dry_run: bool = False
    videos: int = 0
    frames: int = 0
    bytes: int = 0
    decoded: int = 0
    replaced: list[str] = field(default_factory=list)
    estimated_bytes: int = 0
    free_bytes: int = 0
    seconds: float = 0.0
    classes: list[str] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)
    rates: dict[str, int] = field(default_factory=dict)
    unlabelled: int = 0
    unlisted: int = 0
    rows_without_video: int = 0
    failed: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)
    missing_sidecars: dict[str, int] = field(default_factory=dict)
    removed: int = 0
    differing: list[str] = field(default_factory=list)
    other_codecs: dict[str, int] = field(default_factory=dict)

    def memory_note(self) -> list[str]:
        if not self.other_codecs:
            return []
        sizes = (f"{text.size(n)} with --codec {name}" for name, n in self.other_codecs.items())
        return [
            "The store will be larger than this machine's memory, so the disk will set its speed. "
            f"It would be about {', or '.join(sizes)}."
        ]

    def __str__(self) -> str:
        held = f"{text.count(self.videos, 'video')}, {text.count(self.frames, 'frame')}"
        store, size = text.quoted(self.store), text.size(self.bytes)
        if self.dry_run:
            lines = [
                f"Dry run: {store} would hold {held}, about {size}.",
                f"It would decode {text.count(self.decoded, 'video')} into about "
                f"{text.size(self.estimated_bytes)}; {text.size(self.free_bytes)} is free.",
                *self.memory_note(),
            ]
        else:
            did = f"Decoded {text.count(self.decoded, 'video')}" if self.decoded else "Nothing new"
            lines = [f"{store} holds {held}, {size}. {did} in {text.duration(self.seconds)}."]
        if self.replaced:
            keys = text.some(map(text.printable, self.replaced))
            lines.append(f"{text.count(len(self.replaced), 'changed video')} replaced: {keys}")
        if self.differing:
            keys = text.some(map(text.printable, self.differing))
            lines.append(
                f"Kept the stored values of {text.count(len(self.differing), 'video')}, which "
                f"differ from SOURCE's: {keys}. --replace takes SOURCE's."
            )
        if self.classes:
            names = text.some(map(text.printable, self.classes))
            lines.append(f"{text.count(len(self.classes), 'class')}: {names}")
        if len(self.sizes) > 1:
            sizes = text.tally({size.replace("x", "×"): n for size, n in self.sizes.items()})
            lines.append(f"Mixed frame sizes: {sizes}. Read with a crop, or build with --size WxH.")
        if len(self.rates) > 1:
            lines.append(
                f"Mixed frame rates: {text.tally(self.rates)}. fps= or --fps evens them out."
            )
        if self.passed_over:
            lines.append(f"Passed over: {describe_passed_over(self.passed_over)}.")
        for number, noun, what in (
            *((n, "video", f"with no .{s} sidecar") for s, n in self.missing_sidecars.items()),
            (self.unlisted, "video", "not listed in the label files"),
            (self.unlabelled if self.classes else 0, "video", "stored with no label"),
            (self.rows_without_video, "label row", "with no video"),
            (self.removed, "removed video", "left out"),
            (len(self.failed), "video", "failed"),
            (len(self.warnings), "video", "stored with a warning"),
        ):
            if number:
                lines.append(f"{text.count(number, noun)} {what}.")
        return "\n".join(lines)
