"""From the vectors of a graph's nodes to the graph's own output."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from datamodules.batching.batch import Subgraph
from datamodules.collection.sampler import CollectionBatch
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.aggregators import Sum
from zoo.aggregators.adapter import Adapter, build
from zoo.nn import Encoder, Linear
from zoo.ops import dense, first_rows


class Readout(Encoder):
    """Pools the nodes, adds the graph's own columns, and ends in a head with one hidden layer."""

    typed, layerwise, prunable = True, False, True

    def __init__(
        self,
        nodes: Encoder,
        aggregator: type,
        arguments: dict[str, Any],
        spec: GraphSpec,
        out_width: int,
    ) -> None:
        super().__init__()
        width = nodes.out_width
        try:
            self.pool = Adapter(build(aggregator, width, width, arguments))
        except UsageError as error:
            raise UsageError(str(error).replace("aggregator_args", "readout_args")) from error
        self.nodes, self.foreign, self.out_width = nodes, nodes.foreign, out_width
        # A sum over a typical graph then starts as large as one node's vector.
        self.factor = 1 / max(spec.packed["mean_size"], 1) if aggregator is Sum else 1.0
        self.hidden = Linear(self.pool.measure_width(width), width)
        own_width = spec.packed["width"]
        self.own = Linear(own_width, width, bias=False) if own_width else None
        self.head = Linear(width, out_width)
        # A batch holds whole graphs, so nothing that the nodes need is ever missing.
        self.needs = replace(nodes.needs, whole_graph=False, batch_statistics=False)

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        assert isinstance(graph, CollectionBatch)
        pooled = self.pool(dense(self.nodes(graph.inner)), graph.members)
        h = self.hidden(first_rows(pooled, graph.nodes.shape[0]) * self.factor)
        if self.own is not None:
            h = h + self.own(self.features(graph))
        return h.relu() if embed else self.head(h.relu())
