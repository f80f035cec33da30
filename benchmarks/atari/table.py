"""Train an agent for a fixed number of steps on one core, and score it. A run that was cut off goes on."""

import json
import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
import yaml
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import LinearSchedule

from benchmarks.atari import RESULTS, env_id, write_json
from sb3_fa import DQN, DeepSarsa, Sarsa, collect, evaluate_atari, make_atari_vec_env
from sb3_fa.configs import preset_file

DEEP = {"dqn": DQN, "deep-sarsa": DeepSarsa}
AGENTS = ["random", *DEEP, "basic", "bass", "ram", "blob-prost"]
_CHECKPOINT_STEPS, _MEAN_MAX_Q_STEPS = 40_000, 8000


def new_model(agent: str, game: str, seed: int) -> Any:
    if agent in DEEP:
        return DEEP[agent].from_preset("laptop", env_id(game), seed=seed, device="cpu")
    config = yaml.safe_load(preset_file(agent, "linear").read_bytes())["atari"]
    settings = {name: value for name, value in config.items() if name in Sarsa.argument_names()}
    settings["learning_rate"] = LinearSchedule(float(config["learning_rate"].removeprefix("lin_")), 0, 1)
    return Sarsa(env=env_id(game), seed=seed, **settings)


class Progress(BaseCallback):
    """Notes each game's score and the mean of max q̂, and saves all that a run needs in order to go on."""

    def __init__(self, folder: Path, record: dict[str, Any], states: np.ndarray | None) -> None:
        super().__init__()
        self.folder, self.record, self.states = folder, record, states

    def _on_training_start(self) -> None:
        self.started_at = time.perf_counter() - self.record["seconds"]

    def _on_step(self) -> bool:
        step, model = self.num_timesteps, self.model
        self.record["games"] += [[step, info["episode"]["r"]] for info in self.locals["infos"] if "episode" in info]
        if self.states is not None and step % _MEAN_MAX_Q_STEPS == 0:
            self.record["mean_max_q"].append([step, round(float(model.value(self.states).mean()), 4)])
        self.record["seconds"] = round(time.perf_counter() - self.started_at, 1)
        if step % _CHECKPOINT_STEPS == 0:
            self.save()
        return True

    def save(self) -> None:
        """The record is written last, and names the files that go with it."""
        step = self.record["steps"] = self.model.num_timesteps
        self.model.save(self.folder / f"{step}" / "model")
        if isinstance(self.model, DQN):
            self.model.save_replay_buffer(self.folder / f"{step}" / "buffer")
        write_json(self.folder / "record.json", self.record)
        for old in (path for path in self.folder.iterdir() if path.is_dir() and path.name != f"{step}"):
            shutil.rmtree(old)


def train(agent: str, game: str, seed: int, n_steps: int, folder: Path) -> tuple[Any, dict[str, Any]]:
    model = new_model(agent, game, seed)
    record: dict[str, Any] = {"steps": 0, "seconds": 0.0, "games": [], "mean_max_q": [], "resumed_at": []}
    # A falling step size depends on the length of the run, so only a deep agent's can be extended.
    record["plan"] = plan = [preset_file("laptop" if agent in DEEP else agent).read_text(), agent in DEEP or n_steps]
    if (folder / "record.json").exists():
        record = json.loads((folder / "record.json").read_text())
        if record["plan"] != plan or record["steps"] > n_steps:
            raise ValueError(f"{folder} holds a run with other settings. Move or delete it.")
        # An emulator's state is not saved, so new games start, from new seeds.
        saved = folder / f"{record['steps']}"
        model = type(model).load(saved / "model", model.env, seed=seed + record["steps"])
        if agent in DEEP:
            model.load_replay_buffer(saved / "buffer")
    states = None
    if agent in DEEP:
        states = collect(None, make_atari_vec_env(env_id(game)), 1000, seed=seed).observations[::4]
    if record["steps"] < n_steps:
        record["resumed_at"] += [record["steps"]] * (record["steps"] > 0)
        progress = Progress(folder, record, states)
        model.learn(n_steps - record["steps"], progress, log_interval=None, reset_num_timesteps=False)
        progress.save()
    del record["plan"]
    return model, {**record, "frames": record["steps"] * model.observation_space.atari_preprocessing["frame_skip"]}


def run(agent: str, game: str, seed: int, n_steps: int) -> None:
    th.set_num_threads(1)
    name, model, record = f"{agent}-{game}-{seed}", None, {}
    if agent != "random":
        model, record = train(agent, game, seed, n_steps, Path("logs", "atari", name))
    result = evaluate_atari(model, env_id(game), seed=1000 + seed)
    contents = {"agent": agent, "game": game, "seed": seed, **record, "scores": result.scores.tolist()}
    write_json(RESULTS / f"{name}.json", contents)
    if (agent, game, seed) == ("dqn", "Seaquest", 0):
        _save_stretch(model, game)
    print(f"{name}: {result.mean:.1f} ± {result.standard_error:.1f}", flush=True)


def _save_stretch(model: Any, game: str) -> None:
    """The frames and values around a reward, for the picture of q̂ in play."""
    data = collect(model, make_atari_vec_env(env_id(game)), 600, seed=0)
    # The reward that comes longest after the one before it is the easiest to read.
    times = np.flatnonzero(data.rewards[:-12])
    reward_at = times[1 + np.diff(times).argmax()]
    stretch = slice(max(reward_at - 24, 0), reward_at + 12)
    seen = data.observations[stretch]
    arrays = {"frames": seen[:, -1], "q": model.q_values(seen), "rewards": data.rewards[stretch]}
    np.savez_compressed(RESULTS / f"stretch-{game}.npz", **arrays)
