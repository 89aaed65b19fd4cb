"""The short list of models to try, from what the data is like."""

from dataclasses import dataclass, field
from typing import Any

from datamodules.base import GraphDataModule
from datamodules.core.wants import LINKS
from zoo.models.trees import MAX_OUTPUTS
from zoo.registry import MODELS
from zoo.shapes import shape_of
from zoo.shapes.base import Trial
from zoo.shapes.network import LARGE
from zoo.tasks import Task
from zoo.values import Values

#: How a large graph is sampled, unless the user says. Short epochs let the clock stop them.
SAMPLING = {"data.fanout": [10, 5], "data.batch_size": 1024}
STEPS_PER_EPOCH = 100


@dataclass(frozen=True)
class Candidate:
    """`settings` are those that differ from the model's own defaults on this data.

    Attributes:
        first_epochs: What it gets before it must lead to get more.
        uses_graph: Whether it sees anything but each node's own columns. In a task on pairs of
            nodes, whether it is more than a simple rival.
        is_random: Whether another seed gives a blend another member.
    """

    name: str
    model: str
    settings: Values = field(default_factory=dict)
    first_epochs: int = 100
    patience: int = 100
    max_epochs: int = 3000
    uses_graph: bool = True
    is_random: bool = True


def is_large(data: GraphDataModule) -> bool:
    """Whether it is one batch, and too large for that."""
    one_batch = data.dataset.structure.batch_size is None
    return one_batch and len(data.dataset.rows) + len(data.adjacency.cols) > LARGE


def shortlist(data: GraphDataModule, task: Task) -> list[Candidate]:
    """In the order of their first turns, so that a short budget still tries what matters most."""
    entries = (MODELS.load(MODELS.own_name(entry.name)) for entry in MODELS.built_in)
    declared = [trial for model in entries for trial in model.trials(data)]
    if task.wants.pairs:
        return _for_pairs(data, task, declared)
    once: dict[str, Any] = {"first_epochs": 1, "max_epochs": 1, "is_random": False}
    boosted: dict[str, Any] = {"patience": 8, "max_epochs": 200}
    shape = shape_of(data.spec)
    paced: Any = shape.pace(data)
    hops = max(2, len(data.fanout or ()))
    first, *networks = (Candidate(*each, **paced) for each in [*declared, *shape.networks(data)])
    alone = not data.dataset.rows.featureless
    candidates = [
        Candidate("Constant", "Constant", uses_graph=False, **once),
        Candidate("Trees", "Trees", {"hops": hops}, **boosted),
        first,
        Candidate("Trees, columns alone", "Trees", {"hops": 0}, uses_graph=not alone, **boosted),
        Candidate("MLP", "MLP", {}, uses_graph=not alone, **paced),
        *(Candidate(*each, **once) for each in shape.baselines(data)),
        *networks,
    ]
    return [
        each
        for each in candidates
        if (each.model != "Trees" or (task.out_width or 0) <= MAX_OUTPUTS)
        and (alone or each.name not in ("Trees, columns alone", "MLP"))
    ]


def _pair_networks(data: GraphDataModule) -> list[Trial]:
    """The general networks to try on links or embeddings. Others declare their own `trials`."""
    rows, wants = data.dataset.rows, data.wants
    mlp, sage, gcn = (Trial(name, name, {}) for name in ("MLP", "GraphSAGE", "GCN"))
    if wants.links and wants.examples != LINKS.examples:
        return [] if rows.featureless or wants.triples else [sage]
    found = [mlp] if data.spec.forecasts_links or not rows.featureless else []
    if not wants.links:
        cca: Values = {"embedding_loss": "cca"}
        smooth = Trial("APPNP, cca", "APPNP", cca | {"layers": 1, "steps": 10, "lr": 0.002})
        found += [Trial("GCN, cca", "GCN", cca), gcn] + [smooth] * (not data.fanout)
        return [*found, sage, Trial("GCN, dgi", "GCN", {"embedding_loss": "dgi"})]
    if data.spec.forecasts_links:
        # A vector for each node would only remember who used to be active.
        first, others = sage, [Trial("GraphSAGE, less dropout", "GraphSAGE", {"dropout": 0.2})]
        others.append(Trial("GCN, without times", "GCN", {"activity": False}))
    else:
        first, others = gcn, [sage, *(Trial(name, name, {}) for name in ("DeepWalk", "LightGCN"))]
    found += [first] + [Trial("GATv2", "GATv2", {})] * bool(data.spec.num_edge_features)
    if data.direction == "undirected" and not rows.kinds:
        found.append(Trial(f"{first.name}, ncn", first.model, {"link_decoder": "ncn"}))
    return found + others


def _for_pairs(data: GraphDataModule, task: Task, declared: list[Trial]) -> list[Candidate]:
    """The simple rivals first, and each model at its own pace."""
    shape, found = shape_of(data.spec), []
    for trial in [*declared, *_pair_networks(data)]:
        model = MODELS.load(MODELS.own_name(trial.model))(**trial.settings)
        model.task = task
        epochs, patience = map(model.run_default, ("max_epochs", "patience"))
        pace: Any = {"first_epochs": -(-epochs // 10), "patience": patience, "max_epochs": epochs}
        pace |= shape.pace(data) if epochs > 1 else {}
        simple = model.is_baseline or trial.model == "DeepWalk"
        found.append(Candidate(*trial, **pace, uses_graph=not simple, is_random=False))
    return sorted(found, key=lambda each: (each.uses_graph, each.max_epochs > 1))
