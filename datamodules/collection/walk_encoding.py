"""Random-walk encodings (Dwivedi et al., 2022), which tell a node about the cycles around it."""

import numpy as np

from datamodules.core import kernels
from datamodules.core.adjacency import Adjacency
from datamodules.core.compiling import kernel
from datamodules.errors import UsageError

#: The most that one graph's nodes × messages × steps may come to.
MAX_WORK = 2 * 10**10


def return_probabilities(adjacency: Adjacency, sizes: np.ndarray, steps: int) -> np.ndarray:
    """For each node, the chance that a walk from it is back after 1, 2, ... `steps` steps.

    `adjacency` holds graphs of these `sizes`, one after another.
    """
    pointer = np.append(0, np.cumsum(sizes))
    work = sizes * np.diff(adjacency.indptr[pointer]).astype(float) * steps
    if work.max() > MAX_WORK:
        raise UsageError(
            f"A graph of {sizes[work.argmax()]:,} nodes is too large for walks of {steps} steps: "
            f"nodes × messages × steps may be {MAX_WORK:,} at most. Lower --model.walk_encoding."
        )
    matrix = adjacency.matrix()
    totals = np.repeat(matrix.sum(axis=1, dtype=np.float64), np.diff(adjacency.indptr))
    chances = matrix.data / np.where(totals > 0, totals, 1)
    arrays = map(kernels.frozen, (adjacency.indptr, adjacency.cols, chances, pointer))
    return _walk(*arrays, steps)


@kernel()
def _walk(
    indptr: np.ndarray, cols: np.ndarray, chances: np.ndarray, pointer: np.ndarray, steps: int
) -> np.ndarray:
    back = np.zeros((pointer[-1], steps), np.float32)
    here, there = np.zeros(pointer[-1]), np.zeros(pointer[-1])
    for graph in range(len(pointer) - 1):
        first, stop = pointer[graph], pointer[graph + 1]
        for start in range(first, stop):
            here[first:stop] = 0
            here[start] = 1
            for step in range(steps):
                there[first:stop] = 0
                for node in range(first, stop):
                    if here[node] > 0:
                        for entry in range(indptr[node], indptr[node + 1]):
                            there[cols[entry]] += here[node] * chances[entry]
                back[start, step] = there[start]
                here, there = there, here
    return back
