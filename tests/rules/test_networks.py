"""Torch is the reference for the compiled network's outputs, gradients, optimisers and streaming step."""

import copy
import itertools

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_fa import DQN, QLearning, Sarsa, TDPrediction, load_agent, make_compiled_vec_env
from sb3_fa.backends import TorchValues, uses_blas, values_of
from sb3_fa.jit import specialise
from sb3_fa.policies import MlpPolicy
from sb3_fa.policies.scaling import note_steps
from tests.helpers import EveryStep, Noise, Recorder, constant_epsilon, weights_of

MIXED = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(5, 9, (2,)), spaces.MultiBinary(2)] * 4)


def update(mlp, rows, codes, actions, pulls, q):
    mlp.forward(rows, codes, pulls, q, True)
    mlp.backward(rows, codes, actions, pulls)
    mlp.descend(0.01, 0.5)


def random_policy(rng, widths):
    space = MIXED if rng.random() < 0.3 else spaces.Box(-300, 900, (int(rng.choice([1, 2, 7, 8, 9, 70])),))
    flags = dict(zip(("dueling", "layer_norm", "scaled"), (rng.random(3) < 0.5).tolist(), strict=True))
    if space is not MIXED and not flags["scaled"]:
        space = spaces.Box(-1, 1, space.shape)
    activation, optimizer = rng.choice([th.nn.ReLU, th.nn.LeakyReLU]), rng.choice([th.optim.Adam, th.optim.SGD])
    actions = spaces.Discrete(int(rng.choice([1, 3, 8, 21])))
    options = {"optimizer_kwargs": {"eps": 1e-3, "betas": (0.8, 0.9)}} if optimizer is th.optim.Adam else {}
    return MlpPolicy(
        space, actions, net_arch=widths, activation_fn=activation, optimizer_class=optimizer, **options, **flags
    )


def check_three_updates(seed, widths, n_rows):
    rng = np.random.default_rng(seed)
    th.manual_seed(seed)
    ours = random_policy(rng, widths)
    ours.observation_space.seed(seed)
    rows = np.concatenate([ours.layout.flatten(ours.observation_space.sample())[0] for _ in range(n_rows + 5)])
    note_steps(ours, rows, [30.0])
    theirs, mlp, rows = copy.deepcopy(ours), values_of(ours, ours, ours.layout, n_rows), rows[:n_rows]
    theirs.optimizer.param_groups[0]["lr"], unit = 0.01, 300 if ours.recorder.is_on else 1
    for _ in range(3):
        actions, pulls = rng.integers(ours.n_outputs, size=n_rows), rng.normal(size=n_rows)
        arguments = mlp, rows, ours.code[None].copy(), actions, pulls, np.zeros((n_rows, ours.n_outputs))
        specialise(update, *arguments)(*arguments)
        q = theirs.outputs(theirs.encode(rows)) / unit
        theirs.optimizer.zero_grad()
        (-th.as_tensor(pulls) * q[np.arange(n_rows), actions]).mean().backward()
        th.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        theirs.optimizer.step()
        np.testing.assert_allclose(arguments[-1] / unit, q.detach(), atol=3e-5)
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            th.testing.assert_close((mine.grad, mine), (other.grad, other), atol=2e-5, rtol=1e-4)
    th.testing.assert_close(
        ours.optimizer.state_dict()["state"], theirs.optimizer.state_dict()["state"], atol=2e-5, rtol=1e-4
    )
    return mlp


def test_networks_of_any_shape_update_as_in_torch():
    rng = np.random.default_rng(0)
    for seed in range(60):
        widths = rng.choice([4, 7, 16, 33, 64, 83], size=rng.integers(4)).tolist()
        assert not uses_blas(check_three_updates(seed, widths, int(rng.choice([1, 2, 5, 32, 301]))))


@pytest.mark.parametrize("seed", range(3))
def test_a_large_network_does_too(seed):
    assert uses_blas(check_three_updates(seed, [200, 190], 64))


def naive_streaming(model, network, log, bootstrap, trace_decay):
    """Sarsa(λ) and its kin with the bounded step, by autograd, with statistics of all that was seen so far."""
    layers, parameters = network.q_net.q_net[1:-1], list(network.parameters())
    trace, peaks = ([th.zeros_like(p) for p in parameters] for _ in range(2))
    seen, rewards = [log[0].observation], []
    for step, later in itertools.pairwise(log):
        is_over = step.terminated or step.truncated
        seen += [later.observation] + [step.next_observation] * (step.truncated and not step.terminated)
        rewards.append(step.reward)
        mean, spread, unit = np.mean(seen, 0), np.std(seen, 0), 10 * np.sqrt(np.mean(np.square(rewards)))
        q, next_q = (layers(th.as_tensor((x - mean) / spread)) for x in (step.observation, step.next_observation))
        action, next_action = (0, 0) if model.state_values else (step.action, later.action)
        rest = 0 if step.terminated else 0.9 * bootstrap(next_q, next_action)
        error = float((step.reward / unit + rest - q[action]).detach())
        goes_on = not is_over and bootstrap(next_q, next_action) == next_q[next_action]
        gradients = th.autograd.grad(q[action], parameters)
        for weight, z, peak, gradient in zip(parameters, trace, peaks, gradients, strict=True):
            z += gradient
            peak.copy_(th.maximum(0.99995 * peak, (error * z).abs()).clamp(min=1e-8))
            weight.data += 0.002 * error * z / peak
            z *= 0.9 * trace_decay * goes_on


@pytest.mark.parametrize("trace_decay", [0.0, 0.8])
@pytest.mark.parametrize("algorithm", [Sarsa, QLearning, TDPrediction])
def test_the_streaming_step_is_the_naive_one(algorithm, trace_decay):
    env = Recorder(Noise(spaces.Box(100, 700, (3,)), p_terminate=0.15, p_truncate=0))
    options = {} if algorithm is TDPrediction else constant_epsilon(0.3)
    model = algorithm("MlpPolicy", env, 0.002, gamma=0.9, trace_decay=trace_decay, seed=0, **options)
    reference, first = copy.deepcopy(model.policy), weights_of(model)
    learnt = weights_of(model.learn(30))
    model.learn(1, reset_num_timesteps=False)
    bootstrap = (lambda q, _: q.max()) if algorithm is QLearning else (lambda q, action: q[action])
    naive_streaming(model, reference, env.log, bootstrap, trace_decay)
    assert np.linalg.norm(learnt - reference.parameters_to_vector()) < 0.01 * np.linalg.norm(learnt - first)


def test_a_streaming_network_learns_alike_in_each_way():
    def learnt(callback=None, has_hook=False):
        model = Sarsa("MlpPolicy", make_compiled_vec_env("CartPole-v1", 2), trace_decay=0.8, seed=0)
        if has_hook:
            model.policy.q_net.register_forward_hook(lambda *_: None)
        return model.learn(40, callback)

    fast, slow = learnt(), learnt(has_hook=True)
    assert type(fast._run.stepper).__name__ == "CompiledStepper"
    assert isinstance(slow._run.stepper.learner.values, TorchValues)
    assert np.array_equal(weights_of(fast), weights_of(learnt(EveryStep())))
    assert np.linalg.norm(weights_of(fast) - weights_of(slow)) < 0.01 * np.linalg.norm(weights_of(fast))


def test_the_default_rate_falls_in_each_call_and_a_stopped_call_resumes_exactly(tmp_path):
    def start():
        return Sarsa("MlpPolicy", "CartPole-v1", trace_decay=0.8, seed=0)

    rates, stopped = [], start().learn(100, EveryStep(lambda callback: callback.n_calls < 37))
    whole = start().learn(100, EveryStep(lambda callback: rates.append(callback.model._run.step_size)))
    stopped.save(tmp_path / "model")
    resumed = Sarsa.load(tmp_path / "model", stopped.env, force_reset=False).learn(63, reset_num_timesteps=False)
    assert np.array_equal(weights_of(resumed), weights_of(whole))
    whole.learn(20, EveryStep(lambda callback: rates.append(callback.model._run.step_size)), reset_num_timesteps=False)
    assert rates == pytest.approx([*np.linspace(0.01, 0, 101)[:-1], *np.linspace(0.01, 0, 21)[:-1]])


def test_an_optimiser_that_is_given_gets_the_plain_network():
    model = Sarsa("MlpPolicy", Noise(), policy_kwargs={"optimizer_class": th.optim.Adam})
    assert [type(layer).__name__ for layer in model.policy.q_net.q_net] == ["Linear", "ReLU"] * 2 + ["Linear"]
    assert (model.learning_rate, model.policy.is_streaming) == (2e-4, False)
    with pytest.raises(ValueError, match="takes no `optimizer_class`"):
        Sarsa("MlpPolicy", Noise(), policy_kwargs={"optimizer_class": th.optim.Adam, "streaming": True})
    with pytest.raises(ValueError, match="does not combine with replay"):
        DQN("MlpPolicy", Noise(), policy_kwargs={"streaming": True})


def test_an_optimiser_that_is_put_in_afterwards_takes_the_steps():
    model = Sarsa("MlpPolicy", Noise(), 0.003, seed=0)
    model.policy.optimizer, before = th.optim.SGD(model.policy.parameters(), weight_decay=10), weights_of(model)
    assert np.linalg.norm(weights_of(model.learn(100))) < 0.5 * np.linalg.norm(before)


def test_weights_that_would_lose_their_meaning_are_refused():
    model, plain = Sarsa("MlpPolicy", Noise()), Sarsa("MlpPolicy", Noise(), policy_kwargs={"streaming": False})
    with pytest.raises(ValueError, match="lacks the units"):
        model.policy.load_from_vector(weights_of(plain))
    with pytest.raises(ValueError, match="'streaming': False"):
        model.set_parameters(plain.get_parameters())


def test_networks_that_do_not_fit_never_reach_compiled_code():
    def shrink(callback):
        callback.model.policy.q_net.q_net = th.nn.Sequential(th.nn.Linear(2, 3))

    with pytest.raises(ValueError, match="changed its size"):
        Sarsa("MlpPolicy", Noise(), trace_decay=0.8).learn(5, EveryStep(shrink))
    model, wider = DQN("MlpPolicy", Noise()), DQN("MlpPolicy", Noise(spaces.Box(0, 1, (6,))))
    wider.policy = model.policy
    with pytest.raises(ValueError, match="The network is for observations"):
        wider.q_values(np.ones(6))
    model.q_net.q_net = th.nn.Sequential(th.nn.Linear(2, 3))
    with pytest.raises(ValueError, match="differ in their layers"):
        model.learn(200)


def test_a_container_of_a_users_and_shared_memory_are_left_to_torch():
    class Shifted(th.nn.Sequential):
        def forward(self, inputs):
            return super().forward(inputs) + 100

    model = DQN("MlpPolicy", Noise())
    model.policy.share_memory()
    assert all(parameter.is_shared() for parameter in model.learn(120).policy.parameters())
    model = DQN("MlpPolicy", Noise())
    before, model.q_net.q_net = model.q_values([0, 0]), Shifted(*model.q_net.q_net)
    np.testing.assert_allclose(model.q_values([0, 0]), before + 100, rtol=1e-6)


def test_a_checkpoint_says_which_network_it_holds(tmp_path):
    model = Sarsa("MlpPolicy", Noise(), policy_kwargs={"net_arch": [5]}).learn(20)
    model.save(tmp_path / "model")
    for loaded in (
        Sarsa.load(tmp_path / "model", policy_kwargs={"net_arch": [5]}),
        load_agent(tmp_path / "model").policy,
    ):
        assert np.array_equal(loaded.q_values([0.3, 0.6]), model.q_values([0.3, 0.6]))
