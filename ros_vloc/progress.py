"""How long work reports its progress, without knowing to whom."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, TypeVar

T = TypeVar("T")


class Progress(Protocol):
    def __call__(self, items: Iterable[T], task: str, /) -> Iterable[T]:
        """Pass the items through, counting them."""


def silent(items: Iterable[T], _task: str) -> Iterable[T]:
    return items
