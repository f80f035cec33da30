"""Other libraries' policies: building one again from its weights, and reading how it ranks the actions."""

import itertools
from typing import Any

import numpy as np
import torch as th
from numpy.typing import ArrayLike
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs

from sb3_fa.errors import argument_names
from sb3_fa.policies.base import ValuePolicy, pack_policy, unpack_policy

_SHARED_LAYERS = "mlp_extractor.shared_net."


def rebuilt[W: ArrayLike](cls: type[BasePolicy], arguments: dict[str, object], weights: dict[str, W]) -> BasePolicy:
    """`unpack_policy`, for arguments that SB3 listed in part, and for those of its older releases."""
    if issubclass(cls, ValuePolicy):
        return unpack_policy(cls, arguments, weights)
    names = argument_names(cls)
    arguments = {name: value for name, value in arguments.items() if name in names}
    if "with_bias" in names:  # ARS
        arguments["with_bias"] = any(name.endswith("bias") for name in weights)
    if "value_net.weight" in weights:
        weights = _as_actor_critic(arguments, dict(weights), "share_features_extractor" in names)
    return unpack_policy(cls, arguments, weights)


def _as_actor_critic[W: ArrayLike](arguments: dict[str, object], weights: dict[str, W], can_part: bool) -> dict[str, W]:
    """The weights under their present names. Changes `arguments` to suit them."""
    for name in [name for name in weights if name.startswith("features_extractor.")]:
        # Before SB3 1.7 there was only the one name.
        actors, critics = (weights.setdefault(f"{head}_{name}", weights[name]) for head in ("pi", "vf"))
        if can_part and not np.array_equal(actors, critics):
            arguments["share_features_extractor"] = False
    layers = arguments.get("net_arch")
    has_shared = any(name.startswith(_SHARED_LAYERS) for name in weights)
    if isinstance(layers, list) and layers and (has_shared or isinstance(layers[-1], dict)):
        # Before SB3 1.8 the heads could share their first layers. A copy in each head acts the same.
        shared = list(itertools.takewhile(lambda layer: not isinstance(layer, dict), layers))
        heads = layers[-1] if isinstance(layers[-1], dict) else {}
        arguments["net_arch"] = {head: [*shared, *heads.get(head, [])] for head in ("pi", "vf")}
        weights = {new: array for name, array in weights.items() for new in _unshared_names(name, len(shared))}
    return weights


def _unshared_names(name: str, n_shared: int) -> list[str]:
    heads = ["mlp_extractor.policy_net.", "mlp_extractor.value_net."]
    if name.startswith(_SHARED_LAYERS):
        return [head + name.removeprefix(_SHARED_LAYERS) for head in heads]
    for head in filter(name.startswith, heads):
        place, rest = name.removeprefix(head).split(".", 1)
        return [f"{head}{int(place) + 2 * n_shared}.{rest}"]  # each layer is followed by its activation
    return [name]


def recipe_of(policy: BasePolicy) -> dict[str, object] | None:
    """The arguments of `rebuilt`, or None if they would give a policy that differs in anything."""
    arguments, weights = pack_policy(policy)
    if not isinstance(policy, ValuePolicy):
        # SB3 lists only some of the arguments. Most of the others are kept under their own names.
        unlisted = {name: getattr(policy, name, None) for name in argument_names(type(policy)) - arguments.keys()}
        arguments |= {name: value for name, value in unlisted.items() if isinstance(value, bool | int | float | str)}
        try:
            if _settings(rebuilt(type(policy), arguments, weights)) != _settings(policy):
                return None
        except Exception:  # a user's constructor may object in any way
            return None
    return {"class": type(policy), "arguments": arguments, "weights": weights}


def _settings(policy: th.nn.Module) -> list[object]:
    """The layers, their weights, and each number or array that they hold besides."""
    settings: list[object] = [repr(policy)]
    for module in policy.modules():
        for name, value in sorted({**vars(module), **module._parameters, **module._buffers}.items()):
            if isinstance(value, th.Tensor):
                value = value.detach().cpu().numpy()
            if isinstance(value, np.ndarray | np.generic):
                settings.append((name, value.tobytes()))
            elif isinstance(value, int | float | str) and value and name != "training":  # SB3 mixes False and None
                settings.append((name, value))
    return settings


def action_scores(policy: Any, observations: VecEnvObs) -> np.ndarray | None:
    """The logits or values of its actions, side by side if they have several dimensions. None if it shows none."""
    policy.set_training_mode(False)
    batch = policy.obs_to_tensor(observations)[0]
    with th.no_grad():
        if hasattr(policy, "get_distribution"):
            given = policy.get_distribution(batch)
            parts = given.distributions if hasattr(given, "distributions") else given.distribution
            scores = th.cat([part.logits for part in parts], dim=1) if isinstance(parts, list) else parts.logits
        elif hasattr(policy, "q_net"):
            scores = policy.q_net(batch)
        elif hasattr(policy, "quantile_net"):
            scores = policy.quantile_net(batch).mean(dim=1)
        elif hasattr(policy, "action_net"):  # ARS
            scores = policy.action_net(policy.extract_features(batch, policy.features_extractor))
        else:
            return None
    return scores.cpu().double().numpy()
