"""The files that a run reads, or once read, so that no output replaces one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from datamodules.errors import UsageError
from zoo.config.resolved import Config
from zoo.registry import DATA
from zoo.storage.records import Checkpoint


def present_inputs(config: Config) -> list[str]:
    files = [*config.sources, *config.build("data").input_files()]
    # A plug-in need not say which of its arguments are paths.
    texts = (value for value in config.data.arguments.values() if isinstance(value, str))
    files += [Path(text) for text in texts if os.path.isfile(text)]  # noqa: PTH113
    return list(dict.fromkeys(str(file.absolute()) for file in files))


def stored_inputs(checkpoint: Checkpoint) -> Iterator[str | Path]:
    """Those of training, and those that its settings name today. No code of theirs is imported."""
    yield from checkpoint["run"].get("inputs", ()) if "run" in checkpoint else ()
    if "config" not in checkpoint:
        return
    data = checkpoint["config"]["data"]
    texts = {name: value for name, value in data["init_args"].items() if isinstance(value, str)}
    yield from texts.values()
    for entry in DATA.built_in:
        if entry.name == data["class_path"] and (cls := DATA.load(entry.target)).path_arguments:
            with suppress(UsageError, TypeError, ValueError):
                yield from cls(
                    **{name: texts.get(name) for name in cls.path_arguments}
                ).input_files()
