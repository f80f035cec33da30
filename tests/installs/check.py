"""Run by an install outside the checkout: the README's example, a DQN run, the shipped configs and the command."""

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import sb3_fa
from sb3_fa import DQN
from sb3_fa.configs import CONFIG_FOLDER, preset_file

assert Path(sb3_fa.__file__).is_relative_to(sys.prefix)
assert (CONFIG_FOLDER / "sarsa.yml").is_file() and preset_file("laptop").is_file()

example, code = {"__name__": "readme"}, Path("readme.py")
code.write_text(
    re.findall(r"```python\n(.*?)```", Path(sys.argv[1]).read_text(encoding="utf-8"), re.DOTALL)[0], "utf-8"
)
try:
    exec(compile(code.read_text("utf-8"), code, "exec"), example)
    assert Path("policy.onnx").stat().st_size > 10_000
except ModuleNotFoundError as error:
    assert 'pip install "sb3_fa[export]"' in str(error)
assert example["model"].predict([0.0], deterministic=True)[0] > example["model"].predict([60.0], deterministic=True)[0]

deep = DQN("MlpPolicy", "CartPole-v1", 1e-3, target_update_interval=100, seed=0).learn(4000)
deep.save("deep")
assert DQN.load("deep").value([0.0, 0.0, 0.0, 0.0]) > 5

train = [Path(sys.executable).with_name("sb3-fa"), "train", "--env", "LunarLander-v3", "-n", "2000", "--algo"]
has_zoo = importlib.util.find_spec("rl_zoo3") is not None
for algorithm in ("sarsa", "fa_dqn"):
    result = subprocess.run([*train, algorithm], capture_output=True, text=True)
    is_trained = Path("logs", algorithm, "LunarLander-v3_1", "LunarLander-v3.zip").is_file()
    assert is_trained if has_zoo else 'pip install "sb3_fa[zoo]"' in result.stderr, result.stderr

versions = {name: importlib.metadata.version(name) for name in ("stable_baselines3", "torch", "numba", "numpy")}
print(f"works on Python {sys.version.split()[0]}, {'with' if has_zoo else 'without'} the Zoo, {versions}")
