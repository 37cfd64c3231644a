"""A short hash of a function's or class's source, with all of the user's code that it names. Nothing is imported.

Comments, docstrings, layout and the rest of its file do not count.
"""

import ast
import functools
import hashlib
import importlib.util
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from ros_offpolicy.core.errors import is_the_users

_LIBRARIES = ("ros_offpolicy", "gymnasium", "stable_baselines3", "sb3_contrib", "rl_zoo3")
"""Upgrading one of these changes no task."""


def fingerprint(name: str) -> str | None:
    """Of `module:name`. None where this host does not have the source."""
    module, _, attribute = name.partition(":")
    package = module.partition(".")[0]
    if package in _LIBRARIES:
        return None
    read = functools.cache(functools.partial(_read, package))
    seen, waiting, shapes = set(), [(module, attribute.partition(".")[0])], set()
    while waiting:
        if (place := waiting.pop()) not in seen:
            seen.add(place)
            definitions, imported = read(place[0])
            statements = definitions.get(place[1], [])
            shapes |= {repr(_shape(statement)) for statement in statements}
            waiting += _used(*place, statements, imported)
    return hashlib.sha256(repr(sorted(shapes)).encode()).hexdigest()[:8] if shapes else None


def _read(package: str, module: str) -> tuple[dict[str, list[ast.stmt]], dict[str, str]]:
    """The statements that define each of a module's names, and its imports. Nothing for another's library."""
    path, definitions = _source(module), defaultdict(list)
    if not path or not (module.partition(".")[0] == package or is_the_users(str(path))):
        return {}, {}
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return {}, {}  # importing it will say what is wrong
    for statement in body:
        for name in _defined(statement):
            definitions[name].append(statement)
    return definitions, dict(_imports(body, module if path.stem == "__init__" else module.rpartition(".")[0]))


def _used(module: str, name: str, statements: list[ast.stmt], imported: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The module and name of whatever that name is imported from, or its statements mention."""
    if name in imported:
        yield imported[name].rpartition(".")[::2]
    yield from ((source.removesuffix(".*"), name) for source in imported.values() if source.endswith(".*"))
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.Name):
            yield module, node.id
        elif isinstance(node, ast.Attribute):
            first, dot, rest = ast.unparse(node.value).partition(".")
            if first in imported:
                yield imported[first] + dot + rest, node.attr


def _imports(body: list[ast.stmt], package: str) -> Iterator[tuple[str, str]]:
    """Each imported name, and the dotted path that it stands for."""
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield (alias.asname, alias.name) if alias.asname else (alias.name.partition(".")[0],) * 2
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            for alias in node.names:
                source = ".".join(filter(None, [base, node.module, alias.name]))
                yield source if alias.name == "*" else alias.asname or alias.name, source


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.If) and "__main__" in ast.unparse(statement.test):
        return set()
    changed = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
    return {node.id for target in changed for node in ast.walk(target) if isinstance(node, ast.Name)}


def _shape(node: Any) -> Any:
    """Unlike `ast.dump`, this is the same in each version of Python, which adds only fields that are empty."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not isinstance(item, ast.Expr) or type(item.value) is not ast.Constant]
    if isinstance(node, ast.AST):
        fields = [(name, value) for name, value in ast.iter_fields(node) if name not in ("annotation", "returns")]
        return type(node).__name__, [(name, _shape(value)) for name, value in fields if value not in (None, [])]
    return node


def _source(module: str) -> Path | None:
    """As `importlib.util.find_spec` finds it, but without running the packages above it."""
    first, *rest = module.split(".")
    if not first.isidentifier():
        return None
    try:
        spec = PathFinder.find_spec(first, [os.getcwd(), *sys.path]) or importlib.util.find_spec(first)
    except ValueError:  # a module that was made in memory
        return None
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
