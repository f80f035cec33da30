import gc
import os
import signal
from pathlib import Path

import torch

# The networks in the tests are tiny, and the tests run in parallel.
torch.set_num_threads(1)
os.environ.update(MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
# A shell starts a background job with Ctrl-C ignored, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Most of the time goes into compiling. Less optimised code has a cache of its own, so that no benchmark finds it.
if "NUMBA_CACHE_DIR" not in os.environ:
    os.environ.update(NUMBA_OPT="1", NUMBA_CACHE_DIR=str(Path(__file__).with_name("__pycache__") / "numba"))


def pytest_collection_finish():
    gc.freeze()  # or each collection during a compilation would walk through all of torch
    gc.set_threshold(50_000)
