"""The methods of NumPy's `Generator`, through the C functions that it exports, so that the numbers are its own.

A generator is the address of its state. `rng` is always that.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sb3_fa.envs.plain.kinds import rank
from sb3_fa.envs.plain.runtime import array_of, as_array, compiled_only, jitable

binding.load_library_permanently(np.random._generator.__file__)
_INT, _FLOAT = types.int64, types.float64
_BAD = "a distribution is given a parameter outside its range"


class Draw(NamedTuple):
    #: With their defaults, in the method's order.
    parameters: dict[str, object]
    #: Takes `rng`, and then those.
    function: Any


def _external(name: str, result: types.Type, *parameters: types.Type) -> types.ExternalFunction:
    return types.ExternalFunction(f"random_{name}", result(_INT, *parameters))


_unit, _interval = _external("standard_uniform", _FLOAT), _external("interval", _INT, _INT)
_bounded, _uniform = (
    _external("bounded_uint64", _INT, _INT, _INT, _INT, _INT),
    _external("uniform", _FLOAT, _FLOAT, _FLOAT),
)
_binomial = _external("binomial", _INT, _FLOAT, _INT, _INT)


@intrinsic
def _scratch(_context: object) -> Any:
    """Room for the binomial sampler's table."""

    def generate(_target: object, builder: Any, _signature: object, _args: object) -> Any:
        room = cgutils.alloca_once(builder, cgutils.intp_t, size=32)
        builder.store(cgutils.intp_t(0), room)
        return builder.ptrtoint(room, cgutils.intp_t)

    return _INT(), generate


@compiled_only
def _entry(parameter: Any, i: Any) -> Any:
    return (
        (lambda parameter, i: parameter)
        if rank(parameter) is not None
        else lambda parameter, i: parameter[i % len(parameter)]
    )


@compiled_only
def _length(parameter: Any) -> Any:
    if getattr(parameter, "ndim", 1) > 1:
        return None
    return (lambda parameter: 1) if rank(parameter) is not None else lambda parameter: len(parameter)


def _broadcast(one: Callable[..., Any], kind: types.Type) -> Any:
    """From a function of `rng` and three numbers, to one of numbers or vectors and a size."""

    def choose(rng: Any, a: Any, b: Any, c: Any, size: Any) -> Any:
        @jitable
        def many(rng: int, a: Any, b: Any, c: Any, size: Any) -> np.ndarray:
            result = np.empty(size, kind)
            for length in (_length(a), _length(b), _length(c)):
                if length not in (1, result.shape[-1]):
                    raise ValueError("the parameters of a distribution differ in their lengths")
            flat = result.ravel()
            for i in range(len(flat)):
                flat[i] = one(rng, _entry(a, i), _entry(b, i), _entry(c, i))
            return result

        if size != types.none:
            return lambda rng, a, b, c, size: many(rng, a, b, c, size)
        if all(rank(parameter) is not None for parameter in (a, b, c)):
            return lambda rng, a, b, c, size: one(rng, a, b, c)
        return lambda rng, a, b, c, size: many(rng, a, b, c, max(_length(a), _length(b), _length(c)))

    choose.__name__ = one.__name__
    return compiled_only(choose)


def _draw(name: str, kind: types.Type, is_valid: Callable[..., bool], sample: Any = None, **parameters: object) -> Draw:
    """`is_valid` and `sample` take three parameters, of which the spare ones are 0."""
    n, is_valid, external = len(parameters), jitable(is_valid), _external(name, kind, *[_FLOAT] * len(parameters))
    samples = (
        lambda rng, a, b, c: external(rng),
        lambda rng, a, b, c: external(rng, a),
        lambda rng, a, b, c: external(rng, a, b),
        lambda rng, a, b, c: external(rng, a, b, c),
    )
    sample = jitable(sample or samples[n])

    def one(rng: int, a: Any, b: Any, c: Any) -> Any:
        if not is_valid(a, b, c):
            raise ValueError(_BAD)
        return sample(rng, a, b, c)

    one.__name__ = name
    function = _broadcast(jitable(one), kind)
    padded = (
        lambda rng, size: function(rng, 0, 0, 0, size),
        lambda rng, a, size: function(rng, a, 0, 0, size),
        lambda rng, a, b, size: function(rng, a, b, 0, size),
        lambda rng, a, b, c, size: function(rng, a, b, c, size),
    )
    return Draw(parameters | {"size": None}, jitable(padded[n]))


@jitable
def _between(rng: int, low: Any, high: Any, endpoint: Any) -> int:
    span = np.int64(high) - np.int64(low) - 1 + endpoint
    if span < 0:
        raise ValueError("`integers` or `choice` has nothing to draw from")
    return _bounded(rng, np.int64(low), span, 0, 0)


_integers_between = _broadcast(_between, _INT)


@compiled_only
def _integers(rng: Any, low: Any, high: Any, size: Any, endpoint: Any) -> Any:
    if high == types.none:
        return lambda rng, low, high, size, endpoint: _integers_between(rng, 0, low, endpoint, size)
    return lambda rng, low, high, size, endpoint: _integers_between(rng, low, high, endpoint, size)


@jitable
def _place_by(rng: int, n: int, chances: Any) -> int:
    total = 0.0
    for chance in chances:
        total += chance if chance >= 0 else math.nan
    if len(chances) != n or not abs(total - 1) <= 1e-4:
        raise ValueError("the probabilities of `choice` do not sum to 1, or are too few or too many")
    draw, so_far = _unit(rng), 0.0
    for place, chance in enumerate(chances):
        so_far += chance
        if so_far / total > draw:
            return place
    return n - 1


@jitable
def _distinct_places(rng: int, n: int, size: int) -> np.ndarray:
    """Floyd's algorithm, and a shuffle."""
    if size > n or (n > 10_000 and size > n // 50):
        raise ValueError("`choice` is asked for too many without replacement")
    places = np.empty(size, np.int64)
    for i in range(size):
        place = _between(rng, 0, n - size + i, True)
        for k in range(i):
            if places[k] == place:
                place = n - size + i
        places[i] = place
    for i in range(size - 1, 0, -1):
        other = _between(rng, 0, i, True)
        places[i], places[other] = places[other], places[i]
    return places


@compiled_only
def _places(rng: Any, n: Any, size: Any, replace: Any, p: Any) -> Any:
    def evenly(rng: int, n: int, size: int, replace: bool, p: None) -> np.ndarray:
        return _integers_between(rng, 0, n, False, size) if replace else _distinct_places(rng, n, size)

    def by_chances(rng: int, n: int, size: int, replace: bool, p: Any) -> np.ndarray:
        if not replace:
            raise ValueError("`choice` is not compiled for probabilities without replacement")
        chances = as_array(p)
        return array_of([_place_by(rng, n, chances) for _ in range(size)])

    if size != types.none:
        return evenly if p == types.none else by_chances
    if p == types.none:
        return lambda rng, n, size, replace, p: _between(rng, 0, n, False)
    return lambda rng, n, size, replace, p: _place_by(rng, n, p)


@compiled_only
def _choice(rng: Any, a: Any, size: Any, replace: Any, p: Any) -> Any:
    if rank(a) is not None:
        return lambda rng, a, size, replace, p: _places(rng, a, size, replace, p)
    if size == types.none and (
        isinstance(a, types.Array | types.List | types.UniTuple)
        and not isinstance(a.dtype, types.BaseTuple | types.List)
    ):
        return lambda rng, a, size, replace, p: a[_places(rng, len(a), size, replace, p)]
    return lambda rng, a, size, replace, p: as_array(a)[_places(rng, len(a), size, replace, p)]


@compiled_only
def _shuffle(rng: Any, x: Any) -> Any:
    def shuffle(rng: int, x: Any) -> None:
        for i in range(len(x) - 1, 0, -1):
            other = _interval(rng, i)
            x[i], x[other] = x[other], x[i]

    return shuffle if getattr(x, "ndim", 1) == 1 else None


@compiled_only
def _permutation(rng: Any, x: Any) -> Any:
    def of_items(rng: int, x: Any) -> np.ndarray:
        result = array_of(x)
        _shuffle(rng, result)
        return result

    return of_items if rank(x) is None else lambda rng, x: _permutation(rng, np.arange(x))


DRAWS = {
    "integers": Draw({"low": None, "high": None, "size": None, "endpoint": False}, _integers),
    "choice": Draw({"a": None, "size": None, "replace": True, "p": None}, _choice),
    "shuffle": Draw({"x": None}, _shuffle),
    "permutation": Draw({"x": None}, _permutation),
    "random": _draw("standard_uniform", _FLOAT, lambda a, b, c: True),
    "standard_normal": _draw("standard_normal", _FLOAT, lambda a, b, c: True),
    "uniform": _draw(
        "uniform",
        _FLOAT,
        lambda a, b, c: b >= a,
        lambda rng, a, b, c: _uniform(rng, a, float(b) - float(a)),
        low=0.0,
        high=1.0,
    ),
    "normal": _draw("normal", _FLOAT, lambda a, b, c: b >= 0, loc=0.0, scale=1.0),
    "lognormal": _draw("lognormal", _FLOAT, lambda a, b, c: b >= 0, mean=0.0, sigma=1.0),
    "laplace": _draw("laplace", _FLOAT, lambda a, b, c: b >= 0, loc=0.0, scale=1.0),
    "vonmises": _draw("vonmises", _FLOAT, lambda a, b, c: b >= 0, mu=None, kappa=None),
    "exponential": _draw("exponential", _FLOAT, lambda a, b, c: a >= 0, scale=1.0),
    "rayleigh": _draw("rayleigh", _FLOAT, lambda a, b, c: a >= 0, scale=1.0),
    "weibull": _draw("weibull", _FLOAT, lambda a, b, c: a >= 0, a=None),
    "pareto": _draw("pareto", _FLOAT, lambda a, b, c: a > 0, a=None),
    "standard_t": _draw("standard_t", _FLOAT, lambda a, b, c: a > 0, df=None),
    "gamma": _draw("gamma", _FLOAT, lambda a, b, c: a >= 0 and b >= 0, shape=None, scale=1.0),
    "beta": _draw("beta", _FLOAT, lambda a, b, c: a > 0 and b > 0, a=None, b=None),
    "triangular": _draw("triangular", _FLOAT, lambda a, b, c: a <= b <= c and a < c, left=None, mode=None, right=None),
    "poisson": _draw("poisson", _INT, lambda a, b, c: 0 <= a < 9e18, lam=1.0),
    "geometric": _draw("geometric", _INT, lambda a, b, c: 0 < a <= 1, p=None),
    "negative_binomial": _draw("negative_binomial", _INT, lambda a, b, c: a > 0 and 0 < b <= 1, n=None, p=None),
    "binomial": _draw(
        "binomial",
        _INT,
        lambda a, b, c: a >= 0 and 0 <= b <= 1,
        lambda rng, a, b, c: _binomial(rng, b, np.int64(a), _scratch()),
        n=None,
        p=None,
    ),
}
