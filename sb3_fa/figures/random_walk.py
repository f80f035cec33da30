"""The 1000-state random walk of chapter 9."""

from typing import TYPE_CHECKING, Any

from sb3_fa import MonteCarloPrediction, TDPrediction, plots, run_many
from sb3_fa.analysis import true_values, value_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WALK = "sb3_fa/RandomWalk-v0"


def ten_groups(figure: Figure, algorithm: type, step_size: float) -> dict[str, float]:
    groups = {"n_tilings": 1, "n_tiles": 10}
    model = algorithm("TilePolicy", WALK, lambda left: step_size * left**3, gamma=1, policy_kwargs=groups, seed=0)
    model.learn(100_000_000)
    exact = true_values(WALK, gamma=1)
    plots.value_estimates(model, exact, ax=figure.subplots())
    return {"first group": model.value(0), "last group": model.value(999), "RMS error": value_error(model, exact)}


def study(algorithm: type, policy: str | None, n_episodes: int, seeds: int, **options: Any) -> Any:
    alike = true_values(WALK, gamma=1)._replace(weights=None)  # every state counts the same
    return run_many(algorithm, policy, WALK, n_episodes=n_episodes, seeds=seeds, gamma=1, reference=alike, **options)


def monte_carlo_groups(figure: Figure) -> dict[str, float]:
    """Monte Carlo with ten groups of states"""
    return ten_groups(figure, MonteCarloPrediction, 1e-5)


def td_groups(figure: Figure) -> dict[str, float]:
    """TD(0) with ten groups of states"""
    return ten_groups(figure, TDPrediction, 2e-4)


def n_step_td(figure: Figure) -> dict[str, float]:
    """n-step TD with 20 groups, over the first 10 episodes"""
    grid = {"n_steps": [1, 2, 4, 8, 16, 64], "learning_rate": [0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1.0]}
    frame = study(TDPrediction, "TilePolicy", 10, seeds=100, grid=grid, policy_kwargs={"n_tilings": 1, "n_tiles": 20})
    plots.parameter_study(frame, "learning_rate", "value_error", ax=figure.subplots()).set_ylim(0.25, 0.55)
    means = frame.groupby(["n_steps", "learning_rate"]).value_error.mean()
    return {f"n = {n}, best at α = {means[n].idxmin()}": means[n].min() for n in (1, 4, 8)}


def fourier_and_polynomials(figure: Figure) -> dict[str, float]:
    """Monte Carlo with Fourier and polynomial bases"""
    grid = [
        {"policy": ["PolynomialPolicy"], "policy_kwargs.degree": [5, 10, 20], "learning_rate": [1e-4]},
        {"policy": ["FourierPolicy"], "policy_kwargs.order": [5, 10, 20], "learning_rate": [5e-5]},
    ]
    frame = study(MonteCarloPrediction, None, 5000, seeds=30, grid=grid, policy_kwargs={"step_scale": 1}, eval_every=50)
    plots.learning_curves(frame.drop(columns="learning_rate"), "value_error", ax=figure.subplots()).set_ylim(0, 0.6)
    last = frame[frame.episode == 5000]
    order = last["policy_kwargs.degree"].fillna(last["policy_kwargs.order"])
    return {f"{name} {n:g}": error for (name, n), error in last.groupby(["policy", order]).value_error.mean().items()}


def many_tilings(figure: Figure) -> dict[str, float]:
    """Monte Carlo with tiles 200 states wide"""
    grid = {"policy_kwargs.n_tilings": [1, 50]}
    # The step size is 1 / the episode's number.
    settings = {"learning_rate": lambda left: 1 / (1 + 5000 * (1 - left)), "policy_kwargs": {"n_tiles": 5}}
    frame = study(MonteCarloPrediction, "TilePolicy", 5000, seeds=30, grid=grid, eval_every=50, **settings)
    plots.learning_curves(frame, "value_error", ax=figure.subplots()).set_ylim(bottom=0)
    means = frame[frame.episode == 5000].groupby("policy_kwargs.n_tilings").value_error.mean()
    return {f"tilings: {n}": error for n, error in means.items()}
