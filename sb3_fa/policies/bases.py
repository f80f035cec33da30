"""Policies over dense bases. Each scales its step so that `learning_rate=1` corrects about a whole error."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_fa.errors import check_count, check_flag, check_number
from sb3_fa.features.bases import LARGEST_BASIS, Fourier, Gaussians, Monomials, check_size, fourier_norms, monomial_runs
from sb3_fa.features.ranges import counts_per_dimension, per_dimension
from sb3_fa.policies.linear import FeaturePolicy


class BasisPolicy(FeaturePolicy):
    """Features of the observation scaled to [0, 1]. They are hardly ever 0, so a replacing trace would keep nothing."""

    trace_kinds = ("dutch", "accumulating")
    default_learning_rate = 0.1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._make_ranges()


class FourierPolicy(BasisPolicy):
    """The Fourier cosine basis, with (order + 1) ** n_dimensions features.

    :param order: the highest frequency in each dimension.
    """

    def __init__(self, *args: Any, order: int = 3, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        order, size = check_count("order", order, 0, LARGEST_BASIS), self.layout.size
        n = check_size(f"A Fourier basis of order {order} on {size} dimensions", (order + 1) ** size, "order")
        scales = 1 / fourier_norms(order, size)
        self._build_dense(lambda: Fourier(self.ranges.scaling, order, np.empty(n)), scales / scales.sum(), constant=0)


class PolynomialPolicy(BasisPolicy):
    """All monomials of the observation up to a total degree.

    :param degree: the highest total degree.
    :param joint_action: make the action, scaled to [0, 1], one more variable, with one weight vector for all actions.
    """

    def __init__(self, *args: Any, degree: int = 3, joint_action: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        degree, is_joint = check_count("degree", degree, 0, LARGEST_BASIS), check_flag("joint_action", joint_action)
        if is_joint and self.state_values:
            raise ValueError("`joint_action` is for action values, and this algorithm estimates state values.")
        size = self.layout.size
        n_variables = size + is_joint
        description = f"Polynomials of degree {degree} in {n_variables} variables"
        n = check_size(description, math.comb(n_variables + degree, degree), "degree")
        runs = monomial_runs(degree, n_variables)
        levels = np.linspace(0, 1, self.n_outputs if is_joint else 1)
        self._build_dense(
            lambda: Monomials(self.ranges.scaling, runs, levels, np.empty(size + 1)),
            np.full(n, 1 / n),
            constant=0,
            is_joint=is_joint,
        )


class RbfPolicy(BasisPolicy):
    """Gaussians on an even grid, then a constant 1.

    :param n_centers: centres across the range of a dimension, ends included: one number, or one per dimension.
    :param width: σ, as a share of the range. By default, half the distance between neighbouring centres.
    """

    def __init__(
        self,
        *args: Any,
        n_centers: int | Sequence[int] = 5,
        width: float | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        size = self.layout.size
        counts = counts_per_dimension("n_centers", n_centers, size, LARGEST_BASIS)
        n = check_size(f"A grid of {n_centers} centres on {size} dimensions", math.prod(counts) + 1, "n_centers")
        spacings = 1 / np.maximum(np.array(counts) - 1, 1)
        widths = spacings / 2 if width is None else per_dimension("width", width, size)
        widths = np.array([check_number("width", sigma, 1e-12) for sigma in widths.tolist()])
        # The squared length of the Gaussians is greatest at the middle centre.
        squared_length = math.prod(
            np.exp(-(((np.arange(count) - count // 2) * spacing / sigma) ** 2)).sum()
            for count, spacing, sigma in zip(counts, spacings, widths, strict=True)
        )
        gaussians = Gaussians(self.ranges.scaling, np.array(counts), widths)
        self._build_dense(lambda: gaussians, np.full(n, 1 / (squared_length + 1)), constant=-1)
