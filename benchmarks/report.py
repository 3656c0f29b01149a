"""Results as Markdown, written between the marks of docs/benchmarks.md."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.targets import Target
from framestore import machine, text
from framestore.sources.video import ffmpeg_binary

DOCS = Path(__file__).parent.parent / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def targets(found: Iterable[Target]) -> str:
    return table(["what", "measured", "target", ""], (target.row() for target in found))


def setting(*packages: str) -> str:
    """The hardware and the versions."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = text.size(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    said = subprocess.run([ffmpeg_binary.find(), "-version"], capture_output=True, text=True).stdout
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    return (
        f"{text.count(machine.cores(), 'core')} of {model[1] if model else platform.machine()}, "
        f"{memory} of memory; Python {platform.python_version()}, "
        f"ffmpeg {said.split()[2].split('-')[0]}, {versions}."
    )


def publish(folder: Path, sections: dict[str, str]) -> None:
    """Print the sections, and put them into the folder's copy of the page."""
    page = (DOCS / "benchmarks.md").read_text()
    for name, content in sections.items():
        print(content, end="\n\n")
        before, rest = page.split(f"<!-- {name} -->")
        after = rest.split("<!-- end -->", 1)[1]
        page = f"{before}<!-- {name} -->\n{content}\n<!-- end -->{after}"
    (folder / "benchmarks.md").write_text(page)
