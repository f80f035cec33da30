import itertools
import math

import numpy as np
import pytest
from gymnasium import spaces

from sb3_fa.policies import TilePolicy


def tiles(space, **kwargs):
    return TilePolicy(space, spaces.Discrete(2), **kwargs)


def naive_tiles(point, n_tilings, n_tiles, groups, wrap):
    """The active tiles of a point in the unit cube, as (group, tiling, coordinates)."""
    active = set()
    for (number, group), tiling in itertools.product(enumerate(groups), range(n_tilings)):
        coordinates = []
        for rank, d in enumerate(group):
            offset = (tiling * (2 * rank + 1)) % n_tilings / n_tilings
            position = point[d] if wrap[d] else min(max(point[d], 0), 1 - 1e-7)
            coordinate = math.floor(position * n_tiles[d] + offset)
            coordinates.append(coordinate % n_tiles[d] if wrap[d] else coordinate)
        active.add((number, tiling, *coordinates))
    return active


@pytest.mark.parametrize("seed", range(12))
def test_points_share_the_tiles_that_a_naive_coder_gives(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(1, 5))
    groups = [rng.permutation(size)[: rng.integers(1, size + 1)].tolist() for _ in range(rng.integers(1, 4))]
    settings = {
        "n_tilings": int(rng.integers(1, 10)),
        "n_tiles": rng.integers(1, 6, size).tolist(),
        "groups": groups,
        "wrap": (rng.random(size) < 0.3).tolist(),
    }
    points = rng.uniform(-0.3, 1.3, (60, size))
    features = tiles(spaces.Box(-2, 6, (size,)), **settings).features(points * 8 - 2)
    active = [naive_tiles(point, **settings) for point in points]
    assert (features @ features.T).tolist() == [[len(a & b) for b in active] for a in active]


def test_integer_and_float_bounds_give_the_same_valid_tiles():
    inputs = np.array([[-6], [0], [20], [30], [1e308], [-1e308]])
    whole, real = (tiles(spaces.Box(0, 20, (1,), dtype)).features(inputs) for dtype in (np.int64, np.float32))
    assert np.array_equal(whole, real)
    assert (real.reshape(6, 8, 9).sum(axis=2) == 1).all()
    assert np.array_equal(real[[0, 5, 3, 4]], real[[1, 1, 2, 2]])


@pytest.mark.parametrize(("n_states", "n_tiles"), [(1000, 10), (1000, 20), (49, 49), (21, 7)])
def test_one_tiling_aggregates_states_evenly(n_states, n_tiles):
    features = tiles(spaces.Discrete(n_states), n_tilings=1, n_tiles=n_tiles).features(np.arange(n_states))
    assert np.array_equal(features, np.repeat(np.eye(n_tiles), n_states // n_tiles, axis=0))


def test_a_value_on_a_boundary_belongs_to_the_tile_above():
    features = tiles(spaces.Box(0, 49 * 3, (1,)), n_tilings=1, n_tiles=3).features(np.array([[48], [49], [98]]))
    assert features.argmax(axis=1).tolist() == [0, 1, 2]


def test_the_textbook_coder_has_648_features():
    assert tiles(spaces.Box(0, 1, (2,))).weights.shape == (648, 2)


def test_a_large_table_is_hashed_and_spreads_well():
    policy = tiles(spaces.Box(0, 1, (20,)), groups=[range(20)])
    indices = policy.encode(np.random.default_rng(0).random((5000, 20))).ravel()
    assert policy.n_features == 2**20
    expected_distinct = 2**20 * (1 - math.exp(-len(indices) / 2**20))
    assert len(set(indices.tolist())) == pytest.approx(expected_distinct, rel=0.005)


def test_hashed_tiles_of_a_regular_grid_collide_no_more_than_chance():
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 40)] * 3), axis=-1).reshape(-1, 3)
    exact, hashed = (tiles(spaces.Box(0, 1, (3,)), hash_size=size).encode(grid) for size in (None, 2**14))
    expected_distinct = 2**14 * (1 - math.exp(-len(np.unique(exact)) / 2**14))
    assert len(np.unique(hashed)) > 0.97 * expected_distinct


def test_hashed_indices_ignore_visit_order_and_survive_a_reload(tmp_path):
    points = np.random.default_rng(0).random((50, 3))
    first, second = (tiles(spaces.Box(0, 1, (3,)), hash_size=1000) for _ in range(2))
    first.save(tmp_path / "policy")
    assert np.array_equal(first.features(points), second.features(points[::-1])[::-1])
    assert np.array_equal(first.features(points), TilePolicy.load(tmp_path / "policy").features(points))


def test_colliding_indices_each_add():
    policy = tiles(spaces.Box(0, 1, (2,)), hash_size=1)
    policy.weights[:] = [1, 2]
    assert policy.features([0.5, 0.5]).tolist() == [8]
    assert policy.q_values([0.5, 0.5]).tolist() == [8, 16]


def test_wrap_takes_indices_too():
    by_index, by_flag = (tiles(spaces.Box(0, 1, (3,)), wrap=wrap) for wrap in ([1], [False, True, False]))
    assert np.array_equal(by_index.features([0.2, 1.1, 0.3]), by_flag.features([0.2, 0.1, 0.3]))


@pytest.mark.parametrize(
    "kwargs",
    [
        {"n_tilings": 0},
        {"n_tilings": 10**9},
        {"n_tiles": [4, 4, 4]},
        {"n_tiles": 2.5},
        {"groups": [[0, 2]]},
        {"groups": [0, 1]},
        {"groups": []},
        {"wrap": [0, 1]},
        {"wrap": [True]},
        {"wrap": True, "high": np.inf},
        {"hash_size": 0},
        {"low": [0, 2]},
        {"step_scale": -1},
        {"initial_value": np.nan},
    ],
)
def test_bad_settings_are_named(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        tiles(spaces.Box(0, 1, (2,)), **kwargs)
