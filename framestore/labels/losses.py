"""What new labels take away from a store's videos."""

from collections.abc import Callable, Mapping, Set

from framestore.common.text import count, some
from framestore.errors import InputError
from framestore.labels.files import Row


def _lost(old: Row, new: Row) -> list[str]:
    return [name for name, value in new.items() if value is None and old[name] is not None]


def refuse_wipe(
    stored: Mapping[str, Row], listed: Set[str], of: dict[str, Row], adds: Callable[[], bool]
) -> None:
    """A file that lists only other videos was surely meant to add to the labels."""
    labelled = {key for key, row in stored.items() if row["label"] is not None}
    if not labelled and listed.isdisjoint(stored):
        labelled = {key for key, row in stored.items() if _lost(row, of[key])}
    if labelled and labelled.isdisjoint(listed) and adds():
        raise InputError(
            f"--labels replaces all labels, splits and meta, and lists none of the store's "
            f"{count(len(labelled), 'labelled video')}.\nUse --add-labels to keep theirs, or pass "
            "the earlier label files too."
        )


def warnings(
    stored: Mapping[str, Row], of: dict[str, Row], unlisted: set[str], adding: bool
) -> list[str]:
    """One who is only `adding` labels expects no loss at all."""
    lost = {key: names for key, row in stored.items() if (names := _lost(row, of[key]))}
    label = [key for key, names in lost.items() if "label" in names]
    other = [key for key in lost if "label" not in lost[key] and (adding or key in unlisted)]
    return [
        f"{count(len(keys), 'video')} will lose {what}: {some(map(repr, keys), 3)}. "
        + ("--add-labels keeps what is not listed." if unlisted & {*keys} else "The row has none.")
        for keys, what in ((label, "a label"), (other, "a split or meta"))
        if keys
    ]
