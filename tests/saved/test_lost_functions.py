"""Files whose functions or classes cannot be had: another Python saved their code, or they have left their module."""

import json
import re
import sys
import types

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_fa import DQN, LSTD, LSTDQ, Sarsa, TDPrediction, collect, load_agent
from sb3_fa.policies import LinearPolicy, TilePolicy
from tests.algorithms.test_saving import rewritten
from tests.saved.files import EXPECTED, unpacked
from tests.saved.tasks import lean, make_task, probes

SAVED, POINTS = EXPECTED["by_value"], probes("unit")
TILES = {"n_tilings": 2, "n_tiles": 3}


class Doubling(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 3)
        self.linear = th.nn.Linear(2, 3)

    def forward(self, observations):
        return 2 * self.linear(observations)


class Coarse(TilePolicy):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **TILES, **kwargs)


def cubes(observation):
    return np.append(np.power(observation, 3), 1.0)


def asks_for(name, cause="another version of Python"):
    return pytest.raises(ValueError, match=f"`{re.escape(name)}.* cannot be restored: .*{cause}")


def assert_same_weights(model, name):
    field, method = ("q", "q_values") if "q" in SAVED[name] else ("values", "value")
    np.testing.assert_allclose(getattr(model, method)(POINTS), SAVED[name][field], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "name", "new"),
    [
        (Sarsa, "own_schedule", {"learning_rate": 0.01}),
        (DQN, "own_dqn_schedules", {"learning_rate": 0.01, "importance_exponent": 0.5}),
        (LSTD, "own_target", {"target_policy": lean}),
        (LSTDQ, "own_target_object", {"target_policy": lean}),
        (LSTD, "own_target_extractor", {"target_policy": lean}),
        (TDPrediction, "own_behavior", {"behavior_policy": lean}),
    ],
)
def test_a_model_opens_with_its_weights_and_asks_for_each_function_to_learn(algorithm, name, new, tmp_path):
    # Saving it again must not pass the old code off as this Python's.
    algorithm.load(unpacked(f"{name}.zip", tmp_path)).save(tmp_path / "again")
    for path in (tmp_path / name, tmp_path / "again"):
        given = {}
        for argument, value in new.items():
            model = algorithm.load(path, make_task("unit"), custom_objects=given)
            assert_same_weights(model, name)
            with asks_for(argument):
                model.learn(20)
            given[argument] = value
        for options in (given, {"custom_objects": given}):
            assert algorithm.load(path, make_task("unit"), **options).learn(20).num_timesteps == 20


@pytest.mark.parametrize(
    ("algorithm", "name", "place", "new"),
    [
        (Sarsa, "own_features", "policy_kwargs['features']", {"policy_kwargs": {"features": cubes}}),
        (DQN, "own_extractor", "policy_kwargs['features_e", {"policy_kwargs": {"features_extractor_class": Doubling}}),
        (Sarsa, "own_policy", "policy_class", {"policy_class": Coarse}),
    ],
)
def test_what_the_policy_is_built_from_is_asked_for_at_once(algorithm, name, place, new, tmp_path):
    path = unpacked(f"{name}.zip", tmp_path)
    for load in (algorithm.load, load_agent):
        with asks_for(place):
            load(path)
    assert_same_weights(algorithm.load(path, custom_objects=new), name)
    actions = load_agent(path, custom_objects=new).policy.predict(POINTS, deterministic=True)[0]
    assert actions.tolist() == SAVED[name]["actions"]
    if "policy_kwargs" in new:
        assert_same_weights(algorithm.load(path, **new), name)


@pytest.mark.parametrize(
    ("name", "new"),
    [
        ("own_stock_schedule", None),
        ("own_ppo_schedules", None),
        ("own_activation", {"policy_kwargs": {"activation_fn": th.nn.Tanh}}),
    ],
)
def test_a_stock_agent_acts_without_its_schedules(name, new, tmp_path):
    agent = load_agent(unpacked(f"{name}.zip", tmp_path), custom_objects=new)
    assert agent.policy.predict(POINTS, deterministic=True)[0].tolist() == SAVED[name]["actions"]


def test_a_stock_dqn_opens_and_asks_for_its_schedule(tmp_path):
    model = DQN.load(unpacked("own_stock_schedule.zip", tmp_path), make_task("unit"))
    assert model.predict(POINTS, deterministic=True)[0].tolist() == SAVED["own_stock_schedule"]["actions"]
    with asks_for("learning_rate"):
        model.learn(1)


@pytest.mark.parametrize("name", ["lambda", "jitted"])
def test_the_sums_of_a_lost_target_grow_with_its_replacement(name, tmp_path):
    path = unpacked(f"sums_of_{name}.zip", tmp_path)
    with asks_for("target_policy"):
        LSTD.load(path).predict(POINTS)
    LSTD.load(path).save(tmp_path / "again")
    for file in (path, tmp_path / "again"):
        assert LSTD.load(file, make_task("unit"), target_policy=lean).learn(20).equations().n_steps == 50


def test_a_saved_policy_asks_for_its_function(tmp_path):
    path = unpacked("own_features.pt", tmp_path)
    with asks_for("policy_kwargs['features']", "cubes"):
        LinearPolicy.load(path)
    assert_same_weights(LinearPolicy.load(path, custom_objects={"policy_kwargs": {"features": cubes}}), "own_features")


@pytest.mark.parametrize(
    ("algorithm", "entry", "change"),
    [
        (DQN, "sb3_fa.json", lambda text: json.dumps({**json.loads(text), "code": "bytecode-ffff0d0a"})),
        (sb3.DQN, "system_info.txt", lambda text: re.sub(rb"Python: \S+", b"Python: 3.140.0", text)),
        (sb3.DQN, "system_info.txt", lambda text: re.sub(rb"(Python: \d+\.\d+)\S+", rb"\1.0a1", text)),
        (sb3.DQN, "system_info.txt", lambda text: b""),
    ],
)
def test_code_runs_only_if_the_file_says_that_it_is_this_pythons(algorithm, entry, change, tmp_path):
    path = tmp_path / "model.zip"
    algorithm("MlpPolicy", make_task("unit"), lambda progress: progress / 4, buffer_size=9).save(path)
    assert DQN.load(path).learning_rate(2) == 0.5
    rewritten(path, entry, change)
    with asks_for("learning_rate"):
        DQN.load(path).learning_rate(2)


@pytest.mark.parametrize("argument", ["target_policy", "behavior_policy", "learning_rate"])
@pytest.mark.parametrize("is_module_gone", [False, True])
def test_a_function_that_has_left_its_module_is_asked_for(argument, is_module_gone, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rules", module := types.ModuleType("rules"))
    exec("def one(_): return 1", vars(module))
    settings = {"target_policy": [0, 1], "learning_rate": 0.1, argument: module.one}
    model = TDPrediction("TilePolicy", make_task("unit"), policy_kwargs=TILES, **settings)
    model.policy.weights[:] = np.arange(model.policy.n_features)
    model.save(tmp_path / "model")
    del module.one
    if is_module_gone:
        monkeypatch.delitem(sys.modules, "rules")
    loaded = TDPrediction.load(tmp_path / "model", make_task("unit"))
    assert np.array_equal(loaded.value(POINTS), model.value(POINTS))
    with asks_for(argument, "rules"):
        loaded.fit(collect([0, 1], make_task("unit"), 20))


def test_a_target_that_was_excluded_is_asked_for(tmp_path):
    LSTD("TilePolicy", make_task("unit"), target_policy=lean).save(tmp_path / "model", exclude=["target_policy"])
    with asks_for("target_policy", "exclude"):
        collect(LSTD.load(tmp_path / "model"), make_task("unit"), 5)
    assert LSTD.load(tmp_path / "model", target_policy=lean).predict([0.9, 0])[0] == 1
