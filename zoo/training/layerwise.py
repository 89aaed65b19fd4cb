"""Exact outputs for any number of nodes, one layer at a time in bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from datamodules.batching.batch import Subgraph, as_tensor
from datamodules.batching.sampler import Layerwise
from datamodules.network.sampler import NetworkSampler
from zoo.nn.encoder import Encoder, State
from zoo.nn.mixture import Mixture
from zoo.training.machine import ALONE, SPILL_SHARE, Machine
from zoo.training.memory import free_bytes, widest

# Numbers gathered for one chunk. On a CPU they should stay in cache; an accelerator wants more.
CPU_CHUNK_VALUES = 2**22
ACCELERATOR_CHUNK_VALUES = 2**26


class _Table:
    """Some nodes' states, kept on the host."""

    def __init__(self, nodes: np.ndarray, parts: dict[int, Tensor]) -> None:
        self.nodes, self.parts = nodes, parts
        self._places: np.ndarray | None = None

    def take(self, part: int, nodes: np.ndarray, device: torch.device) -> Tensor | None:
        """`self.nodes` must be sorted, and include `nodes`."""
        if part not in self.parts:
            return None
        if self.nodes[-1] >= len(self.nodes):
            if self._places is None:
                self._places = np.empty(self.nodes[-1] + 1, dtype=np.int32)
                self._places[self.nodes] = np.arange(len(self.nodes))
            nodes = self._places[nodes]
        return self.parts[part].index_select(0, as_tensor(nodes)).to(device)

    def outputs(self, nodes: np.ndarray) -> Tensor:
        """The first part's rows of `nodes`, which are not copied if they lie together."""
        start = int(self.nodes.searchsorted(nodes[0]))
        rows = slice(start, start + len(nodes))
        if np.array_equal(self.nodes[rows], nodes):
            return self.parts[0][rows]
        return self.parts[0][as_tensor(self.nodes.searchsorted(nodes))]


def layer_by_layer(
    encoder: Encoder,
    request: Layerwise,
    device: torch.device,
    dtype: torch.dtype,
    embed: bool,
    machine: Machine = ALONE,
) -> Tensor:
    """The requested nodes' outputs, on the host. Only chunks of the graph reach `device`.

    The processes of a `machine` may request different nodes. They compute those of all together.
    """
    if isinstance(encoder, Mixture):

        def run(member: Encoder, embed: bool) -> Tensor:
            return layer_by_layer(member, request, device, dtype, embed, machine)

        return encoder.mix(run, len(request.nodes), embed).cpu()
    sampler, needs, depth = request.sampler, encoder.needs, encoder.depth(embed)
    if not isinstance(sampler, NetworkSampler):
        return _in_batches(encoder, request, widest(encoder), device, dtype, embed)
    if not encoder.layerwise:
        # Such code usually holds a vector for each edge.
        width = max(widest(encoder), sampler.features.shape[1])
        if not needs.whole_graph and 4 * width * sampler.size > SPILL_SHARE * free_bytes(device):
            return _in_batches(encoder, request, width, device, dtype, embed)
        output = encoder(sampler.whole(needs).to(device, dtype), embed)
        return output.index_select(0, as_tensor(request.nodes).to(device)).cpu()
    wanted = request.nodes if machine is ALONE else machine.union(request.nodes, sampler.num_rows)
    levels = sampler.levels(wanted, needs, depth)
    is_dense = isinstance(sampler.features, np.ndarray) or encoder.foreign
    dense_width = sampler.features.shape[1] if is_dense else 0
    values = CPU_CHUNK_VALUES if device.type == "cpu" else ACCELERATOR_CHUNK_VALUES
    size = max(1, values // max(widest(encoder), dense_width))

    def begin(nodes: np.ndarray) -> State:
        graph = Subgraph(as_tensor(nodes), sampler.rows(nodes, needs), [])
        return encoder.begin(graph.to(device, dtype))

    def step(hop: int, nodes: np.ndarray, below: _Table | None) -> State:
        inputs, (block,) = sampler.blocks(nodes, needs, [-1])
        if below is None:
            h, carry = begin(inputs)
        else:
            h, carry = below.take(0, inputs, device), below.take(1, nodes, device)
        return encoder.step(hop, h, carry, block.to(device, dtype))

    def compute(level: int, below: _Table | None) -> Iterator[tuple[slice, State]]:
        for rows in machine.share_of(sampler.chunks(levels[level], needs, size)):
            nodes = levels[level][rows]
            state = begin(nodes) if level == 0 else step(level - 1, nodes, below)
            yield rows, (encoder.end(*state, embed), None) if level == depth else state

    table = None
    for level in range(int(encoder.passes_input_through and depth > 0), depth + 1):
        # The table below goes with the last chunk, so no process still has it at the next level.
        chunks, table = compute(level, table), None
        table = _Table(levels[level], machine.table(len(levels[level]), chunks, level == depth))
    assert table is not None
    return table.parts[0] if machine is ALONE else table.outputs(request.nodes)


def _in_batches(
    encoder: Encoder,
    request: Layerwise,
    width: int,
    device: torch.device,
    dtype: torch.dtype,
    embed: bool,
) -> Tensor:
    """All layers at once, for a few rows at a time."""
    sampler, nodes, needs = request.sampler, request.nodes, encoder.needs
    outputs = []
    with tqdm(None, "Scoring", len(nodes), False, unit=" rows", delay=5, disable=None) as bar:
        for rows in sampler.chunks(nodes, needs, max(1, CPU_CHUNK_VALUES // width)):
            graph = sampler.sample(sampler.seeds(nodes[rows]), needs).to(device, dtype)
            outputs.append(encoder(graph, embed).cpu())
            bar.update(len(outputs[-1]))
    return torch.cat(outputs)
