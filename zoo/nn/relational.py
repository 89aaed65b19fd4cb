"""Message passing over linked tables, with weights for each table and each relation."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Block, Needs, Subgraph
from datamodules.core.spec import RelationalSpec
from datamodules.relational.sampler import RelationalBatch
from datamodules.relational.tables import AGE_INPUTS, counted_relations, paths
from datamodules.relational.windows import windows_within
from zoo.nn.dropout import drop_edges
from zoo.nn.encoder import Encoder
from zoo.nn.fused_trees import FusedTrees
from zoo.nn.layer import Linear
from zoo.ops.backends import gather


class RowEncoder(nn.Module):
    """A table's rows as vectors. Its columns are read once, however often a row comes."""

    def __init__(self, schema: RelationalSpec, table: int, width: int) -> None:
        super().__init__()
        self.columns = Linear(schema["tables"][table]["width"], width)
        self.context = Linear(AGE_INPUTS + len(counted_relations(schema, table)), width, bias=False)


class RelationalEncoder(Encoder):
    """`h ← finish(h + mean over relations of layer(h, the linked rows' h))`, down each row's tree.

    Args:
        layer: Makes one layer from `width` to `width`.
        finish: Makes what follows the layers for one table: a norm, an activation and dropout.

    Attributes:
        fused: Computes the same in one kernel, for the batches that it takes.
    """

    fused: FusedTrees | None = None
    typed, layerwise, prunable = True, False, True

    def __init__(
        self,
        schema: RelationalSpec,
        hops: int,
        width: int,
        out_width: int,
        layer: Callable[[], nn.Module],
        finish: Callable[[], nn.Module],
        residual: bool,
        jump: str | None = None,
    ) -> None:
        super().__init__()
        self.needs, self.out_width, self.residual = Needs(hops), out_width, residual
        self.paths, self.jump = paths(schema, hops), jump
        self.children_of = [
            [place for place, path in enumerate(self.paths) if path.parent == parent]
            for parent in range(len(self.paths))
        ]

        def one_each(numbers: set[int], make: Callable[[int], nn.Module]) -> nn.ModuleDict:
            return nn.ModuleDict({str(number): make(number) for number in sorted(numbers)})

        def tables_within(depth: int) -> set[int]:
            return {path.table for path in self.paths if path.depth <= depth}

        # Each round serves a hop less, so only what some row can reach gets weights.
        self.inputs = one_each(tables_within(hops), lambda table: RowEncoder(schema, table, width))
        self.layers = nn.ModuleList(
            one_each({p.relation for p in self.paths[1:] if p.depth <= reach}, lambda _: layer())
            for reach in range(hops, 0, -1)
        )
        self.finishes = nn.ModuleList(
            one_each(tables_within(reach), lambda _: finish()) for reach in range(hops, -1, -1)
        )
        count = len(windows_within(schema, hops))
        self.windows = Linear(count, width, bias=False) if count else None
        self.head = Linear(width * hops if jump == "cat" else width, out_width)

    def forward(self, graph: Subgraph, embed: bool = False) -> Tensor:
        assert isinstance(graph, RelationalBatch)
        if self.fused and (output := self.fused(self, graph, embed)) is not None:
            return output
        h = self.unfused(graph, self._finish)
        return h if embed else self.head(h)

    def unfused(
        self, graph: RelationalBatch, finish: Callable[[int, int, Tensor], Tensor]
    ) -> Tensor:
        """The last hidden vectors. `finish` gets a stage, a path's place and its rows."""
        inputs: Any = self.inputs
        columns = {
            key: each.columns(self.features(graph.tables[int(key)])) for key, each in inputs.items()
        }
        h = [
            gather(columns[str(path.table)], branch.index)
            + inputs[str(path.table)].context(branch.x)
            for path, branch in zip(self.paths, graph.branches, strict=False)
        ]
        if self.windows is not None:
            h[0] = h[0] + self.windows(self.features(graph.windows))
        h, own_rows = [finish(0, own, each) for own, each in enumerate(h)], []
        blocks = [branch.block for branch in graph.branches]
        if self.training and self.noise.edges:
            blocks = [block and drop_edges(block, self.noise.edges) for block in blocks]
        for hop in range(self.needs.hops):
            count = sum(path.depth < self.needs.hops - hop for path in self.paths)
            h = [finish(hop + 1, own, self._heard(hop, own, h, blocks)) for own in range(count)]
            own_rows.append(h[0])
        if self.jump is None:
            return h[0]
        return torch.cat(own_rows, 1) if self.jump == "cat" else torch.stack(own_rows).amax(0)

    def _heard(self, hop: int, own: int, h: list[Tensor], blocks: list[Block | None]) -> Tensor:
        layers: Any = self.layers[hop]
        messages = [
            layers[str(self.paths[child].relation)](torch.cat([h[own], h[child]]), blocks[child])
            for child in self.children_of[own]
        ]
        if not messages:
            return h[own]
        heard = torch.stack(messages).mean(0) if len(messages) > 1 else messages[0]
        return heard + h[own] if self.residual else heard

    def _finish(self, stage: int, place: int, h: Tensor) -> Tensor:
        finishes: Any = self.finishes[stage]
        return finishes[str(self.paths[place].table)](h, None)
