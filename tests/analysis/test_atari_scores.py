import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces

from sb3_fa import DQN, Sarsa, evaluate_atari, load_agent, make_atari_linear_env, make_atari_vec_env
from sb3_fa.envs.atari_ids import game_spec
from sb3_fa.zoo.cli import main

INVADERS = "SpaceInvadersNoFrameskip-v4"


class Always:
    """A policy that takes one action, and keeps what it was shown."""

    observation_space = spaces.Box(0, 255, (4, 84, 84), np.uint8)

    def __init__(self, action, n_actions=6):
        self.action, self.action_space, self.seen = action, spaces.Discrete(n_actions), []

    def predict(self, observations, deterministic, **_):
        assert deterministic
        self.seen.append(observations)
        return np.full(len(observations), self.action), None


def test_a_score_is_the_emulators_own_for_a_whole_game():
    result = evaluate_atari(Always(1), INVADERS, 1, epsilon=0, noop_max=0)
    ale = make_atari_linear_env(INVADERS).unwrapped.ale
    ale.reset_game()
    fire, up_or_right = ale.getMinimalActionSet()[1:3]
    score = sum(ale.act(action) for action in [fire] * 4 + [up_or_right] * 4)
    while not ale.game_over():
        score += ale.act(fire)
    assert (result.game, result.scores.tolist()) == ("SpaceInvaders", [score]) and score > 100
    assert result.human_normalized == (score - 179) / (3690 - 179)


def test_the_cap_ends_each_game_and_the_starts_differ():
    policy = Always(0)
    assert len(evaluate_atari(policy, INVADERS, 4, max_frames=400).scores) == 4
    assert 90 <= len(policy.seen) <= 100
    assert len({stack.tobytes() for stack in policy.seen[-5]}) > 1


def test_epsilon_and_the_seed_decide_the_random_actions():
    def scores(model, **kwargs):
        return evaluate_atari(model, INVADERS, 2, max_frames=1000, **kwargs).scores.tolist()

    assert max(scores(Always(2), epsilon=0)) == 0 < min(scores(Always(2), epsilon=0.5))
    assert scores(None, seed=1) == scores(None, seed=1) != scores(None, seed=2)


def test_a_saved_model_is_shown_what_it_was_trained_on(tmp_path, monkeypatch):
    env = make_atari_vec_env(INVADERS, crop=True, frame_skip=3, n_stack=2, full_action_space=True, noop_max=0)
    sb3.DQN("CnnPolicy", env, buffer_size=1).save(tmp_path / "stock")
    agent, spy = load_agent(tmp_path / "stock"), Always(0)
    monkeypatch.setattr(agent.policy, "predict", spy.predict)
    evaluate_atari(agent, INVADERS, 1, max_frames=90, noop_max=0)
    assert np.array_equal(spy.seen[0], env.reset()) and 26 <= len(spy.seen) <= 30


def test_a_model_of_another_game_or_task_is_refused():
    with pytest.raises(ValueError, match="trained on this game"):
        evaluate_atari(Always(0, n_actions=4), INVADERS, 1)
    with pytest.raises(ValueError, match="84×84"):
        evaluate_atari(DQN("MlpPolicy", "CartPole-v1"), INVADERS)
    with pytest.raises(ValueError, match="`load_agent`"):
        evaluate_atari("model.zip", INVADERS)
    with pytest.raises(ValueError, match="not an Atari game"):
        evaluate_atari(None, "CartPole-v1")


def test_the_command_prints_what_the_function_gives(tmp_path, capsys):
    model = Sarsa("AtariLinearPolicy", INVADERS, policy_kwargs={"features": "ram"})
    model.policy.weights[-1, 1] = 1
    model.save(tmp_path / "linear")
    main(f"score --env {INVADERS} --model {tmp_path / 'linear.zip'} -n 2 --max-frames 1000".split())
    result, printed = evaluate_atari(model, INVADERS, 2, max_frames=1000), capsys.readouterr().out
    assert (
        result.mean > 0 and f"Mean of 2: {result.mean:.1f}" in printed and f"{result.human_normalized:.1%}" in printed
    )
    main(["score", "--env", "ALE/Freeway-v5", "-n", "1", "--max-frames", "100"])
    assert "Human" not in capsys.readouterr().out


def test_a_linear_agent_from_a_users_own_colour_env_needs_its_frame_skip():
    game_spec(INVADERS)
    model = Sarsa("AtariLinearPolicy", gym.make(INVADERS, frameskip=4), policy_kwargs={"features": "basic"})
    model.policy.weights[-1, 1] = 1
    with pytest.raises(ValueError, match="`frame_skip`"):
        evaluate_atari(model, INVADERS)
    assert evaluate_atari(model, INVADERS, 1, epsilon=0, max_frames=1000, frame_skip=4).mean > 0
