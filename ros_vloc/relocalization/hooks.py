"""Where another method can stand in for the default one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ros_vloc.retrieval.index import Retriever


@dataclass(frozen=True)
class Hooks:
    ranking: Retriever | None = None
    refining: Callable[..., Any] | None = None
