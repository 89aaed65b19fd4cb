"""`zoo list`: the names that flags take, and what each is. Imports none of them."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path

from datamodules.errors import check_choice
from zoo.cli.parser import Parser
from zoo.config import recipes
from zoo.registry import (
    AGGREGATORS,
    DATA,
    DECODERS,
    MODELS,
    OBJECTIVES,
    OWN,
    PYG,
    TASKS,
    Entry,
    Registry,
)

Rows = list[tuple[str, str]]


def summary_of(entry: Entry) -> str:
    """The first line of the class's docstring, read from its source, since importing is slow."""
    module, _, name = entry.target.partition(":")
    if entry.provider == PYG:
        return f"PyG's `{name}`."
    # A broken plug-in is still listed, and fails only the commands that name it.
    with suppress(ImportError, OSError, RecursionError, SyntaxError, ValueError):
        # A built-in task is all of its module, whose docstring says what it learns.
        docstring = _docstring(module, None if entry in TASKS.built_in else name)
        return (docstring or "").partition("\n")[0]
    return ""


def _docstring(module: str, name: str | None) -> str | None:
    tree, package = _parse(module)
    if name is None:
        return ast.get_docstring(tree)
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name == name:
            return ast.get_docstring(node)
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            for alias in (each for each in node.names if (each.asname or each.name) == name):
                return _docstring(resolve_name(source, package), alias.name)
    return None


def _parse(module: str) -> tuple[ast.Module, str]:
    """A module's source and package. Given a dotted name, `find_spec` would import its parents."""
    top, *parts = module.split(".")
    spec = find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec is None or spec.origin is None:
        raise ImportError(module)
    package = module if spec.submodule_search_locations else module.rpartition(".")[0]
    return ast.parse(Path(spec.origin).read_bytes()), package


def _described(registry: Registry) -> Rows:
    entries = registry.entries()
    rows = []
    for entry in entries:
        rivals = [
            other.provider
            for other in entries
            if other != entry and other.name.lower() == entry.name.lower()
        ]
        provider = "" if entry.provider in (OWN, PYG) else f"[{entry.provider}]"
        clash = f"(clashes with {', '.join(rivals)}; use {entry.target})" if rivals else ""
        rows.append((entry.name, " ".join(filter(None, (summary_of(entry), provider, clash)))))
    return rows


_KINDS: dict[str, Callable[[], Rows]] = {
    "models": partial(_described, MODELS),
    "data": partial(_described, DATA),
    "aggregators": partial(_described, AGGREGATORS),
    "tasks": partial(_described, TASKS),
    "objectives": partial(_described, OBJECTIVES),
    "decoders": partial(_described, DECODERS),
    "recipes": lambda: [(name, recipes.summary_of(name)) for name in recipes.names()],
}


def main(args: list[str]) -> None:
    about = "List the names that flags take, what each is, and the package of each plug-in."
    parser = Parser("zoo list", description=about)
    parser.add_argument("kind", nargs="?", help=f"one of {', '.join(_KINDS)}; by default all")
    kind = parser.parse_args(args).kind
    kinds = [check_choice("The kind", kind, _KINDS)] if kind else list(_KINDS)
    print("\n\n".join(_section(kind, _KINDS[kind]()) for kind in kinds))


def _section(title: str, rows: Rows) -> str:
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([f"{title}:", *(f"  {name:<{width}}  {note}" for name, note in rows)])
