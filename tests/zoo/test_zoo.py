import re
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import yaml
from stable_baselines3.common.monitor import load_results

import sb3_fa
from sb3_fa.analysis import true_values, value_error
from sb3_fa.configs import CONFIG_FOLDER, preset_file
from sb3_fa.envs import CompiledVecEnv
from sb3_fa.zoo.registry import ALGORITHMS
from tests.helpers import exhaustive

ENTRIES = [
    (algorithm, env_id)
    for algorithm in ALGORITHMS
    for env_id in yaml.safe_load((CONFIG_FOLDER / f"{algorithm}.yml").read_text())
    if env_id in gym.registry
]


def with_config(run, text, flags=""):
    with open("config.yml", "w") as file:
        file.write(f"default:\n  policy: TilePolicy\n  n_timesteps: 1e3\n  {text}\n")
    return run(f"train --algo sarsa --env MountainCar-v0 --conf-file config.yml {flags}")[-1]


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [
        *ENTRIES,
        *((name, "FrozenLake8x8-v1") for name in list(ALGORITHMS)[:-1]),
        exhaustive("deep_sarsa", "FrozenLake8x8-v1"),
    ],
)
def test_every_shipped_config_trains_evaluates_and_plays(algorithm, env_id, run, capsys):
    [(model, _)] = run(f"train --algo {algorithm} --env {env_id} -n 1200 --eval-freq 600 --eval-episodes 1")
    assert type(model) is ALGORITHMS[algorithm]
    assert capsys.readouterr().out.count("Eval num_timesteps") == 2
    run(f"enjoy --algo {algorithm} --env {env_id} -f logs --no-render -n 1000")
    assert "Mean reward" in capsys.readouterr().out or "Baird" in env_id  # which never ends


def test_train_continue_record_and_plot(run, tmp_path, capsys):
    common = "--algo sarsa --env MountainCar-v0"
    [(model, env)] = run(f"train {common} -n 60000 --seed 4000000000 --save-freq 20000 --eval-freq 20000 -P -tb tb")
    folder = tmp_path / "logs/sarsa/MountainCar-v0_1"
    assert type(env) is CompiledVecEnv
    assert len(load_results(folder)) == model._episode_num >= 300
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [20000, 40000, 60000]

    continued = run(f"train {common} -n 10 --log-interval -2 -i {folder}/MountainCar-v0.zip")[1][0]
    assert 0 < np.abs(continued.policy.weights - model.policy.weights).max() < 10

    run(f"record-video {common} -f logs --exp-id 1 --load-checkpoint 40000 -n 5 --no-render")
    assert [video.stat().st_size > 1000 for video in folder.glob("videos/*.mp4")] == [True]

    from matplotlib import pyplot

    run("plot-train -a sarsa -e MountainCar-v0 -f logs")
    assert len(pyplot.gca().lines) == 1
    run("all-plots -a sarsa -e MountainCar-v0 -f logs --no-display -o table")
    assert (tmp_path / "table.pkl").exists()


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("sarsa", "sb3_fa/AccessControl-v0"), *((name, "CartPole-v1") for name in list(ALGORITHMS)[:-2])],
)
def test_optimize_and_train_a_trial(algorithm, env_id, run):
    common = f"train --algo {algorithm} --env {env_id} -n 3000 --storage study.log --study-name s --seed 0"
    trials = run(f"{common} -optimize --n-trials 3 --n-evaluations 2 --eval-episodes 1 --no-optim-plots")
    assert [model.num_timesteps for model, _ in trials] == [3000] * 3
    has_fixed_gamma = ALGORITHMS[algorithm].state_values or "AccessControl" in env_id
    assert len({model.gamma for model, _ in trials}) == (1 if has_fixed_gamma else 3)
    assert len({(model.lr_schedule(1), getattr(model, "ridge", 0)) for model, _ in trials}) == 3
    chosen, again = trials[2][0], run(f"{common} --trial-id 2")[-1][0]
    assert again.lr_schedule(0.5) == chosen.lr_schedule(0.5)
    for name in ("gamma", "n_steps", "trace_decay", "trace", "expected", "average_reward_rate", "correction", "ridge"):
        assert getattr(again, name, None) == getattr(chosen, name, None)


def test_a_stock_algorithm_is_left_as_it_is(run, tmp_path):
    run("train --algo a2c --env CartPole-v1 -n 80 --eval-freq -1")
    assert len(list((tmp_path / "logs/a2c/CartPole-v1_1").glob("*.monitor.csv"))) == 8


def test_register_serves_a_users_own_script(run):
    from rl_zoo3.train import train

    sb3_fa.zoo.register()
    sb3_fa.zoo.register()
    sys.argv = ["train", "--algo", "q_learning", "--env", "MountainCar-v0", "-n", "400"]
    train()
    assert sb3_fa.QLearning.load("logs/q_learning/MountainCar-v0_1/MountainCar-v0").num_timesteps == 400


def test_exponents_in_yaml_are_numbers(run):
    model, _ = with_config(run, "learning_rate: 1e-3\n  gamma: '0.9'\n  policy_kwargs: {hash_size: 1e3}")
    assert (model.lr_schedule(1), model.gamma, model.policy.n_features, model.num_timesteps) == (1e-3, 0.9, 1000, 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0.5", "Did you mean `gamma`"),
        ("n_env: 2", "Did you mean `n_envs`"),
        ("learning_rate: 0,1", "`learning_rate`"),
        ("seed: 1", "--seed"),
    ],
)
def test_a_bad_config_names_its_fault(text, message, run, capsys):
    with pytest.raises(SystemExit):
        with_config(run, text)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "text", ["normalize: true", "frame_stack: 2", "env_wrapper: gymnasium.wrappers.TimeAwareObservation"]
)
def test_a_configs_wrappers_are_kept(text, run, capsys):
    model, env = with_config(run, text, "--eval-freq 500")
    assert type(env) is not CompiledVecEnv
    assert model.observation_space.shape != (2,) or model.get_vec_normalize_env()
    run("enjoy --algo sarsa --env MountainCar-v0 -f logs --no-render -n 200")
    assert "Mean reward: -200" in capsys.readouterr().out


def test_a_configs_env_kwargs_reach_the_evaluation(run):
    with_config(run, "env_kwargs: {max_episode_steps: 7}", "--eval-freq 1000")
    assert (np.load("logs/sarsa/MountainCar-v0_1/evaluations.npz")["ep_lengths"] == 7).all()


def test_evaluation_ends_on_a_task_with_no_step_limit(run):
    run("train --algo sarsa --env sb3_fa/Baird-v0 -n 100 --eval-freq 100 --eval-episodes 1")
    assert np.load("logs/sarsa/sb3_fa-Baird-v0_1/evaluations.npz")["ep_lengths"].tolist() == [[10_000]]


def test_tuning_a_predictor_minimises_its_error(run):
    flags = "-n 20000 -optimize --n-trials 8 --n-evaluations 1 --pruner none --storage study.log --study-name s"
    trials = run(f"train --algo td_prediction --env sb3_fa/RandomWalk-v0 {flags} --no-optim-plots")
    errors = [value_error(model, true_values("sb3_fa/RandomWalk-v0", gamma=1)) for model, _ in trials]
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend("study.log"))
    assert optuna.load_study(study_name="s", storage=storage).best_value == pytest.approx(-min(errors))


def test_a_predictor_is_scored_with_the_wrappers_that_its_id_brings(run, monkeypatch, capsys):
    def cliff_in_cents():
        return gym.wrappers.TransformReward(gym.make("CliffWalking-v1"), lambda reward: 100 * reward)

    monkeypatch.setitem(gym.registry, "Cents-v0", gym.envs.registration.EnvSpec("Cents-v0", cliff_in_cents))
    Path("own.yml").write_text("Cents-v0: {policy: LinearPolicy, n_timesteps: 5000, gamma: 0.0}")
    [(model, _)] = run("train --algo td_prediction --env Cents-v0 --conf-file own.yml --eval-freq 5000")
    error = value_error(model, true_values(cliff_in_cents(), gamma=0))
    assert float(re.findall(r"value_error *\| *([^ ]+)", capsys.readouterr().out)[-1]) == pytest.approx(error, rel=0.01)


def test_a_predictor_takes_a_saved_model_as_its_target(run):
    agent = sb3_fa.QLearning("LinearPolicy", "FrozenLake-v1", seed=0).learn(20_000)
    agent.save("agent")
    settings = "target_policy:'agent.zip' policy:'LinearPolicy'"
    critic, _ = run(f"train --algo lstd --env FrozenLake-v1 -n 20000 --eval-freq 10000 -params {settings}")[-1]
    assert np.array_equal(critic.predict(np.arange(16))[0], agent.predict(np.arange(16), deterministic=True)[0])
    assert -0.05 < np.load("logs/lstd/FrozenLake-v1_1/evaluations.npz")["results"][-1, 0] < 0


@pytest.mark.exhaustive
def test_dqn_is_tuned_in_the_zoos_own_space(run):
    flags = "-n 200 -optimize --n-trials 2 --n-evaluations 1 --eval-episodes 1 --no-optim-plots"
    trials = run(f"train --algo fa_dqn --env CartPole-v1 {flags}")
    assert len({model.gamma for model, _ in trials}) == 2


@pytest.mark.parametrize(
    ("env_id", "preset"), [("PongNoFrameskip-v4", ""), ("ALE/Pong-v5", "dqn2015"), ("PongNoFrameskip-v4", "dqn2013")]
)
def test_atari_trains_natively_and_plays_on_the_ordinary_env(env_id, preset, run, tmp_path, capsys):
    common = f"--algo fa_dqn --env {env_id}"
    flags = "-n 24 --seed 0 --eval-freq -1 --save-replay-buffer -params learning_starts:16 buffer_size:100"
    [(model, env)] = run(f"train {common} {flags} {preset and f'--preset {preset}'}")
    assert (type(env).__name__, model._n_updates) == ("AtariVecEnv", 8 if preset == "dqn2013" else 2)
    assert type(model.policy.optimizer).__name__ == ("RMSprop2015" if preset else "Adam")
    run(f"record-video {common} -f logs -n 5 --no-render")
    assert [video.stat().st_size > 1000 for video in tmp_path.rglob("*.mp4")] == [True]
    if not preset:
        [saved] = tmp_path.rglob("*.zip")
        assert run(f"train {common} {flags} -i {saved}")[-1][0].replay_buffer.size() == 48
    if "v5" in env_id:
        capsys.readouterr()
        run(f"enjoy {common} -f logs -n 1450 --no-render")
        # With the frame skip doubled, a game would take a quarter of the steps.
        assert capsys.readouterr().out.count("Atari Episode Score") == 1


def test_the_laptop_preset_is_the_same_model_as_from_python(run):
    [(model, env)] = run("train --algo fa_dqn --env PongNoFrameskip-v4 --preset laptop -n 8 --eval-freq -1")
    ours = sb3_fa.DQN.from_preset("laptop", "PongNoFrameskip-v4")
    assert (type(env), env.num_envs, model.lr_schedule(1)) == (type(ours.env), 8, ours.learning_rate)
    for name in ours.argument_names() - {"policy", "env", "seed", "verbose", "learning_rate", "tensorboard_log"}:
        assert getattr(model, name, None) == getattr(ours, name, None), name


@pytest.mark.parametrize("features", ["basic", "bass", "ram", "blob-prost"])
def test_a_linear_preset_is_the_default_config_with_other_features(features):
    default = yaml.safe_load((CONFIG_FOLDER / "sarsa.yml").read_bytes())["atari"]
    assert repr(yaml.safe_load(preset_file(features).read_bytes())["atari"]) == repr(default).replace(
        "blob-prost", features
    )


def test_a_linear_agent_trains_and_plays_with_one_frame_skip(run, tmp_path, capsys):
    common = "--algo sarsa --env ALE/Pong-v5"
    [(model, env)] = run(f"train {common} --preset ram -n 1100 --eval-freq 1100 --eval-episodes 1 --seed 0")
    assert model.policy.weights.any() and 5500 <= env.envs[0].unwrapped.ale.getFrameNumber() <= 5600
    assert -21 <= np.load(next(tmp_path.rglob("evaluations.npz")))["results"][0, 0] <= -15
    capsys.readouterr()
    run(f"enjoy {common} -f logs -n 1150 --no-render")
    assert capsys.readouterr().out.count("Atari Episode Score") == 1


def test_an_empty_config_file_says_so(run, tmp_path, capsys):
    (tmp_path / "empty.yml").touch()
    with pytest.raises(SystemExit):
        run("train --algo sarsa --env MountainCar-v0 --conf-file empty.yml")
    assert "is empty" in capsys.readouterr().err


def test_a_predictor_is_judged_on_a_task_that_it_never_finishes(run):
    run("train --algo lstd --env MountainCar-v0 -n 20000 --eval-freq 20000")
    assert np.load("logs/lstd/MountainCar-v0_1/evaluations.npz")["results"][0, 0] > -5


@pytest.mark.parametrize("flags", ["--algo fa_dqn --env MountainCar-v0", "--algo sarsa --env PongNoFrameskip-v4"])
def test_a_preset_says_what_it_is_for(flags, run, capsys):
    with pytest.raises(SystemExit):
        run(f"train {flags} --preset laptop")
    assert "for an Atari game, with --algo fa_dqn" in capsys.readouterr().err
