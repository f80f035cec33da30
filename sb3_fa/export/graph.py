"""Writing ONNX nodes as expressions."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET = 20


class Graph:
    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="policy")
        self._n_names = 0

    def name(self) -> str:
        self._n_names += 1
        return f"sb3_fa/{self._n_names}"

    def input(self, name: str, dtype: DTypeLike, shape: tuple[int | str, ...]) -> Tensor:
        self.proto.input.append(batch_of(name, dtype, shape))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: DTypeLike, shape: tuple[int, ...]) -> None:
        self.proto.node.append(helper.make_node("Cast", [tensor.name], [name], to=type_of(dtype)))
        self.proto.output.append(batch_of(name, dtype, shape))

    def constant(self, value: Tensor | ArrayLike) -> Tensor:
        if isinstance(value, Tensor):
            return value
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name := self.name()))
        return Tensor(self, name)

    def node(self, operator: str, *inputs: Tensor | ArrayLike, **attributes: Any) -> Tensor:
        names = [self.constant(value).name for value in inputs]
        self.proto.node.append(helper.make_node(operator, names, [name := self.name()], **attributes))
        return Tensor(self, name)

    def model(self) -> onnx.ModelProto:
        return helper.make_model_gen_version(
            self.proto, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="sb3_fa"
        )


class Tensor:
    """As in ONNX, both sides of an operator must have one type."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def then(self, operator: str, *others: Tensor | ArrayLike, **attributes: Any) -> Tensor:
        return self.graph.node(operator, self, *others, **attributes)

    def __add__(self, other: Tensor | ArrayLike) -> Tensor:
        return self.then("Add", other)

    def __sub__(self, other: Tensor | ArrayLike) -> Tensor:
        return self.then("Sub", other)

    def __mul__(self, other: Tensor | ArrayLike) -> Tensor:
        return self.then("Mul", other)

    def __truediv__(self, other: Tensor | ArrayLike) -> Tensor:
        return self.then("Div", other)

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self.then("Cast", to=type_of(dtype))

    def clip(self, low: ArrayLike, high: ArrayLike) -> Tensor:
        return self.then("Max", low).then("Min", high)

    def take(self, indices: ArrayLike, axis: int = -1) -> Tensor:
        return self.then("Gather", np.asarray(indices, np.int64), axis=axis)

    def each_as(self, *shape: int) -> Tensor:
        """Reshape each item of a batch, which may be empty."""
        return self.then("Reshape", np.array([-1, *shape], np.int64))


def type_of(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def batch_of(name: str, dtype: DTypeLike, shape: tuple[int | str, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, type_of(dtype), ["batch", *shape])
