"""What the downloaded benchmark graphs have in common."""

import io
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.core.graph import Graph, Split
from datamodules.core.splits import split_from_masks
from datamodules.errors import UsageError, check_range
from datamodules.storage.download import verified_bytes

NUMBERED_SPLITS = 10


def read_arrays(name: str) -> Any:
    return np.load(io.BytesIO(verified_bytes(name)), allow_pickle=False)


def read_heterophilous(file: str, data: GraphDataModule) -> Graph:
    arrays = read_arrays(file)
    masks = (arrays[f"{part}_masks"][data.split_index] for part in Split._fields)
    return Graph(
        arrays["edges"].T.astype(np.int32),
        arrays["node_features"],
        arrays["node_labels"],
        split=None if data.split == "random" else split_from_masks(*masks),
    )


def geom_gcn_split_file(graph: str, index: int) -> str:
    return f"geom-gcn/splits/{graph.lower()}_split_0.6_0.2_{index}.npz"


def geom_gcn_split(graph: str, index: int) -> Split:
    masks = read_arrays(geom_gcn_split_file(graph, index))
    return split_from_masks(masks["train_mask"], masks["val_mask"], masks["test_mask"])


def check_split_options(data: GraphDataModule, numbered: bool) -> None:
    """Refuse options that a fixed split would silently ignore."""
    if data.split == "random":
        return
    if numbered:
        check_range("--data.split_index", data.split_index, at_least=0, below=NUMBERED_SPLITS)
    elif data.split_index and not data.wants.links:
        raise UsageError(
            f"There is one {data.split} split. --data.split_index needs --data.split geom-gcn "
            "or random."
        )
    # Link prediction splits the edges by these sizes, whatever the split of the nodes.
    for option in ("val_size", "test_size"):
        if not data.wants.links and getattr(data, option) != data.default(option):
            raise UsageError(
                f"The {data.split} split is fixed. --data.{option} needs --data.split random."
            )
