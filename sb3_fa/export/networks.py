"""The values of a network, by torch's exporter."""

import contextlib
import copy
import io
import logging
import warnings
from typing import Any

import onnx
import torch as th

from sb3_fa.export.graph import OPSET, Tensor
from sb3_fa.features.layout import Layout
from sb3_fa.policies.base import ValuePolicy


class Network(th.nn.Module):
    """A copy of a policy on the CPU, which takes the parts of a batch of observations."""

    def __init__(self, policy: Any, layout: Layout) -> None:
        super().__init__()
        self.policy, self.layout = copy.deepcopy(policy).cpu(), layout
        self.eval()

    def forward(self, parts: list[th.Tensor]) -> th.Tensor:
        by_key = {part.key: tensor for part, tensor in zip(self.layout.parts, parts, strict=True)}
        values = self.policy.tensor_values if isinstance(self.policy, ValuePolicy) else self.policy.q_net
        return values(by_key if self.layout.is_composite else parts[0])


def network_values(network: Network, parts: list[Tensor], examples: list[th.Tensor]) -> Tensor:
    batch, graph = th.export.Dim("batch"), parts[0].graph
    logger = logging.getLogger("torch")
    level = logger.level
    try:
        # Its notes are on its own workings.
        logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = th.export.export(network, (examples,), dynamic_shapes=([{0: batch}] * len(parts),))
            model = th.onnx.export(program, opset_version=OPSET, verbose=False).model_proto  # type: ignore[union-attr]
    except Exception as error:  # a user's module may object in any way
        raise ValueError(f"Torch cannot export the network: {str(error).strip().splitlines()[0]}") from error
    finally:
        logger.setLevel(level)
    inner = onnx.compose.add_prefix_graph(model.graph, f"{graph.name()}/")
    for part, given in zip(parts, inner.input, strict=True):
        graph.proto.node.append(onnx.helper.make_node("Identity", [part.name], [given.name]))
    for node in inner.node:
        del node.metadata_props[:]  # stack traces, with the user's paths
    graph.proto.node.extend(inner.node)
    graph.proto.initializer.extend(inner.initializer)
    return Tensor(graph, inner.output[0].name)
