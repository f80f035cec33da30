"""A bounded share of a stream of steps, which stands for all of them."""

from typing import NamedTuple

import numpy as np

from sb3_fa.data.steps import Steps

_MOST_STEPS, _MOST_NUMBERS, _STRETCH = 2**16, 2**19, 64


class Thinned(NamedTuple):
    """Every step while they fit. After that, stretches drawn at random, of which each counts `weight` times."""

    blocks: tuple[Steps, ...] = ()
    weight: int = 1

    def plus(self, steps: Steps) -> Thinned:
        if not steps.size:
            return self
        room = max(min(_MOST_STEPS, _MOST_NUMBERS // steps.observations.shape[1]), 4 * _STRETCH)
        n_kept, weight = sum(block.size for block in self.blocks), self.weight
        while (n_kept * self.weight + steps.size) / weight > room:
            weight *= 2
        rng = np.random.default_rng([n_kept, steps.size, weight])
        older = self.blocks
        if n_kept and weight > self.weight:
            older = (_drawn(Steps.joined(older), self.weight / weight, rng),)
        return Thinned((*older, _drawn(steps, 1 / weight, rng)), weight)

    def snapshot(self) -> dict[str, np.ndarray]:
        return {**Steps.joined(self.blocks)._asdict(), "weight": np.array(self.weight)} if self.blocks else {}

    @classmethod
    def restored(cls, saved: dict[str, np.ndarray]) -> Thinned:
        if "weight" not in saved:
            return cls()
        return cls((Steps.restored({name: saved[name] for name in Steps._fields}),), int(saved["weight"]))


def _drawn(steps: Steps, share: float, rng: np.random.Generator) -> Steps:
    """A copy of this share of the stretches. Where one is cut off, it counts as truncated."""
    is_kept = np.repeat(rng.random(-(-steps.size // _STRETCH)) < share, _STRETCH)[: steps.size]
    rows = np.flatnonzero(is_kept)
    kept = Steps(*(array.take(rows, axis=0) for array in steps))
    kept.ends[np.diff(rows, append=-1) != 1] = True
    return kept
