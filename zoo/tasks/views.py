"""Embedding by a loss on two views of the graph, and not on pairs of nodes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Needs, Subgraph, as_tensor
from datamodules.batching.sampler import Layerwise
from datamodules.errors import UsageError
from zoo.outputs.pictures import Picture
from zoo.tasks.base import Task
from zoo.tasks.embedding import Embedding


class Views(Embedding):
    """An objective that compares altered copies of the graph.

    A subclass implements `views`, and `losses` of scores with the shape (nodes, views, width).
    """

    def views(self, graph: Subgraph) -> list[Subgraph]:
        """The altered copies of a batch's graph."""
        raise NotImplementedError

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        if not needs.features:
            raise UsageError(
                "This --model.embedding_loss alters the features, and the model reads none. "
                "Use a model such as GCN, or leave the option out."
            )
        return replace(needs, examples="datamodules.examples.every_node:EveryNode")

    def follow(self, data: GraphDataModule) -> None:
        self._needs, self._fanout = data.needs, data.fanout

    def run_encoder(self, encode: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        rows = slice(None)
        if self.training:
            views = self.views(batch.graph)
        else:
            views, rows = batch.cached("views", lambda: self._fixed_views(batch))
        outputs = [encode(Batch(view, None, batch.target))[rows] for view in views]
        return torch.stack(outputs, dim=1)

    def _fixed_views(self, batch: Batch) -> tuple[list[Subgraph], slice | Tensor]:
        """The same in every epoch and on every device, and the rows of the batch's nodes."""
        graph, needs, device = batch.graph, self._needs, batch.target.device
        assert needs is not None
        rows: slice | Tensor = slice(None)
        # Altered features cannot go layer by layer, which reads them from the whole graph.
        if isinstance(graph, Layerwise):
            sampler, nodes = graph.sampler, graph.nodes
            if needs.whole_graph:
                graph, rows = sampler.whole(needs), as_tensor(nodes).to(device)
            else:
                graph = sampler.sample(sampler.seeds(nodes), needs, self._fanout, key=[0])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            views = self.views(graph.to(torch.device("cpu")))
        return [view.to(device, batch.dtype) for view in views], rows

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        return Task.scores(self, output, batch)

    def pictures(self, scores: Tensor, target: Tensor, degrees: np.ndarray) -> dict[str, Picture]:
        return {}
