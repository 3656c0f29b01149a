"""How a thread waits for a distant storage.

Whoever reads ahead must bound the bytes that this takes, and be able to call it off. Users' code
may lie between it and the storage, so its `Waiter` travels in the context, not as an argument.
"""

from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any


class Waiter:
    """This one has room for anything, and never gives up."""

    def reserve(self, count: int) -> None:
        """Return once so many more bytes may be fetched."""

    def wait(self, future: Future[Any]) -> None:
        wait([future])


WAITER = ContextVar("framestore.waiter", default=Waiter())  # noqa: B039  It has no state.
