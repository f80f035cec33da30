"""Putting the graph together, and trying it against the policy before it is written."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnvWrapper,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from sb3_fa.data.transitions import parts_of
from sb3_fa.errors import check_flag
from sb3_fa.export.graph import Graph, Tensor, type_of
from sb3_fa.export.linear import linear_values
from sb3_fa.export.networks import Network, network_values
from sb3_fa.features.actions import Actions
from sb3_fa.features.layout import Layout, Part
from sb3_fa.files import Destination, atomic_write
from sb3_fa.policies.base import ValuePolicy
from sb3_fa.policies.linear import FeaturePolicy
from sb3_fa.policies.normalizing import observation_normalizer, seems_normalized
from sb3_fa.policies.supported import LEAST_SHARE, SupportedPolicy

_MASKS = "action_masks"
_TAKEN_NAMES = "action", "q_values", "value", _MASKS
_KEEP_OBSERVATIONS = VecCheckNan, VecMonitor, VecVideoRecorder
_N_TRIED, _MOST_NUMBERS_TRIED, _TOLERANCE = 256, 2**18, 1e-4


def export_model(model: Any, path: Destination, action_masks: bool = False) -> None:
    for name in ("predict", "q_values", "value"):
        _check_is_ours(model, name)
    if solve := getattr(model, "_solve_if_needed", None):
        solve()
    normalizer = observation_normalizer(model)
    if normalizer is None and seems_normalized(vars(model), lambda: None):
        raise ValueError(
            "The model learnt through `VecNormalize`. Load it with that env, so that it has the statistics."
        )
    env = model.env if normalizer is not None and model.get_vec_normalize_env() else None
    while isinstance(env, VecEnvWrapper) and env is not normalizer:
        if not isinstance(env, _KEEP_OBSERVATIONS) and not (type(env) is VecTransposeImage and env.skip):
            raise ValueError(f"ONNX cannot hold the {type(env).__name__} between `VecNormalize` and the model.")
        env = env.venv
    export_policy(model.policy, path, normalizer, action_masks, acts=not getattr(model, "acts_by_target", False))


def export_policy(
    policy: BasePolicy, path: Destination, normalizer: VecNormalize | None, action_masks: bool, acts: bool = True
) -> None:
    """:param acts: whether it takes the action of the highest value."""
    _check_policy(policy)
    if check_flag(_MASKS, action_masks) and not acts:
        raise ValueError("`action_masks` has no effect on an evaluator, whose graph chooses no action.")
    graph, layout = Graph(), Layout(policy.observation_space)
    normalizer = normalizer if normalizer is not None and normalizer.norm_obs else None
    parts = [_normalized(_input(graph, layout, part), part, normalizer) for part in layout.parts]
    raw = _examples(policy, layout, normalizer)
    shown = raw if normalizer is None else normalizer.normalize_obs(raw)
    q, expected = _values(policy, layout, parts, shown)
    if getattr(policy, "state_values", False):
        graph.output("value", q.each_as(), np.float32, ())
    else:
        if acts:
            _add_action(q, getattr(policy, "actions", None) or Actions(policy.action_space), action_masks)
        graph.output("q_values", q, np.float32, expected.shape[1:])
    if sum(len(each.raw_data) for each in graph.proto.initializer) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError("The weights take over 2 GB, the most that one ONNX file holds. Use fewer features.")
    contents = graph.model().SerializeToString()
    _try_out(contents, [parts_of(raw)[part.key] for part in layout.parts], expected)
    with atomic_write(path, ".onnx") as file:
        file.write(contents)


def _values(policy: BasePolicy, layout: Layout, parts: list[Tensor], shown: Any) -> tuple[Tensor, np.ndarray]:
    """In the graph, and by the policy for some observations."""
    if isinstance(policy, SupportedPolicy):
        q, support = (
            _values(each, layout, parts, shown)[0].astype(np.float64) for each in (policy.values, policy.support)
        )
        best = support.then("ReduceMax", [1])
        is_barred = support.then("Less", (best * LEAST_SHARE).then("Min", best))
        return q - is_barred.astype(np.float64) * policy.penalty.item(), policy.q_values(shown)
    if isinstance(policy, FeaturePolicy):
        flat = [
            t.astype(np.float64).each_as(at.stop - at.start) for t, (*_, at) in zip(parts, layout.parts, strict=True)
        ]
        return linear_values(policy, parts[0].graph.node("Concat", *flat, axis=1)), policy.q_values(shown)
    network, tensors = Network(policy, layout), [th.from_numpy(parts_of(shown)[part.key]) for part in layout.parts]
    q = network_values(network, parts, tensors)
    with th.no_grad():
        return q, policy.q_values(shown) if isinstance(policy, ValuePolicy) else network(tensors).numpy()


def _check_is_ours(owner: object, method: str) -> None:
    module = getattr(getattr(owner, method, _check_is_ours), "__module__", "")
    if module.partition(".")[0] not in ("sb3_fa", "stable_baselines3"):
        raise ValueError(f"ONNX cannot hold the `{method}` of {type(owner).__name__}, which is its own.")


def _check_policy(policy: Any) -> None:
    if not isinstance(policy, ValuePolicy | DQNPolicy):
        raise ValueError(f"Only policies that act on values are exported, and not {type(policy).__name__}.")
    for name in ("predict", "_predict", "obs_to_tensor", "q_values", "evaluate", "inputs_of"):
        _check_is_ours(policy, name)
    if isinstance(network := vars(policy)["_modules"].get("q_net"), QNetwork):
        _check_is_ours(network, "_predict")


def _input(graph: Graph, layout: Layout, part: Part) -> Tensor:
    key, space, _ = part
    is_named = isinstance(key, str) and key and key not in _TAKEN_NAMES
    name = str(key) if is_named else f"obs_{key}" if layout.is_composite else "obs"
    if not (is_image_space(space) and is_image_space_channels_first(space)):
        return graph.input(name, space.dtype, space.shape)
    # SB3 has moved the channels to the front, and `predict` takes both orders.
    image, branches = graph.input(name, space.dtype, tuple(f"{name}_{axis}" for axis in (1, 2, 3))), {}
    for branch, order in (("then_branch", [0, 1, 2, 3]), ("else_branch", [0, 3, 1, 2])):
        node = onnx.helper.make_node("Transpose", [name], [graph.name()], perm=order)
        result = onnx.helper.make_tensor_value_info(node.output[0], type_of(space.dtype), None)
        branches[branch] = onnx.helper.make_graph([node], branch, [], [result])
    return image.then("Shape").take(1).then("Equal", space.shape[0]).then("If", **branches)


def _statistics(part: Part, normalizer: VecNormalize | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and the deviation by which it is rescaled, if it is."""
    if normalizer is None or (moments := parts_of(normalizer.obs_rms).get(part.key)) is None:
        return None
    if moments.mean.shape != part.space.shape:
        raise ValueError(
            f"`VecNormalize` is for observations of shape {moments.mean.shape}, and the model for {part.space.shape}. "
            "ONNX cannot hold the wrapper between them. Put `VecNormalize` last."
        )
    return moments.mean, np.sqrt(moments.var + normalizer.epsilon)


def _normalized(tensor: Tensor, part: Part, normalizer: VecNormalize | None) -> Tensor:
    if normalizer is None or (statistics := _statistics(part, normalizer)) is None:
        return tensor
    most = float(normalizer.clip_obs)
    return ((tensor.astype(np.float64) - statistics[0]) / statistics[1]).clip(-most, most).astype(np.float32)


def _add_action(q: Tensor, actions: Actions, is_masked: bool) -> None:
    graph = q.graph
    if is_masked:
        q = graph.node("Where", graph.input(_MASKS, bool, (actions.n,)), q.astype(np.float64), -np.inf)
    chosen = graph.node("Gather", actions.table, q.then("ArgMax", axis=1, keepdims=0))
    graph.output("action", chosen, actions.table.dtype, actions.table.shape[1:])


def _examples(policy: BasePolicy, layout: Layout, normalizer: VecNormalize | None) -> Any:
    """Raw observations, over the range that the policy tells apart."""
    low, width = np.nan_to_num(layout.low, neginf=-1.0), np.nan_to_num(layout.high - layout.low, posinf=2.0)
    if isinstance(policy, FeaturePolicy):
        low, width = np.where(layout.discrete, [low, width], policy.ranges.scaling)
    for part in layout.parts:
        if (statistics := _statistics(part, normalizer)) is not None:
            mean, deviation = map(np.ravel, statistics)
            low[part.columns], width[part.columns] = mean - 3 * deviation, 6 * deviation
    shares = np.random.default_rng(0).random((np.clip(_MOST_NUMBERS_TRIED // layout.size, 4, _N_TRIED), layout.size))
    rows = low + shares * (width + layout.discrete)
    return layout.unflatten(np.where(layout.discrete, np.floor(rows), rows))


def _try_out(contents: bytes, parts: list[np.ndarray], expected: np.ndarray) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(contents, options, providers=["CPUExecutionProvider"])
        names, masks = [each.name for each in session.get_inputs()], np.ones(expected.shape, bool)
        values = session.run(None, dict(zip(names, [*parts, masks], strict=False)))[-1].reshape(expected.shape)
    except Exception as error:  # its errors have no common base
        raise ValueError(f"ONNX Runtime cannot run the policy: {error}") from error
    if not (error_size := np.abs(values - expected).max()) <= _TOLERANCE * np.abs(expected).max():
        raise ValueError(
            f"The graph's values differ from the policy's by {error_size:.3g}, so it is not written. "
            "Look for NaN weights, values beyond float32, or code of your own in the network."
        )
