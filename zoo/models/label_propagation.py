from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Block, Subgraph
from datamodules.core.rows import Rows
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.direct import DirectModel
from zoo.models.known_nodes import has_most_of, keys_of, places, sampled_edges
from zoo.models.stacked import MAX_LAYERS
from zoo.nn.encoder import State
from zoo.nn.offset import Offset
from zoo.ops import propagation
from zoo.tasks.labels import Labels
from zoo.values import SearchSpace

# Keeps the loss finite where no label of a node's true class has reached it.
_LEAST_SHARE = 1e-3


class Spreading(Offset):
    """`h ← α Â h + (1 − α) h₀`, where `h₀` holds each training node's label and its mass.

    Attributes:
        known: The training nodes' `keys` and their rows of `h₀`, as `seeds`. `edges` has the
            keys of the ends of a sample of the edges.
        rows: For each node of the graph in use, its row of `seeds`, or -1.
    """

    differentiable = False

    def __init__(self, width: int, steps: int, alpha: float, shares: bool) -> None:
        super().__init__(width)
        self.needs = replace(self.needs, hops=steps, degrees=True)
        self.alpha, self.shares = alpha, shares
        self.known = {"keys": torch.zeros(0).long(), "seeds": torch.zeros(0, 2 * width)}
        self.rows = torch.zeros(0).long()

    def get_extra_state(self) -> dict[str, Tensor]:
        return self.known

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.known = state

    def place(self, nodes: Rows) -> int:
        """Find the training nodes among `nodes`, and count them."""
        self.rows = places(keys_of(nodes), self.known["keys"])
        return int((self.rows >= 0).sum())

    def begin(self, graph: Subgraph) -> State:
        rows = self.rows[graph.nodes.cpu()]
        start = self.known["seeds"].new_zeros(len(rows), 2 * self.out_width)
        start[rows >= 0] = self.known["seeds"][rows[rows >= 0]]
        start = start.to(self.offset)
        return start, start

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        return torch.lerp(carry, (propagation(block, "directed") @ h).to(carry), self.alpha), carry

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        total, mass = h.chunk(2, dim=1)
        mean = total / mass.where(mass > 0, 1)
        scores = mean.clamp(min=_LEAST_SHARE).log() if self.shares else self.offset + mean
        return scores.where(mass > 0, self.offset)


class LabelPropagation(DirectModel):
    """Spreads the training labels along the edges. It reads no features.

    Args:
        steps: Rounds of spreading.
        alpha: The share of a node's value that comes from its neighbours in each round.
    """

    is_baseline = True
    citation = "Zhou et al., 2003"
    inductive, takes_newcomers = False, True
    search_space: ClassVar[SearchSpace] = {
        "steps": [2, 5, 10, 20, 50],
        "alpha": {"low": 0.3, "high": 0.99},
    }
    encoder: Spreading

    def __init__(self, steps: int = 20, alpha: float = 0.9) -> None:
        super().__init__()
        check_range("--model.steps", steps, at_least=1, at_most=MAX_LAYERS)
        check_range("--model.alpha", alpha, above=0, below=1)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> Spreading:
        assert out_width is not None
        shares = self.task.wants.classes and not self.task.wants.several
        return Spreading(out_width, self.hparams["steps"], self.hparams["alpha"], shares)

    def meet_graph(self, data: GraphDataModule) -> None:
        """The labels hold for the graph of training, and for nodes with the same ids elsewhere."""
        rows = data.dataset.rows
        found = self.encoder.place(rows)
        if data.provenance.takes_all_as_new:
            found = 0
        elif data.fingerprint == data.spec.fingerprint:
            return
        if rows.ids is None or not found:
            raise UsageError(
                "LabelPropagation spreads the labels of its training nodes, and this is another "
                "graph, which has none of them."
            )
        edges = self.encoder.known.get("edges", torch.zeros(0).long())
        if not (data.accept_drift or has_most_of(data, edges)):
            raise UsageError(
                f"LabelPropagation would spread the labels of {found:,} training nodes with the "
                "same ids, but the edges do not show that these are the same nodes. If they are, "
                "pass --data.accept_drift true. Otherwise train it on this graph."
            )

    def begin_learning(self, labels: Labels) -> None:
        super().begin_learning(labels)
        encoder, nodes = self.encoder, labels.data.dataset.rows
        if encoder.shares:
            total = torch.eye(encoder.out_width)[labels.target] * labels.weight[:, None]
            mass = labels.weight[:, None].expand_as(total)
        else:
            # Newton's step from the constant. For a squared error it is the labels' mean.
            first, mass = labels.slopes(encoder.offset.float(), torch.eye(encoder.out_width))
            total = -first
        keys = keys_of(nodes)
        edges = sampled_edges(labels.data, keys)
        seeds = torch.cat([total, mass], 1)
        encoder.known = {"keys": keys[labels.nodes], "seeds": seeds, "edges": edges}
        encoder.place(nodes)

    def learn(self, labels: Labels) -> Tensor:
        return self.outputs_of(labels.sampler, labels.nodes)
