"""`q_net` and `torch.export`, used as in SB3's guides."""

import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from sb3_fa import DQN, CentredCnn, DeepSarsa, Sarsa, TDPrediction, policies
from sb3_fa.data.transitions import map_parts
from tests.helpers import Noise

BOX, SHIFTED = spaces.Box(0, 1, (2,)), spaces.Discrete(4, start=-2)
IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)
CENTRED = {"features_extractor_class": CentredCnn, "features_extractor_kwargs": {"features_dim": 8}}
NETWORKS = [
    (Sarsa, "MlpPolicy", BOX, {}),
    (Sarsa, "MlpPolicy", SHIFTED, {"dueling": True}),
    (Sarsa, "MultiInputPolicy", spaces.Dict(point=BOX, state=SHIFTED), {}),
    (Sarsa, "CnnPolicy", IMAGE, CENTRED),
    (DQN, policies.MlpPolicy, BOX, {}),
    (DeepSarsa, "MlpPolicy", spaces.Tuple([BOX, SHIFTED]), {}),
]
LINEAR = [
    (Sarsa, "TilePolicy", BOX, {}),
    (DQN, "FourierPolicy", BOX, {}),
    (Sarsa, "LinearPolicy", BOX, {"features": lambda point: np.sin(9 * point)}),
]


class Wrapped(th.nn.Module):
    def __init__(self, policy, deterministic=True):
        super().__init__()
        self.policy, self.deterministic = policy, deterministic

    def forward(self, observation):
        return self.policy(observation, deterministic=self.deterministic)


def new(algorithm, policy, space, policy_kwargs, seed=0):
    options = {"buffer_size": 9} if issubclass(algorithm, DQN) else {}
    env = Noise(space, spaces.Discrete(3, start=5 if space is SHIFTED else 0))
    model = algorithm(policy, env, policy_kwargs=policy_kwargs, seed=0, **options)
    rng = np.random.default_rng(seed)
    for name, parameter in model.policy.named_parameters():
        parameter.data[...] = 0 if name.endswith("bias") else th.from_numpy(rng.normal(0, 0.3, parameter.shape))
    return model


def batch_of(space, size):
    arrays = make_vec_env(lambda: Noise(space), size, seed=size).reset()
    return arrays, map_parts(th.as_tensor, arrays)


@pytest.mark.parametrize("case", [*NETWORKS, *LINEAR[:2], (TDPrediction, "MlpPolicy", BOX, {})])
def test_q_net_gives_the_values(case):
    model, (arrays, tensors) = new(*case), batch_of(case[2], 7)
    q = model.q_net(tensors)
    np.testing.assert_allclose(q.detach(), model.policy.q_values(arrays), rtol=1e-4, atol=1e-5)
    assert q.requires_grad == hasattr(model.policy, "optimizer")
    if isinstance(model, DQN):
        assert not th.allclose(model.q_net_target(tensors), q)
        model.q_net_target.load_state_dict(model.q_net.state_dict())
        assert th.allclose(model.q_net_target(tensors), q)


@pytest.mark.parametrize("case", NETWORKS + LINEAR)
def test_an_exported_policy_takes_the_same_actions(case):
    example, (arrays, tensors) = batch_of(case[2], 2)[1], batch_of(case[2], 30)
    models = (new(*case, seed) for seed in range(20))
    model = next(model for model in models if np.ptp(model.predict(arrays, deterministic=True)[0]))
    sizes = map_parts(lambda _: {0: th.export.Dim.DYNAMIC}, example)
    th.export.save(th.export.export(Wrapped(model.policy), (example,), dynamic_shapes=(sizes,)), file := io.BytesIO())
    expected = model.predict(arrays, deterministic=True)[0]
    file.seek(0)
    assert th.export.load(file).module()(tensors).tolist() == expected.tolist()


@pytest.mark.parametrize("case", [NETWORKS[1], NETWORKS[4], LINEAR[1]])
def test_an_exported_q_net_gives_the_same_values(case):
    model, (arrays, tensors) = new(*case), batch_of(case[2], 7)
    program = th.export.export(model.q_net, (map_parts(th.zeros_like, tensors),))
    np.testing.assert_allclose(program.module()(tensors).detach(), model.q_values(arrays), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_what_a_graph_cannot_hold_is_refused():
    example = (th.zeros(1, 2),)
    with pytest.raises(ValueError, match="cannot follow"):
        th.onnx.export(Wrapped(new(*LINEAR[0]).policy), example, io.BytesIO(), dynamo=False)
    with pytest.raises(ValueError, match="deterministic=True"):
        th.export.export(Wrapped(new(*NETWORKS[0]).policy, deterministic=False), example)
