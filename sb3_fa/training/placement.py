"""Choosing a model's device once its policy is built, since the choice depends on the network."""

from collections.abc import Callable
from typing import Any, Self

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import recursive_getattr

from sb3_fa.policies.devices import best_device, is_auto
from sb3_fa.policies.linear import FeaturePolicy


def read_on_cpu(device: th.device | str, kwargs: dict[str, Any]) -> tuple[th.device | str, dict[str, Any]]:
    """The device and the attributes for SB3's `load`, which would start the GPU just to read a file."""
    return ("cpu", {**kwargs, "_chooses_device": True}) if is_auto(device) else (device, kwargs)


def take_choice(model: BaseAlgorithm) -> bool:
    """Whether the device was left to us. The flag is used up, so that no checkpoint holds it."""
    return vars(model).pop("_chooses_device", False)


def place(model: BaseAlgorithm, chooses: bool, batch_size: int = 1) -> None:
    """Settle the device of a model whose policy is new, and move the policy there."""
    before = model.device
    if isinstance(model.policy, FeaturePolicy):
        model.device = th.device("cpu")
    elif chooses:
        model.device = best_device(model.policy, batch_size)
    model.policy = model.policy.to(model.device)
    if model.verbose >= 1 and before.type != model.device.type:
        print(f"Using {model.device} device for this policy")


class Placement(OffPolicyAlgorithm):
    """Lies below SB3's DQN among the bases, to come between building the policy and DQN's references to its tensors."""

    _allocate_buffer: Callable[[], None]

    def _setup_model(self) -> None:
        if not take_choice(self):
            return super()._setup_model()
        announced, buffer, self.device = self.device, self.replay_buffer, th.device("cpu")
        super()._setup_model()
        self.device = announced
        place(self, True, self.batch_size)
        if self.device.type != "cpu" and buffer is None:
            # A user's buffer may have made tensors for the CPU.
            self.replay_buffer = None
            self._allocate_buffer()
        if self.device.type == "cuda" and self.seed is not None:
            # As SB3's `set_random_seed` does for a model that starts there.
            th.backends.cudnn.deterministic, th.backends.cudnn.benchmark = True, False

    @classmethod
    def load(cls, path: Any, env: Any = None, device: th.device | str = "auto", *args: Any, **kwargs: Any) -> Self:
        device, kwargs = read_on_cpu(device, kwargs)
        model = super().load(path, env, device, *args, **kwargs)
        # SB3 leaves a subclass's loose tensors where the file was read to.
        for name in model._get_torch_save_params()[1]:
            if (tensor := recursive_getattr(model, name)) is not None:
                tensor.data = tensor.data.to(model.device)
        return model
