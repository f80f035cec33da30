import os

import torch

# The networks in the tests are tiny, and the tests run in parallel.
torch.set_num_threads(1)
os.environ.update(MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
