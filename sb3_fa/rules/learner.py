"""One vector step of on-line learning: check it, learn from it, and choose the next actions."""

from typing import NamedTuple, Protocol

import numpy as np

from sb3_fa.features.layout import LARGEST, first_invalid
from sb3_fa.jit import jit_methods
from sb3_fa.rng import uniform
from sb3_fa.rules.actors import Actor, Situation
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.updates import DIVERGENCE_RATIO, Outcome, Rule
from sb3_fa.rules.values import Values
from sb3_fa.rules.window import Window
from sb3_fa.step import FINAL, NOW, RUNNING, STARTED, TERMINATED, TRUNCATED, Step

#: What `observe` returns. A fault is `FAULT + 4 * env`. After FULL the step is done, but the window must grow.
#: After PAUSED the caller must go on by itself.
DONE, FULL, PAUSED = 0, -1, -2
BAD_REWARD, BAD_OBSERVATION, BAD_FINAL_OBSERVATION, DIVERGED = range(1, 5)
#: Entries of `Learner.controls`.
STEP_SIZE, EPSILON, WARMING_UP, LARGEST_REWARD = range(4)


def new_controls() -> np.ndarray:
    return np.array([0.0, 0.0, False, 1.0])


class Recorder(Protocol):
    """Keeps what a policy scales itself by."""

    def note(self, observation: np.ndarray, is_warming_up: bool) -> None: ...

    def note_reward(self, reward: float) -> None: ...


@jit_methods
class Learner(NamedTuple):
    values: Values
    actor: Actor
    target: WholeTarget
    rule: Rule
    window: Window
    controls: np.ndarray
    rng: np.ndarray
    #: What `values` encodes: `Step.observations` itself, unless Python code computes the features.
    inputs: np.ndarray
    allowed: np.ndarray  # (2, n_envs, n_actions)
    limits: np.ndarray  # of valid observations
    recorder: Recorder
    q: np.ndarray  # scratch

    def has_sizes(self, n_actions: int, n_outputs: int, n_dimensions: int) -> bool:
        has_outputs = self.allowed.shape[2] == n_actions and len(self.q) == self.values.n_outputs == n_outputs
        return has_outputs and self.inputs.shape[2] == self.limits.shape[1] == n_dimensions

    def observe(self, step: Step) -> int:
        """Learn from `step` and write the next actions into it. A bad step changes no weight."""
        for env in range(len(step.endings)):
            fault = self.inspect(step, env)
            if fault:
                return fault + 4 * env
        status = DONE
        for env in range(len(step.endings)):
            if not self.advance(step, env):
                return DIVERGED + 4 * env
            if self.window.is_full(env):
                status = FULL
        return status

    def inspect(self, step: Step, env: int) -> int:
        ending, size = step.endings[env], abs(step.rewards[env])
        if not size <= LARGEST:
            return BAD_REWARD
        self.controls[LARGEST_REWARD] = max(self.controls[LARGEST_REWARD], size)
        if not self.admits(step.observations[NOW, env], True):
            return BAD_OBSERVATION
        if TERMINATED <= ending <= TRUNCATED and not self.admits(step.observations[FINAL, env], ending == TRUNCATED):
            return BAD_FINAL_OBSERVATION
        return DONE

    def admits(self, observation: np.ndarray, is_used: bool) -> bool:
        if first_invalid(observation, self.limits, is_used) >= 0:
            return False
        is_warming_up = self.controls[WARMING_UP] != 0
        if is_used or is_warming_up:
            self.recorder.note(observation, is_warming_up)
        return True

    def advance(self, step: Step, env: int) -> bool:
        window, target, ending = self.window, self.target, step.endings[env]
        if ending != STARTED:
            window.rewards[env, window.place(env, window.lengths[env])] = step.rewards[env]
            window.lengths[env] += 1
            self.recorder.note_reward(step.rewards[env])
            moment = NOW if ending == RUNNING else FINAL
            bootstrap, action, carry = 0.0, -1, 1.0
            if ending != TERMINATED:
                situation = self.look(step, moment, env, True, False)
                if target.acts_first:
                    action, carry = self.choose(step, situation)
                    carry *= target.carry(situation, action)
                bootstrap = target.bootstrap(situation, action)
            step_size, largest_error = self.controls[STEP_SIZE], DIVERGENCE_RATIO * self.controls[LARGEST_REWARD]
            outcome = Outcome(
                ending,
                step.observations[moment, env],
                self.q,
                self.allowed[moment, env],
                bootstrap,
                carry,
                step_size,
                largest_error,
            )
            if self.controls[WARMING_UP]:
                window.drop(env, window.lengths[env])
            elif not self.rule.update(self.values, window, env, outcome):
                return False
        if ending != RUNNING or not target.acts_first:
            self.choose(step, self.look(step, NOW, env, ending != RUNNING, ending != RUNNING))
        return True

    def look(self, step: Step, moment: int, env: int, is_new: bool, is_first: bool) -> Situation:
        """Make the observation the window's current state, and work out its values."""
        x = self.window.codes[env, self.window.place(env, self.window.lengths[env])]
        if is_new:
            self.values.encode(self.inputs[moment, env], x)
        self.values.outputs(x, self.q)
        observation, allowed = step.observations[moment, env], self.allowed[moment, env]
        return Situation(moment, env, observation, self.q, allowed, self.controls[EPSILON], is_first, self.q)

    def choose(self, step: Step, situation: Situation) -> tuple[int, float]:
        """Pick the env's next action. Returns the output that stands for it, and its importance ratio."""
        env, window = situation.env, self.window
        action, ratio = self.actor.act(situation, uniform(self.rng))
        place, output = window.place(env, window.lengths[env]), action if len(self.q) > 1 else 0
        step.actions[env], window.outputs[env, place], window.ratios[env, place] = action, output, ratio
        if situation.moment == NOW:
            window.emphases[env, place] = self.target.emphasis(situation, ratio)
        return output, ratio
