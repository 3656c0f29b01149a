"""Write docs/reference/api.md from the docstrings, and the examples into their guides: `make docs`.

Signatures leave out annotations, whose text differs between versions of Python, NumPy and torch.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import framestore as fs

DOCS = Path(__file__).parent
INTRODUCTION = """\
# API

<!-- `make docs` writes this page from the docstrings. Edit those, not this. -->

These names, all in `framestore`, are the whole public interface. `fs.__version__` is the version.
The examples assume `import framestore as fs`, and a store that was built from the folder `videos`.
`help(fs.ClipDataset)` and your editor show the same text, with the types.

The Datasets, the samplers, `collate` and the loaders need the `torch` extra. Options are checked
when an object is made, and a value that is out of range is refused, never clamped. Each error is
also the builtin that you would expect, such as `ValueError`, `KeyError` or `IndexError`."""

# A name goes under the heading of the package that defines it, or else under "Other".
HEADINGS = {
    "ingest": "Building",
    "store": "Reading",
    "training": "Training",
    "sampling": "Crops",
    "errors": "Errors and warnings",
}


def page() -> str:
    groups: dict[str, list[str]] = {heading: [] for heading in HEADINGS.values()}
    for name in sorted(set(fs.__all__) - {"__version__"}, key=str.lower):
        package = getattr(fs, name).__module__.split(".")[1]
        groups.setdefault(HEADINGS.get(package, "Other"), []).append(name)

    contents = ["| section | names |", "| --- | --- |"]
    body: list[str] = []
    described: dict[Any, str] = {}
    for heading, names in groups.items():
        contents.append(f"| {heading} | {', '.join(map(link, names))} |")
        body.append(f"## {heading}")
        for name in names:
            body += entry(name, described)
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *body]) + "\n"


def link(title: str) -> str:
    return f"[`{title}`](#{title.lower().replace('.', '')})"


def entry(name: str, described: dict[Any, str]) -> Iterator[str]:
    """A public name's paragraphs. `described` has the title of each method shown so far."""
    public = getattr(fs, name)
    yield f"### `{name}`"
    is_error = inspect.isclass(public) and issubclass(public, Exception)
    if not is_error and name != "Video":  # Only a store makes a Video.
        yield signature(f"fs.{name}", public)
    yield from markdown(public.__doc__)
    if not inspect.isclass(public):
        return

    members = own_members(public)
    properties = [
        f"- `{key}`: {' '.join(member.__doc__.split())}"
        for key, member in members.items()
        if isinstance(member, property | cached_property)
        and member.__doc__
        and (name in ("FrameStore", "Video") or key == "epoch")  # The others are internal.
    ]
    if properties:
        yield "**Properties**"
        yield "\n".join(properties)

    if name == "StepDataset":  # Its own text says what a sample holds, which is not a clip's.
        del members["__getitem__"]
    # A method is public if its docstring has an example.
    for key, member in members.items():
        if inspect.isfunction(member) and ">>> " in (member.__doc__ or ""):
            yield f"#### `{name}.{key}`"
            if member in described:
                yield f"The same as {link(described[member])}."
            else:
                described[member] = f"{name}.{key}"
                yield signature(key, member)
                yield from markdown(member.__doc__ or "")


def own_members(cls: type) -> dict[str, Any]:
    """The members that framestore defines, without those of torch's or Python's base classes."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("framestore."):
            members |= vars(base)
    return {key: m for key, m in members.items() if key[0] != "_" or key == "__getitem__"}


def signature(name: str, function: Any) -> str:
    arguments = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        if parameter.default is not parameter.empty:
            default = getattr(parameter.default, "__name__", repr(parameter.default))
            arguments.append(f"{parameter.name}={default}")
        elif parameter.name != "self":
            arguments.append(str(parameter.replace(annotation=parameter.empty)))
    call = textwrap.fill(f"{name}({', '.join(arguments)})", 100, subsequent_indent="    ")
    return f"```py\n{call}\n```"


def markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style."""
    text, *sections = re.split(r"^([A-Z]\w+):\n", inspect.cleandoc(docstring), flags=re.M)
    yield text.strip()
    for title, indented in zip(sections[::2], sections[1::2]):
        content = textwrap.dedent(indented).strip()
        if title == "Example":
            yield f"```pycon\n{content}\n```"
            continue
        if title in ("Args", "Attributes"):
            content = re.sub(r"^    ", "  ", content, flags=re.M)
            content = re.sub(r"^(\w[\w, ]*):", r"- `\1`:", content, flags=re.M)
        yield "**Arguments**" if title == "Args" else f"**{title}**"
        yield content


def with_examples(guide: Path) -> str:
    """A guide, with each block that a comment gives to a script filled with that script."""

    def filled(block: re.Match[str]) -> str:
        script = (DOCS.parent / block[1]).read_text(encoding="utf-8")
        return f"<!-- {block[1]} -->\n```py\n{script}```"

    text = guide.read_text(encoding="utf-8")
    return re.sub(r"<!-- (examples/\w+\.py) -->\n```py\n.*?```", filled, text, flags=re.S)


def pages() -> dict[Path, str]:
    guides = {guide: with_examples(guide) for guide in (DOCS / "guides").glob("*.md")}
    return guides | {DOCS / "reference" / "api.md": page()}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8")
