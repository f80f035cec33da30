"""Spaces, ranges and features."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests.every_algorithm.models import ALL, CONTROL, DEEP, STATE_VALUES, each, exact, new
from tests.helpers import Noise, Recorder, Script, constant_epsilon, exhaustive

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Tuple([spaces.Discrete(32), spaces.Discrete(11), spaces.Discrete(2)]),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Dict(position=spaces.Box(0, 1, (2,)), mode=spaces.Discrete(3, start=1)),
]
SMALL = {"n_tilings": 2, "n_tiles": 2}


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [exhaustive(a, s) if a in DEEP and i != 4 * DEEP.index(a) else (a, s) for i, s in enumerate(SPACES) for a in ALL],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_it_trains_and_emits_only_actions_of_the_space(algorithm, space):
    env = Recorder(Noise(space, spaces.Discrete(3, start=-1)))
    options = constant_epsilon(0.5) if algorithm in (*CONTROL, *DEEP) else {}
    model = new(algorithm, "TilePolicy", env, gamma=0.5, policy_kwargs=SMALL, **options).learn(80)
    assert {int(step.action) for step in env.log} == {-1, 0, 1}
    assert all(model.predict(step.observation)[0] in env.action_space for step in env.log)
    assert 0 < abs(model.value(env.log[0].observation)) < 100


@each(ALL)
def test_box_actions_are_for_state_values_alone(algorithm):
    env = Noise(action_space=spaces.Box(1, 3, (1,)))
    if algorithm in STATE_VALUES:
        model = new(algorithm, "TilePolicy", env, gamma=0, policy_kwargs=SMALL).learn(300)
        assert model.value([0.5, 0.5]) == pytest.approx(2, abs=0.7)
    else:
        with pytest.raises(AssertionError, match=r"Box\(1"):
            new(algorithm, "TilePolicy", env)


@each(ALL)
@pytest.mark.parametrize("bound", [np.inf, 3.4e38])
def test_missing_bounds_come_from_the_warm_up_and_are_saved(algorithm, bound, tmp_path):
    steps = [(np.float32([x]), float(x > 400), True, False) for x in (100, 700)]
    env = Script(spaces.Box(-bound, bound, (1,)), steps[0][0], [(steps[1][0], 0.0, False, False), steps[1]])
    model = new(algorithm, "TilePolicy", env, gamma=0, policy_kwargs={"warmup_steps": 9}, **exact(algorithm, 0.5))
    model.learn(100).save(tmp_path / "model")
    assert algorithm.load(tmp_path / "model").value([[100], [400], [700]]) == pytest.approx([0, 0, 1], abs=1e-3)


@each(ALL)
def test_a_run_that_ends_within_the_warm_up_says_that_it_learnt_nothing(algorithm):
    model = new(algorithm, "TilePolicy", Noise(spaces.Box(-np.inf, np.inf, (1,))), policy_kwargs={"warmup_steps": 50})
    with pytest.warns(UserWarning, match="Nothing is learnt yet"):
        model.learn(30)


@each(ALL)
def test_features_are_scaled_to_what_vec_normalize_shows(algorithm):
    env = VecNormalize(make_vec_env(lambda: Noise(spaces.Box(100, 200, (1,)))))
    model = new(algorithm, "TilePolicy", env, gamma=0.5, policy_kwargs={"warmup_steps": 40}).learn(60)
    assert model.policy.features([-1]) @ model.policy.features([1]) == 0


@each(ALL)
def test_tiles_are_the_same_for_whole_bounds_and_cover_what_lies_outside(algorithm):
    points = [[-6], [0], [20], [30]]
    whole, real = (
        new(algorithm, "TilePolicy", Noise(spaces.Box(0, 20, (1,), dtype))).policy.features(points)
        for dtype in (np.int64, np.float32)
    )
    assert np.array_equal(whole, real)
    assert (whole.reshape(4, 8, -1).sum(axis=2) == 1).all()


@each(ALL)
def test_one_tiling_makes_even_groups(algorithm):
    model = new(algorithm, "TilePolicy", Noise(spaces.Discrete(1000)), policy_kwargs={"n_tilings": 1, "n_tiles": 10})
    assert np.array_equal(model.policy.features(np.arange(1000)).argmax(axis=1), np.arange(1000) // 100)


@each(ALL)
def test_hashed_tiles_ignore_the_order_of_visits_survive_a_reload_and_add_up(algorithm, tmp_path):
    points = np.random.default_rng(0).random((20, 2))
    untrained, model = (new(algorithm, "TilePolicy", Noise(), policy_kwargs={"hash_size": 5}) for _ in range(2))
    model.learn(50).save(tmp_path / "model")
    loaded, features = algorithm.load(tmp_path / "model"), untrained.policy.features(points[::-1])[::-1]
    assert (features.sum(axis=1) == 8).all()
    assert loaded.value(points) == pytest.approx(model.value(points))
    assert np.array_equal(loaded.policy.features(points), features)


@each(ALL)
def test_a_learning_rate_of_one_corrects_the_whole_error(algorithm):
    point = np.float32([0.3, 0.6])
    env = Script(spaces.Box(0, 1, (2,)), point, [(point, 1.0, True, False)])
    assert new(algorithm, "TilePolicy", env, **exact(algorithm, 1)).learn(1).value(point) == pytest.approx(1)


@each(ALL)
def test_a_huge_basis_is_refused_with_its_size_and_a_remedy(algorithm):
    with pytest.raises(ValueError, match=f"{8**20:,} features.*TilePolicy"):
        new(algorithm, "FourierPolicy", Noise(spaces.Box(0, 1, (20,))), policy_kwargs={"order": 7})
