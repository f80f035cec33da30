"""Many independent runs, over seeds and a grid of parameters."""

from sb3_fa.studies.study import run_many

__all__ = ["run_many"]
