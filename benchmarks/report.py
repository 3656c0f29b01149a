"""Results as Markdown, written between the marks `<!-- NAME -->` and `<!-- end -->` in PAGES."""

import argparse
import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from framestore.common import cores, text
from framestore.sources.video import ffmpeg_binary

ROOT = Path(__file__).parent.parent
PAGES = ("README.md", "docs/performance.md")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def setting(*packages: str) -> str:
    """The hardware and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = text.size(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    return (
        f"{text.count(cores.available(), 'core')} of {model[1] if model else platform.machine()}, "
        f"{memory} of memory; Python {platform.python_version()}, "
        f"{versions}."
    )


def ffmpeg_version() -> str:
    output = subprocess.run(
        [ffmpeg_binary.find(), "-version"], capture_output=True, text=True
    ).stdout
    return output.split()[2].split("-")[0]


def main(
    about: str | None, sections: Callable[[Path, Path, int], dict[str, str]], rounds: int = 5
) -> None:
    """Run a benchmark. `sections` takes the videos, a scratch folder and the rounds, and returns
    Markdown by the name of its mark."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--out", type=Path, default=ROOT, help="for the pages")
    options = parser.parse_args()
    with TemporaryDirectory(".store", "bench-", ".") as work:  # /tmp may be memory, not a disk.
        found = sections(options.folder.resolve(), Path(work).resolve(), options.rounds)
    publish(options.out, found)


def publish(root: Path, sections: dict[str, str]) -> None:
    """Print the sections, and put each into the pages below `root` that have its mark."""
    print(*sections.values(), sep="\n\n")
    unplaced = set(sections)
    for relative in PAGES:
        path = root / relative
        page = (path if path.exists() else ROOT / relative).read_text()
        for name, content in sections.items():
            before, mark, rest = page.partition(f"<!-- {name} -->")
            if mark:
                after = rest.split("<!-- end -->", 1)[1]
                page = f"{before}{mark}\n{content}\n<!-- end -->{after}"
                unplaced.discard(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page)
    if unplaced:
        raise SystemExit(f"No page has a mark for {sorted(unplaced)}.")
