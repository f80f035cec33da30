"""Exported files, run by ONNX Runtime, against `predict` and the model's values."""

import io

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from sb3_fa import DQN, LSTD, LSTDQ, QLearning, Sarsa, TDPrediction
from sb3_fa.policies import TilePolicy
from sb3_fa.zoo.cli import main
from tests.helpers import EveryStep, Noise

BOX = spaces.Box(np.array([-500, 0, 1e-3], "f"), np.array([2000, 24, 2e-3], "f"))
MIXED = spaces.Dict(stock=BOX, day=spaces.Discrete(7, start=1), flags=spaces.MultiBinary(2))
GRID = spaces.MultiDiscrete([[3, 4], [2, 5]], start=[[-1, 0], [5, 0]])
POWER = spaces.Box(np.array([-250, 0], "f"), np.array([250, 1], "f"))


def observations(space, n=2000):
    """A batch. Its continuous parts overstep their bounds."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces
        return (
            {k: observations(v, n) for k, v in parts.items()}
            if isinstance(parts, dict)
            else tuple(observations(v, n) for v in parts)
        )
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        shares = np.random.default_rng(1).uniform(-0.1, 1.1, (n, *space.shape))
        return (space.low + shares * (space.high - space.low)).astype(space.dtype)
    space.seed(1)
    return np.array([space.sample() for _ in range(n)])


def run(file, batch, **more):
    feed = batch if isinstance(batch, dict) else {"obs": batch}
    feed = {f"obs_{i}": part for i, part in enumerate(batch)} if isinstance(batch, tuple) else feed
    session = onnxruntime.InferenceSession(file)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed | more), strict=True))


def exported(model, **options):
    model.export(file := io.BytesIO(), **options)
    onnx.checker.check_model(file.getvalue(), full_check=True)
    return file.getvalue()


def assert_agrees(model, file, raw, shown=None):
    outputs, shown = run(file, raw), raw if shown is None else shown
    actions, q = model.predict(shown, deterministic=True)[0], model.q_values(shown)
    assert list(outputs) == ["action", "q_values"]
    assert (outputs["action"].dtype, outputs["action"].shape) == (actions.dtype, actions.shape)
    assert np.mean(outputs["action"] == actions) >= 0.999
    assert np.ptp(q) > 0
    np.testing.assert_allclose(outputs["q_values"], q, rtol=0, atol=1e-5 * np.abs(q).max())


def with_random_weights(model):
    model.policy.weights = np.random.default_rng(0).normal(size=model.policy.weights.shape)
    return model


@pytest.mark.parametrize(
    ("policy", "space", "options"),
    [
        ("LinearPolicy", spaces.Discrete(9, start=-3), {}),
        ("LinearPolicy", GRID, {}),
        ("LinearPolicy", spaces.Tuple([spaces.Discrete(5), spaces.Discrete(3)]), {}),
        ("LinearPolicy", MIXED, {}),
        ("LinearPolicy", BOX, {"low": -3, "high": 8}),
        ("LinearPolicy", spaces.Discrete(4, start=2), {"features": np.arange(12.0).reshape(4, 3)}),
        ("TilePolicy", BOX, {}),
        ("TilePolicy", BOX, {"n_tilings": 1}),
        ("TilePolicy", BOX, {"wrap": [1], "n_tiles": [3, 24, 5], "n_tilings": 5, "groups": [[1], [2, 0, 1], [0, 2]]}),
        ("TilePolicy", MIXED, {"hash_size": 1001}),
        ("TilePolicy", spaces.Box(0, 1, (6,), np.float64), {}),
        ("TilePolicy", spaces.Box(0, 1, (4, 5)), {}),
        ("FourierPolicy", BOX, {"order": 4}),
        ("PolynomialPolicy", MIXED, {}),
        ("PolynomialPolicy", BOX, {"joint_action": True}),
        ("PolynomialPolicy", BOX, {"degree": 1}),
        ("RbfPolicy", BOX, {"n_centers": [4, 1, 3]}),
    ],
)
def test_linear_features(policy, space, options):
    model = with_random_weights(Sarsa(policy, Noise(space, spaces.Discrete(3, start=-1)), policy_kwargs=options))
    assert_agrees(model, exported(model), observations(space))


@pytest.mark.parametrize(
    ("actions", "bins"),
    [(POWER, [5, 2]), (spaces.MultiDiscrete([2, 3], start=[10, -1]), None), (spaces.MultiBinary(3), None)],
)
def test_joint_actions_are_the_envs_own(actions, bins):
    model = with_random_weights(QLearning("TilePolicy", Noise(BOX, actions), action_bins=bins))
    assert_agrees(model, file := exported(model), batch := observations(BOX))
    assert all(action in actions for action in run(file, batch[:50])["action"])
    assert run(file, batch[:0])["action"].shape == (0, *actions.shape)


def test_unvisited_tiles_take_no_room_and_keep_their_ties():
    space = spaces.Box(0, 1, (6,))
    model = Sarsa("TilePolicy", Noise(space), policy_kwargs={"initial_value": 7.0}, seed=0).learn(3000)
    file = exported(model)
    assert len(file) < model.policy.weights.nbytes / 4
    assert_agrees(model, file, observations(space))


def test_a_scaled_network_with_a_grid_of_actions(tmp_path):
    model = DQN.from_preset("auto", Noise(MIXED, POWER), action_bins=3, dueling=True, seed=0).learn(2200)
    model.save(tmp_path / "model")
    main(["export", "--model", str(tmp_path / "model")])
    assert_agrees(model, file := (tmp_path / "model.onnx").read_bytes(), observations(MIXED))
    assert b".py" not in file


def test_a_stock_cnn_takes_images_in_either_order():
    space = spaces.Box(0, 255, (40, 44, 3), np.uint8)
    model = DQN("CnnPolicy", Noise(space), buffer_size=10, seed=0, device="cpu")
    assert_agrees(model, file := exported(model), images := observations(space, 20))
    assert_agrees(model, file, images.transpose(0, 3, 1, 2))


@pytest.mark.parametrize(("policy", "space"), [("TilePolicy", BOX), ("TilePolicy", MIXED), ("MlpPolicy", BOX)])
def test_vec_normalize_is_inside(policy, space, tmp_path):
    keys = {"norm_obs_keys": ["stock"]} if space is MIXED else {}
    env = VecNormalize(DummyVecEnv([lambda: Noise(space)]), clip_obs=1.5, **keys)
    model, raw = Sarsa(policy, env, seed=0).learn(1500), observations(space)
    assert_agrees(model, exported(model), raw, env.normalize_obs(raw))
    if policy == "TilePolicy":
        model.save(tmp_path / "model")
        assert_agrees(model, exported(Sarsa.load(tmp_path / "model")), raw, env.normalize_obs(raw))
        main(["export", "--model", str(tmp_path / "model.zip"), "--out", str(tmp_path / "out")])
        assert_agrees(model, tmp_path / "out.onnx", raw, env.normalize_obs(raw))


@pytest.mark.parametrize(("algorithm", "policy"), [(TDPrediction, "TilePolicy"), (LSTD, "FourierPolicy")])
def test_a_predictor_gives_its_value(algorithm, policy, tmp_path):
    model, batch = with_random_weights(algorithm(policy, Noise(BOX, POWER))), observations(BOX)
    model.save(tmp_path / "model")
    main(["export", "--model", str(tmp_path / "model")])
    outputs = run(tmp_path / "model.onnx", batch)
    assert list(outputs) == ["value"]
    np.testing.assert_allclose(outputs["value"], model.value(batch), atol=1e-5, strict=False)


def test_an_evaluator_of_action_values_chooses_no_action():
    model = with_random_weights(LSTDQ("TilePolicy", Noise(BOX), target_policy=[0.2, 0.3, 0.5]))
    assert list(run(exported(model), observations(BOX))) == ["q_values"]


def test_least_squares_are_solved_first():
    files = []
    model = LSTD("FourierPolicy", Noise(BOX), seed=0).learn(
        300, EveryStep(lambda c: c.n_calls < 300 or files.append(exported(c.model)))
    )
    np.testing.assert_allclose(
        run(files[0], batch := observations(BOX))["value"], model.value(batch), rtol=1e-4, atol=1e-4
    )


def test_masks():
    model, batch = with_random_weights(Sarsa("TilePolicy", Noise(BOX))), observations(BOX)
    masks = ~np.eye(3, dtype=bool)[np.arange(len(batch)) % 3]
    actions = run(exported(model, action_masks=True), batch, action_masks=masks)["action"]
    np.testing.assert_array_equal(actions, model.predict(batch, deterministic=True, action_masks=masks)[0])


def test_a_key_with_an_outputs_name_is_prefixed():
    space = spaces.Dict(action=spaces.Discrete(3), x=BOX)
    model, batch = with_random_weights(Sarsa("TilePolicy", Noise(space))), observations(space)
    assert_agrees(model, exported(model), {"obs_action": batch["action"], "x": batch["x"]}, batch)


class Cautious(TilePolicy):
    def predict(self, observation, *args, **kwargs):
        return 0, None


class Branching(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)

    def forward(self, x):
        return x if x.numpy().mean() > 0 else -x


def diverged():
    model = Sarsa("TilePolicy", Noise(BOX))
    model.policy.weights = np.nan
    return model


@pytest.mark.parametrize(
    ("new_model", "cause"),
    [
        (lambda: Sarsa("LinearPolicy", Noise(BOX), policy_kwargs={"features": np.sin}), "a Python function"),
        (lambda: Sarsa(Cautious, Noise(BOX)), "`predict` of Cautious"),
        (lambda: Sarsa("TilePolicy", VecFrameStack(VecNormalize(DummyVecEnv([Noise])), 2)), "VecFrameStack"),
        (lambda: DQN("MlpPolicy", Noise(BOX), policy_kwargs={"features_extractor_class": Branching}), "cannot export"),
        (diverged, "NaN"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_the_old_file_stays(new_model, cause, tmp_path):
    (path := tmp_path / "policy.onnx").write_bytes(b"old")
    with pytest.raises(ValueError, match=cause):
        new_model().export(path)
    assert path.read_bytes() == b"old"
