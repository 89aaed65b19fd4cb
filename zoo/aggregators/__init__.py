"""The built-in aggregators. Each is a PyG `Aggregation` with a faster path over a `Block`."""

from zoo.aggregators.lstm import LSTM
from zoo.aggregators.max import Max
from zoo.aggregators.mean import Mean
from zoo.aggregators.pool import Pool
from zoo.aggregators.sum import Sum

__all__ = ["LSTM", "Max", "Mean", "Pool", "Sum"]
