"""Baird's counterexample, of chapter 11."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_fa import TDPrediction, Transitions
from sb3_fa.envs.textbook import BairdEnv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BAIRD = "sb3_fa/Baird-v0"


def weight_histories(figure: Figure, step_size: float, **options: Any) -> tuple[np.ndarray, np.ndarray]:
    """Draws 1,000 sampled steps and 1,000 expected sweeps. Returns the axes, and the weights along each."""
    task = BairdEnv()
    options.update(target_policy=task.target_policy, behavior_policy=task.behavior_policy)
    # Each state's six dashed moves and its solid one, so that the whole batch gives the expected update.
    states, after = np.divmod(np.arange(49), 7)
    every_move = Transitions(states, 1 * (after == 6), np.zeros(49), after, np.zeros(49), np.ones(49))
    panels, histories = figure.subplots(1, 2, sharey=True), np.zeros((2, 1001, 8))
    for ax, history, unit in zip(panels, histories, ("Steps", "Sweeps"), strict=True):
        features = {"features": task.features}
        model: Any = TDPrediction("LinearPolicy", BAIRD, step_size, policy_kwargs=features, seed=0, **options)
        history[0] = model.policy.weights[:] = task.initial_weights
        for row in history[1:]:
            model.learn(1, reset_num_timesteps=False) if unit == "Steps" else model.fit(every_move, None, n_epochs=1)
            row[:] = model.policy.weights
        ax.plot(history[:, :6], color="C0", linewidth=0.7)[0].set_label("w1 to w6")
        ax.plot(history[:, 6], "C1--", label="w7")
        ax.plot(history[:, 7], "C2-.", label="w8")
        ax.set(xlabel=unit)
    panels[0].set(ylabel="Weight")
    return panels, histories


def off_policy_td(figure: Figure) -> dict[str, float]:
    """Off-policy TD(0) diverges"""
    panels, (_, swept) = weight_histories(figure, 0.01)
    panels[1].legend()
    return {"w1 to w6": swept[-1, 0], "w7": swept[-1, 6], "w8": swept[-1, 7]}


def tdc(figure: Figure) -> dict[str, float]:
    """TDC stays stable"""
    panels, histories = weight_histories(figure, 0.005, correction="tdc", correction_learning_rate=0.05)
    task = BairdEnv()
    for ax, values in zip(panels, histories @ task.features.T, strict=True):
        # The features span all states, so the projected Bellman error is the Bellman error.
        errors, bellman = (np.sqrt(np.mean(e**2, axis=1)) for e in (values, task.gamma * values[:, 6:] - values))
        ax.plot(errors, "k-", linewidth=2, label="RMS value error")
        ax.plot(bellman, "k:", linewidth=2, label="RMS projected Bellman error")
    panels[0].set(ylabel="Weight, or error")
    panels[1].legend(fontsize="small")
    return {"RMS value error": errors[-1], "RMS projected Bellman error": bellman[-1]}
