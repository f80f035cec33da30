"""A config as it is typed gives the right result, or one line that names the fault."""

import csv
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.monitor import load_results

from sb3_fa import plots, run_many
from sb3_fa.configs import read_yaml
from sb3_fa.zoo import sweep
from tests.helpers import Script

CONFIG = "default:\n  policy: LinearPolicy\n  n_timesteps: 10\n"
STUDY = "algo: sarsa\npolicy: LinearPolicy\nenv: Labelled-v0\ntotal_timesteps: 5\nseeds: 1\nn_jobs: 1\n"
TRAIN = "train --algo sarsa --env Labelled-v0 --conf-file file.yml --eval-freq -1"
SWEEP = "sweep file.yml"
LABELS = []


def labelled(label=None, pay=1, render_mode=None):
    LABELS.append(label)
    return Script(spaces.Discrete(2), 0, [(1, pay, step == 4, False) for step in range(5)])


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(gym.registry, "Labelled-v0", gym.envs.registration.EnvSpec("Labelled-v0", labelled))
    LABELS.clear()


@pytest.mark.parametrize("label", ["007", "1e3", "lin_1"])
@pytest.mark.parametrize(
    ("command", "text"),
    [
        (SWEEP, STUDY + "env_kwargs: {label: '%s'}"),
        (SWEEP, STUDY + "grid: {env_kwargs.label: ['%s']}"),
        (TRAIN, CONFIG + "  env_kwargs: {label: '%s'}"),
    ],
)
def test_quoted_text_reaches_the_env_as_text(command, text, label, run):
    Path("file.yml").write_text(text % label)
    run(command)
    assert set(LABELS) == {label}


def test_a_label_is_text_in_the_table(run):
    Path("file.yml").write_text(STUDY + "grid:\n  env_kwargs.label: ['007', =1+1, '@A1', +A1, -A1, -1, 'a, \"b\"']")
    run(SWEEP)
    with open("file/episodes.csv", newline="") as file:
        cells = [row["env_kwargs.label"] for row in csv.DictReader(file)]
    assert cells == ["007", "'=1+1", "'@A1", "'+A1", "'-A1", "-1", 'a, "b"']
    assert "=1+1" in LABELS


def test_a_label_is_text_on_a_plot():
    grid = {"env_kwargs.label": ["$1 to $^"]}
    frame = run_many("sarsa", "LinearPolicy", labelled, 5, seeds=1, grid=grid, n_jobs=1)
    ax = plots.parameter_study(frame, "env_kwargs.label")
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$1 to \$^"]


def test_tiny_returns_are_printed_and_logged(run, capsys):
    Path("file.yml").write_text(STUDY + "grid: {env_kwargs.pay: [3e-7, 1]}")
    run(SWEEP)
    assert "1.5e-06" in capsys.readouterr().out
    Path("file.yml").write_text(CONFIG + "  env_kwargs: {pay: 1e-8}")
    run(TRAIN)
    assert load_results("logs/sarsa/Labelled-v0_1").r.tolist() == pytest.approx([5e-8] * 2, abs=1e-20)


@pytest.mark.parametrize(
    ("command", "text", "message"),
    [
        (TRAIN, CONFIG + "  gamma: 1\n  gamma: 0.5", "line 5: it gives `gamma` twice"),
        (TRAIN, CONFIG + CONFIG, "`default` twice"),
        (TRAIN.replace("sarsa", "a2c"), CONFIG + "  policy: MlpPolicy", "`policy` twice"),
        (SWEEP, STUDY + "grid: [{gamma: [1], gamma: [0.5]}]", "`gamma` twice"),
        (TRAIN + " -params gamma:1 gamma:0.5", CONFIG, "`gamma` is given twice"),
        (TRAIN + " -params gamma:1 -params n_steps:2", CONFIG, "--hyperparams is given twice"),
        ('evaluate --data x.npz --policy-kwargs {"order":1,"order":2}', "", "`order` is given twice"),
        (TRAIN, CONFIG + "  gama: 1", "Did you mean `gamma`"),
        (TRAIN + " -params policy:TilePolicy", CONFIG, "'TilePolicy' is not defined"),
        (TRAIN + " -optimize", CONFIG + "  policy_kwargs: {feature: 1}", "Did you mean `features`"),
        (TRAIN, CONFIG + "  policy_kwargs: dict(a=", "`policy_kwargs` is neither"),
        (TRAIN, CONFIG + "  policy_kwargs: {activation_fn: torch.nn.Tan}", "`activation_fn`"),
        (TRAIN, CONFIG + "  env_kwargs: {lable: a}", "'lable'"),
        (TRAIN.replace("sarsa", "a2c"), CONFIG.replace("Linear", "Mlp") + "  gama: 1", "'gama'"),
        (TRAIN, CONFIG + CONFIG.replace("default", "Labeled-v0"), "Did you mean `Labelled-v0`"),
        (TRAIN, CONFIG.replace("default", "defualt"), "It has: defualt"),
        (TRAIN, CONFIG + "\tgamma: 1", "line 4"),
        (SWEEP, STUDY + "gama: 1", "Did you mean `gamma`"),
        (SWEEP, STUDY.replace("timesteps", "timestep"), "Did you mean `total_timesteps`"),
        (SWEEP, STUDY + "env_kwargs: {lable: a}", "'lable'"),
        (SWEEP, STUDY + "grid: {env_kwarg.label: [a]}", "`env_kwarg`"),
        (SWEEP, STUDY + "env_kwargs: label=a", "`env_kwargs` must map"),
        (SWEEP, STUDY + "env_kwargs: {label: 010}", "line 7: 010 could be text or a number"),
        (SWEEP, STUDY + "env_kwargs: {label: 1:30}", "1:30 could be text or a number"),
    ],
)
def test_a_fault_is_one_line_that_names_it(command, text, message, run, capsys):
    Path("file.yml").write_text(text)
    with pytest.raises(SystemExit, match="1"):
        run(command)
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_fault_in_a_users_env_keeps_its_traceback(run, monkeypatch):
    monkeypatch.setattr(Script, "step", lambda *_: int("five"))
    Path("file.yml").write_text(CONFIG)
    with pytest.raises(ValueError, match="five"):
        run(TRAIN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows_trains(encoding, run):
    text = CONFIG + "  env_kwargs: {label: é}\n  policy_kwargs: {initial_value: '0.5'}"
    Path("FILE.YML").write_text(text, encoding, newline="\r\n")
    [(model, _)] = run(TRAIN.replace("file.yml", "FILE.YML"))
    assert (model.num_timesteps, model.policy.initial_value, set(LABELS)) == (10, 0.5, {"é"})


def test_a_merged_key_may_be_given_again(tmp_path):
    (tmp_path / "file.yml").write_text("a: &a {x: 1}\nb: &b {<<: *a, x: 2e0}\nc: {<<: *b, y: .5}")
    assert read_yaml(tmp_path / "file.yml") == {"a": {"x": 1}, "b": {"x": 2}, "c": {"x": 2, "y": 0.5}}


def test_a_study_names_classes_as_a_config_does(run, monkeypatch):
    monkeypatch.setattr(sweep, "run_many", lambda **study: sys.exit(study["policy_kwargs"]))
    Path("file.yml").write_text(STUDY + "policy_kwargs: {activation_fn: torch.nn.Tanh}")
    with pytest.raises(SystemExit) as ending:
        run(SWEEP)
    assert ending.value.code == {"activation_fn": th.nn.Tanh}
