"""Lists, and the sets and deques that they stand for, in compiled code.

Numba miscounts references when it moves a list's items, as its `pop`, `remove`, `clear` and slices do.
"""

import builtins
from typing import Any

from numba import types

from sb3_fa.envs.plain.kinds import rank
from sb3_fa.envs.plain.runtime import compiled_only, jitable, list_of, replaces


def _has_references(items: types.Type) -> bool:
    items = getattr(items, "type", items)
    return isinstance(items, types.List) and rank(items.dtype) is None


@compiled_only
def pop(items: Any, index: Any) -> Any:
    def by_copies(items: list, index: int) -> object:
        item = items[index]
        for i in range(index % len(items), len(items) - 1):
            items[i] = items[i + 1]
        items.pop()
        return item

    return by_copies if _has_references(items) else lambda items, index: items.pop(index)


@jitable
def remove(items: list, item: object) -> None:
    pop(items, items.index(item))


@compiled_only
def clear(items: Any) -> Any:
    def from_the_end(items: list) -> None:
        while len(items):
            items.pop()

    return from_the_end if _has_references(items) else lambda items: items.clear()


@jitable
def replace(items: list, part: slice, others: list) -> None:
    """For a slice with no step."""
    start, stop, _ = part.indices(len(items))
    result = items[:start] + others + items[max(start, stop) :]
    clear(items)
    items.extend(result)


@compiled_only
def delete(items: Any, where: Any) -> Any:
    if isinstance(where, types.SliceType):
        return None if where.has_step else lambda items, where: replace(items, where, items[:0])
    return lambda items, where: pop(items, where)


@replaces(builtins.reversed)
@jitable
def backwards(items: Any) -> list:
    return list_of(items)[::-1]


@jitable
def ordered(items: Any, keys: Any, is_reversed: bool) -> list:
    """By insertion, which compiles far sooner than Numba's sort."""
    result, keys = list_of(items), list_of(keys)
    for i in range(1, len(result)):
        while i > 0 and (keys[i - 1] < keys[i] if is_reversed else keys[i] < keys[i - 1]):
            result[i], result[i - 1], keys[i], keys[i - 1] = result[i - 1], result[i], keys[i - 1], keys[i]
            i -= 1
    return result


@jitable
def best(items: Any, scores: Any, sign: int) -> Any:
    """`max` or, with a sign of −1, `min`, by a key."""
    place = 0
    for i in range(1, len(scores)):
        if scores[i] > scores[place] if sign > 0 else scores[i] < scores[place]:
            place = i
    return items[place]


@replaces(builtins.set, builtins.frozenset)
@jitable
def distinct(items: Any) -> list:
    given = list_of(items)
    result = given[:0]
    for item in given:
        set_add(result, item)
    return result


@jitable
def inclusion(first: Any, second: Any) -> int:
    """1 if the first set is within the second, plus 2 if the second is within the first."""
    n_shared = 0
    for item in first:
        n_shared += item in second
    return (n_shared == len(first)) + 2 * (n_shared == len(second))


@jitable
def set_add(items: list, item: Any) -> None:
    if item not in items:
        items.append(item)


@jitable
def set_discard(items: list, item: Any) -> None:
    if item in items:
        remove(items, item)


@jitable
def trimmed(items: list, most: int, end: int) -> list:
    """A deque loses from this `end` what is beyond its length."""
    while len(items) > most:
        pop(items, end)
    return items


@jitable
def rotate(items: list, n: int = 1) -> None:
    for _ in range(n % len(items) if items else 0):
        items.insert(0, items.pop())
