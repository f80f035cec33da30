"""Gymnasium spaces as JSON, so that a data file needs no pickle."""

from typing import Any

import numpy as np
from gymnasium import spaces


def space_to_plain(space: spaces.Space) -> dict[str, object]:
    if isinstance(space, spaces.Dict):
        return {"Dict": [[key, space_to_plain(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"Tuple": [space_to_plain(part) for part in space.spaces]}
    if isinstance(space, spaces.MultiBinary):
        return {"MultiBinary": np.asarray(space.n).tolist()}
    if isinstance(space, spaces.Discrete):
        return {"Discrete": [int(space.n), int(space.start), str(space.dtype)]}
    if isinstance(space, spaces.MultiDiscrete):
        return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}
    if isinstance(space, spaces.Box):
        return {"Box": [space.low.tolist(), space.high.tolist(), str(space.dtype)]}
    raise ValueError(f"{space} cannot be saved with a data set.")


def space_from_plain(plain: dict[str, Any]) -> spaces.Space:
    [(kind, fields)] = plain.items()
    if kind == "Dict":
        return spaces.Dict([(key, space_from_plain(part)) for key, part in fields])
    if kind == "Tuple":
        return spaces.Tuple([space_from_plain(part) for part in fields])
    if kind == "MultiBinary":
        return spaces.MultiBinary(fields)
    if kind == "Discrete":
        return spaces.Discrete(fields[0], start=fields[1], dtype=[*fields, "int64"][2])  # format 1 has no type
    first, second, dtype = fields
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(first, dtype, start=second)
    return spaces.Box(np.array(first, dtype), np.array(second, dtype), dtype=dtype)
