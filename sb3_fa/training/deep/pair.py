"""DQN's online values and their frozen copy, and one update of them."""

import numpy as np
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.backends import NetworkValues, values_of
from sb3_fa.jit import precompiled, runnable
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.replay.buffer import Samples
from sb3_fa.rules.batch import Batch, BatchOptimizer, Draw, Loss, batch_update
from sb3_fa.rules.optimizers import Sgd, SummedSgd
from sb3_fa.rules.targets import WholeTarget

# Far enough below the range of float32 that the gradient's square is finite too.
_LARGEST_LOSS = 1e15


class Pair:
    """Observations come in batches, as a VecEnv or a replay buffer gives them."""

    def __init__(self, policy: BasePolicy, online: BasePolicy, frozen: BasePolicy) -> None:
        self.policy, self._ours = policy, online if isinstance(online, ValuePolicy) else None
        self.values, self._frozen = values_of(online, policy, switches_modes=True), values_of(frozen, None)
        self._networks = [values for values in (self.values, self._frozen) if isinstance(values, NetworkValues)]
        #: What `prepare` was last called for, in the caller's terms.
        self.prepared_for: object = None

    def is_current(self, policy: BasePolicy, with_frozen: bool = False) -> bool:
        for network in self._networks[: 1 + with_frozen]:
            if not network.is_current():
                return False
        return policy is self.policy

    def _inputs(self, observations: VecEnvObs) -> VecEnvObs:
        return observations if self._ours is None else self._ours.inputs_of(self._ours.layout.rows_of(observations))

    def evaluate(self, observations: VecEnvObs) -> np.ndarray:
        if self._ours is None or self._networks:
            return self._networks[0].evaluate(self._inputs(observations))
        return self._ours.evaluate(self._ours.layout.rows_of(observations))

    def prepare(self, target: WholeTarget, batch_size: int, loss: Loss, max_norm: float) -> None:
        ours, code = self._ours, np.zeros(0)
        optimizer: BatchOptimizer = Sgd(max_norm)
        if isinstance(ours, FeaturePolicy):
            optimizer, code = SummedSgd(max_norm, ours.new_trace(1), *ours.new_values().unscaled()), ours.code
        self.batch = Batch.empty(batch_size, self.values.n_outputs, code, loss, _LARGEST_LOSS)
        batch = precompiled(self.batch, "find_errors", target, 0, 0.0) if self._networks else self.batch
        self._parts = self.values, self._frozen, target, optimizer, batch
        self._update = runnable(
            self.values, batch_update, *self._parts, Draw(np.zeros((0, 0)), np.zeros((0, 0)), 0, 0.0, 0.0)
        )

    def update(self, samples: Samples, weights: np.ndarray | None, step_size: float, epsilon: float) -> float:
        """Returns the loss, or ∞ on divergence. The errors are then in `batch`."""
        batch, n = self.batch, len(samples.rewards)
        if n > len(batch.errors) or not 0 <= samples.actions.min() <= samples.actions.max() < batch.q.shape[1]:
            raise ValueError("The replay buffer gave more samples than were asked for, or an action outside the space.")
        batch.outputs[:n], batch.returns[:n] = samples.actions[:, 0], samples.rewards
        batch.discounts[:n], batch.weights[:n] = (
            ~samples.terminated * samples.discounts,
            1.0 if weights is None else weights,
        )
        batch.next_outputs[:n] = (
            -1 if samples.next_actions is None else samples.next_actions.clip(-1, batch.q.shape[1] - 1)
        )
        batch.next_allowed[:n] = True if samples.next_masks is None else samples.next_masks
        draw = Draw(self._inputs(samples.observations), self._inputs(samples.next_observations), n, step_size, epsilon)
        return self._update(*self._parts, draw)
