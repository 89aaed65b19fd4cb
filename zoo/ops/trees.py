"""GraphSAGE down a batch of trees on a CPU: one kernel for all layers, forward or backward.

A step on linked tables is dozens of small operations, whose calls cost more than their arithmetic.
Trees share no rows, so each thread takes a few at a time through the whole network, in its cache.
How many paths and weights there are depends on the tables, so the kernel gets their addresses.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from datamodules.core.compiling import kernel
from zoo.ops import threads, tree_rows
from zoo.ops.lanes import cpu_has, store, uniform
from zoo.ops.tree_rows import copy, floats_at, inner, ints_at, linear, matrix_at

#: The width must be a multiple of this.
LANES = 16
_FIELDS = "parent children stages rows indptr index context extra x width starts cols"
#: What a batch holds of a path, with addresses for arrays. A dense table has no `starts` or `cols`.
PATH = np.dtype([(name, np.int64) for name in _FIELDS.split()], align=True)
#: A stage's weights. Its matrix reads the columns or the neighbours, and the second one reads the
#: context or the parent itself.
NORM, SHIFT, MATRIX, BIAS, SECOND = range(5)
_TREES_AT_ONCE = 64


class Network(NamedTuple):
    """Stage 0 reads a path's inputs, and in the later ones its parent hears from it.

    Attributes:
        roles: For each stage and path, the numbers of its weights.
            The windows' weight follows all those, and the head's two come last.
        square: The numbers of the later stages' matrices.
        offsets: Where each weight starts among the gradients, in bytes, and then where they end.
    """

    roles: ndarray
    square: ndarray
    offsets: ndarray
    width: int
    residual: bool
    mean: bool
    eps: float


class _Piece(NamedTuple):
    """Some trees, with addresses.

    Attributes:
        spans: For each path, its first row and the next piece's, and its stages' place and size.
        room: Where the stages' states lie. Their gradients lie alike in `spare`.
        at: Those of the weights or, going back, of their gradients.
        turned: How far the transposed weights lie behind those gradients.
    """

    network: Network
    paths: ndarray
    spans: ndarray
    room: int
    spare: int
    at: ndarray
    turned: int


@kernel()
def _plan(paths: ndarray, width: int, pieces: int) -> tuple[ndarray, ndarray, int, int]:
    """Each piece's `spans` and its room's start, and the size of all rooms and of the largest."""
    plan, sizes = np.empty((pieces, len(paths), 4), np.int64), np.zeros(pieces, np.int64)
    for piece in range(pieces):
        for p, path in enumerate(paths):
            first, last, parents = path.rows * piece // pieces, path.rows * (piece + 1) // pieces, 0
            if p:
                above, indptr = plan[piece, path.parent], ints_at(path.indptr)
                first, last, parents = indptr[above[0]], indptr[above[1]], above[1] - above[0]
            span, rows = plan[piece, p], last - first
            span[0], span[1], span[2] = first, last, sizes[piece]
            span[3] = 4 * ((2 * rows + parents) * width + -(-rows // LANES) * LANES)
            sizes[piece] += path.stages * span[3]
    return plan, np.cumsum(sizes) - sizes, sizes.sum(), sizes.max()


@inner
def _state(piece: _Piece, room: int, p: int, stage: int) -> tuple[ndarray, ...]:
    """A stage's output, its standardised input, the inverse deviations, and the parents' means."""
    span, above, width = piece.spans[p], piece.spans[piece.paths[p].parent], piece.network.width
    rows, start = span[1] - span[0], room + span[2] + stage * span[3]
    step, parents = 4 * rows * width, (above[1] - above[0]) * (p > 0)
    out, z = matrix_at(start, rows, width), matrix_at(start + step, rows, width)
    means = matrix_at(start + 2 * step, parents, width)
    return out, z, floats_at(start + 2 * step + 4 * parents * width), means


@inner
def _hear(z: ndarray, piece: _Piece, p: int, stage: int, back: bool, tile: int) -> None:
    """The sum of the layers from a path's children, each with any residual."""
    network, paths, spans, room, spare, at, turned = piece
    own, below = _state(piece, room, p, stage - 1)[0], _state(piece, spare, p, stage - 1)[0]
    kept = float(paths[p].children * network.residual if paths[p].children else 1)
    copy(below if back else z, z if back else own, kept, tile)
    for child in range(p + 1, len(paths)):
        if paths[child].parent != p:
            continue
        roles, indptr = network.roles[stage, child], ints_at(paths[child].indptr + 4 * spans[p, 0])
        rows, _, _, means = _state(piece, room, child, stage - 1)
        if not back:
            tree_rows.pool(means, rows, indptr, network.mean, back, tile)
        linear(z, means, at[roles[MATRIX]], back, tile)
        linear(z, own, at[roles[SECOND]], back, tile)
        tree_rows.add_bias(z, at[roles[BIAS]], back, tile)
        if back:
            rows, _, _, means = _state(piece, spare, child, stage - 1)
            copy(means, means, 0.0, tile)
            if stage == paths[child].stages:
                copy(rows, rows, 0.0, tile)
            linear(means, z, at[roles[MATRIX]] + turned, not back, tile)
            linear(below, z, at[roles[SECOND]] + turned, not back, tile)
            tree_rows.pool(means, rows, indptr, network.mean, back, tile)


@inner
def _stage(piece: _Piece, job: Any, p: int, stage: int, back: bool, tile: int) -> None:
    (network, paths, spans, room, spare, at, _), (windows, weights, seed, rate) = piece, job
    path, roles, first = paths[p], network.roles[stage, p], spans[p, 0]
    state = _state(piece, room, p, stage)
    norm = floats_at(at[roles[NORM]]), floats_at(at[roles[SHIFT]])
    z = _state(piece, spare, p, stage)[0] if back else state[1]
    if back:
        tree_rows.finish_back(z, state, floats_at(weights[roles[NORM]]), norm, rate, tile)
    if stage:
        _hear(z, piece, p, stage, back, tile)
    else:
        tree_rows.read(z, path, first, at[roles[MATRIX]], back, tile)
        context = matrix_at(path.context + 4 * first * path.extra, len(z), path.extra)
        linear(z, context, at[roles[SECOND]], back, tile)
        tree_rows.add_bias(z, at[roles[BIAS]], back, tile)
        if p == 0 and windows.shape[1]:
            linear(z, windows[first : first + len(z)], at[-3], back, tile)
    if not back:
        # The norm of a mean is that of the sum, with a larger epsilon.
        eps = network.eps * (max(path.children, 1) ** 2 if stage else 1)
        tree_rows.finish(state, norm, eps, (_seed_of(seed, stage, p), rate, first), tile)


@kernel()
def _seed_of(seed: int, stage: int, p: int) -> int:
    return seed + (stage * 2**16 + p) * 0x2545F4914F6CDD1D


@kernel()
def _draw(seed: int, out: ndarray) -> None:
    for at in range(0, out.size, LANES):
        store(out, at, uniform(seed, at, LANES))


@cache
def _walker(tile: int) -> Any:
    @threads.shared((tile,), error_model="numpy")
    def walk(part: int, parts: int, given: Any, job: Any, results: Any, back: bool) -> None:
        """`ends` gets the output or, going back, has its gradient. Each part has its own `sums`."""
        (settings, paths, plan, rooms, memory), weights = given, job[1]
        ends, sums, headed = results
        network, count = Network(*settings), paths[0].stages * len(paths)
        at, width, turned = weights, network.width, 0
        spare = memory[0] + memory[1] * part
        if back:
            at = network.offsets[:-1] + np.int64(sums[part].ctypes.data)
            sums[part], turned = 0, sums.strides[0] * parts
            for number in network.square:
                _transpose(weights[number], at[number] + turned, width, width)
        head = np.empty((ends.shape[1] * headed, width), np.float32)
        _transpose(weights[-2], np.int64(head.ctypes.data), width, len(head))
        for n in range(len(plan) * part // parts, len(plan) * (part + 1) // parts):
            room = memory[2] + rooms[n] if memory[2] else spare
            piece = _Piece(network, paths, plan[n], room, spare, at, turned)
            last = _state(piece, spare if back else room, 0, paths[0].stages - 1)[0]
            own = ends[plan[n, 0, 0] : plan[n, 0, 1]]
            if back and headed:
                hidden = _state(piece, room, 0, paths[0].stages - 1)[0]
                tree_rows.score_back(last, hidden, head, own, (at[-2], at[-1]), tile)
            elif back:
                copy(last, own, 1.0, tile)
            for step in range(count):
                stage, p = divmod(count - 1 - step if back else step, len(paths))
                if stage < paths[p].stages:
                    _stage(piece, job, p, stage, back, tile)
            if headed and not back:
                tree_rows.score(own, last, head, floats_at(weights[-1]), tile)
            elif not back:
                copy(own, last, 1.0, tile)

    return walk


@inner
def _transpose(source: int, target: int, height: int, width: int) -> None:
    weight, turned = matrix_at(source, height, width), matrix_at(target, width, height)
    for row in range(width):
        for column in range(height):
            turned[row, column] = weight[column, row]


class Walk:
    """One batch's way through the network. The caller keeps alive whatever has an address here.

    Args:
        recorded: Whether to keep what `backward` needs.
    """

    def __init__(
        self, network: Network, paths: ndarray, job: tuple[Tensor, ndarray, float], recorded: bool
    ) -> None:
        self.network, self.paths, (self.windows, self.weights, self.rate) = network, paths, job
        self.seed, pieces = threads.draw_seed(self.rate), -(-job[0].shape[0] // _TREES_AT_ONCE)
        self.plan, self.rooms, total, self.largest = _plan(paths, network.width, pieces)
        self.parts = min(pieces, threads.parts_for(8 * total))
        # Each part's spare room, and then any pieces' own.
        self.memory = self.windows.new_empty((self.parts * self.largest + total * recorded) // 4)
        self.recorded = recorded

    def forward(self, scores: int) -> Tensor:
        """So many outputs of the head or, with 0, the last hidden vectors."""
        self.headed = scores > 0
        out = self.windows.new_empty(self.windows.shape[0], scores or self.network.width)
        self._run(out, out, False)
        return out

    def backward(self, gradient: Tensor) -> Tensor:
        """The weights' gradients, one after another. That of the head's matrix is transposed."""
        size = int(self.network.offsets[-1]) // 4
        # The second half is for each part's transposed weights.
        sums = self.windows.new_empty(2 * self.parts, -(-size // LANES) * LANES)
        self._run(gradient, sums, True)
        return reduce(torch.add, sums.unbind()[: self.parts])[:size]

    def mask(self, stage: int, p: int) -> Tensor:
        """What dropout multiplies a path's rows by."""
        draws = self.windows.new_empty(self.paths["rows"][p], self.network.width)
        _draw(_seed_of(self.seed, stage, p), draws.numpy())
        return (draws > self.rate) / (1 - self.rate)

    def _run(self, ends: Tensor, sums: Tensor, back: bool) -> None:
        start, width = self.memory.data_ptr(), self.network.width
        memory = start, self.largest, (start + self.parts * self.largest) * self.recorded
        given = tuple(self.network), self.paths, self.plan, self.rooms, memory
        job = self.windows, self.weights, self.seed, self.rate
        tile = 64 if width % 64 == 0 and cpu_has("avx512f") else LANES
        threads.run(_walker(tile), self.parts, given, job, (ends, sums, self.headed), back)
