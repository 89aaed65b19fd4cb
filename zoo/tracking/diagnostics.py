"""Where a trained model errs. The results are plain values, which `figures` draws."""

from typing import Any

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.batching.examples import Items
from datamodules.batching.source import Layerwise
from zoo.module import GraphModule

#: The pictures of every task, in the order shown.
NAMES = ("predictions", "error_by_degree", "embedding")
#: Larger graphs are sampled down to this many scored items, and this many drawn points.
MAX_ITEMS, MAX_POINTS = 20_000, 3_000
#: Beyond this many classes, the rarest are merged.
MAX_CLASSES = 20

Picture = dict[str, Any]


def diagnose(model: GraphModule, data: GraphDataModule, tested: bool) -> dict[str, Picture]:
    """The pictures by name. Unless the run was `tested`, no test node or link is in them."""
    rng = np.random.default_rng(0)
    pictures = {}
    for stage in ("test", "val") if tested else ("val",):
        items = data.examples.evaluation(stage)
        if total := len(items.nodes):
            kept = _sample(total, MAX_ITEMS, rng)
            scope = _scope(len(kept), total, stage, "nodes" if items.nodes.ndim == 1 else "pairs")
            scored = _score(model, data, Items(items.nodes[kept], items.target[kept]), rng)
            pictures = {name: picture | {"scope": scope} for name, picture in scored.items()}
            break
    nodes = np.arange(data.graph.num_nodes)
    if not tested:
        nodes = np.setdiff1d(nodes, data.parts.test)
    shown = nodes[_sample(len(nodes), MAX_POINTS, rng)]
    pictures["embedding"] = _projection(_outputs(model, data, shown, embed=True), data, shown)
    pictures["embedding"]["scope"] = _scope(len(shown), data.graph.num_nodes, "", "nodes")
    return pictures


def _score(
    model: GraphModule, data: GraphDataModule, items: Items, rng: np.random.Generator
) -> dict[str, Picture]:
    degrees = np.diff(data.examples.adjacency.indptr)[items.nodes]
    if items.nodes.ndim == 2:
        nodes, rows = np.unique(items.nodes, return_inverse=True)
        vectors = _outputs(model, data, nodes, embed=False)
        scores = vectors[rows.reshape(-1, 2)].prod(axis=1).sum(axis=1)
        similar = items.target > 0
        link = data.spec.task == "link"
        names = ("held-out links", "non-links") if link else ("similar pairs", "random pairs")
        errors = misranked(scores, similar)
        return {
            "predictions": _histogram(scores, similar, names),
            "error_by_degree": by_degree(
                degrees[similar].min(axis=1), errors, f"share of {names[1]} scored higher"
            )
            | {"x_label": "neighbours of the pair's smaller node"},
        }
    predicted = _outputs(model, data, items.nodes, embed=False)
    if data.spec.task == "classification":
        predicted = predicted.argmax(axis=1)
        return {
            "predictions": confusion(items.target, predicted, data.spec.class_names or []),
            "error_by_degree": by_degree(degrees, predicted != items.target, "error rate"),
        }
    predicted = predicted.reshape(-1)
    drawn = _sample(len(predicted), MAX_POINTS, rng)
    errors = np.abs(predicted - items.target)
    return {
        "predictions": {
            "kind": "scatter",
            "true": items.target[drawn].tolist(),
            "predicted": predicted[drawn].tolist(),
        },
        "error_by_degree": by_degree(degrees, errors, "mean absolute error"),
    }


def confusion(true: np.ndarray, predicted: np.ndarray, names: list[str]) -> Picture:
    """Rows are true classes, and columns predicted ones."""
    group, names = _merge_rare(true, names, MAX_CLASSES)
    counts = np.zeros((len(names), len(names)), dtype=np.int64)
    np.add.at(counts, (group[true], group[predicted]), 1)
    return {"kind": "confusion", "names": names, "counts": counts.tolist()}


def by_degree(degrees: np.ndarray, errors: np.ndarray, measure: str) -> Picture:
    """The mean error among degrees 0, 1, 2–3, 4–7 and so on."""
    powers, bins, counts = np.unique(np.frexp(degrees)[1], return_inverse=True, return_counts=True)
    return {
        "kind": "degree",
        "bins": [str(n) if n < 2 else f"{2 ** (n - 1)}–{2**n - 1}" for n in powers.tolist()],
        "counts": counts.tolist(),
        "errors": (np.bincount(bins, errors, len(counts)) / counts).tolist(),
        "x_label": "neighbours",
        "y_label": measure,
    }


def misranked(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each positive, the share of negatives that outscore it. The mean is 1 − AUROC."""
    below = rankdata(scores)[positive] - rankdata(scores[positive])
    return 1 - below / (~positive).sum() if not positive.all() else np.zeros(len(scores))


def _histogram(scores: np.ndarray, positive: np.ndarray, names: tuple[str, str]) -> Picture:
    edges = np.histogram_bin_edges(scores, 30)
    counts = [np.histogram(scores[part], edges)[0].tolist() for part in (positive, ~positive)]
    return {"kind": "histogram", "edges": edges.tolist(), "names": list(names), "counts": counts}


def _projection(vectors: np.ndarray, data: GraphDataModule, nodes: np.ndarray) -> Picture:
    points = np.zeros((len(nodes), 2))
    width = min(2, *vectors.shape)
    if vectors.shape[1] > 2:
        # A few hubs' long vectors would squeeze all the others into a corner.
        vectors = normalize(vectors)
    if np.ptp(vectors, axis=0).any():
        points[:, :width] = PCA(width, random_state=0).fit_transform(vectors)
    picture: Picture = {"kind": "projection", "points": points.tolist()}
    graph = data.graph
    if graph.target is None:
        return picture
    target = graph.target[nodes]
    if not graph.has_classes:
        return picture | {"values": [None if np.isnan(v) else v for v in target.tolist()]}
    names = data.spec.class_names or []
    if not names:
        return picture
    group, names = _merge_rare(target[target >= 0], names, 10)
    return picture | {"names": names, "classes": np.where(target < 0, -1, group[target]).tolist()}


def _merge_rare(classes: np.ndarray, names: list[str], limit: int) -> tuple[np.ndarray, list[str]]:
    """Each class's place among at most `limit` groups, and the groups' names."""
    if len(names) <= limit:
        return np.arange(len(names)), names
    counts = np.bincount(classes, minlength=len(names))
    common = np.sort(np.argsort(-counts, kind="stable")[: limit - 1])
    group = np.full(len(names), limit - 1)
    group[common] = np.arange(limit - 1)
    return group, [names[n] for n in common] + [f"({len(names) - limit + 1} others)"]


def _sample(total: int, limit: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(total) if total <= limit else np.sort(rng.choice(total, limit, replace=False))


def _scope(count: int, total: int, stage: str, noun: str) -> str:
    share = f"{count:,}" if count == total else f"{count:,} of {total:,}"
    return " ".join(filter(None, [share, "validation" if stage == "val" else stage, noun]))


def _outputs(
    model: GraphModule, data: GraphDataModule, nodes: np.ndarray, embed: bool
) -> np.ndarray:
    """Predictions or embeddings of sorted `nodes`, without the edges that the task holds out."""
    request = Layerwise(data.source.with_adjacency(data.examples.adjacency), nodes)
    with torch.no_grad():
        output = model.eval()(Batch(request, None, torch.empty(0)), embed)
        return (output if embed else model.task.predictions(output)).double().cpu().numpy()
