"""The short list of models to try, from what the data is like."""

from dataclasses import dataclass, field
from typing import Any

from datamodules.base import GraphDataModule
from zoo.models.trees import MAX_OUTPUTS
from zoo.shapes import shape_of
from zoo.shapes.network import LARGE
from zoo.values import Values

#: How a large graph is sampled, unless the user says. Short epochs let the clock stop them.
SAMPLING = {"data.fanout": [10, 5], "data.batch_size": 1024}
STEPS_PER_EPOCH = 100


@dataclass(frozen=True)
class Candidate:
    """`settings` are those that differ from the model's own defaults on this data.

    Attributes:
        first_epochs: What it gets before it must lead to get more.
        uses_graph: Whether it sees anything but each node's own columns.
        is_random: Whether another seed gives another model.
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


def shortlist(data: GraphDataModule, outputs: int) -> list[Candidate]:
    """In the order of their first turns, so that a short budget still tries what matters most."""
    once: dict[str, Any] = {"first_epochs": 1, "max_epochs": 1, "is_random": False}
    boosted: dict[str, Any] = {"patience": 8, "max_epochs": 200}
    shape = shape_of(data.spec)
    paced: Any = shape.pace(data)
    hops = max(2, len(data.fanout or ()))
    first, *networks = (Candidate(*each, **paced) for each in shape.networks(data))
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
        if (each.model != "Trees" or outputs <= MAX_OUTPUTS)
        and (alone or each.name not in ("Trees, columns alone", "MLP"))
    ]
