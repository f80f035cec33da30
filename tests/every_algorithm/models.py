"""The ten classes in their families, each built so that it starts to learn within a few steps."""

import pytest

from sb3_fa import (
    DQN,
    LSPI,
    LSTD,
    LSTDQ,
    DeepSarsa,
    MonteCarloControl,
    MonteCarloPrediction,
    QLearning,
    Sarsa,
    TDPrediction,
)

CONTROL, PREDICTION = [Sarsa, MonteCarloControl, QLearning], [TDPrediction, MonteCarloPrediction]
LEAST_SQUARES, DEEP = [LSTD, LSTDQ, LSPI], [DQN, DeepSarsa]
ALL = [*CONTROL, *PREDICTION, *LEAST_SQUARES, *DEEP]
STATE_VALUES = [*PREDICTION, LSTD]
QUICK_REPLAY = {"learning_starts": 0, "batch_size": 4, "buffer_size": 999, "train_freq": 1, "target_update_interval": 9}


def each(algorithms, but=()):
    return pytest.mark.parametrize("algorithm", [algorithm for algorithm in algorithms if algorithm not in but])


def new(algorithm, policy, env, **options):
    return algorithm(policy, env, **{"seed": 0, **(QUICK_REPLAY if algorithm in DEEP else {}), **options})


def exact(algorithm, step_size):
    """The settings with which an update is `step_size` times the whole error, or a solution has no bias."""
    if algorithm in DEEP:
        return {"learning_rate": step_size / 2, "loss": "mse", "max_grad_norm": 1e30}
    return {"ridge": 0} if algorithm in LEAST_SQUARES else {"learning_rate": step_size}


def set_weights(model, weights):
    model.policy.weights = weights
    if type(model) in DEEP:
        model.q_net_target.weights = weights
    return model
