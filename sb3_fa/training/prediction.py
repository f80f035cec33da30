"""What Monte Carlo and TD prediction share: replay over fixed data."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
import torch as th
from numpy.typing import ArrayLike

from sb3_fa.backends import inputs_for, updating, values_of
from sb3_fa.data.steps import Steps, read_field
from sb3_fa.data.transitions import Field, check_column, check_rows
from sb3_fa.errors import check_count, divergence
from sb3_fa.jit import precompiled, runnable
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.network import MlpPolicy
from sb3_fa.policies.scaling import note_steps, units_of
from sb3_fa.rng import derived_generator
from sb3_fa.rules.actors import GreedyActor
from sb3_fa.rules.batch import Batch, BatchOptimizer, Loss
from sb3_fa.rules.optimizers import Sgd
from sb3_fa.rules.replay import Log, Targets, replay
from sb3_fa.rules.targets import has_own
from sb3_fa.rules.updates import DIVERGENCE_RATIO, WHOLE_EPISODE, Rule
from sb3_fa.training.building import Rules, new_correction
from sb3_fa.training.offline import PredictionAlgorithm
from sb3_fa.training.options import check_takes_batches
from sb3_fa.training.schedules import checked_step_size
from sb3_fa.training.units import clear_head, root_mean_square, working_units

# By default, small data sets get more epochs, until this many samples are replayed.
_LEAST_EPOCHS, _LEAST_LINEAR_SAMPLES, _LEAST_NETWORK_SAMPLES = 10, 2_000_000, 200_000
# If the values are then still on their way, all that is repeated.
_MOST_ROUNDS, _MOST_CHECKED = 20, 20_000
# The learning rate is read at least this often in a fit, and Ctrl-C is heard after this many samples.
_LEAST_RATE_READINGS, _MOST_SAMPLES_PER_CALL = 100, 2**16


class GradientPrediction(PredictionAlgorithm):
    """Learns state values by gradient steps. The arguments are `DataAlgorithm`'s."""

    n_steps, trace_decay = 1, 0.0
    trace: str | None = None
    correction: str | None = None
    correction_learning_rate: float | None = None

    def _new_rule(self, rules: Rules) -> Rule:
        if self.correction:
            return rules.corrected(self.gamma, self.correction, self.correction_learning_rate)
        return rules.looking_ahead(self.gamma, self.n_steps, self.trace_decay, self.trace)

    def _build_policy(self) -> None:
        super()._build_policy()
        if isinstance(self.policy, MlpPolicy):
            clear_head(self.policy)

    def fit(self, data: object, batch_size: int | None = 32, n_epochs: int | None = None) -> Self:
        """Replay the data in shuffled mini-batches, from the current weights, and return the model.

        The values are those of the policy that made the data, unless `behavior_policy` says which that was.

        :param data: `Transitions` or their file, an SB3 replay buffer, a Minari data set or a data frame.
        :param batch_size: the samples whose updates are averaged. None is the whole set.
        :param n_epochs: passes over the data. By default 10, or more for a small set or until the values settle.
        """
        if self.trace == "replacing" and self.trace_decay:
            raise ValueError("`trace` has no effect on `fit`, which replays λ-returns and has no replacing form.")
        transitions = self._transitions(data)
        sizes = self._replay_sizes(len(transitions), batch_size, n_epochs)
        steps = Steps.joined(self._blocks(transitions))
        self._learn_ranges(steps.states())
        decay, rng = self.trace_decay, derived_generator(self._rng)
        with self._in_working_units(steps, sizes[0]) as steps:
            fixed = None if decay else steps.targets(self.gamma, self.n_steps)

            def targets() -> Targets:
                # A return that goes on at each step with the chance λ is, on average, the λ-return.
                return fixed or steps.targets(self.gamma, WHOLE_EPISODE, cuts=rng.random(steps.size) >= decay)

            for _ in range(_MOST_ROUNDS if n_epochs is None and self.learning_rate == self._default_rate else 1):
                self._replay(self.correction, steps, targets, *sizes, rng)
                if not self._is_short(steps):
                    break
        return self

    def _is_short(self, steps: Steps) -> bool:
        """Whether the TD errors lean one way, by enough to add up to 1% of the values over an episode."""
        if self.n_steps == WHOLE_EPISODE or self.correction or not isinstance(self.policy, FeaturePolicy):
            return False
        rows = (
            np.random.default_rng(0).integers(steps.size, size=_MOST_CHECKED)
            if steps.size > _MOST_CHECKED
            else slice(None)
        )
        values, ahead = (self.policy.evaluate(observations[rows])[:, 0] for observations in steps[:2])
        errors = steps.ratios[rows] * (steps.rewards[rows] + self.gamma * ~steps.terminated[rows] * ahead - values)
        lasting = 1 / max(1 - self.gamma * (1 - steps.terminated.mean()), 1 / steps.size)
        lean = abs(errors.mean())
        return lean > 3 * errors.std() / math.sqrt(len(errors)) and lean * lasting > 0.01 * root_mean_square(values)

    def fit_values(
        self, observations: Field, targets: ArrayLike, batch_size: int | None = 32, n_epochs: int | None = None
    ) -> Self:
        """Regress on a given value for each observation, as `fit` does on its own targets, and return the model."""
        self._check_arguments()
        rows = read_field("observations", check_rows("observations", observations), slice(0, None), self.policy.layout)
        values, n = check_column("targets", targets, len(rows)).astype(np.float64), len(rows)
        sizes = self._replay_sizes(n, batch_size, n_epochs)
        self._learn_ranges([rows])
        ends = np.ones(n, dtype=bool)
        steps = Steps(rows, rows[:1], np.zeros((n, 0)), values, ends, ends, np.ones(n))
        with self._in_working_units(steps, sizes[0]) as steps:
            fixed, rng = steps.targets(0.0), derived_generator(self._rng)
            self._replay(None, steps, lambda: fixed, *sizes, rng)
        return self

    @contextlib.contextmanager
    def _in_working_units(self, steps: Steps, batch_size: int) -> Iterator[Steps]:
        """The steps as a network must see them, if its default learning rate is to suit them."""
        if is_scaled := units_of(self.policy).is_on:
            note_steps(self.policy, steps.observations, steps.rewards)
        is_given = self.learning_rate != self._default_rate
        if is_scaled or is_given or self.policy.is_streaming or not isinstance(self.policy, MlpPolicy):
            with _with_adam(self.policy) if self.policy.is_streaming else contextlib.nullcontext():
                yield steps
            return
        # A stretch that was cut off is taken to go on as it went.
        returns, discounts, *_ = steps.targets(self.gamma, WHOLE_EPISODE)
        size = root_mean_square(returns / np.where(discounts < 1, 1 - discounts, 1.0))
        with working_units(self.policy, steps.observations, size, batch_size) as (centre, spread, unit):
            yield steps._replace(
                observations=(steps.observations - centre) / spread,
                next_observations=(steps.next_observations - centre) / spread,
                rewards=steps.rewards / unit,
            )

    def _replay_sizes(self, n_samples: int, batch_size: int | None, n_epochs: int | None) -> tuple[int, int]:
        check_takes_batches(self.policy, "Fitting to data")
        setup, target = self._new_setup(GreedyActor())
        if self.new_optimizer(setup) is not None:
            raise ValueError("`new_optimizer` does not combine with a fit, which averages batches. Use `learn`.")
        for method in (method for method in ("emphasis", "carry") if has_own(target, method)):
            raise ValueError(f"A target's `{method}` does not combine with a fit, which shuffles steps. Use `learn`.")
        if n_epochs is None:
            least = _LEAST_NETWORK_SAMPLES if isinstance(self.policy, MlpPolicy) else _LEAST_LINEAR_SAMPLES
            n_epochs = max(math.ceil(least / max(n_samples, 100)), _LEAST_EPOCHS)
        batch_size = n_samples if batch_size is None else check_count("batch_size", batch_size)
        return min(batch_size, n_samples), check_count("n_epochs", n_epochs)

    def _replay(
        self,
        correction: str | None,
        steps: Steps,
        make_targets: Callable[[], Targets],
        batch_size: int,
        n_epochs: int,
        rng: np.random.Generator,
    ) -> None:
        self._setup_lr_schedule()
        policy, n, targets = self.policy, steps.size, make_targets()
        values, (setup, target) = values_of(policy, policy, policy.layout, batch_size), self._new_setup(GreedyActor())
        largest_error = DIVERGENCE_RATIO * max(float(np.abs(targets.returns).max()), 1.0)
        batch = Batch.empty(batch_size, 1, policy.code, Loss(), min(largest_error, 1e150) ** 2 / (2 * batch_size))
        batch = batch._replace(online_q=batch.next_q)  # nothing is frozen here
        inputs, next_inputs = (inputs_for(values, policy, rows) for rows in steps[:2])
        log = Log(inputs, next_inputs, np.zeros((2, batch_size, inputs.shape[1]), inputs.dtype))
        optimizer: BatchOptimizer = Sgd()
        if isinstance(policy, FeaturePolicy):
            optimizer = new_correction(policy, setup, correction, self.correction_learning_rate)
        elif not isinstance(values, tuple):
            log = precompiled(log, "sample", targets, targets.lasts, batch)
            batch = precompiled(batch, "find_errors", target, 0, 0.0, 1.0)
        parts = values, target, optimizer, batch, log
        update = functools.partial(runnable(values, replay, *parts, targets, targets.lasts, 0.0), *parts)
        per_call = min(n * n_epochs // _LEAST_RATE_READINGS, _MOST_SAMPLES_PER_CALL)
        per_call = batch_size * max(per_call // batch_size, 1)
        with updating(values):
            for epoch in range(n_epochs):
                order = rng.permutation(n) if batch_size < n else np.arange(n)
                targets = make_targets() if epoch else targets
                for first in range(0, n, per_call):
                    left = 1 - (epoch + first / n) / n_epochs
                    step_size = checked_step_size(self.lr_schedule, left) * (left if self._rate_falls else 1)
                    if not update(targets, order[first : first + per_call], step_size):
                        raise divergence(f"epoch {epoch + 1}", step_size)


@contextlib.contextmanager
def _with_adam(policy: ValuePolicy) -> Iterator[None]:
    """It is to batches what a streaming network's own step is to single samples."""
    before, policy.optimizer = policy.optimizer, th.optim.Adam(policy.parameters())
    try:
        yield
    finally:
        policy.optimizer = before
