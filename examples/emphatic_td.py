"""Emphatic TD(λ) (Sutton, Mahmood and White, 2016): a target with state of its own."""

from typing import NamedTuple

import numpy as np

from sb3_fa import TDPrediction
from sb3_fa.rules import jit_target


@jit_target
class Emphatic(NamedTuple):
    carried: np.ndarray  # γρF of each env's last step
    gamma: float
    trace_decay: float
    acts_first: bool = True

    def bootstrap(self, situation, action):
        return situation.q[action]

    def emphasis(self, situation, ratio):
        follow_on = 1.0 if situation.is_first else 1.0 + self.carried[situation.env]  # F = 1 + γρF
        self.carried[situation.env] = self.gamma * ratio * follow_on
        return self.trace_decay + (1.0 - self.trace_decay) * follow_on  # M = λ + (1 − λ) F


class EmphaticTD(TDPrediction):
    def new_target(self, setup):
        return Emphatic(setup.lasting("carried", setup.n_envs), self.gamma, self.trace_decay)
