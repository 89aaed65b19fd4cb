"""`--model.help`, `--data.help` and `--trainer.help`: a class's flags, from its signature."""

import inspect
import textwrap
from itertools import product
from typing import Any

from zoo.config.flags import Flag, take
from zoo.registry import TASKS

ByTask = dict[str, dict[str, object]]
_GROUPS = ("model", "data", "trainer")
_RUN_FLAGS = {"max_epochs": "--trainer.max_epochs", "patience": "--patience"}
_ABOUT_DEFAULTS = (
    "A default is for {task}, unless it names other tasks. An option without one is off, or is "
    "worked out as its description says. On your own data, unset options may follow the data "
    "instead, unless you give --data.adapt false. A run's config.yaml has the values that it took."
)
_ABOUT_METHODS = " Another embedding_loss or link_decoder brings defaults of its own."


def wanted(flags: list[Flag]) -> bool:
    return any(key == "help" or key.endswith(".help") for key, _ in flags)


def show(usage: str, flags: list[Flag]) -> None:
    """`--help` prints `usage`, and then the flags of the model and the data set if named."""
    flags = list(flags)
    sections = [usage.strip()] if take(flags, "help") else []
    groups = [key for key, _ in flags if sections and key in _GROUPS]
    for key, name in take(flags, *(f"{group}.help" for group in _GROUPS)):
        groups.append(key.removesuffix(".help"))
        flags += [Flag(groups[-1], name)] if name and groups[-1] != "trainer" else []
    if groups or not sections:
        sections += _describe(list(dict.fromkeys(groups)), flags)
    print("\n\n".join(sections))


def _describe(groups: list[str], flags: list[Flag]) -> list[str]:
    from zoo.config.lightning_cli import type_name
    from zoo.config.settings import Settings

    settings = Settings()
    settings.add_flags(
        [flag for flag in flags if flag.key in ("model", "data", "recipe", "config")]
    )
    cli, sections = settings.cli, []
    for key, value in flags:
        if key.endswith(".help"):
            cli.check_key(key)
            cli.parse({}, [f"--{key}={value}" if value else f"--{key}"])
    for group in groups:
        cls = {"model": cli.model_class, "data": cli.datamodule_class}.get(group, cli.trainer_class)
        summary = (inspect.getdoc(cls) or "").partition("\n")[0]
        lines = [f"{getattr(cls, '__name__', group)}: {summary}"]
        unset = _unset_values(cls, "defaults") if group == "model" else {}
        idle: set[str] = getattr(cls, "idle_options", set)()
        for name, action in cli.arguments(group).items():
            if name in idle:
                continue
            default = _default(name, unset) if action.default is None else str(action.default)
            kind = f"{type_name(action)}, default {default}" if default else type_name(action)
            lines.append(f"  --{group}.{name}  ({kind})")
            if isinstance(action.help, str) and not action.help.startswith("_"):
                text = " ".join(action.help.split())
                lines.append(textwrap.indent(textwrap.fill(text, 88), " " * 6))
        sections.append("\n".join(lines))
        if unset:
            limits = _unset_values(cls, "run_defaults")
            stops = [f"  {flag}  (default {_default(n, limits)})" for n, flag in _RUN_FLAGS.items()]
            note = _ABOUT_DEFAULTS.format(task=next(iter(unset)))
            note += _ABOUT_METHODS if "embedding_loss" in cli.arguments(group) else ""
            sections += ["\n".join(["When its training stops:", *stops]), textwrap.fill(note, 94)]
    return sections


def _unset_values(model: Any, attribute: str) -> ByTask:
    """What each of the model's tasks gives its unset options. Its usual task comes first."""
    tables = [vars(base).get(attribute, {}) for base in reversed(model.__mro__)]
    families = {entry.name: TASKS.load(entry.target).wants.family for entry in TASKS.built_in}
    tasks = [*model.tasks, *(task for task, family in families.items() if family in model.tasks)]
    values: ByTask = {}
    for task in filter(None, (model.preferred_task, *tasks)):
        values[task] = {"layers": getattr(model, "default_layers", None)}
        for key, table in product(("*", families.get(task, task), task), tables):
            values[task] |= table.get(key, {})
    return values


def _default(name: str, values: ByTask) -> str:
    """Such as `64; 256 for embedding`."""
    tasks: dict[str, list[str]] = {}
    for task, unset in values.items():
        tasks.setdefault(str(unset.get(name)), []).append(task)
    return "; ".join(
        f"{value} for {', '.join(names)}" if index else value
        for index, (value, names) in enumerate(tasks.items())
        if value != "None"
    )
