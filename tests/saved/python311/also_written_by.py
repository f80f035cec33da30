"""How `sums_*` and `tiles_eight.json` were made, in the same way as by `written_by.py`. Never run it again."""

import io
import json
import lzma
from pathlib import Path

import numba
import numpy as np
from sb3_contrib import ARS

from sb3_fa import LSTD, Sarsa, collect
from tests.saved.tasks import lean, make_task

for name, target in [
    ("function", lean),
    ("lambda", lambda observation: int(observation[0] > 0.5)),
    ("jitted", numba.njit(lambda observation: int(observation[0] > 0.5))),
    ("ars", ARS("LinearPolicy", make_task("unit"), zero_policy=False, seed=0)),
]:
    model = LSTD("TilePolicy", make_task("unit"), target_policy=target, policy_kwargs={"n_tilings": 2, "n_tiles": 3})
    model.fit(collect(target, make_task("unit"), 30, seed=0)).save(file := io.BytesIO())
    Path(f"sums_of_{name}.zip.xz").write_bytes(lzma.compress(file.getvalue()))

model = Sarsa.load(io.BytesIO(lzma.decompress(Path("tiles_eight.zip.xz").read_bytes())))
observations = np.random.default_rng(0).uniform(0, 1, (3000, 8)).round(2)
observations = observations[np.argsort(-np.abs(model.value(observations)))[:12]]
expected = {"observations": observations.tolist(), "q": model.q_values(observations).tolist()}
Path("tiles_eight.json").write_text(json.dumps(expected) + "\n")
