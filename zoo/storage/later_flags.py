"""The flags added since format 1, each with the value that does what release 0.1.0 did.

A stored run, checkpoint, benchmark or study holds every flag that its release had, so one that it
lacks takes the value here and not today's default. So does any file with a `format_version`, such
as a recipe. What an unset (`null`) setting turns into may only change behind such a flag.
"""

from typing import Any

#: By flag name, such as `model.x` or `data.y`. A class that has no such flag ignores the entry.
LATER_FLAGS: dict[str, Any] = {
    "monitor": None,
    "calibrate": False,
    "coverage": None,
    "data.positive": None,
    "data.edge_target": None,
    "data.adapt": False,
    "model.degree_features": False,
    "data.node_header": None,
    "data.text": None,
    "data.bipartite": False,
    "data.destination_nodes": None,
    "data.time_column": None,
    "data.edge_features": None,
    "data.folds": 10,
    "data.graph_column": None,
    "data.graphs": None,
    "model.readout": "sum",
    "model.readout_args": None,
    "model.virtual_node": False,
    "model.walk_encoding": 0,
    "model.embedding_loss": "pairs",
    "model.embedding_loss_args": None,
    "model.link_decoder": "dot",
    "model.link_decoder_args": None,
    "data.rank_against": "all",
}


def later_arguments(group: str) -> dict[str, Any]:
    """The entries for the constructor of the `model` or the `data`."""
    keys = (key for key in LATER_FLAGS if key.startswith(f"{group}."))
    return {key.partition(".")[2]: LATER_FLAGS[key] for key in keys}
