import sys

import pytest

import sb3_fa
from sb3_fa.algorithms import ALGORITHMS
from sb3_fa.training.online import OnlineAlgorithm
from sb3_fa.zoo.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and returns the models that learnt."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    models = []

    def spying(learn):
        def spy(model, *args, **kwargs):
            if type(model) in ALGORITHMS.values():
                models.append((model, model.env))
            return learn(model, *args, **kwargs)

        return spy

    for cls in (OnlineAlgorithm, sb3_fa.DQN):
        monkeypatch.setattr(cls, "learn", spying(cls.learn))

    def run(command):
        main(command.split())
        return models

    return run
