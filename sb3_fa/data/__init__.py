"""Logged experience: reading it, checking it, and saving it."""

from sb3_fa.data.sources import as_transitions
from sb3_fa.data.transitions import Transitions

__all__ = ["Transitions", "as_transitions"]
