"""Building an algorithm's rule around its optimizer."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_fa.jit import check_compilable
from sb3_fa.policies import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.rules.corrections import CORRECTIONS, TDC, UNCORRECTED, Correction
from sb3_fa.rules.fading import DenseFading, SparseFading
from sb3_fa.rules.optimizers import Bounded, Descent, Listed, Sgd
from sb3_fa.rules.trace_kinds import TRACE_KINDS, Accumulating, LinearKind
from sb3_fa.rules.traces import Trace
from sb3_fa.rules.updates import CorrectedRule, LongNStepRule, NStepRule, Rule, TraceRule
from sb3_fa.rules.values import Optimizer
from sb3_fa.rules.window import MOST_WAITING_STEPS
from sb3_fa.training.setup import Setup, Store

# Up to here, summing each return afresh is as quick, and a constant step does well in control.
_MOST_SHORT_STEPS = 16
# A network's steps fade as a linear policy's do with about 12 weights, given their default learning rates.
_NETWORK_SHARING = 0.025


class Fading(NamedTuple):
    """The `memory` of `rules.fading`, or 0 for constant steps: with a trace or a few `n_steps`, and with many."""

    short: float = 0.0
    long: float = 0.0
    #: Whether dense weights share each visit between them, and so keep moving for longer.
    is_shared: bool = False


class Rules:
    """Makes the one rule that an algorithm asks for. `n_steps` and `trace_kind` then tell what its episodes hold."""

    def __init__(
        self, policy: ValuePolicy, setup: Setup, store: Store, optimizer: Optimizer | None, fading: Fading
    ) -> None:
        self._policy, self._setup, self._store, self._optimizer = policy, setup, store, optimizer
        self._fading = fading if optimizer is None and not policy.is_online_only else Fading()
        self.n_steps, self.trace_kind = 1, -1
        #: An empty trace, for a rule that needs one. A large one is slow to make, so an old one may be put here.
        self.trace: Trace | None = None

    def looking_ahead(self, gamma: float, n_steps: int = 1, trace_decay: float = 0.0, trace: str | None = None) -> Rule:
        """By n-step returns, or by a trace."""
        if not trace_decay:
            memory = self._fading.long if n_steps > _MOST_SHORT_STEPS else self._fading.short * (n_steps > 1)
            return self._faded(self._n_step(gamma, n_steps, 0.0, np.zeros(1)), gamma, memory, 0.0)
        n_envs, has_own = self._setup.n_envs, self._optimizer is not None
        if has_own and trace == "dutch":
            raise self._clash("trace='dutch', which holds the step size. Use trace='accumulating'")
        self.trace_kind = TRACE_KINDS[trace or next(k for k in self._policy.trace_kinds if k != "dutch" or not has_own)]
        self.trace = self.trace or self._policy.new_trace(n_envs)
        self.trace.clear()
        carried = np.zeros(n_envs), np.full((n_envs, self._setup.n_outputs), np.nan)
        kind = LinearKind(self.trace_kind, *carried) if isinstance(self._policy, FeaturePolicy) else Accumulating()
        rule = TraceRule(self._descent(), self.trace, kind, gamma, trace_decay)
        return self._faded(rule, gamma, self._fading.short * self._policy.is_sparse, trace_decay)

    def differential(self, n_steps: int, rate: float) -> Rule:
        """With no discount, and rewards relative to their average."""
        return self._n_step(1.0, n_steps, rate, average_reward(self._store))

    def corrected(self, gamma: float, correction: str, rate: float | None) -> Rule:
        if self._optimizer is not None:
            raise self._clash("`correction`")
        assert isinstance(self._policy, FeaturePolicy)
        return CorrectedRule(new_correction(self._policy, self._setup, correction, rate), gamma)

    def _n_step(self, gamma: float, n_steps: int, rate: float, average: np.ndarray) -> Rule:
        self.n_steps, n_envs = n_steps, self._setup.n_envs
        rule = NStepRule(self._descent(), n_steps, gamma, rate, average)
        # A longer look ahead than any window can hold always ends with its episode.
        is_long = _MOST_SHORT_STEPS < n_steps <= MOST_WAITING_STEPS // n_envs
        return LongNStepRule.around(rule, n_envs) if is_long else rule

    def _descent(self) -> Descent:
        theirs = getattr(self._policy, "optimizer", None)
        is_plain = type(theirs) is th.optim.SGD and not any(map(theirs.defaults.get, ("momentum", "weight_decay")))
        if self._optimizer is None and self._policy.is_streaming and is_plain:
            peaks = self._store.array("per_weight/_peaks", self._setup.n_weights, 0.0, np.float32)
            return Bounded(self._policy.new_trace(1), peaks)
        if self._optimizer is None:
            return Sgd()
        if not hasattr(self._optimizer, "step"):
            raise ValueError(f"`new_optimizer` gave {type(self._optimizer).__name__}, which has no method `step`.")
        check_compilable(self._optimizer, "jit_optimizer")
        if theirs is not None and not is_plain:
            raise self._clash("`optimizer_class` or `optimizer_kwargs`")
        return Listed(self._optimizer, self._policy.new_trace(1), np.zeros(self._setup.n_weights))

    def _clash(self, other: str) -> ValueError:
        return ValueError(f"The optimizer {type(self._optimizer).__name__} does not combine with {other}.")

    def _faded(self, rule: Rule, gamma: float, memory: float, trace_decay: float) -> Rule:
        if not memory or self._policy.is_streaming:
            return rule
        if self._policy.is_sparse:
            factors, tally = self._setup.per_weight("_step_factors", 1.0), self._setup.lasting("_tally", 2)
            return SparseFading(rule, factors, tally, memory, gamma, trace_decay / max(1 - trace_decay, 1e-9))
        n_sharing = float(self._setup.n_weights if self._fading.is_shared else 1)
        n_sharing = n_sharing if isinstance(self._policy, FeaturePolicy) else _NETWORK_SHARING
        return DenseFading(rule, self._store.array("per_weight/_step_factor", 1, 1.0), memory, n_sharing)


def average_reward(store: Store) -> np.ndarray:
    return store.array("lasting/_average_reward", 1, 0.0)


def new_correction(policy: FeaturePolicy, setup: Setup, name: str | None, rate: float | None) -> Correction:
    kind = CORRECTIONS.get(name or "", UNCORRECTED)
    helper = policy.new_values()._replace(weights=setup.per_weight("_helper_weights") if kind >= TDC else np.zeros(0))
    factor, mean_scale = setup.lasting("_helper_factor", fill=1.0), float(policy.step_scales.mean())
    return Correction(kind, helper, factor, -1.0 if rate is None else rate, mean_scale)
