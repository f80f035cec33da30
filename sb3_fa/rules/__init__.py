"""What one transition does to the weights. These are the names for a rule of your own."""

from sb3_fa.jit import jit_methods
from sb3_fa.rules.actors import Situation
from sb3_fa.rules.targets import jit_target
from sb3_fa.rules.values import Direction

__all__ = ["Direction", "Situation", "jit_methods", "jit_target"]
