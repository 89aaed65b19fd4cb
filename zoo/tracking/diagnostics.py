"""Where a trained model errs. The results are plain values, which `figures` draws."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch
from datamodules.batching.examples import Items
from datamodules.batching.loaders import EvaluationLoader, Share
from datamodules.batching.sampler import Layerwise
from zoo.module import GraphModule
from zoo.outputs.pictures import MAX_POINTS, Picture, sample
from zoo.tasks.lists import ListTask
from zoo.tracking.colouring import colouring

#: The pictures that every task has. Its others follow them.
NAMES = ("predictions", "error_by_degree", "embedding")
#: Larger graphs are sampled down to this many scored items.
MAX_ITEMS = 20_000


def diagnose(model: GraphModule, data: GraphDataModule, tested: bool) -> dict[str, Picture]:
    """The pictures by name. Unless the run was `tested`, no test node or link is in them."""
    if isinstance(model.task, ListTask) and model.task.recommender:
        return {}  # It has no vectors, and its scores of different users cannot be compared.
    pictures, rows = {}, f"{data.dataset.structure.unit}s"
    for stage in ("test", "val") if tested else ("val",):
        items = data.examples.evaluation(stage)
        if total := len(items.nodes):
            kept = sample(total, MAX_ITEMS)
            scope = _scope(len(kept), total, stage, rows if items.nodes.ndim == 1 else "pairs")
            scored = _score(model, data, Items(items.nodes[kept], items.target[kept]))
            pictures = {name: picture | {"scope": scope} for name, picture in scored.items()}
            break
    nodes = np.arange(len(data.dataset.rows))
    if not tested:
        nodes = np.setdiff1d(nodes, data.parts.test)
    shown = nodes[sample(len(nodes), MAX_POINTS)]
    vectors = model.outputs_of(data.scoring_sampler, shown, embed=True).double().numpy()
    pictures["embedding"] = _projection(vectors, data, shown)
    pictures["embedding"]["scope"] = _scope(len(shown), len(data.dataset.rows), "", rows)
    return {name: pictures[name] for name in (*NAMES, *pictures) if name in pictures}


def constant_scores(model: GraphModule, data: GraphDataModule, tested: bool) -> dict[str, float]:
    """The metrics of giving all items the one answer that suits the training targets best."""
    task = copy.copy(model.task)
    task.calibration = {}
    if task.wants.pairs:
        return {}
    row = task.constant(torch.tensor(data.examples.evaluation("train").target))
    for stage in ("test", "val") if tested else ("val",):
        items = data.examples.evaluation(stage)
        if row is not None and len(items.nodes):
            target = torch.tensor(items.target)
            scores = row.double().repeat(len(target), 1)
            loss = np.average(task.losses(scores, target).numpy(), weights=items.weight)
            metrics = {"loss": loss} | task.measure(scores, target, task.metrics)
            return {f"{stage}/{name}": float(value) for name, value in metrics.items()}
    return {}


def _score(model: GraphModule, data: GraphDataModule, items: Items) -> dict[str, Picture]:
    nodes, rows = np.unique(items.nodes, return_inverse=True)
    batch = Batch(None, torch.tensor(rows.reshape(items.nodes.shape)), torch.tensor(items.target))
    if (needs := model.encoder.needs).common_neighbours:
        batch = EvaluationLoader(data.scoring_sampler, items, needs, True, Share(0, 1)).batch
        nodes = batch.graph.nodes
    batch.graph = Layerwise(data.scoring_sampler, nodes)
    with model.evaluating():
        amounts = model.task.wants.values  # Their intervals need the model's doubt too.
        scores = model.scores(batch).cpu() if amounts else model.task.scores(model(batch), batch)
    task = copy.copy(model.task)
    task.spec = replace(task.spec, class_names=data.class_titles())
    return model.data_shape.error_pictures(
        partial(task.pictures, scores, batch.target), data, items.nodes
    )


def _projection(vectors: np.ndarray, data: GraphDataModule, nodes: np.ndarray) -> Picture:
    points = np.zeros((len(nodes), 2))
    width = min(2, *vectors.shape)
    if vectors.shape[1] > 2:
        # A few hubs' long vectors would squeeze all the others into a corner.
        vectors = normalize(vectors)
    if np.ptp(vectors, axis=0).any():
        points[:, :width] = PCA(width, random_state=0).fit_transform(vectors)
    return {"kind": "projection", "points": points.tolist(), **colouring(data, nodes)}


def _scope(count: int, total: int, stage: str, noun: str) -> str:
    share = f"{count:,}" if count == total else f"{count:,} of {total:,}"
    return " ".join(filter(None, [share, "validation" if stage == "val" else stage, noun]))
