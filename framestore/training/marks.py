"""How a sample tells `collate` what our fields in it are, so that it need not guess.

Samples are plain dicts, which transforms and wrappers copy and rebuild at will. So the marks ride
on the tensors of `index` and of the marked fields, and are found as long as one of those is still
in the sample. They are made of builtins, which `torch.load` trusts.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

KINDS = ("stack", "list", "time")
PACED = "paced"  # The last axis runs with time at its own rate. The mark then has an Extent.
Mark = tuple[str, object, tuple[int, int, float] | None]  # The kind, the form, the extent.
_ATTRIBUTE = "framestore_marks"


def mark(kind: str, value: Any, extent: tuple[int, int, float] | None = None) -> Mark:
    return kind, _form(kind, value), extent


def _form(kind: str, value: Any) -> object:
    if not isinstance(value, Tensor):
        return type(value).__name__
    return tuple(value.shape[-1:] if kind == PACED else value.shape)


def attach(sample: Any, marks: dict[str, Mark]) -> Any:
    for name in ("index", *marks) if marks and isinstance(sample, Mapping) else ():
        if isinstance(tensor := sample.get(name), Tensor):
            setattr(tensor, _ATTRIBUTE, marks)
    return sample


def of(sample: Mapping[str, Any]) -> dict[str, Mark]:
    """Those that still hold. A field that was given another shape or type is no longer ours."""
    carriers = sample.get("index"), *sample.values()
    found = (getattr(value, _ATTRIBUTE, None) for value in carriers)
    marks: dict[str, Mark] = next(filter(None, found), {})
    return {n: m for n, m in marks.items() if n in sample and m == mark(m[0], sample[n], m[2])}
