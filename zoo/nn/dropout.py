"""Dropout of entries, of whole nodes and of edges."""

from typing import Any

import torch
from torch import Tensor

from datamodules.batching.batch import Block
from zoo.ops import Rows, SparseOperator


def dropout(x: Any, rate: float) -> Any:
    """Drop entries of dense or sparse rows. A sparse matrix's zeros need no draw."""
    if rate == 0:
        return x
    if isinstance(x, SparseOperator):
        assert x.values is not None
        return x.with_values(dropout(x.values, rate))
    if x.device.type != "cpu":
        return torch.nn.functional.dropout(x, rate)
    # Torch's CPU dropout spends most of a step on random numbers. Cutting each 64-bit draw into
    # four is several times quicker, and only rounds the rate to a multiple of 2⁻¹⁶.
    dropped = min(round(rate * 2**16), 2**16 - 1)
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    mask = draws.view(torch.int16)[: x.numel()].view(x.shape).float().ge_(dropped - 2**15)
    return x * mask.mul_(2**16 / (2**16 - dropped)).to(x.dtype)


def drop_nodes(x: Rows, rate: float) -> Rows:
    """Drop all features of some nodes."""
    if rate == 0:
        return x
    if isinstance(x, Tensor):
        return x * dropout(x.new_ones(len(x), 1), rate)
    assert x.values is not None
    keep = dropout(x.values.new_ones(x.shape[0]), rate)
    return x.with_values(x.values * keep.index_select(0, x.pattern.rows))


def drop_edges(block: Block, rate: float) -> Block:
    """Drop edges as a sampler would, so sums stay unbiased and any aggregator can follow."""
    device = block.cols.device
    thinned = block.keeping(torch.rand(len(block.cols), device=device) >= rate)
    scale = torch.ones(block.num_dst, device=device) if block.scale is None else block.scale
    thinned.scale = scale / (1 - rate)
    thinned.reverse = block.reverse and drop_edges(block.reverse, rate)
    thinned.listed = block.listed and drop_edges(block.listed, rate)
    return thinned
