"""Which of a checkpoint's settings would run code of the file's choosing."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from zoo.config.lightning_cli import ZooCLI, type_name
from zoo.storage.arguments import is_stand_in
from zoo.storage.named_code import Named, named_code

_TEXT = {"Optional", "Union", "Literal", "None", "str", "int", "float", "bool", "Path", "PathLike"}
_TEXT |= {"list", "List", "tuple", "Tuple", "Sequence"}
_PLAIN = _TEXT | {"dict", "Dict", "Mapping", "Any"}
# These need no class path to build an object, or to choose where a run is written or sent.
_ACTING = re.compile(
    r"(config|wandb|run_dir|trainer\.(callbacks|logger|plugins|profiler|default_root_dir))\b"
)
_STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")


def suspects(values: Mapping[str, Any], cli: ZooCLI) -> Iterator[Named]:
    """What these stored values name, or would build without an import."""
    from datamodules.sources.pyg.module import PyGDataset  # With it come the readers of tables.

    from_pyg = isinstance(data := cli.datamodule_class, type) and issubclass(data, PyGDataset)
    for flag, value in values.items():
        if not value or is_stand_in(value):
            continue
        takes = _types(cli, flag)
        group = flag.partition(".")[0]
        if from_pyg and flag in ("data.name", "data.args"):
            # PyG's data sets fetch and unpickle what their arguments point to.
            yield f"--{flag}", value
        elif group == "data" and flag != "data.task" and takes <= _TEXT:
            continue  # Files and columns, whose names may hold dots.
        elif named := named_code({flag: value}):
            yield from named
        elif (
            # The parser fills an argument that is no text from a file of that name.
            (isinstance(value, str) and not takes <= _TEXT and os.path.isfile(value))  # noqa: PTH113
            or (group in ("model", "data") and not takes <= _PLAIN)
            or _ACTING.match(flag)
            or (flag == "trainer.strategy" and value not in _STRATEGIES)
        ):
            yield f"--{flag}", value


def _types(cli: ZooCLI, flag: str) -> set[str]:
    """The words in a flag's type. A flag that is unknown is refused later."""
    takes = type_name(cli.actions[flag]) if flag in cli.actions else "Any"
    return set(re.findall(r"[A-Za-z]\w*", re.sub(r"'[^']*'", "", takes)))
