"""Lists that start each row with a time, as programs write them and as people save them."""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ros_vloc.errors import VlocError

MAX_TABLE_BYTES = 1 << 29
MAX_LINE = 10_000
PICTURE_NAME = re.compile(r".+\.(png|jpe?g|tiff?|bmp|p[pg]m|webp)", re.IGNORECASE)
_CELL_ERROR = re.compile(r"#(N/A|NAME\?|[A-Z/0]+!)")  # a spreadsheet's, not a comment
_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d{0,40})?|[.,]\d{1,40})([eE][-+]?\d{1,3})?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    #: The cells of each title, comment or header line above the rows.
    headings: list[list[str]]
    rows: list[Row]

    def error(self, row: Row, cause: str) -> VlocError:
        return VlocError(f"{self.path}, line {row.line}: {cause}")

    def number(self, row: Row, column: int) -> Decimal:
        if column >= len(row.cells):
            raise self.error(row, f"expected at least {column + 1} values, found {len(row.cells)}")
        if not _NUMBER.fullmatch(row.cells[column]):
            raise self.error(row, f"{row.cells[column][:40]!r} is not a plain number")
        return Decimal(row.cells[column].replace(",", "."))

    def stamp(self, row: Row, column: int, nanoseconds: bool) -> int:
        """Nanoseconds. No clock in seconds reaches 1e11, so larger numbers are in finer units."""
        time = self.number(row, column)
        if not 0 <= time < 9e18:
            raise self.error(row, f"{row.cells[column]} is not a time")
        if nanoseconds or time >= 1e17:
            return int(time)
        return int(time * (10**3 if time >= 1e14 else 10**6 if time >= 1e11 else 10**9))


def read_text(path: Path, limit: int) -> str:
    if not path.is_file():
        raise VlocError(f"{path} does not exist, or is not a file")
    if path.stat().st_size > limit:
        raise VlocError(f"{path} is over the limit of {limit >> 20} MB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise VlocError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def read_table(path: Path) -> Table:
    headings: list[list[str]] = []
    rows: list[Row] = []
    for number, raw in enumerate(read_text(path, MAX_TABLE_BYTES).splitlines(), start=1):
        if len(raw) > MAX_LINE:
            raise VlocError(f"{path}, line {number}: longer than {MAX_LINE} characters")
        line = raw.strip().replace("\u2212", "-").replace("\xa0", " ").replace("\0", "?")
        is_comment = line.lstrip('"').startswith(("#", "%", "//")) and not _CELL_ERROR.match(line)
        cells = _split(line.lstrip("#%/ ") if is_comment else line.partition(" #")[0])
        if not cells:
            continue
        if is_comment or not (rows or _is_data(cells)):
            if not rows:
                headings.append(cells)
        elif cells not in headings[-1:]:  # joined files repeat their header
            rows.append(Row(number, cells))
    if not rows:
        raise VlocError(f"{path} has no rows that start with a time")
    return Table(path, headings, rows)


def _is_data(cells: list[str]) -> bool:
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return 2 * numbers >= len(cells) >= 2 or any(map(PICTURE_NAME.fullmatch, cells))


def _split(line: str) -> list[str]:
    """A comma separates only if nothing else does; otherwise it is a decimal mark."""
    delimiter = next((mark for mark in ";\t|" if mark in line), None)
    if delimiter is None:
        spaced = re.search(r"[^,\s]\s+[^,\s]", line) and not re.search(r",\s|\s,|,\S*,", line)
        delimiter = "," if "," in line and not spaced else " "
    cells = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]
    if delimiter == "\t":  # tabs and spaces mixed by hand
        cells = [
            part for cell in cells for part in (cell.split() if _NUMBER.match(cell) else [cell])
        ]
    while cells and not cells[-1]:
        cells.pop()
    while cells and not cells[0]:
        cells.pop(0)
    return cells
