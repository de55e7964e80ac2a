"""A sparse Cholesky factorisation in 6x6 blocks.

SciPy has only LU, which takes four times the memory, and cannot draw from the solution's errors.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ros_vloc.compiled import compiled

#: Rows with this many times the usual number of blocks, as a lens's has, are eliminated last.
DENSE = 10
#: At most so many rows of blocks are eliminated together, and from so many others at a time.
PANEL, STRIP = 8, 16


class Cholesky:
    """Of the sum of these matrices' upper triangles, in the rows of blocks that are `free`.

    Vectors are (rows, 6, K), and zero in the other rows.
    """

    def __init__(self, parts: list[sparse.bsr_matrix], free: np.ndarray) -> None:
        self._size = len(free)
        entries = [
            (np.repeat(np.arange(len(part.indptr) - 1), np.diff(part.indptr)), part.indices)
            for part in parts
        ]
        rows, columns = np.concatenate(entries, axis=1)
        links = sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), (len(free), len(free)))
        links = (links + links.T)[free][:, free]
        order = _elimination_order(links)
        self._order = np.flatnonzero(free)[order]
        links = sparse.csr_matrix(links[order][:, order])
        self._starts, self._columns = _filled(links.indptr, links.indices)
        places = np.full(len(free), -1)
        places[self._order] = np.arange(len(order))
        self._blocks = np.zeros((len(self._columns), 6, 6))
        for part, (rows, columns) in zip(parts, entries, strict=True):
            rows = np.where(rows <= columns, places[rows], -1)
            _add(*self._factor, rows, places[columns], np.ascontiguousarray(part.data))
        _factorise(*self._factor)

    @property
    def _factor(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._starts, self._columns, self._blocks

    def solve(self, right: np.ndarray) -> np.ndarray:
        ordered = np.ascontiguousarray(right[self._order])
        _forward(*self._factor, ordered)
        return self._finish(ordered)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws from the normal distribution whose covariance is the inverse."""
        return self._finish(rng.standard_normal((len(self._order), 6, count)))

    def _finish(self, ordered: np.ndarray) -> np.ndarray:
        _backward(*self._factor, ordered)
        answer = np.zeros((self._size, *ordered.shape[1:]))
        answer[self._order] = ordered
        return answer


def _elimination_order(links: sparse.csr_matrix) -> np.ndarray:
    """By minimum degree, which SciPy offers only as a step of factorising."""
    degrees = np.diff(links.indptr)
    dense = degrees > DENSE * degrees.mean()
    dominant = sparse.diags(degrees[~dense] + 1.0) - (links[~dense][:, ~dense] > 0)
    places = splu(
        sparse.csc_matrix(dominant),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    ).perm_c
    return np.asarray(np.r_[np.flatnonzero(~dense)[np.argsort(places)], np.flatnonzero(dense)])


@compiled
def _filled(starts: np.ndarray, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The layout of the upper factor: each row's columns in order, the diagonal first."""
    size = len(starts) - 1
    parents, ends = np.full(size, -1), np.zeros(size + 1, np.int64)
    bounds, columns = ends, np.empty(0, np.int64)
    for writing in range(2):  # count, then write
        reached = np.full(size, -1)
        for column in range(size):
            # A column has a block in each row on the way up the elimination tree from its neighbours.
            for entry in range(starts[column] - 1, starts[column + 1]):
                row = column if entry < starts[column] else neighbours[entry]
                while row <= column and reached[row] != column:
                    reached[row] = column
                    if writing:
                        columns[ends[row]] = column
                    ends[row + 1 - writing] += 1
                    if parents[row] < 0 and row < column:
                        parents[row] = column
                    row = parents[row] if row < column else column
        if not writing:
            for row in range(size):
                ends[row + 1] += ends[row]
            bounds, columns = ends.copy(), np.empty(ends[size], np.int64)
    return bounds, columns


@compiled
def _add(
    starts: np.ndarray,
    columns: np.ndarray,
    blocks: np.ndarray,
    rows: np.ndarray,
    others: np.ndarray,
    values: np.ndarray,
) -> None:
    for entry in range(len(rows)):
        row, column = min(rows[entry], others[entry]), max(rows[entry], others[entry])
        if row >= 0:
            at = starts[row]
            while columns[at] != column:
                at += 1
            for i in range(6):
                for j in range(6):
                    blocks[at, i, j] += (
                        values[entry, i, j] if row == rows[entry] else values[entry, j, i]
                    )


@compiled
def _factorise(starts: np.ndarray, columns: np.ndarray, blocks: np.ndarray) -> None:
    """In place, to the upper U whose transpose times itself is the matrix.

    Where a place is passed many times the factor is dense, so rows that have the same columns
    (a supernode) are taken from the later rows together, by BLAS.
    """
    top, size = 0, len(starts) - 1
    while top < size:
        bottom, length = top + 1, starts[top + 1] - starts[top]
        while (
            bottom < top + min(PANEL, length)
            and columns[starts[top] + bottom - top] == bottom
            and starts[bottom + 1] - starts[bottom] == length - (bottom - top)
        ):
            bottom += 1
        _factorise_panel(starts, columns, blocks, top, bottom)
        _take_from_later_rows(starts, columns, blocks, top, bottom)
        top = bottom


@compiled
def _factorise_panel(
    starts: np.ndarray, columns: np.ndarray, blocks: np.ndarray, top: int, bottom: int
) -> None:
    for row in range(top, bottom):
        diagonal, end = starts[row], starts[row + 1]
        for i in range(6):
            # Rounding may leave a direction that nothing holds a little below zero.
            scale = 1 / np.sqrt(abs(blocks[diagonal, i, i]))
            for at in range(diagonal, end):
                for j in range(6):
                    blocks[at, i, j] *= scale
                for k in range(i + 1, 6):
                    factor = blocks[diagonal, i, k]
                    for j in range(6):
                        blocks[at, k, j] -= factor * blocks[at, i, j]
        for first in range(diagonal + 1, diagonal + bottom - row):
            for second in range(first, end):
                at = starts[columns[first]] + second - first
                for i in range(6):
                    for j in range(6):
                        product = 0.0
                        for k in range(6):
                            product += blocks[first, k, i] * blocks[second, k, j]
                        blocks[at, i, j] -= product


@compiled
def _take_from_later_rows(
    starts: np.ndarray, columns: np.ndarray, blocks: np.ndarray, top: int, bottom: int
) -> None:
    later = columns[starts[bottom - 1] + 1 : starts[bottom]]
    panel = np.empty((6 * len(later), 6 * (bottom - top)))  # transposed
    for row in range(top, bottom):
        for n in range(len(later)):
            at = starts[row + 1] - len(later) + n
            for i in range(6):
                for j in range(6):
                    panel[6 * n + j, 6 * (row - top) + i] = blocks[at, i, j]
    for low in range(0, len(later), STRIP):
        high = min(low + STRIP, len(later))
        products = panel[6 * low : 6 * high] @ panel[6 * low :].T
        for first in range(high - low):
            at = starts[later[low + first]]
            for second in range(first, len(later) - low):
                while columns[at] != later[low + second]:
                    at += 1
                for i in range(6):
                    for j in range(6):
                        blocks[at, i, j] -= products[
                            np.uint64(6 * first + i), np.uint64(6 * second + j)
                        ]


@compiled
def _forward(starts: np.ndarray, columns: np.ndarray, blocks: np.ndarray, x: np.ndarray) -> None:
    for row in range(len(x)):
        for i in range(6):
            for k in range(x.shape[2]):
                x[row, i, k] /= blocks[starts[row], i, i]
            for at in range(starts[row], starts[row + 1]):
                column = columns[at]
                for j in range(i + 1 if column == row else 0, 6):
                    factor = blocks[at, i, j]
                    for k in range(x.shape[2]):
                        x[column, j, k] -= factor * x[row, i, k]


@compiled
def _backward(starts: np.ndarray, columns: np.ndarray, blocks: np.ndarray, x: np.ndarray) -> None:
    for row in range(len(x) - 1, -1, -1):
        for i in range(5, -1, -1):
            for at in range(starts[row], starts[row + 1]):
                column = columns[at]
                for j in range(i + 1 if column == row else 0, 6):
                    factor = blocks[at, i, j]
                    for k in range(x.shape[2]):
                        x[row, i, k] -= factor * x[column, j, k]
            for k in range(x.shape[2]):
                x[row, i, k] /= blocks[starts[row], i, i]
