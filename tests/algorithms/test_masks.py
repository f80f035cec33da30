import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_fa import MonteCarloControl, QLearning, ReportFinalMask, Sarsa
from tests.helpers import Recorder, Script, constant_epsilon


def masked(masks, truncated):
    """One step from state 0 to state 1, each with its own mask."""

    class Masked(Script):
        def reset(self, **kwargs):
            self.state = 0
            return super().reset(**kwargs)

        def step(self, action):
            self.state = 1
            return super().step(action)

        def action_masks(self):
            return masks[self.state]

    return Masked(spaces.Discrete(2), 0, [(1, 0.0, False, truncated)], n_actions=2)


def model_on(env, algorithm=Sarsa, epsilon=0.5, **options):
    model = algorithm("LinearPolicy", env, 1, gamma=1, seed=0, **constant_epsilon(epsilon), **options)
    model.policy.weights[:] = [[9, 1], [9, 2]]
    return model


@pytest.mark.parametrize("epsilon", [0, 1])
@pytest.mark.parametrize(
    ("algorithm", "options"), [(Sarsa, {}), (Sarsa, {"expected": True}), (QLearning, {}), (MonteCarloControl, {})]
)
def test_a_masked_action_is_not_chosen_explored_or_bootstrapped_from(algorithm, options, epsilon):
    env = Recorder(masked([[False, True]] * 2, truncated=True))
    model = model_on(DummyVecEnv([lambda: env]), algorithm, epsilon, **options).learn(30)
    assert {step.action for step in env.log} == {1}
    assert model.q_values(0).tolist() == [9, 2]


@pytest.mark.parametrize("truncated", [False, True])
def test_the_bootstrap_uses_the_next_states_own_mask(truncated):
    model = model_on(masked([[True, False], [False, True]], truncated), QLearning).learn(1)
    assert model.q_values(0).tolist() == [2, 1]


def test_predict_takes_masks():
    model = model_on(masked([[True, True]] * 2, True))
    model.exploration_rate = 1
    assert model.predict(0, deterministic=True, action_masks=[False, True])[0] == 1
    assert model.predict(np.zeros(40), action_masks=np.tile([[0, 1], [1, 0]], (20, 1)))[0].tolist() == [1, 0] * 20


@pytest.mark.parametrize(("mask", "message"), [([False, False], "allows no action"), ([True] * 3, "shape")])
def test_a_bad_mask_is_an_error(mask, message):
    with pytest.raises(ValueError, match=f"timestep 1.*{message}"):
        model_on(masked([[True, True], mask], False)).learn(1)


def test_the_last_mask_of_a_truncated_episode_is_read_in_any_vec_env():
    def make():
        return masked([[True, False], [False, True]], truncated=True)

    for env in (DummyVecEnv([make]), SubprocVecEnv([lambda: ReportFinalMask(make())], "fork")):
        assert model_on(env, QLearning).learn(1).q_values(0).tolist() == [2, 1]
        env.close()
