"""DQN's online values and their frozen copy, and their updates."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.backends import TorchValues, inputs_for, is_compiled, values_of, watch_for
from sb3_fa.features.layout import Layout
from sb3_fa.jit import precompiled, runnable, specialise
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.scaling import units_of
from sb3_fa.policies.watch import are_same
from sb3_fa.replay import ArrayReplayBuffer
from sb3_fa.replay.buffer import Samples
from sb3_fa.rules.agent import MOST_PLANNED_STEPS, PLAN, Agent
from sb3_fa.rules.batch import Batch, BatchOptimizer, Draw, Loss, batch_update
from sb3_fa.rules.optimizers import Sgd, SummedSgd
from sb3_fa.rules.ring import IS_FULL, POSITION, Ring
from sb3_fa.rules.targets import WholeTarget
from sb3_fa.rules.values import Values
from sb3_fa.step import NOW, STARTED, Step
from sb3_fa.training import loop

# Far enough below the range of float32 that the gradient's square is finite too.
_LARGEST_LOSS = 1e15


class Sources(NamedTuple):
    """What a pair is built from."""

    #: The policy, the online network and the frozen one, and then whatever else must stay the same object.
    objects: list[Any]
    settings: tuple


class Pair:
    """Observations come in batches, as a VecEnv or a replay buffer gives them."""

    #: Draws, updates and acts in compiled code, if the values and the buffer allow it.
    agent: CompiledAgent | None = None
    values: Values
    frozen: Any

    def __init__(
        self, sources: Sources, layout: Layout, target: WholeTarget, batch_size: int, loss: Loss, max_norm: float
    ) -> None:
        policy, online, frozen = sources.objects[:3]
        if [p.shape for p in online.parameters()] != [p.shape for p in frozen.parameters()]:
            raise ValueError("`q_net` and `q_net_target` differ in their layers. Replace both alike.")
        self.sources, self.layout, self._online = sources, layout, online
        self.is_compiled = is_compiled(online, policy) and is_compiled(frozen, None)
        self.values, self.frozen = (
            values_of(network, owner, layout, batch_size) if self.is_compiled else TorchValues(network, owner, learns)
            for network, owner, learns in ((online, policy, True), (frozen, None, False))
        )
        watches = watch_for(self.values, online, policy), watch_for(self.frozen, frozen, None)
        self._watches = [watch for watch in watches if watch is not None]
        self._first = next(online.parameters())
        self._first_place = self._first.data_ptr()
        optimizer: BatchOptimizer = Sgd(max_norm)
        code = np.zeros(layout.size * self.is_compiled, np.float32)
        if isinstance(online, FeaturePolicy):
            optimizer, code = SummedSgd(max_norm, online.new_trace(1), *online.new_values().unscaled()), online.code
        self.batch = Batch.empty(batch_size, self.values.n_outputs, code, loss, _LARGEST_LOSS)
        self._parts: Any = self.values, self.frozen, target, optimizer, self.batch

    def is_for(self, sources: Sources) -> bool:
        is_same = sources.settings == self.sources.settings and are_same(sources.objects, self.sources.objects)
        return is_same and all(watch.is_current() for watch in self._watches)

    @property
    def looks_current(self) -> bool:
        """A glance that is quick enough for each step. `load_from_vector` gives the tensors new memory."""
        return self._first.data_ptr() == self._first_place

    def new_agent(self, ring: Ring, priority_exponent: float, rng: np.ndarray, allowed: np.ndarray) -> Agent:
        (size,), n_dimensions, online = self.batch.errors.shape, self.layout.size, self._online
        recorder = online.recorder if isinstance(online, ValuePolicy) else units_of(online)
        shared = np.zeros(1, PLAN), np.zeros((3, MOST_PLANNED_STEPS)), rng, allowed, self.layout.limits, recorder
        scratch = np.zeros((allowed.shape[1], n_dimensions)), np.zeros((2, size, n_dimensions)), np.zeros(size, int)
        return Agent._make([*self._parts, ring, priority_exponent, *shared, *scratch])

    def _inputs(self, observations: VecEnvObs) -> VecEnvObs:
        if not (self.is_compiled or isinstance(self._online, ValuePolicy)):
            return observations
        return inputs_for(self.values, self._online, self.layout.rows_of(observations))

    @functools.cached_property
    def _update(self) -> Callable[[Draw], float]:
        *parts, batch = self._parts
        parts.append(batch if self.is_compiled else precompiled(batch, "find_errors", parts[2], 0, 0.0, 1.0))
        draw = Draw(np.zeros((0, 0)), np.zeros((0, 0)), 0, 0.0, 0.0)
        return functools.partial(runnable(self.values, batch_update, *parts, draw), *parts)

    def update(self, samples: Samples, weights: np.ndarray | None, step_size: float, epsilon: float) -> float:
        """Returns the loss, or ∞ on divergence. The errors are then in `batch`."""
        batch, n = self.batch, len(samples.rewards)
        if n > len(batch.errors) or not 0 <= samples.actions.min() <= samples.actions.max() < batch.q.shape[1]:
            raise ValueError("The replay buffer gave more samples than were asked for, or an action outside the space.")
        batch.outputs[:n], batch.returns[:n] = samples.actions[:, 0], samples.rewards
        batch.discounts[:n] = ~samples.terminated * samples.discounts
        batch.weights[:n] = 1.0 if weights is None else weights
        following = samples.next_actions
        batch.next_outputs[:n] = -1 if following is None else following.clip(-1, batch.q.shape[1] - 1)
        batch.next_allowed[:n] = True if samples.next_masks is None else samples.next_masks
        inputs, next_inputs = self._inputs(samples.observations), self._inputs(samples.next_observations)
        if self.is_compiled and not len(inputs) == len(next_inputs) == n:
            raise ValueError(f"The replay buffer gave {len(inputs)} observations for {n} rewards.")
        return self._update(Draw(inputs, next_inputs, n, step_size, epsilon))


class CompiledAgent:
    """An `Agent` for Python callers, whose ring moves with the buffer that it views."""

    def __init__(self, agent: Agent, buffer: ArrayReplayBuffer, layout: Layout) -> None:
        self.agent, self._buffer, self._layout = agent, buffer, layout
        self.step, self._place = Step.zeros(*agent.before.shape), agent.ring.timeline.place
        self.plan = agent.plan[0]

    @functools.cached_property
    def observe(self) -> Callable[[], int]:
        """A stepper puts its own here, which saves compiling this one too."""
        return functools.partial(specialise(loop.observe, self.agent, self.step), self.agent, self.step)

    def start_plan(self, **counts: float) -> None:
        """All others start from 0."""
        self.agent.plan[0] = 0
        for name, count in counts.items():
            self.plan[name] = count
        self._place[POSITION], self._place[IS_FULL] = (
            range(self._buffer.buffer_size)[self._buffer.pos],
            self._buffer.full,
        )
        self.step.endings.fill(STARTED)

    def end_plan(self) -> None:
        self._buffer.pos, self._buffer.full = int(self._place[POSITION]), bool(self._place[IS_FULL])

    def act(self, observations: VecEnvObs, epsilon: float) -> np.ndarray:
        self.start_plan(n_steps=1)
        self._layout.write(self.step.observations[NOW], observations)
        self.agent.rates[:, 0] = epsilon
        self.observe()
        return self.step.actions

    def update(self, n_updates: int, epsilon: float, step_size: float, importance_exponent: float) -> None:
        """The outcome is then in `plan`."""
        self.start_plan(updates_due=n_updates)
        self.agent.rates[:, 0] = epsilon, step_size, importance_exponent
        self.observe()
