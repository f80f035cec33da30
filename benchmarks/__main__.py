"""Print the speed tables, or only the sections named: python -m benchmarks [SECTION ...]"""

import sys
import warnings

from benchmarks import control

warnings.filterwarnings("ignore", module="gymnasium")
sections = {section.__name__: section for section in control.SECTIONS}
for name in sys.argv[1:] or sections:
    sections[name]()
