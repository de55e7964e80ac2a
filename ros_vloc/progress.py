"""How long work reports its progress, without knowing to whom."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sized
from typing import Protocol, TypeVar

T = TypeVar("T")
LOG_PERIOD = 5.0


class Progress(Protocol):
    def __call__(self, items: Iterable[T], task: str, /) -> Iterable[T]:
        """Pass the items through, counting them."""


def silent(items: Iterable[T], _task: str) -> Iterable[T]:
    return items


def logged(items: Iterable[T], task: str) -> Iterator[T]:
    """A line in the log every few seconds."""
    total = f" of {len(items)}" if isinstance(items, Sized) else ""
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > LOG_PERIOD:
            logging.getLogger(__name__).info("%s: %d%s", task, done, total)
            last = time.monotonic()
        yield item
