import re

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN

from sb3_fa import QLearning, collect
from sb3_fa.analysis import true_values
from sb3_fa.zoo.cli import main

LAKE = "FrozenLake-v1"


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def evaluate(flags):
        main(["evaluate", *flags.split()])
        figures = re.search(r"Start value: (\S+) \(.* interval (\S+) to (\S+)\)", capsys.readouterr().out)
        return [float(figure) for figure in figures.groups()]

    return evaluate


def test_a_model_is_evaluated_on_an_env_and_from_other_data(evaluate):
    agent = QLearning("LinearPolicy", LAKE, gamma=0.95, seed=0).learn(50_000)
    agent.save("agent")
    truth = true_values(LAKE, agent, gamma=0.95).values[0]
    collect(None, LAKE, 100_000, seed=0).save("random")
    for flags in (f"--env {LAKE} -n 3e4", "--data random.npz"):
        _, low, high = evaluate(f"--model agent.zip {flags} --level 0.99")
        assert 0.5 * truth < low < truth < high < 1.5 * truth
    _, low, high = evaluate("--data random.npz --gamma 0.95")
    assert low < true_values(LAKE, gamma=0.95).values[0] < high < 0.2 * truth


def test_a_saved_replay_buffer_is_evaluated(evaluate):
    DQN("MlpPolicy", "CartPole-v1", learning_starts=10**6, seed=0).learn(5000).save_replay_buffer("buffer")
    lengths = np.diff(np.flatnonzero(collect(None, gym.make("CartPole-v1"), 30_000, seed=1).terminations))
    assert evaluate("--data buffer.pkl")[0] == pytest.approx(np.mean((1 - 0.99**lengths) / 0.01), rel=0.08)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("", "Give --model"), ("--data none.npz", "none.npz"), (f"--model none.zip --env {LAKE}", "none.zip")],
)
def test_bad_use_gets_one_line(evaluate, flags, message, capsys):
    with pytest.raises(SystemExit):
        evaluate(flags)
    assert message in capsys.readouterr().err
