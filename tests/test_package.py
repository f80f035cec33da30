import subprocess
import sys

NO_EXTRAS = """
import sys
for name in ["rl_zoo3", "ale_py", "matplotlib", "pandas", "seaborn", "optuna", "tensorboard", "tqdm"]:
    sys.modules[name] = None
import sb3_fa
assert sb3_fa.Sarsa("TilePolicy", "MountainCar-v0").learn(10).num_timesteps == 10
from sb3_fa.zoo.cli import main
main(["train"])
"""


def test_no_extra_is_needed_and_a_missing_one_gives_its_command():
    result = subprocess.run([sys.executable, "-c", NO_EXTRAS], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'pip install "sb3_fa[zoo]"' in result.stderr
    assert "Traceback" not in result.stderr


def test_a_second_process_compiles_nothing():
    code = """
import sb3_fa, sb3_fa.jit
sb3_fa.Sarsa("TilePolicy", "MountainCar-v0").learn(10).predict([0, 0])
dispatchers = sb3_fa.jit._dispatchers.values()
print(sum(len(dispatcher.stats.cache_misses) for dispatcher in dispatchers), len(dispatchers))
"""
    outputs = [subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout for _ in range(2)]
    assert outputs[1].split() == ["0", "3"]


def test_help_and_the_env_ids_need_no_torch():
    code = """
import sys
sys.modules["torch"] = None
import gymnasium, sb3_fa.zoo.cli
assert gymnasium.spec("sb3_fa/Baird-v0")
sb3_fa.zoo.cli.main(["evaluate", "--help"])
"""
    assert "--trace-decay" in subprocess.check_output([sys.executable, "-c", code], text=True)
