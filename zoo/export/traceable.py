"""A trained model as a function of plain tensors, which `torch.export` can trace."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from datamodules.batching.batch import Block, Subgraph
from zoo.export.forests import forests_of, make_traceable
from zoo.export.lookups import spreaders_of
from zoo.models.label_propagation import Spreading
from zoo.module import GraphModule
from zoo.nn import Encoder
from zoo.nn.foreign import copy_of
from zoo.nn.mixture import Mixture
from zoo.nn.whole import Scaling, block_of, directed, listed_edges, with_degrees, with_walks

# A trace must not depend on values, and assumes sizes of at least 2. So spare nodes and edges are
# added: they keep tiny graphs above that size, and edges to be dropped are moved onto them.
_SPARE = 2
_OF_THE_GRAPH = {"graph_features", "fingerprints"}


class Traceable(nn.Module):
    """Takes unscaled features and the edges as listed, and gives the task's predictions.

    Args:
        names: Those of its inputs. They go by position, since a file has no optional ones.
    """

    def __init__(self, model: GraphModule, names: Sequence[str]) -> None:
        super().__init__()
        assert model.spec is not None
        self.encoder, self.task = copy_of(model.encoder), copy.deepcopy(model.task)
        spec, self.shape, self.names = model.spec, model.data_shape, names
        self.direction, self.scaling = spec.direction, Scaling(spec.scaling, spec.num_features)
        if "edge_attr" in names:
            self.edge_scaling = Scaling(spec.edge_scaling, spec.num_edge_features)
        if "graph_features" in names:
            self.graph_scaling = Scaling(spec.packed["scaling"], spec.packed["width"])
        for forest in forests_of(self.encoder):
            make_traceable(forest)
        for spreader in spreaders_of(self.encoder):
            seeds = pad(spreader.known["seeds"], (0, 0, 1, 0)).float()
            vars(spreader)["begin"] = lambda graph, seeds=seeds: (seeds[graph.nodes + 1],) * 2
        self.to("cpu", torch.float32).eval().requires_grad_(False)

    def forward(self, *tensors: Tensor) -> Tensor:
        given = dict(zip(self.names, tensors, strict=True))
        num_nodes, x = given["x"].shape[0], pad(self.scaling(given["x"]), (0, 0, 0, _SPARE))
        block, nodes = self._block(given, num_nodes), torch.arange(x.shape[0])
        # The spare nodes make a second graph.
        own = {name: pad(given[name], (0, 0, 0, 1)) for name in given.keys() & _OF_THE_GRAPH}
        if "graph_features" in own:
            own["x"] = self.graph_scaling(own.pop("graph_features"))

        def outputs(encoder: Encoder, embed: bool = False) -> Tensor:
            if isinstance(encoder, Mixture):  # Each member has further features of its own.
                return encoder.mix(outputs, 1, embed)
            edges, needs = (block.cols, block.rows, block.weight), encoder.needs
            features = with_degrees(with_walks(x, *edges, needs), *edges, needs)
            graph = Subgraph(nodes, features, [block] * needs.hops)
            graph = self.shape.plain_batch(graph, (nodes >= num_nodes).long(), 2)
            vars(graph).update(own)
            if isinstance(encoder, Spreading):
                graph.nodes = pad(given["labelled"], (0, _SPARE), value=-1)
            return encoder(graph)

        output = self.task.predictions(outputs(self.encoder))
        return self.shape.plain_output(output, nodes[:num_nodes])

    def _block(self, given: dict[str, Tensor], num_nodes: int) -> Block:
        edges, size = given["edge_index"], num_nodes + _SPARE
        edges = torch.cat([edges, edges.new_zeros(2, _SPARE) + num_nodes], 1)
        weights = given.get("edge_weight")
        weights = None if weights is None else pad(weights, (0, _SPARE), value=1.0)
        src, dst, weight = directed(edges[0], edges[1], weights, self.direction, size)
        block = block_of(src, dst, weight, size)
        if self.encoder.needs.both_directions:
            block.reverse = block_of(dst, src, weight, size)
        if "edge_attr" in given:
            rows = pad(given["edge_attr"], (0, 0, 0, _SPARE))
            src, dst, numbers = listed_edges(
                edges[0], edges[1], rows, weights, self.direction, size
            )
            weight = None if weights is None else weights.index_select(0, numbers)
            rows = self.edge_scaling(rows).index_select(0, numbers)
            for side, ends in ((block, (src, dst)), (block.reverse, (dst, src))):
                if side is not None:
                    side.listed = block_of(*ends, weight, size)
                    side.listed.degrees, side.listed.edge_attr = side.degrees, rows
        return block
