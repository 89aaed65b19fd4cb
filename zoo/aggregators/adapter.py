"""Builds any PyG `Aggregation` for a layer, and runs it over a `Block`."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn.aggr import Aggregation

from datamodules.batching.batch import Block
from datamodules.errors import UsageError
from zoo.aggregators import pyg
from zoo.nn.buckets import block_of_messages, read_sequences, reduce_buckets
from zoo.ops.backends import widened


def build(cls: type, in_width: int, out_width: int, args: dict[str, Any]) -> Aggregation:
    """Gives `in_channels` and `out_channels` to a constructor that takes them."""
    taken = _named_arguments(cls)
    widths = {"in_channels": in_width, "out_channels": out_width}
    given = {name: width for name, width in widths.items() if name in taken}
    try:
        return cls(**given | pyg.with_defaults(cls, args, in_width))
    except (TypeError, ValueError, AssertionError) as error:
        options = ", ".join(name for name in taken if name not in widths) or "none"
        raise UsageError(
            f"The aggregator {cls.__name__} cannot be built: {str(error).rstrip('.')}. "
            f"Check --model.aggregator_args (its arguments: {options})."
        ) from error


def _named_arguments(cls: type) -> list[str]:
    """The constructor's arguments, with those of the base classes that `**kwargs` reaches."""
    names: list[str] = []
    for base in cls.__mro__[: cls.__mro__.index(Aggregation)]:
        if "__init__" in vars(base):
            found = inspect.getfullargspec(inspect.unwrap(vars(base)["__init__"]))
            names += [name for name in found.args[1:] + found.kwonlyargs if name not in names]
            if not found.varkw:
                break
    return names


def has_fast_path(cls: type) -> bool:
    """A subclass that overrides only `forward` must not inherit the old formula's fast path."""
    nearest = next(base for base in cls.__mro__ if {"forward", "over_block"} & vars(base).keys())
    return "over_block" in vars(nearest)


def is_order_invariant(aggregator: nn.Module) -> bool:
    return all(
        getattr(module, "order_invariant", not pyg.is_ordered(module))
        for module in aggregator.modules()
    )


class Adapter(nn.Module):
    """Maps node vectors and a block to one row per destination, by the best route available."""

    def __init__(self, aggregator: Aggregation) -> None:
        super().__init__()
        self.aggregator = aggregator
        self.fast = has_fast_path(type(aggregator))
        self.bucketed = not self.fast and (
            not is_order_invariant(aggregator)
            or any(map(pyg.needs_equal_degrees, aggregator.modules()))
        )
        self.uses_edge_weights = (
            getattr(aggregator, "uses_edge_weights", False)
            if self.fast
            else not self.bucketed
            and "edge_weight" in inspect.signature(aggregator.forward).parameters
        )

    def forward(self, x: Any, block: Block) -> Tensor:
        if self.fast:
            return self.aggregator.over_block(x, block)
        if (rnn := pyg.one_way_rnn(self.aggregator)) is not None:
            return read_sequences(rnn, x, block)
        if self.bucketed:
            return reduce_buckets(
                self._equal_degrees, x, block, padded=False, shuffle=self.training
            )
        return self._per_edge(x, block)

    def measure_width(self, in_width: int) -> int:
        """Aggregations do not declare their output's width, so this runs a tiny graph."""
        name, training = type(self.aggregator).__name__, self.training
        block = block_of_messages(torch.tensor([0, 0, 0, 1, 1]), 2)
        x = torch.linspace(0.1, 1, 5 * in_width).view(5, in_width)
        try:
            with torch.no_grad():
                shape = tuple(self.eval()(x, block).shape)
        except Exception as error:
            raise UsageError(
                f"The aggregator {name} fails on a small graph: {type(error).__name__}: {error}"
            ) from error
        finally:
            self.train(training)
        if len(shape) != 2 or shape[0] != 2:
            raise UsageError(
                f"The aggregator {name} must return one row per node, but gave {shape} for 2 nodes."
            )
        return shape[1]

    def _per_edge(self, x: Tensor, block: Block) -> Tensor:
        messages, index, size = widened(x).index_select(0, block.cols), block.rows, block.num_dst
        # Weights in half precision take no other input.
        if (own := next(self.aggregator.parameters(), None)) is not None and own.dtype == x.dtype:
            messages = messages.to(x.dtype)
        weight = block.weight
        blank = block.indptr is not None and len(index) == 0
        if blank:
            # Many aggregations fail without a single message, so a spare node receives one.
            messages, weight = F.pad(messages, (0, 0, 0, 1)), None
            index, size = index.new_full((1,), size), size + 1
        options = {}
        if self.uses_edge_weights:
            ones = messages.new_ones(index.shape)
            options["edge_weight"] = ones if weight is None else weight.to(messages)
        rows = self.aggregator(messages, index, dim_size=size, **options).to(x.dtype)
        return rows[:-1] if blank else rows

    def _equal_degrees(self, sequences: Tensor, degree: Tensor) -> Tensor:
        nodes, steps, _ = sequences.shape
        index = torch.arange(nodes, device=degree.device).repeat_interleave(steps)
        options = pyg.call_options(self.aggregator, steps)
        return self.aggregator(sequences.flatten(0, 1), index, dim_size=nodes, **options)
