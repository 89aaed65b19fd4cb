"""A benchmark or a study goes on with the data and the settings that it began with."""

import hashlib
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from lightning.pytorch import seed_everything

from zoo.config.resolved import Config
from zoo.config.settings import by_flag, read_yaml
from zoo.runs.fine_tuning import attached
from zoo.storage.comparison import identity
from zoo.storage.records import FlagValues, Identity, StoredConfig
from zoo.storage.upgrade import assumed, upgrade


def as_begun(config: Config, stored: Identity, given: Collection[str]) -> tuple[Config, str]:
    """`config` with the stored values in place of today's defaults, and what else has changed.

    Args:
        stored: The `identity` of the config that the experiment began with.
        given: The flags that its command gave. To leave one out now is a change.
    """
    today, meant = identity(config.stored()), assumed(stored)
    then, now = by_flag(stored), by_flag(today)
    now["providers"] = today.get("providers", {})
    recorded = stored.get("providers", {})
    then["providers"] = {name: recorded.get(name) or own for name, own in now["providers"].items()}
    for flag in now.keys() - then.keys():
        then[flag] = meant.get(flag, config.default(flag))
    for flag in then.keys() - now.keys():
        now[flag] = config.default(flag)
    asked = {"model", "data", "providers", *given, *config.given}
    old, new = ({flag: side[flag] for flag in then if flag in asked} for side in (then, now))
    for change in differences(old, new):
        return config, change
    return _keeping(config, {flag: then[flag] for flag in then if then[flag] != now[flag]}), ""


def as_settled(config: Config, finished: Path, own: Mapping[str, Any]) -> Config:
    """`config` with the unset settings that would no longer come out as in a finished run.

    Args:
        finished: That run's folder.
        own: What that run changed in `config`, such as a trial's parameters.
    """
    if not (finished / "config.yaml").exists():
        return config
    again = config.derive(own)
    model, data = attached(again)
    then, unset = by_flag(read_config(finished)), by_flag(identity(again.stored()))
    now = by_flag(identity(again.as_run(model, data)))
    flags = [flag for flag in unset if unset[flag] is None and flag in then]
    return _keeping(config, {flag: then[flag] for flag in flags if then[flag] != now[flag]})


def read_config(run: Path) -> StoredConfig:
    path = run / "config.yaml"
    return upgrade(StoredConfig, read_yaml(path), path)


def data_has_changed(config: Config, finished: Mapping[str, Any]) -> bool:
    """Whether `config` now reads other data, or another split, than a run with this result did."""
    seed_everything(finished.get("seed", 0), verbose=False)  # A user's reader may draw.
    _, data = attached(config)
    if "trained_on" in finished:
        return finished["trained_on"] != data.origin().key
    return finished.get("evaluation_digest") not in (None, data.evaluation_digest)


def objects_digest(config: Config, record: Mapping[str, Any]) -> str | None:
    """Identifies the weights that Python gave, in the way of this record.

    One of format 1 has no digest of the data, and counts a graph from Python too.
    """
    arrays: list[Any] = []
    if "upgraded_from" in record and config.objects("data"):
        data = config.build("model").attach(config.build("data"))
        graph, features = data.graph, data.graph.features
        if scipy.sparse.issparse(features):
            arrays += [features.indptr, features.indices]
            features = features.data
        arrays += [features, graph.edges, graph.edge_weight, graph.target, *data.parts]
        arrays += [graph.edge_features] if data.needs and data.needs.edge_features else []
    if model := config.instances.get("model"):
        arrays += [weight.double().numpy(force=True) for weight in model.parameters()]
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16] if arrays else None


def differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    """A phrase for each setting that differs between two nested dictionaries."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield f"{name} was {old} and is now {new}"


def _keeping(config: Config, values: FlagValues) -> Config:
    if not values:
        return config
    config.admit(values, "folder")
    listed = ", ".join(f"{flag} {value}" for flag, value in values.items())
    names = f"{config.model.name} on {config.data.name}"
    print(f"{names} keeps the settings that it began with: {listed}.", file=sys.stderr)
    return config.derive(values)
