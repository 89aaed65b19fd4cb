"""`--model.help`, `--data.help` and `--trainer.help`: a class's flags, from its signature."""

import inspect
import textwrap

from zoo.config.flags import Flag, take

_GROUPS = ("model", "data", "trainer")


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
        for name, action in cli.arguments(group).items():
            default = "" if action.default is None else f", default {action.default}"
            lines.append(f"  --{group}.{name}  ({type_name(action)}{default})")
            if isinstance(action.help, str) and not action.help.startswith("_"):
                text = " ".join(action.help.split())
                lines.append(textwrap.indent(textwrap.fill(text, 88), " " * 6))
        sections.append("\n".join(lines))
    return sections
