"""Random spaces, features, options and episodes. Each setup is refused at once, or equals a naive reference."""

import copy
import itertools
from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_fa import LSTD, DeepSarsa, QLearning, Sarsa, TDPrediction
from tests.every_algorithm.models import CONTROL, DEEP, LEAST_SQUARES, PREDICTION, STATE_VALUES, each, new
from tests.helpers import Noise, Recorder, constant_epsilon, weights_of
from tests.rules.reference import Reference, episodes_of

LENGTH, STEP_SIZE = 60, 0.02
ENDINGS = [(0, 0), (1, 0), (0, 1), (0.5, 0.5), (0.1, 0), (0, 0.1), (0.05, 0.05)]
OPTIONS = {
    "n_steps": [1, 1, 1, 2, 7, 17, 1000],
    "trace_decay": [0, 0, 0.6, 1],
    "trace": [None, "dutch", "accumulating", "replacing"],
    "expected": [False, True],
    "average_reward_rate": [None, None, None, 0.01],
    "objective": ["td", "td", "td", "mc", "residual"],
    "double": [False, True],
}


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_space(rng, may_nest=True):
    start = int(rng.integers(-2, 3))
    simple = [
        spaces.Box(start, start + 1.5, pick(rng, [(), (1,), (2,), (1, 2)]), pick(rng, [np.float32, np.float64])),
        spaces.Box(0, 3, (1,), pick(rng, [np.uint8, np.int64])),
        spaces.Discrete(rng.integers(1, 5), start=start),
        spaces.MultiDiscrete([2, 3], start=[start, 1]),
        spaces.MultiBinary(2),
    ]
    if may_nest and rng.random() < 0.3:
        parts = [random_space(rng, False) for _ in range(2)]
        return pick(rng, [spaces.Tuple(parts), spaces.Dict(b=parts[0], a=parts[1])])
    return pick(rng, simple)


class Setup(NamedTuple):
    model: object
    logs: list
    options: dict

    @property
    def n_outputs(self):
        return 1 if type(self.model) in STATE_VALUES else self.model.action_space.n

    def gradient(self, observation, output):
        return np.outer(self.model.policy.features(observation), np.eye(self.n_outputs)[output]).ravel()

    def steps(self, log):
        """With each action as its output."""
        first = self.model.action_space.start
        return [step._replace(action=(step.action - first) % self.n_outputs) for step in log]


def is_offered(policy, options):
    """The table of what works with what, in the docs."""
    has_traces, looks_ahead = options.get("trace_decay", 0) > 0, options.get("n_steps", 1) > 1
    return not (
        (has_traces and (looks_ahead or options.get("average_reward_rate")))
        or (options.get("trace") == "replacing" and policy in ("FourierPolicy", "PolynomialPolicy", "RbfPolicy"))
        or (options.get("objective", "td") != "td" and (has_traces or looks_ahead))
    )


def setups(algorithm, count):
    """Those that are offered. The others must be refused."""
    for seed in range(count):
        rng = np.random.default_rng([seed, *algorithm.__name__.encode()])
        features = [
            ("TilePolicy", {"n_tilings": pick(rng, [1, 3]), "n_tiles": 2, "hash_size": pick(rng, [None, 7])}),
            ("LinearPolicy", {}),
            ("FourierPolicy", {"order": 1}),
            ("PolynomialPolicy", {"degree": 2}),
        ]
        policy, policy_kwargs = pick(rng, features[: 1 if algorithm in PREDICTION else None])
        options = {name: pick(rng, OPTIONS[name]) for name in sorted(OPTIONS.keys() & algorithm.argument_names())}
        options["gamma"] = 1 if options.get("average_reward_rate") else pick(rng, [0, 0.5, 0.9])
        options["learning_rate"] = None if algorithm in LEAST_SQUARES else STEP_SIZE
        space, actions = random_space(rng), spaces.Discrete(rng.integers(1, 7), start=rng.integers(-1, 2))
        endings, n_envs = pick(rng, ENDINGS), pick(rng, [1, 1, 3])
        if algorithm in (*CONTROL, *DEEP):
            # The action that is drawn after a truncation is not recorded, so it must be the greedy one.
            is_recorded = not endings[1] or options.get("expected") or algorithm in (QLearning, *DEEP)
            options.update(constant_epsilon(0.4 if is_recorded else 0))
        envs = [Recorder(Noise(space, actions, *endings)) for _ in range(n_envs)]
        arguments = algorithm, policy, DummyVecEnv([lambda env=env: env for env in envs])
        print(seed, policy, policy_kwargs, options, space, actions, endings, n_envs)
        if is_offered(policy, options):
            model = new(*arguments, policy_kwargs={**policy_kwargs, "step_scale": 0.5}, **options)
            if algorithm not in LEAST_SQUARES:
                model.policy.weights = rng.normal(size=model.policy.weights.shape)
            yield Setup(model, [env.log for env in envs], options)
        else:
            with pytest.raises(ValueError, match=r"combine|Choose one|needs"):
                new(*arguments, policy_kwargs=policy_kwargs, **options)


@each([*CONTROL, *PREDICTION])
def test_on_line_rules(algorithm):
    for setup in setups(algorithm, 80 if algorithm in (Sarsa, TDPrediction) else 25):
        model, options, first_weights = setup.model, setup.options, weights_of(setup.model)
        weights = weights_of(model.learn(LENGTH * model.n_envs))
        model.learn(1, reset_num_timesteps=False)  # which shows the next actions
        beta, epsilon = options.get("average_reward_rate") or 0, options.get("exploration_final_eps")
        kind = "max" if algorithm is QLearning else "expected" if options.get("expected") else "sampled"
        gamma = 1 if beta else model.gamma
        reference = Reference(setup.gradient, first_weights, STEP_SIZE / 2, setup.n_outputs, gamma, epsilon, kind)

        def updates(episode, reference=reference, options=options, beta=beta, n_envs=model.n_envs):
            if options.get("trace_decay"):
                return reference.traces(episode, options["trace_decay"], options["trace"] or "dutch", n_envs)
            return reference.n_step(episode, options.get("n_steps", 1 if algorithm is QLearning else 10**9), beta)

        by_env = [itertools.chain.from_iterable(map(updates, episodes_of(setup.steps(log)))) for log in setup.logs]
        assert len(list(itertools.islice(zip(*by_env, strict=False), LENGTH))) == LENGTH
        np.testing.assert_allclose(weights, reference.w, rtol=0, atol=1e-8)


@each(LEAST_SQUARES)
def test_least_squares(algorithm):
    for setup in setups(algorithm, 60 if algorithm is LSTD else 15):
        model, options, a, b = setup.model, setup.options, 0, 0
        model.ridge, model.n_iterations = 0.1, 1
        model.learn(LENGTH * model.n_envs)
        n = LENGTH if options.get("objective") == "mc" else options.get("n_steps", 1)
        for episode in (episode for log in setup.logs for episode in episodes_of(setup.steps(log))):
            z = 0
            for t, step in enumerate(episode):
                ahead, x = episode[t : t + n], setup.gradient(step.observation, step.action)
                after = np.mean([setup.gradient(ahead[-1].next_observation, i) for i in range(setup.n_outputs)], axis=0)
                d = x - model.gamma ** len(ahead) * (not ahead[-1].terminated) * after
                z = d if options.get("objective") == "residual" else model.gamma * options.get("trace_decay", 0) * z + x
                a, b = a + np.outer(z, d), b + z * sum(model.gamma**k * later.reward for k, later in enumerate(ahead))
        # LSPI makes what the data lack count against an action.
        known = a.any(axis=1) | (algorithm.__name__ != "LSPI")
        expected = np.linalg.solve(a + 0.1 * np.eye(len(b)), b)
        np.testing.assert_allclose(weights_of(model)[known], expected[known], rtol=1e-6, atol=1e-6)


@each(DEEP)
def test_replay(algorithm):
    for number, setup in enumerate(setups(algorithm, 20)):
        if number >= 1:  # each kind of space compiles a loop, so the others are drawn by NumPy
            setup.model._new_agent = lambda _: None
        model, logs = setup.model.learn(LENGTH * setup.model.n_envs), [setup.steps(log) for log in setup.logs]
        rng, change = copy.deepcopy(model._rng), 0
        for row in model._draw(8, 0)[1]:
            rest = episodes_of(logs[row % model.n_envs][row // model.n_envs :])[0]
            ahead = rest[: model.n_steps]
            next_q, chooser_q = (net.q_values(ahead[-1].next_observation) for net in (model.q_net_target, model))
            bootstrap = next_q[(chooser_q if model.double else next_q).argmax()]
            if algorithm is DeepSarsa:
                is_followed = len(rest) > len(ahead)
                bootstrap = next_q[rest[len(ahead)].action] if is_followed else 0.6 * bootstrap + 0.4 * next_q.mean()
            target = sum(model.gamma**k * step.reward for k, step in enumerate(ahead))
            target += model.gamma ** len(ahead) * (not ahead[-1].terminated) * bootstrap
            x = setup.gradient(rest[0].observation, rest[0].action)
            change += STEP_SIZE / 2 * np.clip(target - weights_of(model) @ x, -1, 1) * x / 8
        expected, model._rng[:], model.max_grad_norm = weights_of(model) + change, rng, np.inf
        model.train(1, 8)
        np.testing.assert_allclose(weights_of(model), expected, atol=1e-6)
