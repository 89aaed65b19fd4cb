"""Tells whether two configurations describe the same experiment."""

import json

from zoo.storage.records import Identity, StoredConfig


def identity(config: StoredConfig) -> Identity:
    """What decides a run's outcome, as JSON would return it. Where it runs or logs does not."""
    left_out = ("wandb", "seed_everything", "run_dir", "ckpt_path")
    kept = {key: value for key, value in config.items() if key not in left_out}
    kept["trainer"] = {
        key: value
        for key, value in config["trainer"].items()
        if key not in ("accelerator", "devices", "logger")
    }
    return json.loads(json.dumps(kept))
