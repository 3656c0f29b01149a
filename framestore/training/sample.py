"""A sample: a dict that knows its fields' kinds and its layout."""

import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils._pytree import register_pytree_node
from torch.utils.data import get_worker_info

from framestore.common.text import some
from framestore.errors import InputError
from framestore.store.audio import Extent
from framestore.training.memory import map_tensors

_COLOUR_AXIS = {"THWC": -1, "TCHW": -3, "CTHW": -4}
LAYOUTS = tuple(_COLOUR_AXIS)
_MOST_DESCRIPTORS = 4096


class SampleSpec(NamedTuple):
    """All builtins, which `torch.load` trusts."""

    kinds: dict[str, str]  # By name, as in `Field`.
    layout: str | None = None
    is_step: bool = False  # A step has no time axis of its own, and its batch no `length`.
    length: int | None = None  # Its real frames.
    sound: Extent | None = None


# For a dict that was made anew, and so knows nothing.
BUILT_IN = SampleSpec({"frames": "pixels", "audio": "audio", "size": "stack", "affine": "stack"})


class Sample(dict[str, Any]):
    """`|` and copies keep its spec. `{**sample}` and `dict(sample)` do not."""

    sample_spec = BUILT_IN

    @classmethod
    def of(
        cls, fields: Mapping[str, Any] | Iterable[tuple[str, Any]], spec: SampleSpec
    ) -> "Sample":
        sample = cls(fields)
        sample.sample_spec = spec
        return sample

    def copy(self) -> "Sample":
        return Sample.of(self, self.sample_spec)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sample":
        return Sample.of(deepcopy(dict(self), memo), self.sample_spec)

    def __ior__(self, other: Any) -> "Sample":  # type: ignore[override]
        self.update(other)
        if isinstance(other, Sample):  # Its values win, and so does what it says of them.
            own, theirs = self.sample_spec, other.sample_spec
            kinds, sound = own.kinds | theirs.kinds, theirs.sound or own.sound
            self.sample_spec = theirs._replace(kinds=kinds, sound=sound)
        return self

    def __or__(self, other: Any) -> "Sample":  # type: ignore[override]
        return self.copy().__ior__(other) if isinstance(other, dict) else NotImplemented

    def __ror__(self, other: Any) -> "Sample":  # type: ignore[override]
        if not isinstance(other, dict):
            return NotImplemented
        return Sample.of({**other, **self}, self.sample_spec)

    def __reduce__(self) -> tuple[Any, ...]:
        """Saved, it is the one kind of dict with attributes that loads without framestore."""
        return OrderedDict, (), {"sample_spec": tuple(self.sample_spec)}, None, iter(self.items())


# torchvision's v2 transforms find tensors by this, and would pass an unknown kind of dict through.
register_pytree_node(
    Sample,
    lambda sample: (list(sample.values()), (list(sample), sample.sample_spec)),
    lambda values, context: Sample.of(zip(context[0], values), context[1]),
)


def spec_of(sample: object) -> SampleSpec:
    spec = getattr(sample, "sample_spec", BUILT_IN)
    return spec if isinstance(spec, SampleSpec) else SampleSpec(*spec)


def with_spec(sample: Any, spec: SampleSpec) -> Any:
    """What users' code returned, as a Sample if it is a plain dict."""
    return Sample.of(sample, spec) if type(sample) is dict else sample


@contextmanager
def user_code(keys: Iterable[str]) -> Iterator[None]:
    """Let an error from users' code through with its own type, and with the videos' keys."""
    try:
        try:
            yield
        except StopIteration:  # It would end a batch or a pass, as if that were complete.
            # With `from`, contextmanager would raise the StopIteration again.
            raise RuntimeError("A transform, wrapper or collate_fn raised StopIteration")  # noqa: B904
    except Exception as error:
        if named := some(map(repr, dict.fromkeys(keys))):
            if len(error.args) == 1 and error.args[0] == str(error):
                error.args = (f"{error} (while reading {named})",)
            else:
                error.add_note(f"(while reading {named})")
        raise


def colour_axis(name: str, pixels: list[Tensor], layout: str | None, ndim: int = 4) -> int:
    """Counted from the end, in pixels whose last `ndim` axes are a clip's or a frame's.

    It is the layout's, unless users' code has moved it, or has lost the layout.
    """
    ndim = min(ndim, pixels[0].ndim)
    axes = [axis for axis in _COLOUR_AXIS.values() if -axis <= ndim]
    axes = [axis for axis in axes if all(each.shape[axis] == 3 for each in pixels)]
    for axis in axes:
        if axis != -1 and pixels[0].stride(axis) == 1:  # A permuted view of what was decoded.
            return axis
    declared = max(_COLOUR_AXIS[layout or "THWC"], -ndim)
    if not axes or (layout and pixels[0].shape[declared] in (1, 3)):
        return declared
    if len(axes) > 1:
        raise unknown_layout(name, pixels[0])
    return axes[0]


def unknown_layout(name: str, pixels: Tensor) -> InputError:
    return InputError(
        f"{name!r} has the shape {tuple(pixels.shape)}, and its samples do not say which axes are "
        'time and colour. Pass collate_fn=partial(fs.collate, layout="TCHW"), or whichever they '
        "have. In a wrapper, `sample | {...}` keeps the Dataset's layout."
    )


class _WorkerBatch(dict[str, Any]):
    """It arrives in the main process as a plain dict."""


def sendable(batch: Any) -> Any:
    """Each tensor from a DataLoader's worker holds a descriptor, so copy them when few are left."""
    return _WorkerBatch(batch) if type(batch) is dict and get_worker_info() else batch


def _receive(fields: dict[str, Any], spec: SampleSpec | None) -> dict[str, Any]:
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    if lowest_free >= min(os.sysconf("SC_OPEN_MAX") // 2, _MOST_DESCRIPTORS):
        fields = map_tensors(Tensor.clone, fields)
    return Sample.of(fields, spec) if spec else fields


ForkingPickler.register(Sample, lambda sample: (_receive, (dict(sample), sample.sample_spec)))
ForkingPickler.register(_WorkerBatch, lambda batch: (_receive, (dict(batch), None)))
