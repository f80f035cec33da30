"""DQN's updates, and the copies to its target network."""

import math
from abc import abstractmethod

import torch as th
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule, polyak_update, update_learning_rate
from stable_baselines3.dqn.dqn import DQN as StockDQN

from sb3_fa.backends import updating
from sb3_fa.errors import DivergenceError, check_number
from sb3_fa.policies.base import count_weights
from sb3_fa.policies.deep import CentredCnn
from sb3_fa.replay import ArrayReplayBuffer
from sb3_fa.rules.actors import GreedyActor
from sb3_fa.rules.agent import BAD_SAMPLE, DIVERGED
from sb3_fa.rules.batch import LOSSES
from sb3_fa.rules.priorities import reprioritize
from sb3_fa.rules.targets import Target, checked_target, has_own
from sb3_fa.training.deep.filling import Filling
from sb3_fa.training.deep.memory import Memory
from sb3_fa.training.deep.pair import CompiledAgent, Pair, Sources
from sb3_fa.training.schedules import checked_step_size
from sb3_fa.training.setup import Setup

_IMAGES_TO_MEASURE = 1500
# Ctrl-C is heard after this many.
_SAMPLES_PER_CALL = 2**11


class Updating(Memory, Filling):
    """DQN's `train`, for any target."""

    double: bool
    loss: str
    priority_exponent: float
    importance_exponent: float | Schedule
    _is_ready_to_update = False

    @abstractmethod
    def new_target(self, setup: Setup) -> Target:
        """What completes each return. Override it for [a rule of your own](own-rules.md)."""

    @property
    def _pair(self) -> Pair:
        return self._prepared_pair(len(self._cached_pair.batch.errors) if self._cached_pair else self.batch_size)

    def _prepared_pair(self, batch_size: int) -> Pair:
        buffer, objects = self.replay_buffer, [self.policy, *self._networks(), self._vec_normalize_env]
        if has_ring := self._draws_itself and type(buffer).batch is ArrayReplayBuffer.batch:
            if self.prioritized:
                buffer.prioritize()
            objects += buffer.parts_in_use()
        draws = has_ring, self._n_steps_drawn, self.gamma, self.prioritized, self.priority_exponent
        sources = Sources(objects, (batch_size, self.double, self.loss, self.max_grad_norm, *draws))
        if (pair := self._cached_pair) is None or not pair.is_for(sources):
            sizes = self.n_envs, self._actions.n, count_weights(self.q_net)
            target = checked_target(self.new_target(Setup(self._store, *sizes, GreedyActor())))
            if has_own(target, "emphasis"):
                raise ValueError("A target's `emphasis` does not combine with replay, which shuffles steps.")
            pair = Pair(sources, self._layout, target, batch_size, LOSSES[self.loss], float(self.max_grad_norm))
            if pair.values.n_outputs != self._actions.n:
                raise ValueError(f"The network has {pair.values.n_outputs} outputs, for {self._actions.n} actions.")
            pair.agent = self._new_agent(pair) if has_ring else None
            self._cached_pair = pair
        return pair

    def _new_agent(self, pair: Pair) -> CompiledAgent | None:
        buffer, needs_python = self.replay_buffer, self._vec_normalize_env or getattr(self.policy, "make_inputs", None)
        if (
            needs_python
            or not pair.is_compiled
            or (buffer.n_envs, buffer.action_space) != (self.n_envs, self._actions.counted)
        ):
            return None
        if (ring := buffer.ring(self._layout, self._n_steps_drawn, self.gamma, self.needs_next_actions)) is None:
            return None
        exponent = float(self.priority_exponent) if self.prioritized else math.nan
        return CompiledAgent(pair.new_agent(ring, exponent, self._rng, self._allowed), buffer, self._layout)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._prepare_to_train(gradient_steps * batch_size)
        if self._is_warming_up:
            return
        if self._draws_itself and self.replay_buffer.size() == 0:
            raise ValueError("The replay buffer is empty.")
        if not self._is_ready_to_update:
            self._get_ready_to_update()
        pair, progress, total = self._prepared_pair(batch_size), self._current_progress_remaining, 0.0
        if self._features is not None or type(self)._update_learning_rate is StockDQN._update_learning_rate:
            self._show_step_size(step_size := checked_step_size(self.lr_schedule, progress))
        else:
            self._update_learning_rate(self.policy.optimizer)
            step_size = self.policy.optimizer.param_groups[0]["lr"] if pair.is_compiled else math.nan
        rates = float(self.exploration_rate), float(step_size), self._importance_at(progress)
        per_call = 1 if pair.agent is None else max(_SAMPLES_PER_CALL // batch_size, 1)
        with updating(pair.values):
            for n_done in range(0, gradient_steps, per_call):
                self._interrupts.hold()
                total += self._update(pair, min(per_call, gradient_steps - n_done), *rates)
                self._interrupts.release()
        self._show_updates(total / max(gradient_steps, 1))

    def _importance_at(self, progress: float) -> float:
        if not self.prioritized:
            return 0.0
        return check_number("importance_exponent", FloatSchedule(self.importance_exponent)(max(progress, 0)), 0)

    def _show_step_size(self, step_size: float) -> None:
        self.logger.record("train/learning_rate", step_size)
        if self._features is None:
            update_learning_rate(self.policy.optimizer, step_size)

    def _show_updates(self, mean_loss: float) -> None:
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", mean_loss)

    def _get_ready_to_update(self) -> None:
        if isinstance(self.replay_buffer, ArrayReplayBuffer):
            self.replay_buffer.check_room(self._total_timesteps - self.num_timesteps)
        extractor = getattr(self.q_net, "features_extractor", None)
        if isinstance(extractor, CentredCnn) and not extractor.is_measured:
            seen = th.as_tensor(self._draw(_IMAGES_TO_MEASURE, 0.0)[0].observations, device=self.device)
            images = preprocess_obs(seen, self.observation_space, self.q_net.normalize_images)
            for network in (self.q_net, self.q_net_target):
                network.features_extractor.measure(images)  # type: ignore[operator]
        self._is_ready_to_update = True

    def _update(self, pair: Pair, n_updates: int, epsilon: float, step_size: float, importance: float) -> float:
        """Returns the sum of the losses. Only an agent makes more than one update."""
        if (agent := pair.agent) is not None:
            agent.update(n_updates, epsilon, step_size, importance)
            self._n_updates += int(agent.plan["updates"])
            self._raise_for(agent.plan["fault"])
            return float(agent.plan["loss"])
        samples, rows, weights = self._draw(len(pair.batch.errors), importance)
        loss = pair.update(samples, weights, step_size, epsilon)
        self._raise_for(DIVERGED * (loss == math.inf))
        if rows is not None and weights is not None:
            reprioritize(self.replay_buffer.priorities.tree, rows, pair.batch.errors, float(self.priority_exponent))
        self._n_updates += 1
        return loss

    def _raise_for(self, fault: int) -> None:
        if fault == BAD_SAMPLE:
            raise ValueError("The replay buffer holds an invalid observation, or an action outside the space.")
        if fault == DIVERGED:
            raise DivergenceError(
                f"The values diverged at timestep {self.num_timesteps}. Lower `learning_rate` or `gamma`, "
                "raise `target_update_interval`, or scale the rewards and observations."
            )

    @property
    def _copy_freq(self) -> int:
        return max(int(self.target_update_interval // self.n_envs), 1)

    def _on_step(self) -> None:
        """As in SB3. Compiled values copy themselves, so that they round as they do in their loop."""
        self._n_calls += 1
        if self._n_calls % self._copy_freq == 0:
            if (pair := self._pair).is_compiled:
                pair.frozen.copy_from(pair.values, float(self.tau))
            else:
                polyak_update(self.q_net.parameters(), self.q_net_target.parameters(), self.tau)
                polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self.exploration_rate = self._exploration_at(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
