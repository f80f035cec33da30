"""Running a compiled env beside the Python one, on the same seed and actions."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sb3_fa.envs.plain.kinds import LISTS
from sb3_fa.envs.plain.objects import attributes_of, shape_of
from sb3_fa.envs.plain.source import Refusal, place_of

if TYPE_CHECKING:
    from sb3_fa.envs.plain.program import Program

#: A share of the largest size that a number has had. Sums and float32 may round differently.
TOLERANCE = 1e-5
# The compiled state is then set to Python's if it has drifted by rounding, which a chaotic env would amplify.
_STEPS_BETWEEN_STATES = 8


def check(program: Program, started: Callable[[], Any], script: list[Any]) -> None:
    """Refuse the program unless its observations, rewards, endings, masks and attributes are the env's."""
    env, twin, layout = started(), started(), program.layout
    handle, ours, scale = program.load(twin), np.zeros(layout.size + 3), np.zeros(layout.size + 3)
    theirs, mask, row = np.zeros_like(ours), np.zeros(program.mask_size, bool), np.zeros(program.action_layout.size)
    for number, action in enumerate(script):
        method = type(env).reset if action is None else type(env).step
        observation, *outcome, _ = env.reset() if action is None else env.step(copy.copy(action))
        if action is not None:
            row[:], theirs[-3:] = np.ravel(action), outcome
        for key, space, columns in layout.parts:
            theirs[columns] = np.asarray(observation if key is None else observation[key], space.dtype).ravel()
        try:
            program.advance(handle.address, action is None, row, ours[:-3], ours[-3:], mask)
        except Exception as error:
            raise _differs(method, number, f"it raises {error!r}") from error
        if ours.tolist() != theirs.tolist():
            scale = np.fmax(scale, np.abs(theirs))
            for i in np.flatnonzero(~(np.isclose(ours, theirs, 0, TOLERANCE * scale, equal_nan=True)))[:1]:
                what = (
                    ("the reward", "`terminated`", "`truncated`")[i - layout.size]
                    if i >= layout.size
                    else f"dimension {i} of the observation"
                )
                raise _differs(method, number, f"{what} is {ours[i]:g}, and not {theirs[i]:g}")
        else:
            np.fmax(scale, np.abs(theirs), out=scale)
        if (
            len(mask)
            and (action is None or not outcome[1])
            and mask.tolist() != np.ravel(env.action_masks()).astype(bool).tolist()
        ):
            raise _differs(type(env).action_masks, number, f"the mask is {mask}")
        if number % _STEPS_BETWEEN_STATES == 0:
            program.check_unshared(env)
            likeness = {
                f: _likeness(value, f.read(env))
                for f, value in zip(program.changing, program.dump(handle), strict=True)
            }
            for field in (field for field, degree in likeness.items() if degree == _UNLIKE):
                raise _differs(method, number, f"`{field.path}` is not {field.read(env)!r}")
            if _CLOSE in likeness.values() or ours.tolist() != theirs.tolist():
                if twin.np_random.bit_generator.state != env.np_random.bit_generator.state:
                    raise _differs(method, number, "it has drawn other random numbers")
                handle = program.load(twin := copy.deepcopy(env))
    if twin.np_random.bit_generator.state != env.np_random.bit_generator.state:
        raise _differs(type(env).step, len(script), "it has drawn other random numbers")


def _differs(method: Any, number: int, how: str) -> Refusal:
    remedy = "Look for a value that changes its type, the order of a set, an exact comparison, or other randomness"
    return Refusal(f"Compiled, it differs from Python at call {number + 1} of a trial: {how}", remedy, place_of(method))


_UNLIKE, _CLOSE, _SAME = range(3)


def _likeness(ours: Any, theirs: Any) -> int:
    if isinstance(theirs, dict) or shape_of(theirs):
        ours, theirs = (attributes_of(value) if value is not None else {} for value in (ours, theirs))
        return (
            _likeness([ours[key] for key in theirs], list(theirs.values())) if ours.keys() == theirs.keys() else _UNLIKE
        )
    if isinstance(theirs, set | frozenset):
        return _SAME * (set(ours) == theirs)
    if isinstance(theirs, np.ndarray) and np.shape(ours) == theirs.shape:
        if np.array_equal(ours, theirs):
            return _SAME
        return _CLOSE * np.allclose(ours, theirs, 0, TOLERANCE * np.nanmax(np.abs(theirs)), equal_nan=True)
    if isinstance(theirs, (*LISTS, tuple, np.ndarray)):
        is_as_long = isinstance(ours, list | tuple | np.ndarray) and len(ours) == len(theirs)
        return min(map(_likeness, ours, theirs, strict=True), default=_SAME) if is_as_long else _UNLIKE
    if isinstance(theirs, complex):
        return _likeness([ours.real, ours.imag], [theirs.real, theirs.imag])
    if isinstance(theirs, float | np.floating) and isinstance(ours, int | float | np.number) and ours != float(theirs):
        return _CLOSE * (
            math.isclose(ours, theirs, rel_tol=100 * TOLERANCE, abs_tol=TOLERANCE)
            or (math.isnan(ours) and math.isnan(theirs))
        )
    return _SAME * bool(np.all(ours == theirs))
