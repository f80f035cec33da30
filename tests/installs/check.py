"""Run by an install outside the checkout: a linear run, a DQN run, the shipped configs and the command."""

import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

import sb3_fa
from sb3_fa import DQN, LSTD, Sarsa
from sb3_fa.configs import CONFIG_FOLDER, preset_file

assert Path(sb3_fa.__file__).is_relative_to(sys.prefix)
assert (CONFIG_FOLDER / "sarsa.yml").is_file() and preset_file("laptop").is_file()

agent = Sarsa("TilePolicy", "MountainCar-v0", trace_decay=0.9, seed=0).learn(500_000)
value = LSTD("TilePolicy", "MountainCar-v0", target_policy=agent, gamma=1.0).learn(50_000).value([-0.5, 0.0])
assert -160 < value < -85

deep = DQN("MlpPolicy", "CartPole-v1", 1e-3, target_update_interval=100, seed=0).learn(4000)
deep.save("deep")
assert DQN.load("deep").value([0.0, 0.0, 0.0, 0.0]) > 5

train = [Path(sys.executable).with_name("sb3-fa"), "train", "--env", "CartPole-v1", "-n", "2000", "--algo"]
has_zoo = importlib.util.find_spec("rl_zoo3") is not None
for algorithm in ("sarsa", "fa_dqn"):
    result = subprocess.run([*train, algorithm], capture_output=True, text=True)
    is_trained = Path("logs", algorithm, "CartPole-v1_1", "CartPole-v1.zip").is_file()
    assert is_trained if has_zoo else 'pip install "sb3_fa[zoo]"' in result.stderr, result.stderr

versions = {name: importlib.metadata.version(name) for name in ("stable_baselines3", "torch", "numba", "numpy")}
print(f"works on Python {sys.version.split()[0]}, {'with' if has_zoo else 'without'} the Zoo, {versions}")
