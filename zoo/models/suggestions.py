"""The settings that suit a graph, from its profile alone. See docs/reference/models.md."""

from typing import Any

from datamodules.core.spec import GraphSpec

#: With fewer labels than this, a network learns them by heart unless it is held back.
FEW_LABELS = 500
#: Past this neighbour degree, a few hops reach most of the graph.
HUBS = 16
#: Past this many nodes and messages, depth costs too much time and memory.
LARGE = 3_000_000
#: With fewer labelled graphs than this, a wider network only costs time.
MANY_GRAPHS = 2000


def suggest(spec: GraphSpec, amounts: bool) -> dict[str, Any]:
    """Nothing, if the spec has no profile."""
    if not (profile := spec.profile):
        return {}
    if spec.schema:
        shape: dict[str, Any] = {"layers": max(2, len(spec.schema["fanout"])), "norm": "layer"}
        rates = {
            "dropout": 0.1,
            "lr": 0.002,
            "weight_decay": 0.0,
            "input_dropout": 0.0,
            "attention_dropout": 0.0,
        }
        return {"hidden": 64, **shape, **rates, "residual": True, "head": True}
    if spec.packed:
        return {
            "hidden": 128 if spec.num_edge_features and profile["labels"] >= MANY_GRAPHS else 64,
            "layers": 4,
            "norm": "batch",
            "residual": True,
            "head": True,
            "degree_features": True,
            "dropout": 0.0 if amounts else 0.1,
            "input_dropout": 0.0,
            "attention_dropout": 0.0,
            "lr": 0.003,
            "weight_decay": 0.0,
            "lr_scheduler": "ExponentialLR",
            "lr_scheduler_args": {"gamma": 0.96},
        }
    if profile["wide"] and profile["labels"] < FEW_LABELS and not spec.scaling.get("measured"):
        # Each model's own defaults were made for a few labels on bags of words.
        return {"degree_features": False}
    hidden = 128 if spec.num_classes > 16 else 64
    if spec.num_features <= 32 and spec.num_classes <= 4:
        hidden = 32
    if profile["wide"]:
        shape = {"layers": 2, "norm": "layer", "dropout": 0.5, "weight_decay": 5e-4}
    elif profile["minority"] < FEW_LABELS:
        shape = {"layers": 3, "norm": "layer", "dropout": 0.3, "weight_decay": 5e-4}
    elif profile["batched"] or profile["size"] > LARGE:
        # Batch statistics would need the whole graph, or differ between samples and it.
        shape = {"layers": 3, "norm": "layer", "dropout": 0.2, "weight_decay": 0.0}
    else:
        layers = 4 if profile["neighbour_degree"] > HUBS else 6
        shape = {"layers": layers, "norm": "batch", "dropout": 0.2, "weight_decay": 0.0}
    if amounts and not profile["wide"]:
        # Heavy dropout biases an amount, and a layer norm hides how large the inputs are.
        shape |= {"dropout": 0.1} | ({"norm": "none"} if shape["norm"] == "layer" else {})
    if hops := profile["sampled_hops"]:
        shape["layers"] = max(hops, 2)
    always = {"residual": True, "head": True, "degree_features": True}
    return {"hidden": hidden, **shape, **always, "input_dropout": 0.0, "attention_dropout": 0.0}
