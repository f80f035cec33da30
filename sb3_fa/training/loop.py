"""The entry points of compiled learning."""

from sb3_fa.envs.simulator import Simulator
from sb3_fa.rules.agent import Agent
from sb3_fa.rules.learner import Learner
from sb3_fa.step import Step


def observe(learner: Learner | Agent, step: Step) -> int:
    return learner.observe(step)


def simulate(
    simulator: Simulator,
    learner: Learner | Agent,
    step: Step,
    n_actions: int,
    n_outputs: int,
    n_dimensions: int,
    n_steps: int,
    n_episodes: int,
) -> tuple[int, int]:
    """Step and learn until either count is reached. Returns the steps taken and the learner's last status.

    With `n_steps=0` the learner observes `step` as it is, which saves compiling `observe` too.
    """
    # The three sizes are compile-time constants. Past these checks, the compiler unrolls the short loops over them.
    assert learner.has_sizes(n_actions, n_outputs, n_dimensions) and step.observations.shape[2] == n_dimensions
    n_taken = 0
    while True:
        if n_steps:
            simulator.advance(step, False)
            n_taken += 1
        status = learner.observe(step)
        if status or n_taken >= n_steps or simulator.n_finished[0] >= n_episodes:
            return n_taken, status
