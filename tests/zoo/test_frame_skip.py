"""A step through the Zoo lasts the frames that its config says."""

from pathlib import Path

import pytest

from sb3_fa import DQN

WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


@pytest.mark.parametrize(
    ("env_id", "text", "frames"),
    [
        ("ALE/Pong-v5", f"env_wrapper: [{WRAPPER}: {{frame_skip: 1}}]", 4),
        ("PongNoFrameskip-v4", f"env_wrapper: [{WRAPPER}: {{frame_skip: 1}}]", 1),
        ("ALE/Pong-v5", f"env_wrapper: [{WRAPPER}: {{frame_skip: 1}}], env_kwargs: {{frameskip: 5}}", 5),
        ("ALE/Pong-v5", f"env_wrapper: [{WRAPPER}, gymnasium.wrappers.ClipReward: {{max_reward: 1}}]", 4),
    ],
)
def test_the_frames_in_a_step(env_id, text, frames, run):
    def pace(env):
        game = env.unwrapped._games[0] if hasattr(env.unwrapped, "_games") else None
        env.reset()
        infos = [(env.step([0])[3][0].get("episode_frame_number") or game.n_frames) for _ in range(2)]
        return infos[1] - infos[0]

    Path("c.yml").write_text(f"atari: {{policy: Cnn2013Policy, n_timesteps: 1, buffer_size: 10, {text}}}")
    [(_, env)] = run(f"train --algo fa_dqn --env {env_id} --conf-file c.yml --eval-freq -1")
    assert pace(env) == frames
    assert "ClipReward" in text or pace(DQN.load(next(Path("logs").rglob("*.zip")), env_id).env) == frames
