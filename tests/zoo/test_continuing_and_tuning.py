"""`-i`, `-optimize` and `--trial-id` keep what they were not asked to change."""

from pathlib import Path

import numpy as np
import pytest
import torch as th

import sb3_fa
from sb3_fa.training.deep.acting import Acting
from sb3_fa.training.deep.chunks import Chunks
from tests.helpers import EveryStep

RATES = []
TUNE = "-optimize --n-trials 1 --n-evaluations 1 --eval-episodes 1 --no-optim-plots --storage study.log --study-name s"


def note_rates():
    return EveryStep(lambda callback: RATES.append(callback.model.exploration_rate))


@pytest.mark.parametrize("algorithm", ["sarsa", "fa_dqn"])
@pytest.mark.parametrize(("flags", "highest"), [("", 0.1), ("exploration_initial_eps:0.5", 0.5)])
def test_a_continued_run_explores_as_it_last_did(algorithm, flags, highest, run):
    settings = "policy: LinearPolicy, n_timesteps: 300, exploration_final_eps: 0.1"
    Path("c.yml").write_text(f"default: {{{settings}, callback: {__name__}.note_rates}}")
    common = f"train --algo {algorithm} --env FrozenLake-v1 --conf-file c.yml --eval-freq -1"
    run(common)
    RATES.clear()
    run(f"{common} -i logs/{algorithm}/FrozenLake-v1_1/FrozenLake-v1.zip -params gamma:0.9 {flags}")
    assert (max(RATES), RATES[-1]) == pytest.approx((highest, 0.1))


def test_a_continued_dqn_follows_its_policy_while_its_buffer_fills(run, monkeypatch):
    greedy = "-params exploration_final_eps:0 learning_starts:50 n_envs:1"
    common = f"train --algo fa_dqn --env CartPole-v1 --eval-freq -1 {greedy}"
    run(f"{common} -n 60")
    agrees, sample = [], Acting._sample_action
    monkeypatch.setattr(Chunks, "_stepper_for", lambda *_: None)

    def compared(self, *args):
        actions = sample(self, *args)
        agrees.append(np.array_equal(actions[0], self.predict(self._last_obs, deterministic=True)[0]))
        return actions

    monkeypatch.setattr(Acting, "_sample_action", compared)
    run(f"{common} -n 40 -i logs/fa_dqn/CartPole-v1_1/CartPole-v1.zip")
    assert agrees == [True] * 40


def test_tuning_a_preset_keeps_its_network(run):
    common = "train --algo fa_dqn --env PongNoFrameskip-v4 --preset laptop -n 8 --eval-freq -1 -params n_envs:1"
    run(f"{common} {TUNE} --env-kwargs max_num_frames_per_episode:100")
    [(tuned, _), (again, _)] = run(f"{common} --storage study.log --study-name s --trial-id 0")
    for model in (tuned, again):
        assert (type(model.q_net.features_extractor), model.policy.net_arch) == (sb3_fa.CentredCnn, [])
        assert model.policy.optimizer.defaults["eps"] == 1e-6
    assert again.gamma == tuned.gamma != 0.99
    assert "exploration_fraction" not in Path("study.log").read_text()


@pytest.mark.parametrize(
    ("policy", "policy_kwargs", "kept", "searched"),
    [
        ("MlpPolicy", "{activation_fn: torch.nn.Tanh}", {"activation_fn": th.nn.Tanh}, {"net_arch"}),
        ("MlpPolicy", "'dict(net_arch=[7])'", {"net_arch": [7]}, set()),
        ("TilePolicy", "{n_tiles: 3}", {"n_tiles": 3}, set()),
    ],
)
def test_tuning_dqn_keeps_a_configs_policy_kwargs(policy, policy_kwargs, kept, searched, run):
    Path("c.yml").write_text(f"default: {{policy: {policy}, n_timesteps: 20, policy_kwargs: {policy_kwargs}}}")
    common = "train --algo fa_dqn --env MountainCar-v0 --conf-file c.yml --eval-freq -1"
    run(f"{common} {TUNE}")
    [(tuned, _), (again, _)] = run(f"{common} --storage study.log --study-name s --trial-id 0")
    assert tuned.policy_kwargs == again.policy_kwargs
    assert tuned.policy_kwargs.items() >= kept.items() and tuned.policy_kwargs.keys() - kept.keys() == searched
