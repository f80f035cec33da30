"""The check that a policy which was learnt from a log is no worse than the log."""

import types

import numpy as np

from examples.inventory import Inventory, base_stock, mean_profit
from sb3_fa import FQE, collect, make_compiled_vec_env
from sb3_fa.offline.judging import Judge
from sb3_fa.offline.log import Log
from sb3_fa.offline.safety import why_worse


def test_a_policy_that_lets_a_product_run_out_is_found_worse():
    """Stitched steps alone would favour it, since each jump brings stock that was not bought."""
    rng, env = np.random.default_rng(0), make_compiled_vec_env(Inventory)

    def careless(observation):
        return rng.integers(5, size=2) if rng.random() < 0.3 else base_stock([86, 14])(observation)[0]

    def never_restocks(rows, *_):
        return np.eye(25)[base_stock([86, 0])(rows) @ [5, 1]]

    data, policy = collect(careless, env, 5000, seed=0), FQE("MlpPolicy", env).policy
    log = Log(data, policy.layout, policy.actions)
    truth = mean_profit(base_stock([86, 0]), seed=0)
    assert truth < 0.85 * data.rewards.sum() / 50
    estimate = Judge(log, 1.0, 100).verdict(log.choices(never_restocks), rng, is_thorough=False).estimate
    assert abs(estimate.value - truth) <= estimate.margin(0.95)
    assert why_worse(types.SimpleNamespace(action_probabilities=never_restocks), log, 1.0, rng)
