import numpy as np
import pytest

from sb3_fa import LSTD, collect
from sb3_fa.solvers import solve

SPARSE = {"LARGEST_DENSE": 0, "_LARGEST_FULL": 0}


@pytest.mark.parametrize(
    "limits", [{}, {"LARGEST_DENSE": 0, "_FULL_SHARE": 0}, SPARSE, SPARSE | {"_MOST_FILL": 0}], ids=str
)
def test_each_solver_gives_the_values_of_a_singular_system(limits, monkeypatch):
    for name, limit in limits.items():
        monkeypatch.setattr(solve, name, limit)
    data = collect(None, "MountainCar-v0", 20_000, seed=0)
    data.rewards = data.observations[:, 0]
    model = LSTD("TilePolicy", gamma=0.9).fit(data)
    a, b, _ = model.equations()
    x = model.policy.features(data.observations[::50])
    np.testing.assert_allclose(x @ model.policy.weights, x @ np.linalg.lstsq(a.toarray(), b, 1e-12)[0], atol=1e-3)


def test_features_may_differ_in_scale_by_any_factor():
    rng = np.random.default_rng(0)
    scales, weights = 10.0 ** np.arange(-8, 9, 4), rng.normal(size=5)
    x = rng.normal(size=(100, 5)) * scales
    found, unexplained = solve.solve(x.T @ x, x.T @ x @ (weights / scales), 0.0)
    assert found * scales == pytest.approx(weights)
    assert unexplained < 1e-12
