"""One vector step of DQN, in SB3's order: store it, copy to the frozen values, update, and choose the next actions."""

import math
from typing import Any, NamedTuple

import numpy as np

from sb3_fa.features.layout import LARGEST, first_invalid
from sb3_fa.jit import jit_methods
from sb3_fa.rng import fill_uniform, uniform
from sb3_fa.rules.actors import act_greedily
from sb3_fa.rules.batch import Batch, BatchOptimizer, Draw, batch_update
from sb3_fa.rules.learner import DONE, PAUSED, Recorder
from sb3_fa.rules.priorities import draw_rows, reprioritize
from sb3_fa.rules.ring import Ring
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.values import Values
from sb3_fa.step import FINAL, NOW, RUNNING, STARTED, Step

#: The most vector steps that one plan holds.
MOST_PLANNED_STEPS = 2**15
#: Rows of `Agent.rates`.
EPSILON, STEP_SIZE, IMPORTANCE_EXPONENT = range(3)
#: Why an update was not made.
DIVERGED, BAD_SAMPLE = 1, 2

_COUNTS = (
    # What is to be done. The last of the `n_steps`, or the one that ends the `n_episodes`, is left to the caller.
    *("n_steps", "n_episodes", "n_random_steps", "first_trained_step", "train_freq", "gradient_steps", "copy_freq"),
    # How far it has got.
    *("steps", "steps_since_copy", "steps_since_training", "updates_due", "updates", "last_trained_step", "fault"),
)
PLAN = np.dtype([*((name, np.int64) for name in _COUNTS), ("tau", np.float64), ("loss", np.float64)], align=True)


@jit_methods
class Agent(NamedTuple):
    values: Values
    frozen: Any  # the same kind of values, with `copy_from`
    target: WholeTarget
    optimizer: BatchOptimizer
    batch: Batch
    ring: Ring
    #: NaN for uniform replay.
    priority_exponent: float
    plan: np.ndarray  # one record of PLAN
    rates: np.ndarray  # as they are after each number of `steps`
    rng: np.ndarray
    allowed: np.ndarray  # (2, n_envs, n_actions)
    limits: np.ndarray  # of valid observations
    recorder: Recorder
    before: np.ndarray  # (n_envs, n_dimensions): what was last acted on
    drawn: np.ndarray  # scratch, (2, batch size, n_dimensions)
    rows: np.ndarray  # scratch

    def has_sizes(self, n_actions: int, n_outputs: int, n_dimensions: int) -> bool:
        has_actions = self.allowed.shape[2] == self.batch.q.shape[1] == self.values.n_outputs == n_actions
        return has_actions and self.limits.shape[1] == self.drawn.shape[2] == self.before.shape[1] == n_dimensions

    def observe(self, step: Step) -> int:
        """Carry the plan on from `step`. A step that is the last or invalid is left as it is, and so PAUSED."""
        plan = self.plan[0]
        if step.endings[0] != STARTED:
            if not self.takes(step):
                return PAUSED
            self.finish(step)
        if plan.updates_due:
            plan.loss, plan.last_trained_step = 0.0, plan.steps
        while plan.updates_due:
            plan.fault = self.update()
            if plan.fault:
                return PAUSED
            plan.updates_due, plan.updates = plan.updates_due - 1, plan.updates + 1
        for env in range(len(step.actions) if plan.n_steps else 0):
            self.act(step, env)
        return DONE

    def takes(self, step: Step) -> bool:
        plan, is_valid = self.plan[0], True
        for env in range(len(step.endings)):
            has_ended = step.endings[env] != RUNNING
            plan.n_episodes -= has_ended
            is_valid &= abs(step.rewards[env]) <= LARGEST
            for moment in range(NOW, FINAL + has_ended):
                is_valid &= first_invalid(step.observations[moment, env], self.limits, True) < 0
        return is_valid and plan.n_episodes > 0 and plan.steps + 1 < plan.n_steps

    def finish(self, step: Step) -> None:
        plan = self.plan[0]
        self.ring.add(self.before, step, self.allowed)
        for env in range(len(step.rewards)):
            self.recorder.note(step.observations[NOW, env], False)
            self.recorder.note_reward(step.rewards[env])
        plan.steps += 1
        plan.steps_since_copy += 1
        plan.steps_since_training += 1
        if plan.steps_since_copy >= plan.copy_freq:
            plan.steps_since_copy = 0
            self.frozen.copy_from(self.values, plan.tau)
        if plan.steps_since_training >= plan.train_freq:
            plan.steps_since_training = 0
            plan.updates_due = plan.gradient_steps * (plan.steps >= plan.first_trained_step)

    def update(self) -> int:
        plan, batch, rows, drawn, tree = self.plan[0], self.batch, self.rows, self.drawn, self.ring.priorities
        fill_uniform(self.rng, batch.weights)
        is_prioritized = not math.isnan(self.priority_exponent)
        if is_prioritized:
            draw_rows(tree, batch.weights, self.rates[IMPORTANCE_EXPONENT, plan.steps], rows)
        else:
            for i in range(len(rows)):
                rows[i], batch.weights[i] = batch.weights[i] * self.ring.timeline.n_rows(), 1.0
        self.ring.sample(rows, batch, drawn)
        # A user may have written anything into the buffer, and features have no bounds checks.
        for i in range(len(rows)):
            worst = max(first_invalid(drawn[0, i], self.limits, True), first_invalid(drawn[1, i], self.limits, True))
            if worst >= 0 or not 0 <= batch.outputs[i] < batch.q.shape[1]:
                return BAD_SAMPLE
        draw = Draw(drawn[0], drawn[1], len(rows), self.rates[STEP_SIZE, plan.steps], self.rates[EPSILON, plan.steps])
        loss = batch_update(self.values, self.frozen, self.target, self.optimizer, batch, draw)
        if loss == math.inf:
            return DIVERGED
        if is_prioritized:
            reprioritize(tree, rows, batch.errors, self.priority_exponent)
        plan.loss += loss
        return DONE

    def act(self, step: Step, env: int) -> None:
        plan, observation, draw = self.plan[0], step.observations[NOW, env], uniform(self.rng)
        x, q = self.batch.next_codes[0], self.batch.next_q[0]
        epsilon = 1.0 if plan.steps < plan.n_random_steps else self.rates[EPSILON, plan.steps]
        if draw >= epsilon:
            self.values.encode(observation, x)
            self.values.outputs(x, q)
        step.actions[env] = act_greedily(q, self.allowed[NOW, env], epsilon, draw)
        for i in range(len(observation)):
            self.before[env, i] = observation[i]
