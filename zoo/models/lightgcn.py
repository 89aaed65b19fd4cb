from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError, check_range
from zoo.models.known_nodes import has_most_of, keys_of, places, sampled_edges
from zoo.models.stacked import MAX_LAYERS, MAX_WIDTH
from zoo.module import GraphModule
from zoo.nn.encoder import State
from zoo.nn.lookup import Lookup
from zoo.ops import propagation
from zoo.training.memory import check_vectors_fit
from zoo.values import Defaults, SearchSpace

#: Over the number of edges, the default weight decay for ranking. The loss is a mean over links, so
#: a node's gradient shrinks as the graph grows, and a fixed decay would then erase its vector.
DECAY_TIMES_EDGES = 0.03


class SmoothedLookup(Lookup):
    """The mean of `E`, `Â E`, `Â² E` and so on, where `E` has a learned vector for each node.

    A node that training lacked has zeros in `E`, and so takes its vector from its neighbours.

    Attributes:
        known: The `keys` of training's nodes, and those of the ends of some `edges`.
        rows: For each node of the graph in use, its row of `E`, or -1.
    """

    rows: Tensor

    def __init__(self, num_nodes: int, width: int, layers: int) -> None:
        super().__init__(num_nodes, width, Needs(layers, degrees=True, features=False), False)
        nn.init.normal_(self.vectors.weight, std=0.1)
        self.known: dict[str, Tensor] = {}
        self.register_buffer("rows", torch.arange(num_nodes), persistent=False)

    def get_extra_state(self) -> dict[str, Tensor]:
        return self.known

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.known = state or self.known

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        # Without `known`, it runs only on the graph of training.
        super()._load_from_state_dict({f"{prefix}_extra_state": {}} | state, prefix, *others)

    def begin(self, graph: Subgraph) -> State:
        if self.training:
            vectors = self.vectors(graph.nodes)
        else:
            rows = self.rows[graph.nodes]
            vectors = self.vectors(rows.clamp(min=0)) * (rows >= 0)[:, None]
        return vectors, vectors

    def step(self, hop: int, h: Tensor, carry: Tensor | None, block: Block) -> State:
        assert carry is not None
        spread = propagation(block, "symmetric") @ h
        return spread, carry + spread

    def end(self, h: Tensor, carry: Tensor | None, embed: bool) -> Tensor:
        assert carry is not None
        return carry / (self.needs.hops + 1)


class LightGCN(GraphModule):
    """Recommends from the links alone: one vector per node, averaged over its neighbourhood.

    Args:
        hidden: The length of each node's vector.
        layers: Rounds of averaging. With 0 it is matrix factorisation.
    """

    preferred_task = "ranking"
    citation = "He, Deng, Wang, Li, Zhang and Wang, 2020"
    tasks = ("ranking", "link", "embedding")
    inductive, takes_newcomers = False, True
    defaults: ClassVar[Defaults] = {
        "*": {"hidden": 64, "layers": 3},
        "ranking": {"lr": 0.05, "weight_decay": None},
    }
    search_space: ClassVar[SearchSpace] = {
        "lr": {"low": 3e-3, "high": 1e-1, "log": True},
        "weight_decay": {"low": 1e-9, "high": 1e-4, "log": True},
        "hidden": [32, 64, 128, 256],
        "layers": [1, 2, 3, 4],
    }
    encoder: SmoothedLookup

    def __init__(self, hidden: int | None = None, layers: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_range("--model.hidden", hidden, at_least=1, at_most=MAX_WIDTH)
        check_range("--model.layers", layers, at_least=0, at_most=MAX_LAYERS)

    def build_encoder(self, spec: GraphSpec, out_width: int | None) -> SmoothedLookup:
        if spec.direction != "undirected":
            raise UsageError("LightGCN passes messages both ways. Leave --data.direction out.")
        check_vectors_fit(spec.num_nodes, self.hparams["hidden"], 1, torch.device("cpu"))
        return SmoothedLookup(spec.num_nodes, self.hparams["hidden"], self.hparams["layers"])

    def meet_graph(self, data: GraphDataModule) -> None:
        encoder, keys = self.encoder, keys_of(data.dataset.rows)
        if data.fingerprint == data.spec.fingerprint and not encoder.known:
            encoder.known = {"keys": keys, "edges": sampled_edges(data, keys)}
        has_ids = data.dataset.rows.ids is not None
        if self.learns or not (encoder.known and has_ids and data.wants.links):
            super().meet_graph(data)
        rows = places(keys, encoder.known["keys"])
        if data.fingerprint != data.spec.fingerprint:
            self._check_same_nodes(data, int((rows >= 0).sum()))
        encoder.rows = rows.to(encoder.rows.device)
        if self.hparams["weight_decay"] is None:
            edges = max(len(data.adjacency.cols) / 2, 1)
            self.remember(weight_decay=float(f"{DECAY_TIMES_EDGES / edges:.1e}"))

    def _check_same_nodes(self, data: GraphDataModule, found: int) -> None:
        if not found or data.all_new:
            super().meet_graph(data)
        if not (data.accept_drift or has_most_of(data, self.encoder.known["edges"])):
            raise UsageError(
                f"LightGCN has vectors for {found:,} nodes with these ids, but most of their "
                "links from training are missing, as in another graph. Give the earlier links "
                "along with the new ones, or if the nodes are the same, --data.accept_drift true."
            )

    def check_can_train(self, datamodule: GraphDataModule) -> None:
        if datamodule.inductive:
            raise UsageError(
                "LightGCN learns no vector for a node that training never sees. Leave "
                "--data.inductive out, or use a model that reads features, such as GraphSAGE."
            )
        device = self.trainer.strategy.root_device
        # Adam's two moments, the gradient, and on an accelerator the vectors themselves.
        copies = 3 + (device.type != "cpu")
        check_vectors_fit(datamodule.graph.num_nodes, self.hparams["hidden"], copies, device)
        super().check_can_train(datamodule)
