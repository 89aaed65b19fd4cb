"""Writes the manual's generated sections from the code: `python scripts/manual.py`.

They are committed, so that the pages are whole when read in the repository.
"""

import inspect
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import docstring_parser

import datamodules
import zoo
from zoo import registry
from zoo.cli import main
from zoo.cli.dispatch import COMMANDS
from zoo.cli.list import summary_of
from zoo.config import recipes
from zoo.runs.library_noise import without_noise

Parts = Iterator[str]
ROOT = Path(__file__).resolve().parents[1]
SECTION = re.compile(r"<!-- generated: ([\w ]+) -->(.*?)<!-- /generated -->", re.S)
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
# The other members of these classes are internal.
SHOWN = {
    "GraphModule": "predict embed as_module attach",
    "Task": "monitor headlines metrics losses table",
    "Decoder": "score_pairs score_all",
    "Views": "views",
    "GraphDataModule": "download read source_key parts notes warnings feature_sources class_titles",
    "Graph": "edges features target edge_weight edge_features class_names target_names split "
    "node_ids input_order preprocessing notes warnings",
}


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def generate(name: str) -> str:
    with without_noise():
        return "\n\n".join(filter(None, SECTIONS[name]()))


def renew() -> None:
    def section(old: re.Match) -> str:
        return f"<!-- generated: {old[1]} -->\n\n{generate(old[1])}\n\n<!-- /generated -->"

    for page in pages():
        text = page.read_text("utf-8")
        if (renewed := SECTION.sub(section, text)) != text:
            page.write_text(renewed, "utf-8", newline="\n")
            print(f"Renewed {page.relative_to(ROOT)}")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """MkDocs' hook. The site holds only docs/, so a link that leaves it stays as its text."""

    def unlink_if_outside(link: re.Match) -> str:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(page.file.src_uri), link[2]))
        return link[1] if path.startswith("..") else link[0]

    return re.sub(r"\[([^][]+)\]\((\.\./[^)]+)\)", unlink_if_outside, markdown)


def model_summaries() -> Parts:
    rows = [
        (f"[`{entry.name}`](docs/reference/models.md#{entry.name.lower()})", summary_of(entry))
        for entry in registry.MODELS.built_in
    ]
    yield table(("`--model`", "what it is"), rows)


def commands() -> Parts:
    for name in COMMANDS:
        usage = io.StringIO()
        with patch.dict(os.environ, COLUMNS="96"), redirect_stdout(usage), suppress(SystemExit):
            main([name, "--help"])
        yield f"## zoo {name}\n\n```text\n{usage.getvalue().strip()}\n```"


def shipped_recipes() -> Parts:
    rows = [(f"`{name}`", recipes.summary_of(name)) for name in recipes.names()]
    yield table(("`--recipe`", "what it is"), rows)


def classes_with_flags(names: registry.Registry, group: str) -> Parts:
    """Each class with its own flags, and once each the base classes whose flags they share."""
    named = {load(entry): entry.name for entry in names.built_in}
    bases = dict.fromkeys(base for cls in named for base in flag_sources(cls) if base not in named)
    for cls in (*named, *bases):
        if cls is next(iter(bases), None):
            yield "## Shared options"
        yield f"### {named.get(cls, cls.__name__)}"
        yield prose(cls)
        if re.search(r"\d{4}", citation := vars(cls).get("citation", "")):
            yield f"Source: {citation}."
        if cls in named and (tasks := getattr(cls, "tasks", ())):
            yield f"Tasks: {code(tasks)}."
        yield arguments(cls, f"`--{group}.`")
        if shared := [named.get(base, base.__name__) for base in flag_sources(cls) if base != cls]:
            links = ", ".join(f"[{name}](#{name.lower()})" for name in shared)
            yield f"It also takes the options of {links}."
        yield unset_values(cls)


def flag_sources(cls: type) -> Iterator[type]:
    """The classes whose constructors get its arguments: each passes `**kwargs` to the next."""
    for base in cls.__mro__:
        if "__init__" in vars(base):
            if parameters(base):
                yield base
            given = inspect.signature(vars(base)["__init__"]).parameters.values()
            if not any(each.kind in VARIADIC for each in given):
                return


def unset_values(cls: type) -> str:
    by_task: dict[str, list[str]] = {}
    for attribute in ("defaults", "run_defaults"):
        for task, values in own_members(cls).get(attribute, {}).items():
            by_task.setdefault(task, []).extend(f"{key}={value}" for key, value in values.items())
    rows = [("any" if task == "*" else task, code(values)) for task, values in by_task.items()]
    return table(("task or method", "values of unset options"), rows)


def aggregators() -> Parts:
    rows = []
    for entry in registry.AGGREGATORS.entries():
        if entry.provider in (registry.OWN, registry.PYG):
            cls = load(entry)
            options = [
                each.name if each.default is each.empty else f"{each.name}={each.default}"
                for each in inspect.signature(cls).parameters.values()
                if each.kind not in VARIADIC and each.name not in ("in_channels", "out_channels")
            ]
            rows.append((f"`{entry.name}`", summary_of(entry), code(options)))
    yield table(("name", "what it is", "`aggregator_args`"), rows)


def tasks() -> Parts:
    rows = []
    for entry in registry.TASKS.built_in:
        cls = load(entry)
        rows.append((f"`{entry.name}`", summary_of(entry), f"`{cls.monitor}`", code(cls.metrics)))
    yield table(("`--data.task`", "what it is", "picks the kept epoch", "metrics"), rows)


def python() -> Parts:
    """Every public name, but for the registered classes, which have pages of their own."""
    listed = {load(entry) for names in registry.KINDS.values() for entry in names.built_in}
    for module in (
        zoo,
        zoo.tasks,
        zoo.decoders,
        zoo.testing,
        import_module("zoo.export"),
        datamodules,
    ):
        yield f"## {module.__name__}"
        for name in sorted(module.__all__, key=lambda name: name[0].isupper()):
            thing = getattr(module, name)
            if not inspect.ismodule(thing) and thing not in listed:
                listed.add(thing)
                yield f"### {module.__name__}.{name}"
                yield from function(name, thing) if inspect.isfunction(thing) else members(thing)


def own_members(cls: type) -> Mapping[str, Any]:
    """`GraphModule`'s bases are internal, so their members count as its own."""
    owners = cls.__mro__ if cls is zoo.GraphModule else (cls,)
    return {name: member for owner in owners[::-1] for name, member in vars(owner).items()}


def function(name: str, thing: Callable) -> Parts:
    yield f"```py\n{call(name, thing)}\n```"
    yield prose(thing)
    yield table(("argument", "meaning"), described(thing))


def members(cls: type) -> Parts:
    yield prose(cls)
    if cls is zoo.GraphModule:
        yield "Every model extends it, and takes [its options](models.md#graphmodule)."
    shown = SHOWN.get(cls.__name__, "").split()
    rows = [row for row in described(cls) if not shown or row[0].strip("`") in shown]
    for name in shown or [name for name in vars(cls) if not name.startswith("_")]:
        member = own_members(cls).get(name)
        if inspect.isfunction(member) and member.__doc__:
            rows.append((f"`{call(name, member)}`", prose(member)))
        elif hasattr(member, "__get__") and inspect.isfunction(getter(member)) and member.__doc__:
            rows.append((f"`{name}`", prose(member)))
    yield table(("member", "meaning"), rows)


def getter(member: Any) -> Any:
    return getattr(member, "fget", None) or getattr(member, "func", None)


def call(name: str, thing: Callable) -> str:
    given = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def arguments(cls: type, heading: str) -> str:
    meanings, rows = dict(described(cls)), []
    for each in parameters(cls):
        if (name := f"`{each.name}`") not in meanings:
            raise ValueError(f"The docstring of {cls.__name__} does not describe {name}.")
        default = "" if each.default in (None, each.empty) else f"`{each.default}`"
        rows.append((name, default, meanings[name]))
    return table((heading, "default", "meaning"), rows)


def parameters(cls: type) -> list[inspect.Parameter]:
    if "__init__" not in vars(cls):
        return []
    _, *given = inspect.signature(vars(cls)["__init__"]).parameters.values()
    return [each for each in given if each.kind not in VARIADIC]


def load(entry: registry.Entry) -> Any:
    """By its path, because an installed plug-in may have taken the name."""
    module, _, name = entry.target.partition(":")
    return getattr(import_module(module), name)


def docstring(thing: Any) -> docstring_parser.Docstring:
    return docstring_parser.parse(thing.__doc__ or "", docstring_parser.Style.GOOGLE)


def prose(thing: Any) -> str:
    parsed = docstring(thing)
    return "\n\n".join(filter(None, (parsed.short_description, parsed.long_description)))


def described(thing: Any) -> list[tuple[str, str]]:
    return [(f"`{each.arg_name}`", each.description or "") for each in docstring(thing).params]


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table(header: tuple[str, ...], rows: list[Any]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    cells = ([" ".join(cell.split()) for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


SECTIONS: dict[str, Callable[[], Parts]] = {
    "model summaries": model_summaries,
    "commands": commands,
    "recipes": shipped_recipes,
    "models": lambda: classes_with_flags(registry.MODELS, "model"),
    "data sets": lambda: classes_with_flags(registry.DATA, "data"),
    "aggregators": aggregators,
    "tasks": tasks,
    "python": python,
}

if __name__ == "__main__":
    renew()
