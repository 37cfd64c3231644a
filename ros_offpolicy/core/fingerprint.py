"""A short hash of a function's or class's source, with all of the user's code that it names. Nothing is imported.

Comments, docstrings, layout and the rest of its file do not count.
"""

import ast
import hashlib
import importlib.util
import os
import sys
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
    parts = sorted(set(_reached(module, attribute.partition(".")[0], package, set())))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8] if parts else None


def _reached(module: str, name: str, package: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The statements that define `name` in the module, and those of the names that they use."""
    if (module, name) in seen or not (path := _source(module)):
        return
    seen.add((module, name))
    if module.partition(".")[0] != package and not is_the_users(str(path)):
        return
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return  # importing it will say what is wrong
    imported = dict(_imports(body, module if path.stem == "__init__" else module.rpartition(".")[0]))
    used = [imported[name].rpartition(".")[::2]] if name in imported else []
    used += [(source.removesuffix(".*"), name) for source in imported.values() if source.endswith(".*")]
    for statement in filter(lambda statement: name in _defined(statement), body):
        yield repr(_shape(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                used.append((module, node.id))
            elif isinstance(node, ast.Attribute):
                first, dot, rest = ast.unparse(node.value).partition(".")
                used += [(imported[first] + dot + rest, node.attr)] if first in imported else []
    for place in used:
        yield from _reached(*place, package, seen)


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
    if not first.isidentifier() or first == "__main__":
        return None
    spec = PathFinder.find_spec(first, [os.getcwd(), *sys.path]) or importlib.util.find_spec(first)
    for part in rest:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None
