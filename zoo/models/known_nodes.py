"""Finds the nodes of training again in other data, for models that hold something for each."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.walks import has_edges
from datamodules.core.drift import spread_out
from datamodules.core.rows import Rows

_SAMPLED_EDGES = 2_000


def keys_of(nodes: Rows) -> Tensor:
    """Hashes of the ids, so that a checkpoint holds tensors and no list of names."""
    if nodes.ids is None:
        return torch.arange(len(nodes))
    ids = nodes.ids.to_numpy(zero_copy_only=False)
    return torch.from_numpy(pd.util.hash_array(ids, categorize=False).view(np.int64))


def places(wanted: Tensor, keys: Tensor) -> Tensor:
    """Where each of `wanted` stands among `keys`, or -1. A last -1 serves a request's newcomers."""
    found = pd.Index(keys.numpy()).get_indexer(wanted.numpy().ravel())
    return torch.from_numpy(np.append(found, -1))


def sampled_edges(data: GraphDataModule, keys: Tensor) -> Tensor:
    """The keys of the ends of some edges."""
    return keys[data.adjacency.edges().T[spread_out(len(data.adjacency.cols), _SAMPLED_EDGES)]]


def has_most_of(data: GraphDataModule, edges: Tensor) -> bool:
    """Whether most of the sampled edges between nodes that are still here are here too."""
    pairs = places(edges, keys_of(data.dataset.rows)).numpy()[:-1].reshape(-1, 2)
    pairs = pairs[(pairs >= 0).all(axis=1)]
    return 2 * int(has_edges(data.adjacency, pairs).sum()) > len(pairs)
