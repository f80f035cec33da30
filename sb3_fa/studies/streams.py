"""Giving each run random streams of its own."""

import contextlib
import io
import pickle
import random
import threading
import types
from collections.abc import Iterable, Iterator

import cloudpickle
import numpy as np
import threadpoolctl
import torch as th

from sb3_fa.studies.identity import Generator, Survey

_global_state = threading.Lock()


def reseeded[Function](function: Function, seeds: np.random.SeedSequence) -> Function:
    """A copy of a user's function, in which each generator that it carries along has a new stream."""

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: object) -> object:
            if isinstance(value, np.random.Generator):
                return np.random.default_rng, (seeds.spawn(1)[0],)
            if type(value) in (np.random.RandomState, random.Random):
                return type(value), (int(seeds.spawn(1)[0].generate_state(1)[0]),)
            return super().reducer_override(value)

    Pickler(file := io.BytesIO()).dump(function)
    return pickle.loads(file.getvalue())


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Sums round differently with more threads."""
    with threadpoolctl.threadpool_limits(1), contextlib.ExitStack() as undo:
        undo.callback(th.set_num_threads, th.get_num_threads())
        th.set_num_threads(1)
        yield


@contextlib.contextmanager
def alone(seed: int, functions: Iterable[object]) -> Iterator[None]:
    """One at a time in this process, with the global generators and those that the functions reach to itself.

    A copy of a function from an imported module still draws from that module's generators.
    """
    with _global_state, contextlib.ExitStack() as undo:
        reached = [generator for function in functions for generator in Survey(function).generators.values()]
        for number, generator in enumerate(reached):
            _seed(generator, int(np.random.SeedSequence([seed, 0, number + 1]).generate_state(1)[0]), undo)
        _seed(random, seed, undo)
        _seed(np.random, seed % 2**32, undo)
        yield


def _seed(generator: Generator | types.ModuleType, seed: int, undo: contextlib.ExitStack) -> None:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        undo.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(seed).state
    elif hasattr(generator, "get_state") and hasattr(generator, "set_state"):
        undo.callback(generator.set_state, generator.get_state())
        generator.seed(seed)
    elif not isinstance(generator, random.SystemRandom):
        undo.callback(generator.setstate, generator.getstate())
        generator.seed(seed)
