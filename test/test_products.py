"""Descriptors compared in integers, against NumPy in floats."""

import numpy as np
import pytest

from ros_vloc.features.memory import LinearMap
from ros_vloc.features.nearest import mutual_nearest, partners_among
from ros_vloc.features.products import products_of
from ros_vloc.features.types import unit

seeds = pytest.mark.parametrize("seed", range(8))


def descriptors(rng, count, length):
    return unit(rng.normal(size=(count, length)).astype(np.float32))


@seeds
def test_products_are_right_to_three_decimals_at_any_size(seed):
    rng = np.random.default_rng(seed)
    length = rng.choice([2, 64, 128, 256])
    rows, columns = (descriptors(rng, rng.integers(50), length) for _ in range(2))
    # The same and opposite vectors give the largest sums.
    columns = np.concatenate([columns, rows, -rows, np.eye(length, dtype=np.float32)])
    np.testing.assert_allclose(products_of(rows, columns), rows @ columns.T, atol=5e-4)
    assert products_of(rows[:0], columns).shape == (0, len(columns))
    assert products_of(rows, columns[:0]).shape == (len(rows), 0)


def test_vectors_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        products_of(np.zeros((3, 64)), np.zeros((3, 128)))


@seeds
def test_a_linear_map_is_its_matrix_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    matrix = (rng.normal(size=(128, 40)) * 10 ** rng.uniform(-3, 3)).astype(np.float32)
    given = descriptors(rng, 30, 128)
    expected = given @ matrix
    np.testing.assert_allclose(LinearMap(matrix)(given), expected, atol=5e-3 * expected.std())


@seeds
def test_partners_are_those_that_prefer_each_other(seed):
    rng = np.random.default_rng(seed)
    known, shown = descriptors(rng, 90, 256), rng.permutation(90)[: rng.integers(2, 70)]
    offered = unit(known[shown] + 0.5 * descriptors(rng, len(shown), 256))
    (found,) = partners_among([known], offered, 0.6)
    table = known @ offered.T
    assert found.pairs.tolist() == sorted([row, column] for column, row in enumerate(shown))
    runner_up, best = np.sort(table[found.pairs[:, 0]]).clip(0)[:, -2:].T
    np.testing.assert_allclose([found.best, found.runner_up], [best, runner_up], atol=5e-4)
    assert np.array_equal(mutual_nearest(table, 0.6, ratio=0.9), found.pairs)
