"""Results as Markdown, printed as they come."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


class Table:
    def __init__(self) -> None:
        self.failures = 0

    def start(self, *headings: str) -> None:
        print(f"\n| {' | '.join(headings)} | |\n|{' --- |' * (len(headings) + 1)}", flush=True)

    def row(self, cells: Sequence[object], passed: bool | None = None) -> None:
        """`passed` is None for a row that has no target."""
        self.failures += passed is not None and not passed
        print(
            f"| {' | '.join(map(str, cells))} | {'' if passed is None else 'ok' if passed else 'MISSED'} |",
            flush=True,
        )

    def rows(self, rows: Iterable[tuple[Sequence[object], bool | None]]) -> None:
        for cells, passed in rows:
            self.row(cells, passed)
