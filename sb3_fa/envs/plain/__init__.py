"""Compiles a plain Gymnasium env as it is written.

1. `translate` follows `reset` and `step` through a live env. What stays the same becomes a constant, and each attribute
   that changes becomes a field of one `state`. The result is still Python.
2. `trial` runs that, and notes the types that each expression takes.
3. `lower` uses them to make Numba compute what Python and NumPy would.
4. `program` compiles it, and `check` runs it beside the env itself.
"""
