"""Eligibility traces, one per env. They hold z × step_scale, already decayed for the coming step."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from sb3_fa.errors import check_memory
from sb3_fa.jit import jit_methods
from sb3_fa.rules.values import DenseValues, Direction, SparseValues

#: What is left of a trace when it no longer matters.
NEGLIGIBLE = 1e-10


def _check_room(n_envs: int, n_weights: int, bytes_each: int) -> None:
    what = f"Keeping {n_envs:,} traces of {n_weights:,} weights"
    check_memory(what, n_envs * n_weights * bytes_each, "Use fewer envs or features, or `n_steps` in their place.")


class Trace[Kind](Protocol):
    """The trace for one kind of values."""

    def overlap(self, values: Kind, env: int, x: np.ndarray, output: int) -> float:
        """z · ∇estimate."""

    def erase(self, values: Kind, env: int, x: np.ndarray, output: int) -> None:
        """z = 0 where ∇estimate is not 0."""

    def mark(self, values: Kind, env: int, x: np.ndarray, output: int, gain: float) -> None:
        """z += gain × ∇estimate."""

    def apply(self, values: Kind, env: int, step_size: float, error: float, decay: float) -> None:
        """w += step_size × error × z, then z *= decay."""

    def entries(self, env: int) -> tuple[np.ndarray, np.ndarray]:
        """Addresses and amounts."""

    def direction(self, values: Kind, env: int, x: np.ndarray, output: int, scratch: np.ndarray) -> Direction:
        """The entries, with the gradient that was last marked."""

    def clear(self) -> None: ...

    def snapshot(self) -> dict[str, np.ndarray]: ...

    def restore(self, saved: dict[str, np.ndarray]) -> None: ...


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
        _check_room(*table, bytes_each=4)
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
        active, n = values.active(x)
        total = 0.0
        for i in range(n):
            total += self.amounts[env, self.slot(env, int(values.address(active[i], output)))]
        return total

    def erase(self, values: SparseValues, env: int, x: np.ndarray, output: int) -> None:
        active, n = values.active(x)
        for i in range(n):
            self.amounts[env, self.slot(env, int(values.address(active[i], output)))] = 0.0

    def mark(self, values: SparseValues, env: int, x: np.ndarray, output: int, gain: float) -> None:
        active, n = values.active(x)
        amount = gain * values.scale(n)
        for i in range(n):
            address = values.address(active[i], output)
            self.amounts[env, self.slot(env, int(address))] += amount * values.visit(address)

    def apply(self, values: SparseValues, env: int, step_size: float, error: float, decay: float) -> None:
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

    def entries(self, env: int) -> tuple[np.ndarray, np.ndarray]:
        return self.addresses[env, : self.sizes[env]], self.amounts[env, : self.sizes[env]]

    def direction(self, values: SparseValues, env: int, x: np.ndarray, output: int, scratch: np.ndarray) -> Direction:
        (addresses, amounts), (active, n) = self.entries(env), values.active(x)
        gradient = scratch[: len(amounts)]
        gradient.fill(0.0)
        for i in range(n):
            gradient[self.slots[env, values.address(active[i], output)]] += 1.0
        return Direction(addresses, amounts, gradient)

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
    """A full vector per env. It serves networks too."""

    amounts: np.ndarray  # (n_envs, n_weights)
    addresses: np.ndarray  # all of them

    @classmethod
    def zeros(cls, n_envs: int, n_weights: int, dtype: DTypeLike = np.float64) -> DenseTrace:
        _check_room(n_envs, n_weights, np.dtype(dtype).itemsize)
        return cls(np.zeros((n_envs, n_weights), dtype), np.arange(n_weights, dtype=np.uint32))

    def overlap(self, values: DenseValues, env: int, x: np.ndarray, output: int) -> float:
        return values.project(self.amounts[env], x, output)

    def erase(self, values: DenseValues, env: int, x: np.ndarray, output: int) -> None:
        for i in range(len(values.step_scales)):
            if x[output * values.feature_stride + i] != 0.0:
                self.amounts[env, output * values.weight_stride + i] = 0.0

    def mark(self, values: DenseValues, env: int, x: np.ndarray, output: int, gain: float) -> None:
        values.add_gradient(self.amounts[env], x, output, gain)

    def apply(self, values: DenseValues, env: int, step_size: float, error: float, decay: float) -> None:
        values.move_along(self.amounts[env], step_size, error, decay)

    def entries(self, env: int) -> tuple[np.ndarray, np.ndarray]:
        return self.addresses, self.amounts[env]

    def direction(self, values: DenseValues, env: int, x: np.ndarray, output: int, scratch: np.ndarray) -> Direction:
        values.write_gradient(scratch, x, output)
        return Direction(self.addresses, self.amounts[env], scratch)

    def clear(self) -> None:
        self.amounts[:] = 0

    def snapshot(self) -> dict[str, np.ndarray]:
        return {"amounts": self.amounts}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        """A trace of other weights than these, as after a network has got a new layer, is dropped."""
        # Format 1 has a network's trace in parts, one per parameter.
        parts = [saved[name].reshape(len(self.amounts), -1) for name in saved if name.startswith("amounts")]
        if sum(part.shape[1] for part in parts) == self.amounts.shape[1]:
            self.amounts[:] = np.hstack(parts)
