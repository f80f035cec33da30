import pickle

import numpy as np
import psutil
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_fa import DQN, FrameReplayBuffer
from sb3_fa.replay.priorities import Priorities
from tests.helpers import Noise, Sprites, weights_of


def stream(rng, n_envs, shape, kind):
    """Vector steps of stacked frames, with episodes that end and begin in every way that envs have."""
    axis = int(shape[2] < shape[0]) * 2

    def moved(stack, how):
        frames = np.moveaxis(stack, axis, 0)
        new = rng.integers(3, size=frames.shape, dtype=np.uint8)
        older = {"slide": frames[1:], "zeros": 0 * frames[1:], "repeat": new[[-1] * (len(new) - 1)], "fresh": new[1:]}
        return np.moveaxis(np.concatenate([older[how], new[-1:]]), 0, axis)

    now = np.array([moved(np.zeros(shape, np.uint8), "zeros") for _ in range(n_envs)])
    while True:
        after = np.array([moved(stack, kind) for stack in now])
        dones, timeouts = rng.random((2, n_envs)) < [[0.25], [0.5]]
        infos = [{"TimeLimit.truncated": timeout} for timeout in dones & timeouts]
        yield now, after, rng.integers(3, size=n_envs), rng.normal(size=n_envs).astype("f"), dones, infos
        starts = [moved(stack, rng.choice(["slide", "zeros", "repeat"])) for stack in after]
        now = np.where(dones[:, None, None, None], starts, after)


@pytest.mark.parametrize("seed", range(40))
def test_samples_equal_a_naive_buffers_byte_for_byte(seed):
    rng = np.random.default_rng(seed)
    n_envs, n_steps, size = (int(rng.integers(1, high)) for high in (4, 6, 30))
    shape, kind = [(4, 5, 6), (6, 5, 3), (1, 4, 4)][seed % 3], "fresh" if seed % 5 == 0 else "slide"
    given = size, spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(3), "cpu", n_envs
    naive, ours = (cls(*given, n_steps=n_steps, gamma=0.9) for cls in (NStepReplayBuffer, FrameReplayBuffer))
    for time, step in zip(range(50), stream(rng, n_envs, shape, kind), strict=False):
        samples = []
        ours = pickle.loads(pickle.dumps(ours)) if rng.random() < 0.1 else ours
        for buffer in (naive, ours):
            buffer.add(*step)
            np.random.seed(time)
            samples.append(buffer.sample(12))
        for field in ("observations", "actions", "next_observations", "dones"):
            assert getattr(samples[0], field).numpy().tobytes() == getattr(samples[1], field).numpy().tobytes()
        np.testing.assert_allclose(samples[1].rewards, samples[0].rewards, atol=1e-5)
        np.testing.assert_allclose(samples[1].discounts if n_steps > 1 else 0.9, samples[0].discounts, atol=1e-6)


def test_a_sliding_stack_keeps_one_frame_a_step_also_when_saved():
    buffer = FrameReplayBuffer(100, spaces.Box(0, 255, (4, 32, 32), np.uint8), spaces.Discrete(2))
    frames = np.random.default_rng(0).integers(256, size=(304, 32, 32), dtype=np.uint8)
    for t in range(300):
        buffer.add(frames[None, t : t + 4], frames[None, t + 1 : t + 5], [0], [0], [False], [{}])
    assert len({id(frame) for s in (buffer.observations, buffer.next_observations) for frame in s.frames.flat}) == 104
    assert len(pickle.dumps(buffer)) < 1.3 * 104 * 1024


def test_a_truncation_keeps_its_own_next_observation_and_a_gap_ends_a_return():
    buffer = FrameReplayBuffer(10, spaces.Box(0, 255, (1, 2, 2), np.uint8), spaces.Discrete(2))
    for first, second, is_truncated in [(1, 2, True), (50, 51, False), (70, 71, False), (71, 72, False)]:
        images = np.full((2, 1, 1, 2, 2), np.reshape([first, second], (2, 1, 1, 1, 1)))
        buffer.add(*images, [0], [1], [is_truncated], [{"TimeLimit.truncated": is_truncated}])
    batch = buffer.batch(np.arange(3), 3, 1.0)
    assert (batch.next_observations[:, 0, 0, 0].tolist(), batch.rewards.tolist()) == ([2, 51, 72], [1, 1, 2])
    assert not batch.terminated.any()


def test_priorities_of_1_and_3():
    priorities = Priorities(5)
    priorities.assign(np.array([1, 4]), np.array([1.0, 3.0]))
    rows, weights = priorities.draw(np.random.default_rng(0).random(4000), 1.0)
    assert np.bincount(rows).tolist() == [0, 1000, 0, 0, 3000]
    assert weights[[0, -1]] == pytest.approx([1, 1 / 3])
    assert priorities.draw(np.array([1.0]), 1.0)[0] == 4


@pytest.mark.parametrize("algorithm", [sb3.DQN, QRDQN])
def test_stock_algorithms_learn_just_what_they_do_with_their_own_buffer(algorithm):
    settings = {"buffer_size": 50, "learning_starts": 60, "batch_size": 4, "seed": 0}
    models = [
        algorithm("CnnPolicy", Sprites(), replay_buffer_class=cls, **settings).learn(80)
        for cls in (None, FrameReplayBuffer)
    ]
    assert np.array_equal(*map(weights_of, models))


def test_frames_that_will_not_fit_are_refused_before_the_first_update(monkeypatch):
    model = DQN("CnnPolicy", Noise(spaces.Box(0, 255, (1, 36, 36), np.uint8)), buffer_size=10**5)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: type("Memory", (), {"available": 10**7}))
    with pytest.raises(MemoryError, match="10,000,000 bytes are available"):
        model.learn(10**5)
    assert model._n_updates == 0


def test_a_bad_file_leaves_the_buffer_as_it_was(tmp_path):
    model, path = DQN("MlpPolicy", Noise(), buffer_size=50).learn(8), tmp_path / "buffer.pkl"
    model.save_replay_buffer(path)
    good, other = path.read_bytes(), DQN("MlpPolicy", "CartPole-v1", buffer_size=50).replay_buffer
    newer = good.replace(b"format\x94K\x02", b"format\x94K\x03")
    for contents, message in [(good[:-40], "truncated"), (newer, "newer format"), (pickle.dumps(other), "is for")]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            model.load_replay_buffer(path)
        assert model.replay_buffer.size() == 8
