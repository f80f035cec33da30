"""An option that would have no effect is an error that names it."""

import inspect

import pytest
import torch as th
import yaml
from gymnasium import spaces
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.dqn.dqn import DQN as StockDQN

from sb3_fa import DQN, LSPI, LSTD, LSTDQ, DeepSarsa, MonteCarloControl, QLearning, Sarsa, TDPrediction, collect
from sb3_fa.algorithms import ALGORITHMS
from sb3_fa.configs import CONFIG_FOLDER
from sb3_fa.replay import ArrayReplayBuffer, FrameReplayBuffer
from tests.every_algorithm.models import ALL, LEAST_SQUARES, each, new
from tests.helpers import Noise

COIN = [0.5, 0.5, 0]
UNUSED = [
    *((algorithm, "trace", {"trace": "replacing"}) for algorithm in (Sarsa, QLearning, TDPrediction)),
    *((algorithm, "learning_rate", {"learning_rate": 0.1}) for algorithm in LEAST_SQUARES),
    (Sarsa, "trace", {"trace": "dutch", "n_steps": 4}),
    (Sarsa, "gamma", {"gamma": 0.99, "average_reward_rate": 0.1}),
    (Sarsa, "exploration_final_eps", {"exploration_final_eps": 0.1, "target_policy": COIN}),
    (MonteCarloControl, "exploration_steps", {"exploration_steps": 5, "target_policy": COIN}),
    (QLearning, "exploration_fraction", {"exploration_fraction": 0.1, "exploration_steps": 5}),
    (DQN, "exploration_fraction", {"exploration_fraction": 0.5, "exploration_steps": 5}),
    (QLearning, "target_deterministic", {"target_deterministic": False}),
    (LSPI, "target_deterministic", {"target_deterministic": True}),
    (LSTD, "target_deterministic", {"target_deterministic": True, "target_policy": COIN}),
    (LSTDQ, "exploration_rate", {"exploration_rate": 0.2, "behavior_policy": COIN}),
    (DQN, "priority_exponent", {"priority_exponent": 0.7}),
    (DeepSarsa, "importance_exponent", {"importance_exponent": 1}),
    (DQN, "n_steps", {"n_steps": 3, "replay_buffer_kwargs": {"n_steps": 5}}),
    (DQN, "gamma", {"gamma": 0.5, "replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3}}),
    (DQN, "gamma", {"replay_buffer_kwargs": {"gamma": 0.5}}),
    (DQN, "optimize_memory_usage", {"optimize_memory_usage": True, "replay_buffer_class": ArrayReplayBuffer}),
    (Sarsa, "wrap", {"policy_kwargs": {"groups": [[0]], "wrap": [1]}}),
]


@pytest.mark.parametrize(("algorithm", "name", "options"), UNUSED)
def test_an_option_with_no_effect_is_named(algorithm, name, options):
    with pytest.raises(ValueError, match=f"`{name}` has no effect"):
        new(algorithm, "TilePolicy", Noise(), **options)


@pytest.mark.parametrize(
    ("algorithm", "policy", "space", "name", "value"),
    [
        (Sarsa, "CnnPolicy", spaces.Box(0, 255, (1, 36, 36), "uint8"), "activation_fn", th.nn.Tanh),
        (DQN, "CnnPolicy", spaces.Box(0, 255, (1, 36, 36), "uint8"), "activation_fn", th.nn.Tanh),
        (TDPrediction, "MlpPolicy", None, "dueling", True),
        (Sarsa, "AtariLinearPolicy", spaces.Box(0, 255, (6, 210, 160), "uint8"), "remove_background", True),
    ],
)
def test_an_option_that_the_policy_has_no_use_for_is_named(algorithm, policy, space, name, value):
    with pytest.raises(ValueError, match=f"`{name}` has no effect"):
        new(algorithm, policy, Noise(space), policy_kwargs={name: value})


def test_a_model_with_no_env_and_its_fit_name_them_too():
    data = collect(None, Noise(), 10)
    with pytest.raises(ValueError, match="`learning_rate` has no effect"):
        LSTD("TilePolicy", None, 0.1)
    with pytest.raises(ValueError, match="`dueling` has no effect"):
        TDPrediction("MlpPolicy", policy_kwargs={"dueling": True}).fit(data)
    with pytest.raises(ValueError, match="`trace` has no effect on `fit`"):
        TDPrediction("TilePolicy", trace_decay=0.5, trace="replacing").fit(data)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (Sarsa, {"trace": "replacing", "trace_decay": 0}),
        (Sarsa, {"gamma": 1, "average_reward_rate": 0.1}),
        (Sarsa, {"exploration_final_eps": 0, "target_policy": COIN}),
        (LSTD, {"learning_rate": None, "target_deterministic": False}),
        (DQN, {"prioritized": False, "priority_exponent": 0.7}),
        (DQN, {"n_steps": 3, "replay_buffer_class": FrameReplayBuffer}),
    ],
)
def test_a_sweep_may_pass_through_off(algorithm, options):
    model = new(algorithm, "TilePolicy", Noise(), **options)
    assert all(getattr(model, name) == value for name, value in options.items() if value is not None)


def test_a_checkpoint_opens_with_what_it_holds_and_new_options_are_checked(tmp_path):
    model = Sarsa("TilePolicy", Noise(), exploration_steps=5)
    model.trace, model.exploration_fraction = "replacing", 0.5
    model.save(tmp_path / "sarsa")
    assert Sarsa.load(tmp_path / "sarsa", gamma=0.5).trace == "replacing"
    with pytest.raises(ValueError, match="`exploration_fraction` has no effect"):
        Sarsa.load(tmp_path / "sarsa", exploration_fraction=0.2)
    LSTD("TilePolicy", Noise()).save(tmp_path / "lstd")
    assert LSTD.load(tmp_path / "lstd", custom_objects={"learning_rate": 0.0}, seed=0).learning_rate == 0
    assert LSTD.load(tmp_path / "lstd", learning_rate=0.0).learning_rate == 0
    new(DQN, "TilePolicy", Noise(), replay_buffer_kwargs={"n_steps": 5}).save(tmp_path / "dqn")
    with pytest.raises(ValueError, match="`n_steps` has no effect"):
        DQN.load(tmp_path / "dqn", Noise(), n_steps=3)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_shipped_configs_have_none(name):
    presets = {"fa_dqn": "presets/dqn/*.yml", "sarsa": "presets/linear/*.yml"}
    for path in [CONFIG_FOLDER / f"{name}.yml", *CONFIG_FOLDER.glob(presets.get(name, "none"))]:
        for config in yaml.safe_load(path.read_text()).values():
            options = {key: config[key] for key in config.keys() & ALGORITHMS[name].argument_names() - {"policy"}}
            model = ALGORITHMS[name]("TilePolicy", Noise(), **options, _init_setup_model=False)
            assert model.gamma == config.get("gamma", 0.99)


@each(ALL)
def test_the_constructor_keeps_its_signature_and_the_model_no_record_of_its_keywords(algorithm):
    assert ["self", *inspect.signature(algorithm).parameters] == list(inspect.signature(algorithm.__init__).parameters)
    assert "_given" not in vars(new(algorithm, "TilePolicy", Noise()))


def test_our_buffer_in_a_stock_algorithm_does_not_assume_its_discount():
    with pytest.raises(ValueError, match="`gamma`"):
        options = {"replay_buffer_class": FrameReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3}}
        StockDQN("MlpPolicy", Noise(), gamma=0.5, buffer_size=10, **options)
