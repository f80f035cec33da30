"""`true_values`, where an env's table is not all there is to it."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import StickyAction, TransformAction, TransformObservation, TransformReward
from stable_baselines3.common.monitor import Monitor

from sb3_fa import TDPrediction, run_many
from sb3_fa.analysis import true_values
from sb3_fa.envs.textbook import BoyanChainEnv
from tests.helpers import Recorder


def best_actions(task, gamma):
    """By value iteration on a deterministic table."""
    _, next_states, rewards, ends = np.array([[task.P[s][a][0] for a in task.P[s]] for s in task.P]).transpose(2, 0, 1)
    q = np.zeros(rewards.shape)
    for _ in range(50):
        q = rewards + gamma * (1 - ends) * q.max(axis=1)[next_states.astype(int)]
    return q.argmax(axis=1)


def test_a_fickle_passenger_counts():
    env = gym.make("Taxi-v4", fickle_passenger=True).unwrapped
    actions, starts = best_actions(env, 0.9), np.flatnonzero(env.initial_state_distrib)

    def played(start, is_fickle, choice):
        env.np_random = SimpleNamespace(random=lambda: 0.5, choice=lambda options: options[choice])
        env.s, env.fickle_step, is_over, rewards = start, is_fickle, False, []
        while not is_over:
            _, reward, is_over, *_ = env.step(actions[env.s])
            rewards.append(reward)
        return np.polyval(rewards[::-1], 0.9)

    expected = [0.7 * played(s, False, 0) + 0.1 * sum(played(s, True, k) for k in range(3)) for s in starts]
    values = true_values(env, np.eye(6)[actions], gamma=0.9).values[starts]
    assert values == pytest.approx(expected)
    assert values.mean() == pytest.approx(-0.755, abs=0.01)


def test_what_an_observation_hides_counts_as_often_as_it_occurs():
    env, gamma = gym.make("Taxi-v4", fickle_passenger=True, is_rainy=True, fickle_probability=0.8).unwrapped, 0.9
    actions, states, returns, firsts = best_actions(gym.make("Taxi-v4").unwrapped, gamma), [], [], []
    for episode in range(2000):
        state, is_over, rewards = env.reset(seed=episode)[0], False, []
        firsts.append(len(states))
        while not is_over:
            states.append(state)
            state, reward, is_over, *_ = env.step(actions[state])
            rewards.append(reward)
        returns += [np.polyval(rewards[t:][::-1], gamma) for t in range(len(rewards))]
    _, values, weights = true_values(env, np.eye(6)[actions], gamma=gamma)
    errors = returns - values[states]
    assert errors[firsts].mean() == pytest.approx(0, abs=0.1)
    assert weights @ values == pytest.approx(np.mean(returns), abs=0.15)
    # With the passenger aboard, the observation does not show whether the change of mind is still to come.
    assert errors[np.array(states) // 4 % 5 == 4].mean() == pytest.approx(0, abs=0.1)
    assert np.abs(weights - np.bincount(states, minlength=500) / len(states)).max() < 0.004


def lake(**options):
    return gym.make("FrozenLake-v1", **options)


def test_wrappers_that_change_rewards_count_and_those_that_look_on_do_not():
    plain = true_values(lake(), gamma=0.9).values
    assert true_values(TransformReward(lake(), lambda r: 10 * r), gamma=0.9).values == pytest.approx(10 * plain)
    recorder = Recorder(Monitor(lake()))
    assert true_values(recorder, gamma=0.9).values == pytest.approx(plain)
    assert recorder.log == []


class RichLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, 10 * reward, *rest


class RandomStart(FrozenLakeEnv):
    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.s = int(self.np_random.integers(4))
        return self.s, {}


class ShortChain(BoyanChainEnv):
    def step(self, action):
        state, reward, _, *rest = super().step(action)
        return state, reward, state > 5, *rest


@pytest.mark.parametrize(
    "make",
    [
        lambda: RichLake(map_name="8x8"),
        RandomStart,
        lambda: StickyAction(lake(), 0.5),
        lambda: TransformAction(lake(), lambda action: 3 - action, None),
        lambda: TransformObservation(lake(), lambda state: 15 - state, None),
        lambda: gym.wrappers.FlattenObservation(lake()),
        lambda: gym.wrappers.NormalizeReward(lake()),
        lambda: TransformReward(BoyanChainEnv(), abs),
        ShortChain,
    ],
)
def test_an_env_that_does_not_follow_its_table_is_refused(make):
    with pytest.raises(ValueError, match=r"table.*Use `rollout_values`"):
        true_values(make(), gamma=0.9)


def test_a_study_reports_no_error_against_such_a_table():
    frames = [
        run_many(TDPrediction, "LinearPolicy", cls, n_episodes=2, seeds=1, n_jobs=1)
        for cls in (FrozenLakeEnv, RichLake)
    ]
    assert ["value_error" in frame and frame.value_error.notna().any() for frame in frames] == [True, False]
