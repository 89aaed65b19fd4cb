"""Degrees as further inputs of a model."""

import numpy as np

# Where nearly all degrees are equal, standardising would blow the few others up.
_LEAST_SPREAD = 0.25


def degree_inputs(table: np.ndarray, direction: str) -> list[list[float]]:
    """Fitted on these rows of an `Adjacency.degree_table`."""
    degrees = table.astype(np.float64)
    return [
        [column, *_degree_terms(degrees[:, column], degrees[:, column % 2])]
        for column in range(0, degrees.shape[1], 2 if direction == "undirected" else 1)
    ]


def _degree_terms(degrees: np.ndarray, counts: np.ndarray) -> list[float]:
    """Weights come in any unit, so theirs is a typical edge's."""
    if not (joined := degrees > 0).any():
        return [0.0, 1.0, 0.0, 1.0]
    unit = float(np.median(degrees[joined] / counts[joined]))
    logs = np.log1p(degrees / unit)
    return [0.0, unit, float(logs.mean()), max(float(logs.std()), _LEAST_SPREAD)]
