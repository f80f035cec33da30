"""Kills, a full disk, a read-only install and a shared compile cache."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sb3_fa
from sb3_fa import DQN, collect
from tests.every_algorithm.models import ALL, each, new
from tests.helpers import Noise


def python(*arguments, cwd=None, **variables):
    environment = {name: str(value) for name, value in {**os.environ, **variables}.items()}
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@contextlib.contextmanager
def room_for(n_bytes):
    """The system refuses to write more than this to any file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_last_files_load_after_each_of_100_kills(tmp_path):
    n_saves_cut, n_advanced = map(int, python(Path(__file__).with_name("kills.py"), tmp_path))
    assert n_saves_cut > 0 and n_advanced > 0


@each(ALL)
def test_a_full_disk_is_an_error_that_leaves_the_old_files(algorithm, tmp_path):
    model = new(algorithm, "TilePolicy", Noise()).learn(20)
    saves = {"model.zip": model.save, "policy": model.policy.save}
    if algorithm is DQN:
        saves.update({"buffer.pkl": model.save_replay_buffer, "data.npz": collect(None, Noise(), 20).save})
    for name, save in saves.items():
        save(tmp_path / name)
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        for share in (0, 0.3, 0.6, 0.97):
            with pytest.raises(OSError), room_for(int(share * len(before[tmp_path / name]))):
                save(tmp_path / name)
            assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


VALUE = """
import os, resource, sb3_fa.jit
from sb3_fa import Sarsa
model = Sarsa("TilePolicy", "MountainCar-v0", policy_kwargs={"initial_value": 3})

def report():
    value = model.value([0, 0])
    os.write(1, f"{value},{sum(len(d.stats.cache_misses) for d in sb3_fa.jit._dispatchers.values())} ".encode())
"""
AT_ONCE = """
def in_processes(n, before=lambda: None):
    for _ in range(n):
        if os.fork() == 0:
            before()
            report()
            os._exit(0)
    assert not any([os.wait()[1] for _ in range(n)])

in_processes(1, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
in_processes(3)
in_processes(1)
for folder, _, names in os.walk(os.environ["NUMBA_CACHE_DIR"]):
    for name in names:
        os.truncate(os.path.join(folder, name), 0)
in_processes(1)
in_processes(1)
"""


def test_the_compile_cache_may_be_full_or_filled_by_several_at_once_or_damaged(tmp_path):
    full, *at_once, warm, damaged, mended = python("-c", VALUE + AT_ONCE, NUMBA_CACHE_DIR=tmp_path)
    assert (full, warm, damaged, mended) == ("3.0,1", "3.0,0", "3.0,1", "3.0,0")
    assert len(at_once) == 3 and "3.0,1" in at_once and set(at_once) <= {"3.0,0", "3.0,1"}


def test_an_install_with_nowhere_to_write_works(tmp_path):
    # Permissions do not stop root, but a file in a folder's place does.
    shutil.copytree(Path(sb3_fa.__file__).parent, tmp_path / "sb3_fa", ignore=shutil.ignore_patterns("__pycache__"))
    for module in tmp_path.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], tmp_path / "sb3_fa" / "__pycache__")
    outputs = python("-c", VALUE + "report(); print(sb3_fa.__file__)", cwd=tmp_path, **nowhere)
    assert outputs == ["3.0,1", str(tmp_path / "sb3_fa" / "__init__.py")]
