"""Noticing that a user's code has changed a network beneath the values that were built on it."""

import operator

from stable_baselines3.common.policies import BasePolicy
from torch import nn

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks"


class Watch:
    """Looks at a network's modules, tensors and hooks.

    :param owner: the policy whose optimiser trains the network, if that matters too.
    :param with_state: whether that optimiser's state does, since compiled code views it.
    """

    def __init__(self, network: nn.Module, owner: BasePolicy | None, with_state: bool = False) -> None:
        modules, self._owner = list(network.modules()), owner
        self._tensors = [*network.parameters(), *network.buffers()]
        #: What must keep its length, and what must also keep its entries.
        self._hooks = [vars(module)[name] for module in modules for name in _HOOKS]
        self._attributes = list(map(vars, modules))
        self._tables = [vars(module)[name] for module in modules for name in ("_modules", "_parameters", "_buffers")]
        self._tables = [table for table in self._tables if table] + ([] if owner is None else [owner._modules])
        if owner is not None and with_state:
            self._tables += [owner.optimizer.state, *owner.optimizer.state.values()]
        self._found, self._places = self._objects(), self._numbers()

    def _objects(self) -> list[object]:
        objects = [entry for table in self._tables for entry in table.values()]
        if (optimizer := getattr(self._owner, "optimizer", None)) is not None:
            objects += [optimizer, optimizer.state, *(p for group in optimizer.param_groups for p in group["params"])]
        return objects

    def _numbers(self) -> list[object]:
        numbers: list[object] = [*map(len, self._hooks), *[tensor.data_ptr() for tensor in self._tensors]]
        numbers += ["forward" in attributes for attributes in self._attributes]
        if (optimizer := getattr(self._owner, "optimizer", None)) is not None:
            numbers += [len(optimizer._optimizer_step_pre_hooks), len(optimizer._optimizer_step_post_hooks)]
            numbers += [(tensor.requires_grad, bool(tensor._backward_hooks)) for tensor in self._tensors]
            numbers += [{**group, "lr": 0, "params": 0} for group in optimizer.param_groups]
        return numbers

    def is_current(self) -> bool:
        return are_same(self._objects(), self._found) and self._numbers() == self._places


def are_same(objects: list[object], others: list[object]) -> bool:
    return len(objects) == len(others) and all(map(operator.is_, objects, others, strict=True))


def has_hooks(modules: list[nn.Module]) -> bool:
    """Whether a user's code would be left out by not calling these modules."""
    return any("forward" in vars(module) or any(vars(module)[name] for name in _HOOKS) for module in modules)
