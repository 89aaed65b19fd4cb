"""A split of the links, from masks on the edges or from PyG's `RandomLinkSplit`."""

import copy
from typing import Any

import torch

from datamodules.errors import UsageError


def is_link_split(graphs: Any) -> bool:
    """Whether these are the three graphs that `RandomLinkSplit` returns."""
    if not isinstance(graphs, list | tuple) or len(graphs) != 3:
        return False
    stores = (store for each in graphs for store in getattr(each, "edge_stores", ()))
    return any("edge_label_index" in s or "pos_edge_label_index" in s for s in stores)


def joined(graphs: Any) -> Any:
    """One graph, with each edge's part as `edge_part`, and any `non_links`. See `Graph`."""
    if hasattr(graphs[0], "node_types"):
        raise UsageError(
            "A HeteroData's split of links cannot be read. Put the edges in a data frame with a "
            "column of train, val and test, and pass datamodules.TableGraph(frame, bipartite=True)."
        )
    data, links, non_links = copy.copy(graphs[0]), list[Any](), list[Any]()
    for part, graph in enumerate(graphs):
        found = [graph.edge_index[:, :0]] * 2
        if "edge_label_index" in graph:
            found = [graph.edge_label_index[:, (graph.edge_label > 0) == y] for y in (True, False)]
        for kind, prefix, own in zip((links, non_links), ("pos", "neg"), found, strict=True):
            own = graph.get(f"{prefix}_edge_label_index", own)
            kind.append(torch.cat([own, torch.full_like(own[:1], part)]))
    known = torch.cat([data.edge_index, torch.zeros_like(data.edge_index[:1])])
    # Training's links are among its edges, unless `disjoint_train_ratio` has set them apart.
    keys = [each[0] * data.num_nodes + each[1] for each in (links[0], known)]
    every = torch.cat([known, links[0][:, ~torch.isin(*keys)], *links[1:]], dim=1)
    for key in list(data.keys()):
        if "edge_label" in key:
            del data[key]
        elif key in ("edge_attr", "edge_weight"):
            # The split has dropped those of the test's links. They pass messages only to predict.
            usual = data[key].float().mean(0, keepdim=True)
            data[key] = torch.cat([data[key], usual[[0] * (every.shape[1] - known.shape[1])]])
    data.num_nodes, data.edge_index, data.edge_part = data.num_nodes, every[:2], every[2]
    data.non_links = torch.cat(non_links, dim=1)
    return data
