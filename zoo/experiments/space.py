"""What `zoo tune` may vary: the model's `search_space`, under the user's overrides."""

import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from datamodules.errors import UsageError
from zoo.config.flags import canonical
from zoo.config.objects import is_object
from zoo.config.settings import read_yaml, yaml_value
from zoo.storage.arguments import plain
from zoo.storage.records import FlagValues

#: From a flag of `zoo fit`, without its dashes, to a list of choices or a range.
Space = FlagValues

# Scores on different validation sets cannot be ranked, and another split's holds test nodes.
_HELD_FIXED = {"task", "name", "variant", "target", "val_size", "test_size", "split"}
_HELD_FIXED |= {"split_index", "split_seed", "split_column"}


def read_overrides(given: Any, flag: str = "space", bare: Collection[str] = ()) -> Space:
    """A mapping, its YAML, or a file that holds that. Names in `bare` are not the model's."""
    if given is None:
        return {}
    overrides = None if is_object(given) else json.loads(json.dumps(plain(given)))
    if isinstance(text := overrides, str):
        is_file = text.lower().endswith((".yaml", ".yml", ".json"))
        overrides = read_yaml(Path(text)) if is_file else yaml_value(flag, text)
    if not isinstance(overrides, dict):
        raise UsageError(f"--{flag} takes a .yaml file or a mapping, like '{{hidden: [16, 64]}}'.")
    return {_qualified(str(name), bare): values for name, values in overrides.items()}


def merge(declared: Mapping[str, Any], overrides: Space, fixed: Iterable[str]) -> Space:
    """The space to search. An override of `null`, or a flag in `fixed`, takes a setting out."""
    space = {_qualified(name): values for name, values in declared.items()} | overrides
    for name in (flag.removeprefix("--") for flag in fixed):
        if overrides.get(name) is not None:
            raise UsageError(f"--{name} fixes a setting that --space searches. Give only one.")
        space.pop(name, None)
    space = {name: _checked(name, values) for name, values in space.items() if values is not None}
    if not space:
        raise UsageError("There is nothing to search. Name settings with --space.")
    return space


def distributions(space: Space) -> dict[str, BaseDistribution]:
    """Choices are stored as JSON text, because Optuna cannot keep lists such as layer widths."""
    found: dict[str, BaseDistribution] = {}
    for name, values in space.items():
        if isinstance(values, list):
            found[name] = CategoricalDistribution([json.dumps(value) for value in values])
        elif isinstance(values["low"], int) and isinstance(values["high"], int):
            found[name] = IntDistribution(**values)
        else:
            found[name] = FloatDistribution(**values)
    return found


def decode(params: Mapping[str, Any]) -> FlagValues:
    """A trial's parameters as the values that they stand for."""
    return {name: json.loads(v) if isinstance(v, str) else v for name, v in params.items()}


def extremes(space: Space) -> Iterable[FlagValues]:
    """Points that between them hold every choice and both ends of every range."""
    lists = {k: v if isinstance(v, list) else [v["low"], v["high"]] for k, v in space.items()}
    for position in range(max(map(len, lists.values()))):
        yield {name: values[position % len(values)] for name, values in lists.items()}


def _qualified(name: str, bare: Collection[str] = ()) -> str:
    return canonical(name) if "." in name or name in ("patience", *bare) else f"model.{name}"


def _checked(name: str, values: Any) -> Any:
    group, _, option = name.partition(".")
    if group == "data" and option in _HELD_FIXED:
        raise UsageError(f"{name} cannot be searched: all trials must share one validation set.")
    try:
        distributions({name: values})
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(
            f"The space of {name} must be a list of choices, or a range such as "
            f"{{low: 0.001, high: 0.1, log: true}} with low below high, not {values}."
        ) from error
    return values
