"""A calibrated classifier for each neighbourhood of the covisibility graph (Cao and Snavely, 2013)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from ros_vloc.features.types import Features, unit
from ros_vloc.progress import Progress
from ros_vloc.retrieval.index import SignatureIndex, plain_index, top
from ros_vloc.retrieval.vlad import SIGNATURE_LENGTH
from ros_vloc.store.covisibility import covisibility, strongest_links
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import Arrays, Part, Spec

#: Two keyframes are joined when they share this much of all that either sees (Jaccard's index).
MIN_JACCARD = 0.1
RIDGE = 1.0
FOLDS = 3
#: Keyframes that stand for "elsewhere" in calibration.
CALIBRATION_SAMPLE = 300
LINKS = 40
SHORTLIST = 200
#: So many candidates are chosen one by one for diversity; the rest follow as they then stand.
DIVERSE = 10

PART = Part(
    "graph",
    {
        "weights": Spec("<f2", ("neighbourhoods", SIGNATURE_LENGTH)),
        "offsets": Spec("<f4", ("neighbourhoods",)),
        "members": Spec("<i4", ("memberships",), below="keyframes"),
        "homes": Spec("<i4", ("memberships",), below="neighbourhoods"),
        "similarity": Spec("<f4", (2,)),
        "links": Spec("<i4", ("keyframes", LINKS), below="keyframes"),
        "overlaps": Spec("<f2", ("keyframes", LINKS)),
    },
)


@dataclass(frozen=True)
class GraphRetriever:
    arrays: Arrays
    index: SignatureIndex
    diverse: bool = False
    blended: bool = False

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        arrays, signature = self.arrays, self.index.vocabulary.signature(features.descriptors)
        of_home = expit(arrays["weights"] @ unit(signature.astype(np.float32)) + arrays["offsets"])
        chances = np.zeros(len(arrays["links"]))
        np.maximum.at(chances, arrays["members"], of_home[arrays["homes"]])
        listed = np.union1d(top(chances, SHORTLIST), self.index.search(signature, count)[0])
        likeness = expit(np.polyval(arrays["similarity"], self.index.likeness(signature, listed)))
        # Unblended, likeness only orders the keyframes within a neighbourhood.
        scores = np.zeros_like(chances)
        scores[listed] = (
            (chances[listed] + likeness) / 2
            if self.blended
            else chances[listed] * (1 + 1e-3 * likeness) / (1 + 1e-3)
        )
        if self.diverse:
            return self._diversified(scores, count)
        best = top(scores, count)
        return best, scores[best]

    def _diversified(self, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each next candidate is the likeliest given that those before it did not match."""
        left, chosen = scores.copy(), []
        for _ in range(min(DIVERSE, count, len(scores))):
            chosen.append(best := int(left.argmax()))
            left[self.arrays["links"][best]] *= 1 - self.arrays["overlaps"][best]
            left[best] = -np.inf
        ranked = np.concatenate([chosen, top(left, count)])[: min(count, len(scores))]
        return ranked, scores[ranked]


def train(map_: Map, progress: Progress) -> Arrays:
    index = plain_index(map_)
    shared = covisibility([map_.landmark_ids(k) for k in range(len(map_))], map_.landmark_count)
    own, pairs = shared.diagonal(), shared.tocoo()
    joined = pairs.data >= MIN_JACCARD * (own[pairs.row] + own[pairs.col] - pairs.data)
    edges = sparse.csr_matrix((joined, (pairs.row, pairs.col)), shared.shape, np.float32)
    edges = sparse.csr_matrix(edges.maximum(sparse.identity(len(map_))), dtype=np.float32)
    edges.eliminate_zeros()
    homes = edges[cover(edges)]
    views = np.array(
        [
            _views(map_[k].own_features(), index)
            for k in progress(range(len(map_)), "training graph")
        ]
    )
    elsewhere = np.arange(0, len(map_), -(-len(map_) // CALIBRATION_SAMPLE))
    weights, offsets = _classifiers(views, homes, elsewhere)

    links = np.repeat(np.arange(len(map_))[:, None], LINKS, axis=1)
    overlaps = np.zeros(links.shape)
    for keyframe, (others, counts) in enumerate(strongest_links(shared, LINKS)):
        links[keyframe, : len(others)] = others
        overlaps[keyframe, : len(others)] = counts / own[others]
    memberships = homes.tocoo()
    return {
        "weights": weights,
        "offsets": offsets,
        "members": memberships.col,
        "homes": memberships.row,
        "similarity": _calibrate_likeness(views, edges, index, elsewhere),
        "links": links,
        "overlaps": overlaps,
    }


def cover(edges: sparse.csr_matrix) -> list[int]:
    """Centres whose neighbourhoods hold every keyframe, each adding as many as any could."""
    uncovered, centres = np.ones(edges.shape[0], np.float32), []
    while uncovered.any():
        centres.append(int((edges @ uncovered).argmax()))
        uncovered[edges[centres[-1]].indices] = 0
    return centres


def calibrate(scores: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The slope and offset that turn scores into log odds (Platt, 1999)."""
    positives, negatives = np.count_nonzero(right), np.count_nonzero(~right)
    targets = np.where(right, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    inputs, line = np.c_[scores, np.ones(len(scores))], np.zeros(2)
    for _ in range(12):
        chances = expit(inputs @ line)
        curvature = inputs.T * (chances * (1 - chances)) @ inputs + 1e-3 * np.eye(2)
        line -= np.linalg.solve(curvature, inputs.T @ (chances - targets) + 1e-3 * line)
    return line


def _views(features: Features, index: SignatureIndex) -> list[np.ndarray]:
    """The signatures of a picture and of its four halves: a query seldom shows all of one."""
    left, upper = (features.pixels < np.divide(features.size, 2)).T
    parts = np.ones(len(features), bool), left, ~left, upper, ~upper
    return [index.vocabulary.signature(features.descriptors[part]) for part in parts]


def _classifiers(
    views: np.ndarray, homes: sparse.csr_matrix, elsewhere: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, so that one factorisation serves every neighbourhood."""
    folds = np.arange(len(views)) % FOLDS
    squares = np.zeros((FOLDS, SIGNATURE_LENGTH, SIGNATURE_LENGTH), np.float32)
    products = np.zeros((FOLDS, SIGNATURE_LENGTH, homes.shape[0]), np.float32)
    for fold in range(FOLDS):
        for rows in np.array_split(np.flatnonzero(folds == fold), len(views) // 1000 + 1):
            examples = unit(views[rows].astype(np.float32))
            flat = examples.reshape(-1, SIGNATURE_LENGTH)
            squares[fold] += flat.T @ flat
            products[fold] += (homes[:, rows] @ examples.sum(axis=1)).T
    ridge = RIDGE * np.eye(SIGNATURE_LENGTH, dtype=np.float32)
    square, product = squares.sum(axis=0) + ridge, products.sum(axis=0)
    # Each is calibrated on keyframes that a copy of it never saw.
    unseen = np.array(
        [np.linalg.solve(square - s, product - p).T for s, p in zip(squares, products, strict=True)]
    )
    lines = []
    for home in range(homes.shape[0]):
        members = homes[home].indices
        rows = np.union1d(members, elsewhere)
        scores = unit(views[rows].astype(np.float32)) @ unseen[folds[rows], home, :, None]
        lines.append(calibrate(scores.ravel(), np.repeat(np.isin(rows, members), views.shape[1])))
    slopes, offsets = np.transpose(lines)
    return np.linalg.solve(square, product).T * slopes[:, None], offsets


def _calibrate_likeness(
    views: np.ndarray, edges: sparse.csr_matrix, index: SignatureIndex, sample: np.ndarray
) -> np.ndarray:
    scores, right = [], []
    for keyframe in sample:
        found, likeness = index.search(views[keyframe, keyframe % views.shape[1]], SHORTLIST)
        scores.append(likeness[found != keyframe])
        right.append(np.isin(found[found != keyframe], edges[keyframe].indices))
    return calibrate(np.concatenate(scores), np.concatenate(right))
