"""A researcher's target or optimizer, through the public names alone."""

from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from examples import emphatic_td, idbd
from examples.emphatic_td import EmphaticTD
from examples.idbd import IdbdTD
from sb3_fa import DQN, LSTD, QLearning, Sarsa, TDPrediction, collect, make_compiled_vec_env
from sb3_fa.rules import jit_optimizer, jit_target
from tests.helpers import Noise, Recorder, Script, exhaustive, weights_of
from tests.rules.reference import episodes_of

TARGET, BEHAVIOR, GAMMA, RATE = np.array([0.6, 0.4]), np.array([0.5, 0.5]), 0.9, 0.01
OFF_POLICY = {"target_policy": TARGET, "behavior_policy": BEHAVIOR, "gamma": GAMMA, "seed": 1}
POLE = "CartPole-v1"


def naive_emphatic(episodes, features, decay, is_dutch=False, scale=1.0):
    """Sutton, Mahmood and White (2016), and the true online form of Sutton (2015)."""
    w = np.zeros_like(features(episodes[0][0].observation))
    for episode in episodes:
        z, follow_on, last_ratio, before = np.zeros_like(w), 0.0, 0.0, w
        for step in episode:
            x, ratio = features(step.observation), TARGET[step.action] / BEHAVIOR[step.action]
            error = step.reward + GAMMA * (not step.terminated) * w @ features(step.next_observation) - w @ x
            follow_on, last_ratio = 1 + GAMMA * last_ratio * follow_on, ratio
            gain = RATE * scale * ratio * (decay + (1 - decay) * follow_on)
            z = ratio * GAMMA * decay * z
            z = z + gain * (1 - is_dutch * z @ x) * x
            before, w = w, w + error * z + is_dutch * (z - gain * x) * ((w - before) @ x)
    return w


def naive_idbd(episodes, features, decay, scale=1.0):
    w, log_steps, h, peaks = np.zeros((4, len(features(episodes[0][0].observation))))
    for episode in episodes:
        z = np.zeros_like(w)
        for step in episode:
            x, ratio = features(step.observation), TARGET[step.action] / BEHAVIOR[step.action]
            error = step.reward + GAMMA * (not step.terminated) * w @ features(step.next_observation) - w @ x
            z = ratio * (GAMMA * decay * z + x)
            # With no trace, ρ is part of the error.
            error, z = (error, z) if decay else (ratio * error, x)
            is_listed = (z != 0) | (scale == 1)
            peaks = np.where(is_listed, np.maximum(np.abs(error * x * h), 0.99 * peaks), peaks)
            log_steps = log_steps + 0.01 * error * x * h / np.maximum(peaks, 1e-300)
            steps = RATE * scale * np.exp(log_steps)
            w, h = w + steps * error * z, h * np.maximum(1 - steps * z * x, 0) + steps * error * z
    return w


EXAMPLES = pytest.mark.parametrize(("algorithm", "naive"), [(EmphaticTD, naive_emphatic), (IdbdTD, naive_idbd)])


def recorded_pole():
    return Recorder(gym.make(POLE, max_episode_steps=15))


@EXAMPLES
@pytest.mark.parametrize("decay", [exhaustive(0.0), 0.7])
def test_an_example_matches_its_reference_in_all_three_ways(algorithm, naive, decay):
    options = {"trace_decay": decay, "trace": "accumulating", **OFF_POLICY}
    by_step = algorithm("LinearPolicy", env := recorded_pole(), RATE, **options).learn(400)
    looped = algorithm("LinearPolicy", make_compiled_vec_env(POLE, max_episode_steps=15), RATE, **options).learn(400)
    layer = {"net_arch": [], "streaming": False}
    network = algorithm("MlpPolicy", recorded_pole(), RATE, policy_kwargs=layer, **options)
    network.policy.q_net.register_forward_hook(lambda *_: None)  # keeps it in the interpreter
    network.learn(400)
    assert [type(model._run.stepper).__name__ for model in (looped, by_step)] == ["CompiledStepper", "VecEnvStepper"]
    expected = naive(episodes_of(env.log), lambda observation: np.append(observation, 1.0), decay)
    plain = TDPrediction("LinearPolicy", recorded_pole(), RATE, **options).learn(400)
    assert np.abs(weights_of(plain) - expected).max() > 0.01
    assert weights_of(by_step) == pytest.approx(expected, abs=1e-10)
    assert np.array_equal(weights_of(looped), weights_of(by_step))
    assert weights_of(network) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "naive"), [(EmphaticTD, lambda *a, **k: naive_emphatic(*a, True, **k)), (IdbdTD, naive_idbd)]
)
def test_an_example_matches_its_reference_on_colliding_tiles_with_their_default_trace(algorithm, naive):
    tiles = {"low": -1, "high": 1, "hash_size": 23}
    model = algorithm("TilePolicy", env := recorded_pole(), RATE, trace_decay=0.7, policy_kwargs=tiles, **OFF_POLICY)
    expected = naive(episodes_of(model.learn(400) and env.log), model.policy.features, 0.7, scale=1 / 8)
    assert weights_of(model) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("algorithm", [EmphaticTD, IdbdTD])
@pytest.mark.parametrize(
    ("policy", "options"), [("TilePolicy", {"trace_decay": 0.7}), exhaustive("MlpPolicy", {"n_steps": 3})]
)
def test_an_example_resumes_exactly_from_a_checkpoint(algorithm, policy, options, tmp_path):
    def start():
        settings = {"warmup_steps": 20} if policy == "TilePolicy" else {"net_arch": [8]}
        return algorithm(policy, make_vec_env(POLE, 2), RATE, policy_kwargs=settings, **options, **OFF_POLICY)

    whole, parts = start().learn(600), start()
    for n in (110, 250, 240):
        parts.learn(n, reset_num_timesteps=False).save(tmp_path / "model")
        parts = algorithm.load(tmp_path / "model", parts.env, force_reset=False)
    assert np.array_equal(weights_of(parts), weights_of(whole))


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_step_sizes_fall_where_rewards_are_noise_and_outlast_a_reset_in_any_units(unit):
    env = gym.wrappers.TransformReward(Noise(spaces.Discrete(2), spaces.Discrete(1)), lambda r: unit * (5 + r))
    models = [cls("LinearPolicy", env, 0.5, gamma=0, seed=0).learn(6000).learn(50) for cls in (IdbdTD, TDPrediction)]
    adapted, constant = (np.abs(model.policy.weights / unit - 5).max() for model in models)
    assert adapted < min(0.3, constant)


@pytest.mark.parametrize("module", [emphatic_td, idbd])
def test_an_example_is_short(module):
    assert len(Path(module.__file__).read_text(encoding="utf-8").splitlines()) <= 30


@jit_target
class Least(NamedTuple):
    n_asked: np.ndarray
    acts_first: bool = False

    def bootstrap(self, situation, action):
        self.n_asked[0] += 1
        return situation.q[situation.allowed].min()


@jit_optimizer
class Plain(NamedTuple):
    gain: float = 1.0

    def step(self, weights, direction, error, step_size):
        weights[direction.addresses] += self.gain * step_size * error * direction.amounts


def with_parts(base, target=None, optimizer=None):
    hooks = {"new_target": target, "new_optimizer": optimizer}
    return type("Own", (base,), {name: staticmethod(hook) for name, hook in hooks.items() if hook})


def least(setup):
    return Least(setup.lasting("n_asked"))


@pytest.mark.parametrize(
    "options", [{"n_steps": 4}, {"n_steps": 20, "average_reward_rate": 0.01}, {"trace_decay": 0.5}]
)
@pytest.mark.parametrize("policy", ["FourierPolicy", exhaustive("MlpPolicy")])
def test_an_optimizer_gets_every_way_of_looking_ahead(policy, options):
    options = {**options, "trace": "accumulating"} if "trace_decay" in options else options
    own = with_parts(Sarsa, optimizer=lambda _: Plain(2.0))(policy, Noise(), RATE / 20, seed=0, **options).learn(300)
    plain = {"streaming": False} if policy == "MlpPolicy" else {}
    stock = Sarsa(policy, Noise(), RATE / 10, seed=0, policy_kwargs=plain, **options).learn(300)
    assert weights_of(own) == pytest.approx(weights_of(stock), abs=1e-5)


class TwoPrices(Script):
    """Action 1 pays 1, and the episode never terminates."""

    def __init__(self):
        super().__init__(spaces.Discrete(1), 0, [], n_actions=2)

    def step(self, action):
        return 0, float(action), False, False, {}


@pytest.mark.parametrize(("base", "options"), [(QLearning, {}), (DQN, {"target_update_interval": 20})])
def test_a_target_sets_the_fixed_point_on_line_and_in_replay_and_keeps_its_state(base, options, tmp_path):
    counts = []
    own = with_parts(base, lambda setup: counts.append(least(setup)) or counts[-1])
    model = own("LinearPolicy", TwoPrices(), gamma=0.5, exploration_final_eps=1, seed=0, **options).learn(2000)
    assert model.q_values(0) == pytest.approx([0, 1], abs=1e-3)  # the maximum would give 1 and 2
    model.save(tmp_path / "model")
    n_before = counts[-1].n_asked[0]
    own.load(tmp_path / "model", TwoPrices()).learn(200)
    assert 2000 <= n_before < counts[-1].n_asked[0]


@pytest.mark.parametrize(
    ("base", "parts", "policy", "options", "message"),
    [
        (Sarsa, {"optimizer": lambda _: Plain()}, "TilePolicy", {"trace_decay": 0.5, "trace": "dutch"}, "Plain.*dutch"),
        (QLearning, {"optimizer": lambda _: Plain()}, "TilePolicy", {"correction": "tdc"}, "Plain.*`correction`"),
        (QLearning, {"target": least}, "TilePolicy", {"correction": "tdc"}, "Least.*`correction`"),
        (IdbdTD, {}, "MlpPolicy", {"policy_kwargs": {"optimizer_class": th.optim.Adam}}, "Idbd.*`optimizer_class`"),
        (DQN, {"optimizer": lambda _: Plain()}, "TilePolicy", {}, "`new_optimizer`.*replay"),
        (DQN, {"target": lambda _: emphatic_td.Emphatic(np.ones(1), 1.0, 0.0)}, "MlpPolicy", {}, "`emphasis`.*replay"),
        (
            TDPrediction,
            {"target": least},
            "TilePolicy",
            {"trace_decay": 0.5, "behavior_policy": [0.2, 0.3, 0.5]},
            "acts_first",
        ),
        (LSTD, {"target": least}, "TilePolicy", {}, "`new_target`.*least squares"),
        (Sarsa, {"target": lambda _: Plain()}, "TilePolicy", {}, "Plain.*`jit_target`"),
        (Sarsa, {"optimizer": least}, "TilePolicy", {}, "Least.*`step`"),
        (Sarsa, {"optimizer": lambda _: Plain([1.0])}, "TilePolicy", {}, "`Plain.gain` is"),
    ],
)
def test_what_does_not_combine_is_named(base, parts, policy, options, message):
    with pytest.raises(ValueError, match=message):
        with_parts(base, **parts)(policy, Noise(), **options).learn(200)


@pytest.mark.parametrize(("algorithm", "message"), [(EmphaticTD, "`emphasis`"), (IdbdTD, "`new_optimizer`")])
def test_a_fit_refuses_what_needs_steps_in_order(algorithm, message):
    with pytest.raises(ValueError, match=f"{message} does not combine with a fit"):
        algorithm("TilePolicy").fit(collect(None, Noise(), 50))


@jit_target
class Roundabout(NamedTuple):
    actor: object
    acts_first: bool = True

    def bootstrap(self, situation, action):
        return (self.actor.expect(situation) + situation.online_q[0]) / 2


def test_every_field_gives_the_state_value_in_prediction_and_in_a_fit():
    own, data = with_parts(TDPrediction, lambda setup: Roundabout(setup.actor)), collect(None, Noise(), 200, seed=0)
    models = [cls("MlpPolicy", Noise(), seed=0).fit(data, n_epochs=2).learn(100) for cls in (own, TDPrediction)]
    assert weights_of(models[0]) == pytest.approx(weights_of(models[1]), abs=1e-6)
