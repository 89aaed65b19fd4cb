"""`zoo list`: the names that flags take, and who provides them. Imports none of them."""

from collections.abc import Callable
from functools import partial

from datamodules.errors import check_choice
from zoo.cli.parser import Parser
from zoo.config import recipes
from zoo.registry import AGGREGATORS, DATA, MODELS, TASKS, Registry

Rows = list[tuple[str, str]]


def _providers(registry: Registry) -> Rows:
    entries = registry.entries()
    rows = []
    for entry in entries:
        rivals = [
            other.provider
            for other in entries
            if other != entry and other.name.lower() == entry.name.lower()
        ]
        clash = f"  (clashes with {', '.join(rivals)}; use {entry.target})" if rivals else ""
        rows.append((entry.name, entry.provider + clash))
    return rows


_KINDS: dict[str, Callable[[], Rows]] = {
    "models": partial(_providers, MODELS),
    "data": partial(_providers, DATA),
    "aggregators": partial(_providers, AGGREGATORS),
    "tasks": partial(_providers, TASKS),
    "recipes": lambda: [(name, recipes.summary_of(name)) for name in recipes.names()],
}


def main(args: list[str]) -> None:
    parser = Parser("zoo list", description="List the names that flags take, with providers.")
    parser.add_argument("kind", nargs="?", help=f"one of {', '.join(_KINDS)}; by default all")
    kind = parser.parse_args(args).kind
    kinds = [check_choice("The kind", kind, _KINDS)] if kind else list(_KINDS)
    print("\n\n".join(_section(kind, _KINDS[kind]()) for kind in kinds))


def _section(title: str, rows: Rows) -> str:
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([f"{title}:", *(f"  {name:<{width}}  {note}" for name, note in rows)])
