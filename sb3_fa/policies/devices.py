"""What `device="auto"` means: a GPU if there is one, unless the CPU is faster for the network."""

import torch as th
from stable_baselines3.common.utils import get_device
from torch import nn

# The CPU's time goes with weights × (batch size + this), since each weight is also stepped and used for acting.
_SAMPLES_OF_OVERHEAD = 32
#: The most of that product that stays on the CPU.
_MOST_CPU_WORK = 2**24
_KNOWN_LIBRARIES = ("torch.nn.", "stable_baselines3.", "sb3_fa.")


def is_auto(device: th.device | str) -> bool:
    return isinstance(device, str) and device == "auto"


def best_device(policy: nn.Module, batch_size: int = 1) -> th.device:
    """The device for a policy that learns from batches of this size. A user's own layers go where SB3 puts them."""
    network: nn.Module = getattr(policy, "q_net", policy)
    is_dense = all(
        type(module).__module__.startswith(_KNOWN_LIBRARIES) and not isinstance(module, nn.Conv2d)
        for module in network.modules()
    )
    work = sum(parameter.numel() for parameter in network.parameters()) * (batch_size + _SAMPLES_OF_OVERHEAD)
    return get_device("cpu" if is_dense and work <= _MOST_CPU_WORK else "auto")
