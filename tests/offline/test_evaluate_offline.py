"""`evaluate_offline`, `FQE` and `FittedQIteration`, against exact values and rollouts."""

import io

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import (
    FQE,
    LSPI,
    FittedQIteration,
    RefusedFit,
    Transitions,
    collect,
    evaluate_offline,
    load_agent,
    make_compiled_vec_env,
    plots,
)
from sb3_fa.data import as_transitions
from sb3_fa.zoo.cli import main

LAKE = "FrozenLake-v1"
GOOD = np.eye(4)[[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]]


def lake_value(policy, gamma, horizon):
    moves, v = gym.make(LAKE).unwrapped.P, np.zeros(16)
    for _ in range(horizon):
        v = (
            policy
            * [
                [sum(p * (r + gamma * v[s] * (not ends)) for p, s, r, ends in moves[i][a]) for a in range(4)]
                for i in range(16)
            ]
        ).sum(axis=1)
    return v[0]


@pytest.mark.parametrize("has_probabilities", [True, False])
def test_intervals_cover_the_exact_value_of_the_logs_step_limit(has_probabilities):
    env, behavior, covered = make_compiled_vec_env(LAKE, max_episode_steps=30), 0.7 * GOOD + 0.075, []
    truths = np.array([lake_value(policy, 1, 30) for policy in (GOOD, behavior)])
    for seed in range(40):
        data = collect(behavior, env, 10_000, seed)
        report = evaluate_offline({"good": GOOD}, data if has_probabilities else data.replaced(probabilities=None), 1)
        assert report.supported.all() and (report.horizon == 30).all() and (report.high - report.low < 0.25).all()
        gain = report.gain_low["good"] <= truths[0] - truths[1] <= report.gain_high["good"]
        covered.append([*((report.low <= truths) & (truths <= report.high)), gain])
    assert (np.mean(covered, axis=0) >= 0.85).all()
    endless = evaluate_offline(GOOD, data, 0.99, np.inf).loc["policy"]
    assert endless.low < lake_value(GOOD, 0.99, 600) < endless.high < endless.low + 0.25


def test_importance_sampling_is_that_of_the_textbook():
    target = 0.5 * GOOD + 0.125
    data, gamma = collect(None, make_compiled_vec_env(LAKE, max_episode_steps=12), 30_000, seed=0), 0.9
    data = data.replaced(slice(np.flatnonzero(data.episode_starts)[-1]))
    ratios, rewards = np.ones((2, data.episode_starts.sum(), 12)) * [[[1]], [[0]]]
    for episode, rows in enumerate(np.split(np.arange(len(data)), np.flatnonzero(data.episode_starts)[1:])):
        ratios[episode, : len(rows)] = target[data.observations[rows], data.actions[rows]] / 0.25
        rewards[episode, : len(rows)] = data.rewards[rows]
    weights = ratios.cumprod(axis=1)
    expected = gamma ** np.arange(12) @ ((weights * rewards).sum(axis=0) / weights.sum(axis=0))
    assert evaluate_offline(target, data, gamma).wis["policy"] == pytest.approx(expected) != 0


class Shop(gym.Env):
    """Twenty days, in dollars. Half of the stock sells each day, on average."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.day = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        sold = min(self.stock, 600) * self.np_random.uniform(0.3, 0.7)
        self.stock += 200 * action - sold
        self.day += 1
        return np.float32([self.stock]), 50 * sold - 4000 * action - 3 * self.stock, False, self.day == 20, {}


def earnings(policy, gamma=1.0):
    rewards = collect(policy, make_compiled_vec_env(Shop), 10_000, seed=9).rewards.reshape(-1, 20)
    return rewards.mean(axis=0) @ gamma ** np.arange(20)


def refill(observation):
    return 2 if observation[0] < 350 else 1 if observation[0] < 600 else 0


@pytest.fixture(scope="module")
def shop_log():
    return collect([0.6, 0.25, 0.15], make_compiled_vec_env(Shop), 6000, seed=0)


def test_a_rule_in_dollars_from_a_csv(shop_log, tmp_path, capsys):
    names, n = np.array(["none", "some", "all"]), np.arange(len(shop_log))
    frame = {"run": n // 20, "t": n % 20, "stock": shop_log.observations[:, 0], "order": names[shop_log.actions]}
    pd.DataFrame(frame | {"profit": shop_log.rewards, "done": n % 20 == 19}).sample(frac=1).to_csv(tmp_path / "log.csv")
    columns = {"episode": "run", "step": "t", "observations": ["stock"], "actions": "order", "rewards": "profit"}
    log = Transitions.from_log(tmp_path / "log.csv", **columns, terminations="done", action_names=names)
    policies = {"rule": lambda observation: names[refill(observation)], "hoard": lambda _: "all"}
    report = evaluate_offline(policies, log, gamma=1, seed=0, progress_bar=True)
    rule, hoard, logged = (row for _, row in report.iterrows())
    assert rule.low < earnings(refill) < rule.high < 1.2 * rule.low
    assert logged.estimate == pytest.approx(shop_log.rewards.sum() / 300) == rule.estimate - rule.gain
    assert not hoard.supported and np.isnan(hoard.estimate) and hoard.low < earnings([0, 0, 1]) < hoard.high
    assert "action 'all'" in hoard.shortfall and "hoard" in capsys.readouterr().err
    ax = plots.offline_report(report)
    assert ax.lines[0].get_xdata()[0] == rule.estimate and len(ax.texts) == 1


def test_a_log_that_never_reaches_the_goal_cannot_tell():
    data = collect(None, "MountainCar-v0", 4000, seed=0)
    row = evaluate_offline(lambda observation: 2 * int(observation[1] > 0), data, seed=0).loc["policy"]
    assert not row.supported
    assert (row.low, row.high) == pytest.approx((-100 * (1 - 0.99**200), -1))


@pytest.mark.parametrize(("policy", "gamma"), [("MlpPolicy", 1.0), ("TilePolicy", 0.9)])
def test_fqe_for_a_finite_horizon(shop_log, policy, gamma, tmp_path):
    FQE(policy, target_policy=refill, gamma=gamma, seed=0).fit(shop_log).save(tmp_path / "model")
    assert FQE.load(tmp_path / "model").value([0.0]) == pytest.approx(earnings(refill, gamma), rel=0.05)


def test_fqe_with_a_table_and_a_random_target():
    target = 0.8 * GOOD + 0.05
    model = FQE("LinearPolicy", LAKE, target_policy=target, gamma=0.95, horizon=np.inf, seed=0).learn(300_000)
    assert model.value(0) == pytest.approx(lake_value(target, 0.95, 200), rel=0.15)


def test_fitted_q_iteration_improves_on_the_log(shop_log, tmp_path, capsys):
    model, best = FittedQIteration("MlpPolicy", gamma=0.9, seed=0).fit(shop_log), earnings(refill)
    logged = shop_log.rewards.sum() / 300
    model.save(tmp_path / "model")
    assert earnings(load_agent(tmp_path / "model")) > logged + 0.7 * (best - logged) > logged
    actions = FittedQIteration.load(tmp_path / "model").predict(shop_log.observations, deterministic=True)[0]
    model.export(file := io.BytesIO())
    exported = onnxruntime.InferenceSession(file.getvalue()).run(["action"], {"obs": shop_log.observations})[0]
    assert np.mean(exported == actions) >= 0.999


def test_fitted_q_iteration_keeps_to_logged_and_allowed_actions(tmp_path, capsys):
    """Action 2 is never logged. Action 1 leads to a state where the action that pays is masked."""
    rows = [(0, 0, -2.0, 0, 1, 0), (0, 1, 0.0, 1, 0, 0), (1, 0, -5.0, 1, 1, 0), (1, 1, 9.0, 1, 1, 0)]
    kinds = {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(3)}
    data = Transitions(*map(np.array, zip(*rows, strict=True)), **kinds)
    masks = {"action_masks": np.ones((4, 3)), "next_action_masks": [[1, 0, 1]] * 4}
    for log, action in ((data, 1), (data.replaced(**masks), 0)):
        assert FittedQIteration("LinearPolicy", seed=0).fit(log).predict(0, deterministic=True)[0] == action


def test_lspi_refuses_a_policy_that_is_worse_than_the_log():
    data = collect(0.9 * GOOD + 0.025, LAKE, 20_000, seed=0)
    with pytest.raises(RefusedFit, match="worse than the logged"):
        LSPI("LinearPolicy", policy_kwargs={"features": np.ones((16, 1))}).fit(data)
    greedy = np.eye(4)[LSPI("LinearPolicy").fit(data).predict(np.arange(16), deterministic=True)[0]]
    assert lake_value(greedy, 0.99, 100) > lake_value(0.9 * GOOD + 0.025, 0.99, 100)


def test_the_command_compares_models_on_a_log(tmp_path, capsys):
    data = collect(0.5 * GOOD + 0.125, LAKE, 30_000, seed=0)
    frame = pd.DataFrame({"episode": data.episode_starts.cumsum(), "cell": data.observations, "action": data.actions})
    frame = frame.assign(step=frame.groupby("episode").cumcount(), reward=data.rewards, done=data.terminations)
    frame.to_csv(tmp_path / "log.csv", index=False)
    for name, policy in (("good", GOOD), ("down", np.eye(4)[[1] * 16])):
        (model := LSPI("LinearPolicy", make_vec_env(LAKE))).policy.weights = policy
        model.save(tmp_path / name)
    flags = f"--data {tmp_path}/log.csv --observations cell --terminations done --horizon 50 --level 0.99"
    main(["evaluate", *flags.split(), "--model", str(tmp_path / "good"), str(tmp_path / "down")])
    head, good, down, _ = capsys.readouterr().out.split("\n\n")
    assert "at most 50 steps" in head and "gamma: 0.99" in head
    for text, policy in ((good, GOOD), (down, np.eye(4)[[1] * 16])):
        low, _, high = text.splitlines()[1].removesuffix(")").split()[-3:]
        assert float(low) < lake_value(policy, 0.99, 50) < float(high) < float(low) + 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policies": {"logged": GOOD}}, "another"),
        ({"horizon": 2.5}, "horizon"),
        ({"policies": GOOD[:, :3]}, "policy"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate_offline(**{"policies": GOOD, "data": collect(None, LAKE, 100, seed=0)} | arguments)


def log_of(rows, **options):
    frame = pd.DataFrame(rows, columns=["episode", "step", "observation", "action", "reward", "done"])
    return Transitions.from_log(frame, **options)


def assert_covers(report, truth, width):
    assert (report.low < truth + 1e-9).all() and (truth - 1e-9 < report.high).all()
    assert (report.high - report.low < width).all()


def customers(n, lengths, chance, shows_step=False):
    rng, rows = np.random.default_rng(0), []
    for customer in range(n):
        for t in range(min(ends := rng.geometric(chance), rng.choice(lengths))):
            rows.append((customer, t, t * shows_step, rng.integers(2), t + 1 == ends, t + 1 == ends))
    return rows


@pytest.mark.parametrize("shows_step", [False, True])
def test_last_rows_count_whether_they_terminate_or_not(shows_step):
    frame = pd.DataFrame(
        customers(3000, [3], 0.1, shows_step), columns=["episode", "step", "observation", "action", "reward", "done"]
    )
    log = Transitions.from_log(
        frame.assign(cut=~frame.done & (frame.step == 2)), terminations="done", truncations="cut"
    )
    assert_covers(evaluate_offline([1, 0], log, 1, level=0.99), 1 - 0.9**3, 0.1)


@pytest.mark.parametrize("shows_step", [False, True])
def test_a_last_steps_reward_counts(shows_step):
    log = log_of([(e, t, t * shows_step, 0, 1 + 50 * (t == 9), 0) for e in range(200) for t in range(10)])
    assert_covers(evaluate_offline([1], log, 1), 60, 5)
    assert evaluate_offline([1], log, 1, horizon=30).supported.tolist() == [not shows_step] * 2


def test_episodes_that_are_cut_off_at_any_age():
    rows = [(*row[:4], 1.0, row[5]) for row in customers(5000, range(1, 25), 0.1)]
    assert_covers(evaluate_offline([1, 0], log_of(rows, terminations="done"), 1, level=0.99), 10 * (1 - 0.9**24), 1.5)


def test_rare_rewards_are_covered():
    n_covered, kinds = 0, {"observation_space": spaces.Discrete(1), "action_space": spaces.Discrete(2)}
    for rng in map(np.random.default_rng, range(60)):
        (actions, rewards), zeros = rng.random((2, 1000)) < [[0.1], [0.01]], np.zeros(1000, int)
        row = evaluate_offline([0, 1], Transitions(zeros, actions * 1, rewards, zeros, zeros + 1, zeros, **kinds)).iloc[
            0
        ]
        n_covered += row.low <= 0.01 <= row.high
    assert n_covered >= 54


def test_first_rows_that_look_like_resets_stay():
    assert len(as_transitions(log_of([(e, t, t % 2, 0, t, 0) for e in range(50) for t in range(3)]))) == 150


def test_another_logs_categories_must_be_numbered_alike():
    rows = [
        (e, 0, tier, e % 2, (tier == "gold") == e % 2, 1) for e, tier in enumerate(["basic", "gold", "silver"] * 20)
    ]
    model, rest = (
        LSPI("LinearPolicy").fit(log_of(rows, terminations="done")),
        [row for row in rows if row[2] != "basic"],
    )
    with pytest.raises(ValueError, match="categories"):
        evaluate_offline(model, log_of(rest, terminations="done"))
    held_out = log_of(rest, terminations="done", categories={"observation": ["basic", "gold", "silver"]})
    assert evaluate_offline(model, held_out).estimate["policy"] == 1


def test_masks_hold_after_a_truncation():
    states, kinds = (
        np.tile([0, 1, 0, 1, 0], 50),
        {"observation_space": spaces.Discrete(2), "action_space": spaces.Discrete(2)},
    )
    flags = np.zeros(250), np.arange(250) % 5 == 4
    data = Transitions(states, states, states, 1 - states, *flags, action_masks=np.eye(2)[states], **kinds)
    assert evaluate_offline(None, data, 1).estimate.tolist() == pytest.approx([2, 2])


def test_ratios_that_lose_the_long_episodes_are_not_trusted():
    """One start in twenty is stuck for as long as it takes action 0, which the log soon leaves."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(4000):
        state, t, is_done = int(episode % 20 == 0), 0, False
        while not is_done:
            action = int(rng.random() < 0.3)
            rows.append((episode, t, state, action, -1.0, is_done := not state or action))
            t += 1
    log = log_of(rows, terminations="done")
    row = evaluate_offline([1, 0], log.replaced(probabilities=np.where(log.actions, 0.3, 0.7)), 0.99).iloc[0]
    assert row.low < -0.95 - 0.05 * 100 < row.high
