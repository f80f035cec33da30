"""Mountain Car as in chapter 10: 8 tilings of 8×8, zero weights, and no exploration, discount or step limit."""

from typing import TYPE_CHECKING, Any

from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

from sb3_fa import Sarsa, make_compiled_vec_env, plots, run_many

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CAR = "MountainCar-v0"
GREEDY: Any = {"gamma": 1, "exploration_initial_eps": 0, "exploration_final_eps": 0}


def study(grid: Any, n_episodes: int, seeds: int, step_limit: int = -1, **options: Any) -> Any:
    settings = {**GREEDY, "env_kwargs": {"max_episode_steps": step_limit}, **options}
    return run_many(Sarsa, "TilePolicy", CAR, n_episodes=n_episodes, seeds=seeds, grid=grid, **settings)


def cost_to_go(figure: Figure) -> dict[str, float]:
    """The cost to go that Sarsa learns"""
    model = Sarsa("TilePolicy", make_compiled_vec_env(CAR, max_episode_steps=-1), 0.3, seed=0, **GREEDY)
    n_done, peaks = 0, {}
    for n_episodes, ax in zip((12, 104, 1000, 9000), figure.subplots(2, 2).flat, strict=True):
        model.learn(10**9, StopTrainingOnMaxEpisodes(n_episodes - n_done), reset_num_timesteps=False)
        plots.cost_to_go(model, ax=ax).set(xlabel="Position", ylabel="Velocity", title=f"Episode {n_episodes}")
        n_done, peaks[f"peak after {n_episodes}"] = n_episodes, ax.collections[0].get_array().max()
    return peaks


def step_sizes(figure: Figure) -> dict[str, float]:
    """Sarsa at three step sizes, 100 runs each"""
    frame = study({"learning_rate": [0.1, 0.2, 0.5]}, n_episodes=500, seeds=100)
    ax = plots.learning_curves(frame, "length", ax=figure.subplots())
    ax.set(yscale="log", ylim=(100, 1000))
    means = frame[frame.episode > 490].groupby("learning_rate").length.mean()
    return {f"α = {rate}, episodes 491 to 500": length for rate, length in means.items()}


def n_step_sarsa(figure: Figure) -> dict[str, float]:
    """n-step Sarsa, over the first 50 episodes"""
    rates = [0.125, 0.25, 0.375, 0.5, 0.75, 1.0, 1.25, 1.5]
    # The longer the lookahead, the sooner a large step fails.
    grid = [{"n_steps": [n], "learning_rate": rates[:k]} for n, k in ((1, 8), (2, 8), (4, 7), (8, 5), (16, 4))]
    frame = study(grid, n_episodes=50, seeds=100)
    plots.parameter_study(frame, "learning_rate", "length", ax=figure.subplots()).set_ylim(200, 340)
    means = frame.groupby(["n_steps", "learning_rate"]).length.mean()
    return {f"n = {n}, best at α = {means[n].idxmin()}": means[n].min() for n in (1, 4, 16)}


def sarsa_lambda(figure: Figure) -> dict[str, float]:
    """Sarsa(λ) with replacing traces, over the first 50 episodes"""
    grid = {"trace_decay": [0, 0.5, 0.9, 0.95, 0.99], "learning_rate": [0.25, 0.5, 0.75, 1.0, 1.25, 1.5]}
    frame = study(grid, n_episodes=50, seeds=100, step_limit=5000, trace="replacing")
    plots.parameter_study(frame, "learning_rate", "length", ax=figure.subplots()).set_ylim(160, 320)
    means = frame.groupby(["trace_decay", "learning_rate"]).length.mean()
    return {f"λ = {decay}, best at α = {means[decay].idxmin()}": means[decay].min() for decay in (0, 0.95)}
