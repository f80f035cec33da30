import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_fa import DQN, LSTD, Sarsa, plots
from sb3_fa.analysis import true_values
from sb3_fa.callbacks import ValueSurfaceCallback
from sb3_fa.figures import FIGURES
from sb3_fa.zoo.cli import main
from tests.helpers import Sprites

CAR = "MountainCar-v0"


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.close("all")  # other test files leave some open
    yield
    pyplot.close("all")


@pytest.fixture
def frame():
    runs = pd.MultiIndex.from_product([[1, 2], range(40), range(1, 6)], names=["rate", "seed", "episode"]).to_frame(
        False
    )
    rewards = np.random.default_rng(0).normal(runs.rate * runs.episode)
    return runs.assign(timestep=runs.episode * (10 + runs.seed % 2), reward=rewards, diverged=False)


def test_a_learning_curve_is_the_mean_with_scipys_bootstrap_interval(frame):
    ax = pyplot.gca()
    assert plots.learning_curves(frame, ax=ax) is ax
    rewards = frame.query("rate == 2").pivot(index="seed", columns="episode", values="reward").to_numpy()
    assert ax.lines[1].get_ydata() == pytest.approx(rewards.mean(axis=0))
    x, y = ax.collections[1].get_paths()[0].vertices.T
    interval = stats.bootstrap([rewards[:, 2]], np.mean, method="percentile", random_state=0).confidence_interval
    assert (y[x == 3].min(), y[x == 3].max()) == pytest.approx(interval, abs=0.04)
    assert ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()
    assert plots.learning_curves(frame, x="timestep").lines[0].get_xdata()[[0, -1]].tolist() == [11, 50]


def test_a_diverged_run_is_named_and_never_averaged_away(frame):
    is_hit = (frame.rate == 2) & (frame.seed == 0)
    frame = frame.assign(diverged=is_hit, reward=frame.reward.mask(is_hit & (frame.episode == 3)))
    frame = frame[~is_hit | (frame.episode <= 3)]
    line = plots.learning_curves(frame).lines[1]
    assert (line.get_xdata().tolist(), line.get_label()) == ([1, 2], "rate = 2 (1 of 40 runs diverged)")
    line = plots.parameter_study(frame, "rate").lines[0]
    np.testing.assert_allclose(line.get_ydata(), [frame.query("rate == 1").reward.mean(), np.nan])
    assert "1 of 80" in line.get_label()


def test_the_maps_show_the_models_own_numbers():
    model = Sarsa("TilePolicy", CAR, seed=0).learn(50_000)
    corner = [-1.2, 0.07]
    assert plots.cost_to_go(model, ax=pyplot.gca()).collections[0].get_array()[-1, 0] == -model.value(corner)
    assert plots.cost_to_go(model).name == "3d"
    assert plots.policy_map(model).collections[0].get_array()[-1, 0] == model.predict(corner, deterministic=True)[0]
    borders = [line.get_xdata()[0] for line in plots.tilings(model, n_shown=1).lines[:7]]
    assert borders == pytest.approx(np.linspace(-1.2, 0.6, 9)[1:-1], abs=0.005)


def test_an_unbounded_dimension_takes_the_range_that_was_learnt():
    assert plots.policy_map(Sarsa("TilePolicy", "CartPole-v1").learn(2000), (2, 3)).get_ylim()[1] < 10
    with pytest.raises(ValueError, match="no bounds"):
        plots.policy_map(Sarsa("MlpPolicy", "CartPole-v1"), (2, 3))


def test_estimates_are_drawn_beside_true_values():
    model, exact = LSTD("LinearPolicy", "sb3_fa/BoyanChain-v0").learn(100), true_values("sb3_fa/BoyanChain-v0", gamma=1)
    drawn = [line.get_ydata() for line in plots.value_estimates(model, exact).lines]
    np.testing.assert_equal(drawn, [exact.values, model.value(np.arange(13))])


def test_the_atari_pictures():
    model, images = DQN("CnnPolicy", Sprites()), np.array([Sprites().reset(seed=seed)[0] for seed in range(9)])
    ax = plots.q_along_episode(model, images, marks=[2, 5])
    assert ax.lines[0].get_ydata() == pytest.approx(model.value(images))
    assert np.array_equal(ax.child_axes[1].images[0].get_array(), images[5, -1])
    bars = plots.human_normalized_scores({"a": {"Pong": -3, "Enduro": 184}, "b": {"Enduro": 0}}).patches
    assert [bar.get_width() for bar in bars] == pytest.approx([100, 50, 0])


def test_the_value_surface_reaches_tensorboard(tmp_path):
    Sarsa("TilePolicy", CAR, tensorboard_log=tmp_path).learn(2000, ValueSurfaceCallback(1000))
    events = EventAccumulator(str(tmp_path / "Sarsa_1")).Reload()
    assert [image.step for image in events.Images("eval/cost_to_go")] == [1000, 2000]


def test_the_figure_command_draws_and_measures(tmp_path, capsys):
    main(["figure", "11.2", "--out", str(tmp_path)])
    assert "w1 to w6: 114.4\n  w7: 6.85" in capsys.readouterr().out
    assert pyplot.imread(tmp_path / "11.2.png").std() > 0


def test_figure_10_2_has_the_books_lengths():
    assert list(FIGURES["10.2"](pyplot.figure()).values()) == pytest.approx([140, 130, 120], rel=0.1)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_a_figures_code_runs_by_itself(capsys):
    main(["figure", "11.5", "--code"])
    exec(capsys.readouterr().out, names := {})
    assert "off_policy_td" not in names
    assert "1.93" in capsys.readouterr().out


def test_a_parameter_that_is_not_always_a_number_is_drawn_by_name(frame):
    ax = plots.parameter_study(frame.assign(rate=frame.rate.map({1: 0.5, 2: "lin_0.5"})), "rate")
    assert list(ax.lines[0].get_xdata()) == ["0.5", "lin_0.5"]
