"""Torch's view of a policy: a module that gives its values, and an operator by which compiled features are exported."""

import base64
import functools
import json
import threading
from typing import TYPE_CHECKING, Any

import cloudpickle
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_fa.pickles import BYTECODE, require, unpickled

if TYPE_CHECKING:
    from sb3_fa.policies.base import ValuePolicy

_one_at_a_time = threading.Lock()


class QNet(th.nn.Module):
    """Gives a policy's values for a batch of tensors, as SB3's `q_net` does. In all else it stands for the policy."""

    def __init__(self, policy: ValuePolicy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observations: PyTorchObs) -> th.Tensor:
        return self.policy.tensor_values(observations)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        # Checkpoints hold a target network under the policy's own names.
        is_nested = "destination" in kwargs
        return super().state_dict(*args, **kwargs) if is_nested else self.policy.state_dict(*args, **kwargs)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.policy.load_state_dict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        is_own = name == "policy" or name.startswith("_")
        return super().__getattr__(name) if is_own else getattr(self.policy, name)


def is_recording() -> bool:
    """Whether torch is building a graph, in which whatever NumPy computed would be a constant."""
    return th.compiler.is_exporting() or th.jit.is_tracing()


def recorded_values(policy: ValuePolicy, rows: th.Tensor) -> th.Tensor:
    """`policy.evaluate`, as one node of a graph that holds all of the policy."""
    if th.jit.is_tracing() or th.onnx.is_in_onnx_export():
        raise ValueError(f"Torch's ONNX exporter cannot follow a {type(policy).__name__}. Use `model.export`.")
    state = policy.state_dict()
    recipe = cloudpickle.dumps({"class": type(policy), "arguments": policy._get_constructor_parameters()})
    description = json.dumps([BYTECODE, base64.b64encode(recipe).decode(), list(state)])
    return _linear_values(rows, description, list(state.values()), policy.n_outputs)


@th.library.custom_op("sb3_fa::linear_values", mutates_args=())
def _linear_values(rows: th.Tensor, description: str, state: list[th.Tensor], n_outputs: int) -> th.Tensor:
    policy, names = _described(description)
    with _one_at_a_time:
        policy.load_state_dict(dict(zip(names, state, strict=True)))
        return th.from_numpy(policy.evaluate(rows.numpy(force=True))).to(rows.device)


@_linear_values.register_fake
def _(rows: th.Tensor, description: str, state: list[th.Tensor], n_outputs: int) -> th.Tensor:
    return rows.new_empty(rows.shape[0], n_outputs)


@functools.lru_cache(maxsize=4)
def _described(description: str) -> tuple[ValuePolicy, list[str]]:
    bytecode, text, names = json.loads(description)
    recipe = unpickled(base64.b64decode(text), "policy", bytecode == BYTECODE)
    require(recipe)
    return recipe["class"](**recipe["arguments"]), names
