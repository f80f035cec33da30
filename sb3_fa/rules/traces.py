"""Eligibility traces, one per env. They hold z × step_scale, already decayed for the coming step."""

from typing import NamedTuple

import numpy as np

from sb3_fa.errors import check_memory
from sb3_fa.jit import jit_methods
from sb3_fa.rules.values import DenseValues, SparseValues

#: What is left of a trace when it no longer matters.
NEGLIGIBLE = 1e-10
_ALMOST_SUBNORMAL = 1e-200


def check_trace_room(n_envs: int, n_weights: int, bytes_each: int) -> None:
    what = f"Keeping {n_envs:,} traces of {n_weights:,} weights"
    check_memory(what, n_envs * n_weights * bytes_each, "Use fewer envs or features, or `n_steps` in their place.")


@jit_methods
class SparseTrace(NamedTuple):
    """A list of the non-zero entries, so that a step costs what they cost, whatever the table's size.

    `slots[address]` is the entry's place in the list. It counts only if the list agrees, so it is never cleared.
    """

    addresses: np.ndarray  # (n_envs, n_weights), of which only the first `sizes` are ever touched
    amounts: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray  # (n_envs,)
    ages: np.ndarray
    #: An entry is forgotten once it has decayed to this.
    cutoff: float
    steps_between_pruning: int

    @classmethod
    def zeros(
        cls, n_envs: int, n_weights: int, cutoff: float = NEGLIGIBLE, steps_between_pruning: int = 32
    ) -> SparseTrace:
        table = (n_envs, n_weights)
        check_trace_room(*table, bytes_each=4)
        sizes, ages = np.zeros((2, n_envs), dtype=np.int64)
        lists = np.zeros(table, np.uint32), np.zeros(table), np.zeros(table, np.uint32)
        return cls(*lists, sizes, ages, cutoff, steps_between_pruning)

    def slot(self, env: int, address: int) -> int:
        """The entry's place in the list, to which it is added if need be."""
        slot, size = np.int64(self.slots[env, address]), self.sizes[env]
        if slot < size and self.addresses[env, slot] == address:
            return int(slot)
        self.slots[env, address], self.addresses[env, size], self.amounts[env, size] = size, address, 0.0
        self.sizes[env] = size + 1
        return size

    def overlap(self, values: SparseValues, env: int, x: np.ndarray, output: int) -> float:
        """z · ∇estimate."""
        active, n = values.active(x)
        total = 0.0
        for i in range(n):
            total += self.amounts[env, self.slot(env, int(values.address(active[i], output)))]
        return total

    def erase(self, values: SparseValues, env: int, x: np.ndarray, output: int) -> None:
        """z = 0 where ∇estimate is not 0."""
        active, n = values.active(x)
        for i in range(n):
            self.amounts[env, self.slot(env, int(values.address(active[i], output)))] = 0.0

    def mark(self, values: SparseValues, env: int, x: np.ndarray, output: int, gain: float) -> None:
        """z += gain × ∇estimate."""
        active, n = values.active(x)
        amount = gain * values.scale(n)
        for i in range(n):
            address = values.address(active[i], output)
            self.amounts[env, self.slot(env, int(address))] += amount * values.visit(address)

    def apply(self, values: SparseValues, env: int, step_size: float, error: float, decay: float) -> None:
        """w += step_size × error × z, then z *= decay."""
        addresses, amounts, change = self.addresses[env], self.amounts[env], step_size * error
        for slot in range(self.sizes[env]):
            amount = amounts[slot]
            values.weights[addresses[slot]] += change * amount
            amounts[slot] = amount * decay
        self.ages[env] += 1
        if decay == 0.0:
            self.sizes[env] = self.ages[env] = 0
        elif self.ages[env] % self.steps_between_pruning == 0:
            least, size = self.cutoff * values.scale(0), self.sizes[env]
            for slot in range(size - 1, -1, -1):
                if abs(amounts[np.uint64(slot)]) <= least:
                    size -= 1
                    addresses[slot], amounts[slot] = addresses[size], amounts[size]
                    self.slots[env, addresses[slot]] = slot
            self.sizes[env] = size

    def clear(self) -> None:
        self.sizes[:] = self.ages[:] = 0

    def snapshot(self) -> dict[str, np.ndarray]:
        longest = self.sizes.max()
        lists = {"addresses": self.addresses[:, :longest], "amounts": self.amounts[:, :longest]}
        return {**lists, "sizes": self.sizes, "ages": self.ages}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.sizes[:], self.ages[:] = saved["sizes"], saved["ages"]
        for env, size in enumerate(self.sizes):
            addresses, slots = saved["addresses"][env, :size].astype(np.uint32), np.arange(size)
            if len(np.unique(addresses[addresses < self.slots.shape[1]])) != size:
                raise ValueError("The saved trace is damaged.")
            self.addresses[env, :size], self.amounts[env, :size] = addresses, saved["amounts"][env, :size]
            self.slots[env, addresses] = slots


@jit_methods
class DenseTrace(NamedTuple):
    """A full vector per env, with the methods of `SparseTrace`."""

    amounts: np.ndarray  # (n_envs, n_weights)

    @classmethod
    def zeros(cls, n_envs: int, n_weights: int) -> DenseTrace:
        check_trace_room(n_envs, n_weights, bytes_each=8)
        return cls(np.zeros((n_envs, n_weights)))

    def overlap(self, values: DenseValues, env: int, x: np.ndarray, output: int) -> float:
        return values.project(self.amounts[env], x, output)

    def erase(self, values: DenseValues, env: int, x: np.ndarray, output: int) -> None:
        for i in range(len(values.step_scales)):
            if x[output * values.feature_stride + i] != 0.0:
                self.amounts[env, output * values.weight_stride + i] = 0.0

    def mark(self, values: DenseValues, env: int, x: np.ndarray, output: int, gain: float) -> None:
        values.add_gradient(self.amounts[env], x, output, gain)

    def apply(self, values: DenseValues, env: int, step_size: float, error: float, decay: float) -> None:
        amounts, change = self.amounts[env], step_size * error
        for i in range(len(amounts)):
            amount = amounts[i]
            values.weights[i] += change * amount
            amounts[i] = amount * decay if abs(amount) > _ALMOST_SUBNORMAL else 0.0

    def clear(self) -> None:
        self.amounts[:] = 0

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"amounts": self.amounts}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.amounts[:] = saved["amounts"]
