"""CCA-SSG (Zhang, Wu, Yan, Wipf and Yu, 2021)."""

import torch
from torch import Tensor

from datamodules.batching.batch import SparseRows, Subgraph
from datamodules.core.spec import GraphSpec
from datamodules.errors import check_range
from zoo.nn.dropout import drop_edges
from zoo.tasks.views import Views


class CCA(Views):
    """Two noisy views must agree on each node, and each view's dimensions be uncorrelated.

    Args:
        decorrelation: The weight of the second demand, the paper's lambda.
        drop_edges: The share of edges that a view lacks.
        drop_columns: The share of feature columns that a view sets to zero.
    """

    def __init__(
        self,
        spec: GraphSpec,
        decorrelation: float = 1e-3,
        drop_edges: float = 0.4,
        drop_columns: float = 0.1,
    ) -> None:
        super().__init__(spec)
        check_range("decorrelation", decorrelation, above=0)
        check_range("drop_edges", drop_edges, at_least=0, below=1)
        check_range("drop_columns", drop_columns, at_least=0, below=1)
        self.decorrelation = decorrelation
        self.drop_edges, self.drop_columns = drop_edges, drop_columns

    def views(self, graph: Subgraph) -> list[Subgraph]:
        return [self._view(graph), self._view(graph)]

    def _view(self, graph: Subgraph) -> Subgraph:
        x, device = graph.x, graph.nodes.device
        if isinstance(x, SparseRows):
            kept = torch.rand(x.width, device=device) >= self.drop_columns
            x = SparseRows(x.indptr, x.cols, x.values * kept.index_select(0, x.cols), x.width)
        else:
            x = x * (torch.rand(x.shape[1], device=device) >= self.drop_columns)
        thinned = {each: drop_edges(each, self.drop_edges) for each in dict.fromkeys(graph.blocks)}
        return Subgraph(graph.nodes, x, [thinned[block] for block in graph.blocks])

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        count, _, width = scores.shape
        with torch.autocast(scores.device.type, enabled=False):
            centred = scores - scores.mean(0)
            # Vectors start tiny on features whose rows sum to 1, so the usual 1e-5 is too much.
            views = (centred * (centred.square().mean(0) + 1e-16).rsqrt()).unbind(1)
            identity = torch.eye(width, dtype=scores.dtype, device=scores.device)
            correlated = sum((view.T @ view / count - identity).square().sum() for view in views)
            return (views[0] - views[1]).square().sum(1) / 2 + self.decorrelation * correlated
