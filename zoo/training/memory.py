"""Refuses a full-batch run that cannot fit, before it starts."""

from pathlib import Path

import numpy as np
import psutil
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import BatchSizeFinder

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from datamodules.network.sampler import NetworkSampler
from zoo.nn import Encoder, Linear
from zoo.nn.attention import DynamicAttention

# A normalised operator and its transpose, with what building them holds at the peak.
_BYTES_PER_EDGE = 48
# A layer's product, its activation, and the gradient of one of them.
_COPIES_PER_LAYER = 3
# What GATv2 keeps of each edge where it has no fused kernel: its message, and its score twice.
_COPIES_PER_EDGE = 3
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit))


def widest(encoder: Encoder) -> int:
    """The greatest width of a hidden layer."""
    linears = [module for module in encoder.modules() if isinstance(module, Linear)]
    declared = [getattr(module, "out_width", 0) for module in encoder.modules()]
    declared += [getattr(module, "hop_width", 0) for module in encoder.modules()]
    widths = [*declared, *(linear.weight.shape[1] for linear in linears)]
    return max(width for width in widths if isinstance(width, int))


def check_full_batch_fits(encoder: Encoder, data: GraphDataModule, device: torch.device) -> None:
    """The estimate is on the low side: it refuses only what has no chance."""
    sampler, needs = data.sampler, encoder.needs
    assert isinstance(sampler, NetworkSampler)
    features, indptr = sampler.features, sampler.adjacency.indptr
    per_input = 4 * features.shape[1]
    if not isinstance(features, np.ndarray):
        per_input = 20 * features.nnz // sampler.num_rows
    per_row = 4 * _COPIES_PER_LAYER * widest(encoder)
    held = [each.score.numel() for each in encoder.modules() if isinstance(each, DynamicAttention)]
    per_edge = 4 * _COPIES_PER_EDGE * sum(held) * (device.type != "cpu") // max(needs.hops, 1)
    per_edge += 4 * data.spec.num_edge_features * needs.edge_features // max(needs.hops, 1)

    def estimate(heights: list[int], edges: int, messages: int) -> int:
        inputs = heights[0] * per_input * needs.features
        of_edges = _BYTES_PER_EDGE * edges + per_edge * messages
        return inputs + per_row * sum(heights[:-1] or heights) + of_edges

    free = free_bytes(device)
    edges = int(indptr[-1]) if needs.hops else 0
    needed = estimate([sampler.num_rows] * (needs.hops + 1), edges, edges * needs.hops)
    if needed > free and needs.prunable and data.examples.constant:
        nodes = np.unique(data.examples.training(0, 0, 0).nodes)
        levels, sizes = sampler.levels(nodes, needs, needs.hops), np.diff(indptr)
        edges = sum(int(sizes[level].sum()) for level in levels[1:])
        needed = min(needed, estimate([len(level) for level in levels], edges, edges))
    if needed > free:
        remedy = "Sample neighbours with --data.fanout '[15,10]' --data.batch_size 1024."
        if needs.whole_graph:
            remedy = f"This model cannot be sampled, because {encoder.why_whole}."
        raise UsageError(
            f"Training on the whole graph at once needs about {needed / 1e9:.1f} GB, and "
            f"{free / 1e9:.1f} GB are free on {device}. {remedy}"
        )


def check_no_size_finder(trainer: Trainer) -> None:
    if any(isinstance(each, BatchSizeFinder) for each in trainer.callbacks):  # type: ignore[attr-defined]
        raise UsageError(
            "Lightning's batch-size finder cannot work here: batches are laid out when the model "
            "meets the data, and a step's memory follows the neighbours that it samples, so a few "
            "steps prove nothing. Set --data.batch_size and --data.fanout, or use `zoo tune`."
        )


def check_vectors_fit(num_nodes: int, width: int, copies: int, device: torch.device) -> None:
    """For a model that learns a vector for each node."""
    needed, free = 4 * copies * num_nodes * width, free_bytes(device)
    if needed > free:
        raise UsageError(
            f"Vectors for {num_nodes:,} nodes need {needed / 1e9:.1f} GB more, and "
            f"{free / 1e9:.1f} GB are free on {device}. Lower --model.hidden."
        )
