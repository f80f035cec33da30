"""What one transition does to the weights. These are the decorators for a rule of your own."""

from sb3_fa.rules.optimizers import jit_optimizer
from sb3_fa.rules.targets import jit_target

__all__ = ["jit_optimizer", "jit_target"]
