"""Reading a function's source, and refusing what cannot be compiled."""

import ast
import contextlib
import copy
import functools
import inspect
import linecache
import sys
from types import FunctionType
from typing import NamedTuple

IN_PYTHON = "Or step the env in Python, with SB3's `make_vec_env`."
MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "fill", "insert", "pop", "popleft", "remove"}
MUTATORS |= {"reverse", "rotate", "setdefault", "sort", "update"}


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class Refusal(ValueError):
    """Says what cannot be compiled, what to do about it, and where it is, once that is known."""

    def __init__(self, problem: str, remedy: str = "", place: Place | None = None) -> None:
        super().__init__(problem, remedy, place)
        self.problem, self.remedy, self.place = problem, remedy, place

    def __str__(self) -> str:
        where = f"{self.place}: `{self.place.text}`. " if self.place else ""
        return f"The env cannot be compiled. {where}{self.problem}. {self.remedy or 'Rewrite that part'}. {IN_PYTHON}"


def place_of(function: FunctionType) -> Place:
    return Place(function.__code__.co_filename, function.__code__.co_firstlineno)


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]]:
    found: dict[tuple[int, str], list[ast.FunctionDef | ast.Lambda]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault((first, getattr(node, "name", "<lambda>")), []).append(node)
    return found


def body_of(function: FunctionType) -> list[ast.stmt]:
    """Its statements, which the caller must not change."""
    place = place_of(function)
    if hasattr(function, "__wrapped__") and function.__code__.co_name != function.__name__:
        raise Refusal(f"`{function.__name__}` has a decorator", "Remove it", place_of(function.__wrapped__))
    text = "".join(linecache.getlines(place.file, function.__globals__))
    if not text:
        with contextlib.suppress(OSError):  # the interactive interpreter keeps its source apart
            text = "".join(inspect.findsource(function)[0])
    found = _definitions(text).get((place.line, function.__code__.co_name), [])
    if len(found) != 1:
        raise Refusal(f"The source of `{function.__qualname__}` is not to be found", "Define it in a file", place)
    if isinstance(node := found[0], ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node)]
    return node.body[ast.get_docstring(node) is not None :]


def is_followed(function: object, packages: set[str]) -> bool:
    """Whether it is translated: a user's function, or one of the env's own packages."""
    if not isinstance(function, FunctionType):
        return False
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    is_library = package in sys.stdlib_module_names or "-packages" in function.__code__.co_filename
    return package in packages or not is_library


def root_of(node: ast.expr) -> str | None:
    """The variable that an attribute or an item belongs to."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def changed_by(node: ast.AST) -> set[str | None]:
    """The variables whose attributes or contents this code changes."""
    changed = set()
    for part in ast.walk(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and not isinstance(part.ctx, ast.Load):
            changed.add(root_of(part))
        elif isinstance(part, ast.Call) and isinstance(part.func, ast.Attribute) and part.func.attr in MUTATORS:
            changed.add(root_of(part.func))
    return changed


def returning(body: list[ast.stmt], variable: str) -> list[ast.stmt]:
    """The body of a function that returns nothing, changed to return this."""
    last = body[-1] if body else ast.Pass(lineno=1)
    module = ast.Module([*copy.deepcopy(body), ast.copy_location(ast.Return(), last)])
    for node in (node for node in ast.walk(module) if isinstance(node, ast.Return)):
        node.value = ast.copy_location(ast.Name(variable), node)
    return module.body


class _WithoutInfo(ast.NodeTransformer):
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        if not isinstance(node.value, ast.Tuple):
            return [node]
        node.value.elts[-1] = _effects(node.value.elts[-1])
        return [node]

    def _statement(self, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) -> ast.stmt:
        if _target_of(node) not in self._names or node.value is None:
            return node
        return ast.copy_location(ast.Expr(_effects(node.value)), node)

    visit_Assign = visit_AnnAssign = visit_AugAssign = visit_Expr = _statement


class Effects(ast.expr):
    """Stands for a value that nothing reads. It is 0, once those of its `parts` that change something have run."""

    _fields = ("parts",)
    parts: list[ast.expr]


def _effects(node: ast.expr) -> ast.expr:
    parts = [node]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
        parts = [*node.args, *(keyword.value for keyword in node.keywords)]
    parts = [value for part in parts for value in (part.values if isinstance(part, ast.Dict) else [part])]
    return ast.copy_location(Effects(parts), node)  # type: ignore[call-arg, arg-type]


def _target_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Expr):
        return root_of(node.value.func) if isinstance(node.value, ast.Call) else None
    targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and len(targets) == 1
    return root_of(targets[0]) if is_assignment else None


def without_info(body: list[ast.stmt]) -> list[ast.stmt]:
    """The body of a `step` or a `reset`, less its info and the statements that only build that."""
    module = ast.Module(copy.deepcopy(body), [])
    nodes = list(ast.walk(module))
    lasts = [
        node.value.elts[-1] for node in nodes if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple)
    ]
    names = {last.id for last in lasts if isinstance(last, ast.Name)}
    for name in list(names):
        builders = [node for node in nodes if _target_of(node) == name]
        harmless = {id(part) for node in [*builders, *lasts] for part in ast.walk(node)}
        is_read = (
            isinstance(n, ast.Name) and n.id == name and isinstance(n.ctx, ast.Load)
            for n in nodes
            if id(n) not in harmless
        )
        given = (
            node.value for node in builders if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        )
        if any(is_read) or any(isinstance(value, ast.Attribute | ast.Subscript | ast.Name) for value in given):
            names.remove(name)
    return _WithoutInfo(names).visit(module).body
