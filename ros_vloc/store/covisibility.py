"""Which keyframes see the same landmarks."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse


def covisibility(landmark_ids: list[np.ndarray], landmarks: int) -> sparse.csr_matrix:
    """How many landmarks each two keyframes share; the diagonal is each one's own count."""
    seen = [ids[ids >= 0] for ids in landmark_ids]
    starts = np.cumsum([0, *map(len, seen)])
    sees = sparse.csr_matrix(
        (np.ones(starts[-1], np.int32), np.concatenate(seen), starts), (len(seen), landmarks)
    )
    return sparse.csr_matrix(sees @ sees.T)


def strongest_links(
    links: sparse.csr_matrix, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each keyframe, the others with the largest entries in its row, and those entries."""
    for index, (start, end) in enumerate(zip(links.indptr[:-1], links.indptr[1:], strict=True)):
        order = start + np.argsort(-links.data[start:end], kind="stable")
        order = order[links.indices[order] != index][:count]
        yield links.indices[order], links.data[order]
