"""What went wrong with single videos."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from framestore import text


class Problem(TypedDict):
    key: str
    reason: str


def problem_lines(failed: Sequence[Problem], warnings: Sequence[Problem]) -> Iterator[str]:
    for kind, problems in (("failed", failed), ("warning", warnings)):
        yield from (text.printable(f"{kind}: {p['key']}: {p['reason']}") for p in problems)
