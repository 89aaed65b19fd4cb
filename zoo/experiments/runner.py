"""What `zoo bench` and `zoo tune` share: their flags, their folder, and one run on one device."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from datamodules.errors import UsageError
from zoo.config.flags import Flag, flag_names
from zoo.config.resolved import Config, resolve
from zoo.runs.run import train
from zoo.storage.records import FlagValues, Result

#: Flags of `zoo fit` that an experiment sets for each run.
_RESERVED = {
    "--run_dir": "Runs are kept under --output.",
    "--seed_everything": "Seeds count from 0; set how many with --seeds.",
    "--ckpt_path": "To resume, repeat the command.",
    "--refit": "It is for `zoo fit`.",
}


def configure(flags: Sequence[str | Flag]) -> Config:
    """The checked config of one process's run, still without its seed and folder."""
    for name in flag_names(flags):
        if name in _RESERVED:
            raise UsageError(f"{name} does not apply here. {_RESERVED[name]}")
    config = resolve(flags)
    if not takes_one_device(config.trainer):
        raise UsageError("Each run takes one device. Spread the runs with --devices instead.")
    return config


def refuse_shared_weights(config: Config) -> None:
    """Nothing tells weights that were trained, and must stay, from those that were only drawn."""
    built = getattr(config.instances.get("model"), "spec", None) is not None
    if built or config.has_net_instance:
        raise UsageError(
            f"Every seed of {config.method} would start from this instance's weights, which hides "
            "how much runs vary. Give its class and arguments, or same_weights=True if the "
            "weights were trained before."
        )


def takes_one_device(trainer: Mapping[str, Any]) -> bool:
    asked = trainer["devices"]
    single = asked in (1, "1", "auto") or (isinstance(asked, list) and len(asked) == 1)
    return single and trainer.get("num_nodes", 1) == 1


def run_once(config: Config, seed: int, folder: Path, device: str | None, **options: Any) -> Result:
    """Run quietly in `folder`, and return the result."""
    changes: FlagValues = {"seed_everything": seed, "run_dir": str(folder), "ckpt_path": None}
    changes |= on_device(config, device)
    return train(config.derive(changes), quiet=True, managed=True, **options).result


def on_device(config: Config, device: str | None) -> FlagValues:
    if device is None:
        return {"trainer.devices": 1} if config.trainer["devices"] == "auto" else {}
    kind, _, index = device.partition(":")
    return {"trainer.accelerator": kind, "trainer.devices": [int(index)] if index else 1}
