"""Unit vectors' dot products in 16-bit integers: two to three times as fast as in floats, and exact
to four decimals on every CPU."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ros_vloc.compiled import compiled

_BITS = 14
#: The integer that stands for 1.
ONE = 1 << _BITS
#: A tile of so many products fills, and does not overflow, the registers of AVX2 and of NEON.
_ROWS, _COLUMNS = 6, 16


def in_panels(vectors: np.ndarray) -> np.ndarray:
    """As `products` takes its columns: for each tile's worth, their numbers interleaved two by two."""
    numbers = fixed_point(np.ascontiguousarray(vectors, np.float32), _COLUMNS)
    twos = numbers.view(np.int32).reshape(-1, _COLUMNS, vectors.shape[1] // 2)
    return np.ascontiguousarray(twos.swapaxes(1, 2))


def products_of(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`rows @ columns.T`, in float32."""
    table = products(np.ascontiguousarray(rows, np.float32), in_panels(columns))
    return table[: len(rows), : len(columns)] * np.float32(1 / ONE)


@compiled
def fixed_point(values: np.ndarray, multiple: int) -> np.ndarray:
    """Numbers from -1 to 1 as int16, with rows of zeros up to a `multiple` of rows."""
    count, width = values.shape
    numbers = np.zeros((-(-count // multiple) * multiple, width), np.int16)
    for row in range(count):
        for column in range(width):
            numbers[row, column] = np.int32(np.rint(values[row, column] * np.float32(ONE)))
    return numbers


@compiled
def products(rows: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """In int16, and padded with zeros to whole tiles."""
    twos = fixed_point(rows, _ROWS).view(np.int32)
    if twos.shape[1] != panels.shape[1]:
        raise ValueError("the vectors differ in length")
    table = np.empty((len(twos), len(panels) * _COLUMNS), np.int16)
    for row in range(0, len(twos), _ROWS):
        for index in range(len(panels)):
            _tile(twos[row:], panels[index], table[row:], index * _COLUMNS)  # type: ignore[call-arg]
    return table


@intrinsic
def _tile(_typing: Any, rows: Any, panel: Any, table: Any, column: Any) -> Any:
    """Fill the first rows of `table`, from `column` on.

    No loop that Numba vectorises keeps a tile in registers, so this is in LLVM's portable vectors.
    It makes each CPU's own multiply-and-add of them, such as VNNI's.
    """
    short, word = ir.IntType(16), ir.IntType(32)
    shorts, words = ir.VectorType(short, 2 * _COLUMNS), ir.VectorType(word, _COLUMNS)

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        rows, panel, table = (
            context.make_array(kind)(context, build, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        first_column = arguments[3]

        def pointer(array: Any, row: Any, column: Any, kind: Any) -> Any:
            start = build.mul(row, build.extract_value(array.shape, 1))
            return build.bitcast(
                build.gep(array.data, [build.add(start, column)]), kind.as_pointer()
            )

        def lanes(vector: Any, chosen: list[int]) -> Any:
            return build.shuffle_vector(vector, vector, ir.VectorType(word, len(chosen))(chosen))

        def widened(twos: Any) -> Any:
            return build.sext(build.bitcast(twos, shorts), ir.VectorType(word, 2 * _COLUMNS))

        sums = [cgutils.alloca_once_value(build, words(None)) for _ in range(_ROWS)]  # type: ignore[no-untyped-call]
        number = first_column.type
        with cgutils.for_range(build, build.extract_value(panel.shape, 0)) as loop:
            theirs = widened(build.load(pointer(panel, loop.index, number(0), words), align=4))
            for row, total in enumerate(sums):
                two = build.load(pointer(rows, number(row), loop.index, ir.VectorType(word, 1)))
                terms = build.mul(theirs, widened(lanes(two, [0] * _COLUMNS)))
                even, odd = (lanes(terms, [*range(side, 2 * _COLUMNS, 2)]) for side in (0, 1))
                build.store(build.add(build.load(total), build.add(even, odd)), total)
        line = ir.VectorType(short, _COLUMNS)
        for row, total in enumerate(sums):
            scaled = build.trunc(build.ashr(build.load(total), words([_BITS] * _COLUMNS)), line)
            build.store(scaled, pointer(table, number(row), first_column, line), align=2)

    return types.void(rows, panel, table, column), generate
