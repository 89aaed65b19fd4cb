"""What the models that wrap other people's modules share."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import nn

from datamodules.base import GraphDataModule
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.nn import Encoder
from zoo.nn.pyg import fit_degree_scalers
from zoo.registry import MODULES
from zoo.storage.arguments import plain
from zoo.training.locality import Probe, probing


def class_name(cls: Any) -> str:
    """The class path, which in this process also finds a class that cannot be imported."""
    if not (isinstance(cls, type) and issubclass(cls, nn.Module)):
        raise UsageError(f"Give a class that extends torch.nn.Module, or its name, not {cls!r}.")
    path = f"{cls.__module__}.{cls.__qualname__}"
    MODULES.add(path, cls)
    return path


def checked_arguments(flag: str, arguments: dict[str, Any] | None) -> dict[str, Any] | None:
    try:
        return plain(arguments)
    except TypeError as error:
        raise UsageError(
            f"{flag} must hold numbers, text and lists, so that a checkpoint can: {error}. "
            "Make such parts in a class of your own."
        ) from error


def fit_degrees(encoder: Encoder, data: GraphDataModule) -> None:
    """Give PNA's scalers the graph's mean degree. Checkpoints keep it with the weights."""
    adjacency = data.examples.adjacency if data.wants.pairs else data.adjacency
    fit_degree_scalers(encoder, torch.from_numpy(np.diff(adjacency.indptr)))


def unread_inputs(encoder: Encoder, spec: GraphSpec) -> tuple[str, ...]:
    """An argument named `edge_weight` proves nothing: PyG's own GraphSAGE drops it."""
    given = {"edge weights": spec.weighted, "edge features": encoder.needs.edge_features}
    ignored = []
    if any(given.values()):
        with probing(), suppress(Exception):
            probe = Probe(encoder, spec, hops=1)
            ignored = [what for what in given if given[what] and not probe.reads(what)]
            if "edge weights" in ignored and not probe.reads("edges"):
                ignored.remove("edge weights")
    return tuple(ignored)
