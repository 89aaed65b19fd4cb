"""What PyG's own aggregations need in order to run by name and give correct results."""

import inspect
from typing import Any

import torch
from torch import nn
from torch_geometric.nn import aggr

# These pad to a fixed length, or (the quantiles) fail when the first node has no neighbour.
_BUCKETED = (aggr.MLPAggregation, aggr.QuantileAggregation)
_ORDERED = (
    aggr.GRUAggregation,
    aggr.LCMAggregation,
    aggr.LSTMAggregation,
    aggr.MLPAggregation,
    aggr.PatchTransformerAggregation,
)


def with_defaults(cls: type, args: dict[str, Any], width: int) -> dict[str, Any]:
    """Adds the modules and tensors that a command line cannot spell, and the `channels`."""
    if cls is aggr.AttentionalAggregation:
        return {"gate_nn": nn.Linear(width, 1), **args}
    if cls is aggr.DeepSetsAggregation:
        local = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        return {"local_nn": local, "global_nn": nn.Linear(width, width), **args}
    if cls is aggr.DegreeScalerAggregation and "deg" in args:
        return {**args, "deg": torch.as_tensor(args["deg"])}
    if cls is aggr.MLPAggregation:
        # Its default, batch norm, would tie the nodes of a bucket together.
        return {"num_layers": 2, "hidden_channels": width, "norm": None, **args}
    if cls in (aggr.GraphMultisetTransformer, aggr.SetTransformerAggregation):
        return {"channels": width, **args}
    return args


def is_ordered(module: nn.Module) -> bool:
    return isinstance(module, _ORDERED)


def needs_equal_degrees(module: nn.Module) -> bool:
    """PyG marks the aggregations that pad to the largest degree with `max_num_elements`."""
    return isinstance(module, _BUCKETED) or (
        isinstance(module, aggr.Aggregation)
        and "max_num_elements" in inspect.signature(module.forward).parameters
    )


def call_options(aggregator: aggr.Aggregation, degree: int) -> dict[str, int]:
    """Rounds a neighbourhood up to whole patches. PyG rounds down, even to nothing."""
    if type(aggregator) is aggr.PatchTransformerAggregation:
        return {"max_num_elements": degree + -degree % aggregator.patch_size}
    return {}


def one_way_rnn(aggregator: nn.Module) -> nn.RNNBase | None:
    """The network of PyG's GRU or LSTM aggregation, if it can run on padded buckets."""
    name = {aggr.GRUAggregation: "gru", aggr.LSTMAggregation: "lstm"}.get(type(aggregator))
    rnn = getattr(aggregator, name) if name else None
    return None if rnn is None or rnn.bidirectional else rnn
