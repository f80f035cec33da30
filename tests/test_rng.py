import numpy as np
import pytest

from sb3_fa.rng import rng_state, uniform


@pytest.mark.parametrize("seed", [0, 1, 2**32 + 5])
def test_the_stream_is_numpys(seed):
    state = rng_state(seed)
    assert [uniform(state) for _ in range(2000)] == np.random.default_rng(seed).random(2000).tolist()
