"""Print the speed tables, or only the sections named: python -m benchmarks [SECTION ...]

`cells:WORDS` and `ten_times:WORDS` run only the rows whose names hold those words.
"""

import sys
import warnings

from benchmarks import cells, control, dqn, gpu, logs, networks, own_envs, prediction, studies
from benchmarks.atari import speed

warnings.filterwarnings("ignore", module="gymnasium")
modules = cells, control, own_envs, prediction, logs, networks, dqn, gpu, speed, studies
sections = {section.__name__: section for module in modules for section in module.SECTIONS}
for name, *words in (argument.split(":", 1) for argument in sys.argv[1:] or sections):
    sections[name](*words)
