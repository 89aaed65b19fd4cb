"""Deep Graph Infomax (Veličković, Fedus, Hamilton, Liò, Bengio and Hjelm, 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from datamodules.batching.batch import Needs, SparseRows, Subgraph
from datamodules.errors import UsageError
from zoo.nn import Linear
from zoo.tasks.views import Views


class DGI(Views):
    """A summary of the graph must tell its nodes from those of a copy with shuffled features."""

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        needs = super().meet_encoder(needs, width)
        if not needs.hops:
            raise UsageError(
                "--model.embedding_loss dgi needs a model that passes messages, since shuffling "
                "the nodes changes nothing for any other. Use a model such as GCN."
            )
        # The paper's encoder ends with this activation, and the zoo's encoders with none.
        self.activation, self.bilinear = nn.PReLU(), Linear(width, width, bias=False)
        return needs

    def views(self, graph: Subgraph) -> list[Subgraph]:
        order = torch.randperm(len(graph.nodes), device=graph.nodes.device)
        return [graph, Subgraph(graph.nodes, _reordered(graph.x, order), graph.blocks)]

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        vectors = self.activation(scores.to(self.bilinear.weight.dtype))
        summary = self.bilinear(vectors[:, 0].mean(0, keepdim=True).sigmoid())
        real, shuffled = (vectors @ summary[0]).to(scores.dtype).unbind(1)
        return (F.softplus(-real) + F.softplus(shuffled)) / 2


def _reordered(x: Tensor | SparseRows, order: Tensor) -> Tensor | SparseRows:
    if isinstance(x, Tensor):
        return x.index_select(0, order)
    sizes = x.indptr.diff().index_select(0, order).long()
    indptr = F.pad(sizes.cumsum(0), (1, 0))
    shifts = x.indptr.index_select(0, order) - indptr[:-1]
    places = shifts.repeat_interleave(sizes, output_size=len(x.cols))
    places += torch.arange(len(places), device=places.device)
    cols, values = (each.index_select(0, places) for each in (x.cols, x.values))
    return SparseRows(indptr.int(), cols, values, x.width)
