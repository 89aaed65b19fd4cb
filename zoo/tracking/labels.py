"""What a run is called in Weights & Biases, and what it is grouped by."""

import hashlib
import json
from collections.abc import Mapping
from typing import TypedDict

from zoo.registry import TASKS
from zoo.storage.comparison import identity
from zoo.storage.records import StoredConfig
from zoo.storage.upgrade import first_spelling
from zoo.tracking.experiment import Experiment


class RunLabels(TypedDict):
    model: str
    data: str
    seed: int
    job: str
    #: Runs share it only if they differ in nothing but seed and numbered split.
    method: str
    #: The config as its flags spell it: `model.lr`, and not `model.init_args.lr`.
    settings: Mapping[str, object]


def labels_of(config: StoredConfig, model: str, experiment: Experiment | None) -> RunLabels:
    decisive = first_spelling(identity(config))
    decisive["data"]["init_args"].pop("split_index", None)
    decisive.pop("providers", None)
    task = decisive["data"]["init_args"].get("task")
    if task and decisive.get("monitor") == TASKS.load(task).monitor:
        del decisive["monitor"]
    digest = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:6]
    classes = {
        kind: {"class_path": part["class_path"], **part["init_args"]}
        for kind, part in (("model", config["model"]), ("data", config["data"]))
    }
    return {
        "model": model,
        "data": config["data"]["class_path"],
        "seed": config["seed_everything"],
        "job": experiment.job if experiment else "fit",
        "method": f"{(experiment and experiment.method) or model} {digest}",
        "settings": {**config, **classes},
    }
