"""Parts for DQN's networks: the dueling head, two small networks for frames, and the optimiser of 2015."""

import functools
from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn import policies as stock
from torch import nn
from torch.optim.optimizer import ParamsT


class Dueling(nn.Module):
    """q = V + A − mean A, from outputs of which the first is V (Wang et al., 2016)."""

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        advantages = outputs[:, 1:]
        return outputs[:, :1] + advantages - advantages.mean(dim=1, keepdim=True)


def with_dueling_head[Network: nn.Module](network: Network) -> Network:
    """Change one of SB3's Q-networks. V and A share its last hidden layer."""
    layers = getattr(network, "q_net", None)
    if not (isinstance(layers, nn.Sequential) and isinstance(last := layers[-1], nn.Linear)):
        raise ValueError("`dueling` needs a Q-network whose `q_net` is a Sequential that ends in a Linear layer.")
    layers[-1] = nn.Linear(last.in_features, last.out_features + 1, device=last.weight.device)
    layers.append(Dueling())
    return network


class DuelingHead:
    def make_q_net(self) -> stock.QNetwork:
        return with_dueling_head(super().make_q_net())  # type: ignore[misc]


class DuelingMlpPolicy(DuelingHead, stock.DQNPolicy):
    """SB3's `MlpPolicy` with a dueling head."""


class DuelingCnnPolicy(DuelingHead, stock.CnnPolicy):
    """SB3's `CnnPolicy` with a dueling head."""


class DuelingMultiInputPolicy(DuelingHead, stock.MultiInputPolicy):
    """SB3's `MultiInputPolicy` with a dueling head."""


@functools.cache
def dueling_policy(policy_class: type) -> type:
    """The subclass of a DQN policy that has a dueling head."""
    if issubclass(policy_class, DuelingHead):
        return policy_class
    known = {cls.__bases__[1]: cls for cls in (DuelingMlpPolicy, DuelingCnnPolicy, DuelingMultiInputPolicy)}
    return known.get(policy_class) or type(f"Dueling{policy_class.__name__}", (DuelingHead, policy_class), {})


class Cnn2013(BaseFeaturesExtractor):
    """The network of Mnih et al. (2013): 16 filters of 8×8, 32 of 4×4, and 256 units."""

    def __init__(self, observation_space: spaces.Box, features_dim: int = 256) -> None:
        super().__init__(observation_space, features_dim)
        if len(observation_space.shape or ()) != 3:
            raise ValueError(f"Cnn2013 needs images, not {observation_space}.")
        first, second = nn.Conv2d(observation_space.shape[0], 16, 8, stride=4), nn.Conv2d(16, 32, 4, stride=2)
        self.cnn = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())
        self.linear = nn.Sequential(nn.Linear(_n_outputs(self.cnn, observation_space), features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.linear(self.cnn(observations))


class CentredCnn(BaseFeaturesExtractor):
    """A small network for stacked frames, which sees what is unusual in them and not the scenery.

    Each frame is taken relative to the next one, and the newest relative to the mean image. Pixels that vary much, such
    as the score, are damped. `DQN` measures those statistics before its first update, and they are saved as buffers.
    """

    statistics: th.Tensor
    is_measured: th.Tensor
    #: In shares of the whole range of grey: the gain of a still pixel, and the deviation at which the gain is halved.
    _GAIN, _DAMPING_DEVIATION = 16.0, 10 / 255
    _LARGEST_INPUT = 6.0

    def __init__(self, observation_space: spaces.Box, features_dim: int = 256, n_filters: int = 16) -> None:
        super().__init__(observation_space, features_dim)
        if not is_image_space(observation_space):
            raise ValueError(f"CentredCnn needs stacked frames of bytes, not {observation_space}.")
        n_frames, *size = observation_space.shape
        first, second = nn.Conv2d(n_frames, n_filters, 4, stride=4), nn.Conv2d(n_filters, n_filters, 3, stride=2)
        self.cnn = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten())
        hidden = nn.Linear(_n_outputs(self.cnn, observation_space), features_dim)
        self.linear = nn.Sequential(hidden, nn.LayerNorm(features_dim), nn.ReLU())
        # Each pixel's mean and its gain.
        self.register_buffer("statistics", th.stack([th.zeros(size), th.ones(size)]))
        self.register_buffer("is_measured", th.tensor(False))

    def measure(self, images: th.Tensor) -> None:
        """Take the statistics from a batch like those that `forward` gets."""
        deviation, mean = th.std_mean(images[:, -1], dim=0, correction=0)
        self.statistics.copy_(th.stack([mean, self._GAIN / (1 + deviation / self._DAMPING_DEVIATION)]))
        self.is_measured.fill_(True)

    def centre(self, images: th.Tensor, statistics: th.Tensor) -> th.Tensor:
        """For whole images or patches, with the statistics of each as two channels."""
        changes = images - th.cat([images[:, 1:], statistics[:, :1].expand_as(images[:, :1])], dim=1)
        return changes.mul_(statistics[:, 1:]).clamp_(-self._LARGEST_INPUT, self._LARGEST_INPUT)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.linear(self.cnn(self.centre(observations, self.statistics[None])))


def _n_outputs(cnn: nn.Module, observation_space: spaces.Box) -> int:
    with th.no_grad():
        return cnn(th.zeros(1, *observation_space.shape)).shape[1]


class Cnn2013Policy(stock.CnnPolicy):
    """SB3's `CnnPolicy` with the network of 2013."""

    def __init__(
        self, *args: Any, net_arch: list[int] | None = None, features_extractor_class: type = Cnn2013, **kwargs: Any
    ) -> None:
        kwargs.update(net_arch=net_arch or [], features_extractor_class=features_extractor_class)
        super().__init__(*args, **kwargs)


class RMSprop2015(th.optim.Optimizer):
    """Centred RMSProp as in Mnih et al. (2015): w −= lr g / √(mean g² − (mean g)² + ε), with both means from 0.

    Torch's has ε outside the root, and SB3's TensorFlow-like one starts the mean square at 1. The default ε is the
    paper's 0.01 for gradients that are averaged, and not summed, over a batch of 32.
    """

    def __init__(self, params: ParamsT, lr: float = 2.5e-4, alpha: float = 0.95, eps: float = 0.01 / 32**2):
        super().__init__(params, {"lr": lr, "alpha": alpha, "eps": eps})

    @th.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                state, gradient, share = self.state[parameter], parameter.grad, 1 - group["alpha"]
                if not state:
                    state.update(mean=th.zeros_like(parameter), square=th.zeros_like(parameter))
                mean = state["mean"].lerp_(gradient, share)
                square = state["square"].mul_(1 - share).addcmul_(gradient, gradient, value=share)
                spread = square.addcmul(mean, mean, value=-1).clamp_(min=0).add_(group["eps"]).sqrt_()
                parameter.addcdiv_(gradient, spread, value=-group["lr"])
