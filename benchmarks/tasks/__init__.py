"""Ten envs that a model wrote from one-line descriptions, with no sight of the compiler."""

import importlib
import pkgutil

TASKS = {
    name: getattr(importlib.import_module(f"{__name__}.{name}"), f"{name.title().replace('_', '')}Env")
    for _, name, _ in pkgutil.iter_modules(__path__)
}
