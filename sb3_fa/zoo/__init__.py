"""This package's algorithms in the RL Zoo. It needs the `zoo` extra."""

from sb3_fa.errors import require_extra

__all__ = ["register"]


def register() -> None:
    """Make the installed rl_zoo3 know our algorithms, their configs and their search spaces. Safe to call again."""
    require_extra("zoo", "rl_zoo3", "requests")
    from sb3_fa.zoo.registry import install

    install()
