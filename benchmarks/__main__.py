"""Print the speed tables, or only the sections named: python -m benchmarks [SECTION ...]"""

import sys
import warnings

from benchmarks import control, dqn, prediction, studies

warnings.filterwarnings("ignore", module="gymnasium")
sections = {section.__name__: section for module in (control, prediction, dqn, studies) for section in module.SECTIONS}
for name in sys.argv[1:] or sections:
    sections[name]()
