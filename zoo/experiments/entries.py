"""What a benchmark compares: each method on each data set, at each point of a grid."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from typing import Any

from datamodules.errors import UsageError
from zoo.config.flags import Flag, Keyword, flag_names, split
from zoo.config.lightning_cli import RunOptions
from zoo.config.resolved import Config
from zoo.config.settings import Settings
from zoo.experiments.runner import configure
from zoo.experiments.space import Space, read_overrides
from zoo.storage.records import FlagValues

MAX_GRID_POINTS = 1000
#: The flags that choose a model or a data set, with what the tables call it, if not its name.
Choice = tuple[str, Sequence[str | Flag]]
_OWN_FLAGS = {"model": "--models", "data": "--datasets", "data.split_index": "--splits"}
_OWN_FLAGS |= {"recipe": "--recipes", "config": "--configs", "seed_everything": "--seeds"}


@dataclass(frozen=True)
class Entry:
    """One method on one data set. `recipe` names a recipe or config file, if there is one."""

    config: Config
    recipe: str
    #: The caller's own names for the `model` and the `data`.
    labels: dict[str, str] = field(default_factory=dict)
    #: Its values of the grid's options.
    point: FlagValues = field(default_factory=dict)
    #: The words that tell it from the same method at the grid's other points.
    difference: str = ""

    @property
    def names(self) -> dict[str, str]:
        return {"model": self.config.method, "data": self.config.data.name} | self.labels

    @property
    def method(self) -> str:
        """What tables and dashboards call it, if not by its model's name."""
        if not self.difference:
            return self.recipe
        return f"{self.recipe or self.names['model']} ({self.difference})"

    @property
    def name(self) -> str:
        """Its folder under `runs`, which stays the same when the grid gains values."""
        text = self.recipe.removesuffix(".yaml") or "-".join(self.names.values())
        if not self.point:
            return _as_folder(text)
        # Values such as -1 and 1 make the same word.
        digest = hashlib.sha256(json.dumps(self.point, sort_keys=True).encode()).hexdigest()[:6]
        words = _as_folder(_described(self.point, sorted(self.point)))[:60]
        return f"{_as_folder(text)}-{words}-{digest}"

    def in_results(self, reported: dict[str, Any]) -> dict[str, Any]:
        """Its cells of results.csv, over those that its run `reported`."""
        cells = self.names | reported | self.labels | {"recipe": self.recipe}
        cells |= {"recipe" if self.recipe else "model": self.method} if self.method else {}
        return cells | {f"grid.{key}": _as_text(value) for key, value in self.point.items()}


def entries_of(
    flags: Sequence[str | Flag],
    models: Sequence[Choice],
    datasets: Sequence[Choice],
    recipes: Sequence[str],
    configs: Sequence[str],
    grid: Any,
) -> list[Entry]:
    """Every entry, with its settings checked."""
    if bool(models) != bool(datasets):
        raise UsageError("--models and --datasets go together. A recipe names its own.")
    chosen: list[tuple[list[str | Flag], str, dict[str, str]]] = []
    for (graph, data), (method, model) in product(datasets, models):
        labels = {kind: name for kind, name in (("model", method), ("data", graph)) if name}
        chosen.append(([*model, *data], "", labels))
    chosen += [([f"--recipe={name}"], name.lower(), {}) for name in recipes]
    chosen += [([f"--config={path}"], path, {}) for path in configs]
    if not chosen:
        raise UsageError("Give --models and --datasets, or --recipes, or --configs.")
    space, entries = _read_grid(grid, flag_names(flags)), []
    for own, recipe, labels in chosen:
        taken = {key: values for key, values in space.items() if _takes([*own, *flags], key)}
        for point, difference in _points(taken):
            config = configure([*own, *flags, *map(Keyword._make, point.items())])
            entries.append(Entry(config, recipe, labels, point, difference))
    for key in space.keys() - {key for entry in entries for key in entry.point}:
        entries[0].config.derive({key: space[key][0]})  # It refuses, with the likely spelling.
        raise UsageError(f"--grid cannot vary {key}.")
    return entries


def _read_grid(given: Any, fixed: Collection[str]) -> Space:
    space = read_overrides(
        given, "grid", ["seed", *_OWN_FLAGS, *(f.name for f in fields(RunOptions))]
    )
    for key, values in space.items():
        if key in _OWN_FLAGS:
            raise UsageError(f"--grid cannot vary {key}. Use {_OWN_FLAGS[key]}.")
        if f"--{key}" in fixed:
            raise UsageError(f"--{key} fixes a setting that --grid varies. Give only one.")
        if not isinstance(values, list) or not values:
            raise UsageError(f"--grid needs a list of values for {key}, such as [a, b].")
        if len(set(map(_as_text, values))) < len(values):
            raise UsageError(f"--grid lists a value of {key} twice.")
    if (count := math.prod(map(len, space.values()))) > MAX_GRID_POINTS:
        raise UsageError(
            f"--grid has {count:,} points, and the limit is {MAX_GRID_POINTS:,}. `zoo tune` "
            "searches larger spaces."
        )
    return space


def _takes(flags: Sequence[str | Flag], key: str) -> bool:
    """A model or a data set without one of the grid's options runs once for all its values."""
    settings = Settings()
    settings.add_flags([flag for flag in split(flags) if flag.key != "safe"])
    return ".".join(key.split(".")[:2]) in settings.cli.actions


def _points(space: Space) -> list[tuple[FlagValues, str]]:
    """Each combination, with the words for what differs between them."""
    varied = [key for key, values in space.items() if len(values) > 1]
    points = (dict(zip(space, values, strict=True)) for values in product(*space.values()))
    return [(point, _described(point, varied)) for point in points]


def _described(point: FlagValues, keys: list[str]) -> str:
    short = [key.split(".", 1)[-1] for key in keys]
    names = short if len(set(short)) == len(short) else keys
    return ", ".join(f"{name}={_as_text(point[k])}" for name, k in zip(names, keys, strict=True))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_folder(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip(".-").lower()[-120:]
