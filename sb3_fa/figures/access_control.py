"""The access-control queue of chapter 10."""

from typing import TYPE_CHECKING

import numpy as np

from sb3_fa import Sarsa, collect, plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

QUEUE = "sb3_fa/AccessControl-v0"


def differential_sarsa(figure: Figure) -> dict[str, float]:
    """Differential Sarsa on the access-control queue"""
    # The book's constant steps of 0.01 leave the policy noisy. These settle, on the best one for ε = 0.1.
    model = Sarsa("LinearPolicy", QUEUE, lambda left: 0.01 * left**2, average_reward_rate=1e-5, seed=0)
    model.learn(50_000_000)
    top, bottom = figure.subplots(2, sharex=True)
    plots.policy_map(model, ax=top).set(xlabel="", ylabel="Priority", xlim=(0.5, 10.5))
    top.set_yticks(range(4), ["1", "2", "4", "8"])
    top.legend(top.get_legend().legend_handles, ["Reject", "Accept"], loc="upper right")
    for priority, dashes in enumerate([":", "-.", "--", "-"]):
        states = np.column_stack([np.arange(11), np.full(11, priority)])
        bottom.plot(model.value(states), linestyle=dashes, label=f"Priority {2**priority}")
    bottom.set(xlabel="Free servers", ylabel="Differential value", xlim=(-0.5, 10.5))
    bottom.legend(fontsize="small", ncols=2)
    gain = collect(model, QUEUE, 5_000_000, seed=1).rewards.mean()
    return {"average reward while exploring": model.average_reward, "gain of the greedy policy": gain}
