"""Hands a `RelationalEncoder` of plain GraphSAGE layers to the kernel of `zoo.ops.trees`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.batching.batch import SparseRows
from datamodules.relational.sampler import RelationalBatch
from zoo.ops import threads, trees
from zoo.ops.trees import MATRIX, SECOND

#: For fewer hidden values, compiling the kernel does not pay.
MIN_VALUES = 2**14
# The kernel reads a row each time that it comes. With more inputs, one product for all is faster.
_MAX_DENSE = 512
# A wider head is a product that torch takes faster.
_MAX_SCORES = 16


class FusedTrees:
    """The encoder's stages must end in a layer norm, ReLU and dropout."""

    def __init__(self, encoder: Any, width: int, mean: bool) -> None:
        hops, ways = encoder.needs.hops, encoder.paths
        numbers: dict[tuple[nn.Module, str], int] = {}
        roles = np.zeros((hops + 1, len(ways), 5), np.int64)

        def number(*holders: tuple[nn.Module, str]) -> list[int]:
            return [numbers.setdefault(each, len(numbers)) for each in holders]

        for stage, p in np.ndindex(hops + 1, len(ways)):
            table, left = str(ways[p].table), hops - ways[p].depth - stage
            if left >= 0:
                norm = encoder.finishes[stage][table].norm
                roles[stage, p, :MATRIX] = number((norm, "weight"), (norm, "bias"))
            if stage == 0:
                one, other = encoder.inputs[table].columns, encoder.inputs[table].context
            elif p and left >= -1:
                layer = encoder.layers[stage - 1][str(ways[p].relation)]
                one, other = layer.neighbours, layer.root
            else:
                continue
            roles[stage, p, MATRIX:] = number((one, "weight"), (one, "bias"), (other, "weight"))
        if encoder.windows is not None:
            number((encoder.windows, "weight"))
        number((encoder.head, "weight"), (encoder.head, "bias"))
        self.holders, self.shapes = list(numbers), [getattr(*each).shape for each in numbers]
        self.sizes = [shape.numel() for shape in self.shapes]
        offsets = 4 * np.cumsum([0, *self.sizes])
        square = np.setdiff1d(roles[1:, :, [MATRIX, SECOND]], [0])
        settings = width, encoder.residual, mean, norm.eps
        self.network = trees.Network(roles, square, offsets, *settings)
        self.ways = [
            (way.table, way.parent, len(children), hops + 1 - way.depth)
            for way, children in zip(ways, encoder.children_of, strict=True)
        ]
        self.inputs = [[self.shapes[n][0] for n in own[[MATRIX, SECOND]]] for own in roles[0]]
        self.windows = 0 if encoder.windows is None else self.shapes[-3][0]
        self.finish = encoder.finishes[0][str(ways[0].table)]
        self._checked: list[int] = []

    def __call__(self, encoder: Any, graph: RelationalBatch, embed: bool = False) -> Tensor | None:
        """The encoder's output, or `None` if the kernel does not take this batch."""
        windows: Any = graph.windows.x
        if not threads.suits_kernels(windows) or (encoder.training and any(encoder.noise)):
            return None
        if (paths := self._paths(graph)) is None or (weights := self._weights()) is None:
            return None
        if not _is_input(windows, graph.nodes.shape[0], self.windows):
            return None
        headed = not embed and encoder.head is self.holders[-1][0]
        scores = self.sizes[-1] if headed and self.sizes[-1] <= _MAX_SCORES else 0
        used = weights if scores else weights[:-2]
        recorded = torch.is_grad_enabled() and any(each.requires_grad for each in used)
        rate = float(self.finish.dropout) * self.finish.training
        walk = trees.Walk(self.network, paths, (windows, np.array(self._checked), rate), recorded)
        given = walk, encoder, graph, scores
        out = _Fused.apply(given, *used) if recorded else walk.forward(scores)
        return out if embed or scores else encoder.head(out)

    def _weights(self) -> list[Tensor] | None:
        # A pruned or parametrised weight is not among these.
        weights: list[Any] = [module._parameters.get(name) for module, name in self.holders]
        if any(type(each) is not nn.Parameter for each in weights):
            return None
        if (addresses := [each.data_ptr() for each in weights]) != self._checked:
            if not all(map(_fits, weights, self.shapes)):
                return None
            self._checked = addresses
        return weights

    def _paths(self, graph: RelationalBatch) -> np.ndarray | None:
        found, total = list[tuple[int, ...]](), 0
        for (table, *way), (width, extra), branch in zip(
            self.ways, self.inputs, graph.branches, strict=False
        ):
            x, rows, indptr = graph.tables[table].x, branch.index.shape[0], 0
            if (block := branch.block) is not None:
                # An explanation cuts some rows' links, and leaves the rows.
                if block.indptr is None or block.cols.shape[0] not in (0, rows):
                    return None
                indptr = block.indptr.data_ptr()
            if isinstance(x, SparseRows):
                fits = x.width == width and _is_input(x.values, x.cols.shape[0])
                features = x.values.data_ptr(), width, x.indptr.data_ptr(), x.cols.data_ptr()
            else:
                fits = width <= _MAX_DENSE and _is_input(x, x.shape[0], width)
                features = x.data_ptr(), width, 0, 0
            if not (fits and _is_input(branch.x, rows, extra)):
                return None
            own, total = (branch.index.data_ptr(), branch.x.data_ptr(), extra), total + rows
            found.append((*way, rows, indptr, *own, *features))
        takes = len(found) == len(self.ways) and total * self.network.width >= MIN_VALUES
        return np.array(found, trees.PATH) if takes else None


def _fits(x: Tensor, shape: tuple[int, ...]) -> bool:
    return x.dtype is torch.float32 and x.is_cpu and x.shape == shape and x.is_contiguous()


def _is_input(x: Tensor, *shape: int) -> bool:
    return type(x) is Tensor and _fits(x, shape) and not x.requires_grad


def _gradients(
    fused: FusedTrees, walk: trees.Walk, weights: tuple[Tensor, ...], gradient: Tensor
) -> list[Tensor]:
    walk.weights[: len(weights)] = [each.data_ptr() for each in weights]
    parts = walk.backward(gradient).split_with_sizes(fused.sizes)
    pairs = zip(parts, [*fused.shapes[:-2], fused.shapes[-2][::-1], fused.shapes[-1]], strict=True)
    found = [each if len(shape) == 1 else each.view(*shape) for each, shape in pairs]
    return [*found[:-2], found[-2].t(), found[-1]][: len(weights)]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Any, *weights: Tensor) -> Tensor:
        ctx.walk, ctx.encoder, ctx.graph, scores = given
        ctx.save_for_backward(*weights)
        return ctx.walk.forward(scores)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, encoder = ctx.saved_tensors, ctx.encoder
        if not torch.is_grad_enabled():
            return None, *_gradients(encoder.fused, ctx.walk, weights, gradient)

        # The same through torch, for a loss that holds gradients itself.
        def finish(stage: int, p: int, h: Tensor) -> Tensor:
            norm = encoder.finishes[stage][str(encoder.paths[p].table)].norm
            return norm(h).relu() * (ctx.walk.mask(stage, p) if ctx.walk.rate else 1)

        learnt = [each for each in weights if each.requires_grad]
        output = encoder.unfused(ctx.graph, finish)
        output = encoder.head(output) if ctx.walk.headed else output
        found = iter(torch.autograd.grad(output, learnt, gradient, create_graph=True))
        return None, *(next(found) if each.requires_grad else None for each in weights)
