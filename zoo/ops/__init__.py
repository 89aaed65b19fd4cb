"""The sparse operator behind message passing and sparse features."""

from zoo.ops.normalise import propagation
from zoo.ops.operator import Rows, SparseOperator, as_rows, dense, first_rows

__all__ = ["Rows", "SparseOperator", "as_rows", "dense", "first_rows", "propagation"]
