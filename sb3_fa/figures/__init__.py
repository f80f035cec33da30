"""Figures of Sutton & Barto, 2nd ed. Each function draws on a matplotlib figure, and returns what it measured."""

from sb3_fa.figures import access_control, baird, mountain_car, random_walk

FIGURES = {
    "9.1": random_walk.monte_carlo_groups,
    "9.2-left": random_walk.td_groups,
    "9.2-right": random_walk.n_step_td,
    "9.5": random_walk.fourier_and_polynomials,
    "9.10": random_walk.many_tilings,
    "10.1": mountain_car.cost_to_go,
    "10.2": mountain_car.step_sizes,
    "10.4": mountain_car.n_step_sarsa,
    "10.5": access_control.differential_sarsa,
    "11.2": baird.off_policy_td,
    "11.5": baird.tdc,
    "12.10": mountain_car.sarsa_lambda,
}
