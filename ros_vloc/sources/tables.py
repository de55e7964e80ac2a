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
_MISSING = re.compile(
    r"[-+]?\.?(nan(\(\w*\))?|inf(inity)?)|#?n/?a|null|none|-?1\.#(ind|qnan)0*", re.I
)
_ECHOED = re.compile(r"^(- )?header: *\n +(seq|stamp):", re.MULTILINE)
_NUMBER = re.compile(r"[-+]?(\d{1,30}([.,]\d{0,40})?|[.,]\d{1,40})([eE][-+]?\d{1,3})?")
#: A line as programs write it: words and numbers, parted by spaces alone or by commas alone.
_PLAIN = re.compile(r"[\w.+-][\w.+/-]*(( +[\w.+/-]+)+|(,[\w.+/-]+)+)", re.ASCII)


@dataclass(frozen=True, slots=True)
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

    def number(self, row: Row, column: int) -> str:
        """The cell, with a point for its decimal mark."""
        if column >= len(row.cells):
            raise self.error(row, f"expected at least {column + 1} values, found {len(row.cells)}")
        if not _NUMBER.fullmatch(row.cells[column]):
            raise self.error(row, f"{row.cells[column][:40]!r} is not a plain number")
        return row.cells[column].replace(",", ".")

    def stamp(self, row: Row, column: int, tick: int = 0) -> int:
        """Nanoseconds, of which the column's unit has `tick`, if that is known.

        No clock in seconds reaches 1e11, so larger numbers are in finer units.
        """
        time = Decimal(self.number(row, column))
        tick = tick or (
            1 if time >= 10**17 else 10**3 if time >= 10**14 else 10**6 if time >= 10**11 else 10**9
        )
        if not 0 <= time * tick < 9 * 10**18:
            raise self.error(row, f"{row.cells[column]} is not a time")
        return int(time * tick)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether it is NaN, as one program or another spells it."""
    return bool(_MISSING.fullmatch(cell))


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
    text = read_text(path, MAX_TABLE_BYTES)
    if _ECHOED.search(text, 0, MAX_LINE):
        return _from_echo(path, text)
    headings: list[list[str]] = []
    rows: list[Row] = []
    for number, raw in enumerate(text.splitlines(), start=1):
        if len(raw) > MAX_LINE:
            raise VlocError(f"{path}, line {number}: longer than {MAX_LINE} characters")
        cells, is_comment = _cells_of(raw.strip())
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


def _from_echo(path: Path, text: str) -> Table:
    """Messages as `topic echo` prints them, one to a row. A YAML parser would take minutes."""
    names: list[str] = []
    rows: list[Row] = []
    above: list[tuple[int, str]] = []
    fields: dict[str, str] = {}
    for number, line in enumerate([*text.splitlines(), "---"], start=1):
        if line.strip() == "---" and fields:
            names = names or list(fields)
            if fields.keys() >= set(names):  # the last may have been cut short
                rows.append(Row(number, [fields[name] for name in names]))
            fields = {}
        elif found := re.fullmatch(r"([- ]{0,64})(\w+):(.*)", line):
            above = [
                *(level for level in above if level[0] < len(found[1])),
                (len(found[1]), found[2]),
            ]
            name = ".".join(key for _, key in above)
            if name in fields:
                raise VlocError(
                    f"{path}, line {number}: a message has several poses; echo one alone"
                )
            if value := found[3].strip():
                fields[name] = value.strip("'\"")
    if not rows:
        raise VlocError(f"{path} has no whole message")
    return Table(path, [names], rows)


def _cells_of(line: str) -> tuple[list[str], bool]:
    """And whether the line is a comment."""
    if _PLAIN.fullmatch(line):
        return line.replace(",", " ").split(), False
    line = line.replace("\u2212", "-").replace("\xa0", " ").replace("\0", "?")
    is_comment = line.lstrip('"').startswith(("#", "%", "//")) and not _CELL_ERROR.match(line)
    return _split(line.lstrip("#%/ ") if is_comment else line.partition(" #")[0]), is_comment


def _is_data(cells: list[str]) -> bool:
    numbers = sum(is_number(cell) or is_missing(cell) for cell in cells)
    return 2 * numbers >= sum(map(bool, cells)) >= 2 or any(map(PICTURE_NAME.fullmatch, cells))


def _split(line: str) -> list[str]:
    """A comma separates only if nothing else does; otherwise it is a decimal mark."""
    line = line.rstrip(",; \t")
    bare = re.sub(r'"[^"]*"', "", line)
    # A lone mark among many commas is part of some text.
    least = max(1, (bare.count(",") - 1) / 3)
    delimiter = next((mark for mark in ";\t|" if bare.count(mark) >= least), None)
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
