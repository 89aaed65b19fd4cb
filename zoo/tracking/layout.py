"""Places a graph's nodes in the plane, so that linked nodes lie close together."""

import numpy as np
import scipy.sparse

_STEPS = 150
_ROWS_AT_ONCE = 64  # Their distances stay in the cache.


def layout(size: int, edges: np.ndarray) -> np.ndarray:
    """A point for each node, within about 1 of the origin. `edges` has a row for each pair.

    Links pull, all nodes repel, and gravity keeps separate components in view. NetworkX's
    layouts take several times as long on a few thousand nodes.
    """
    if size == 1:
        return np.zeros((1, 2))
    links = scipy.sparse.coo_array((np.ones(len(edges), np.float32), tuple(edges.T)), (size, size))
    links = (links + links.T).tocsr()
    degree = links.sum(axis=1)[:, None]
    mass = (1 + degree) / (1 + degree).mean()
    points = np.random.default_rng(0).normal(size=(size, 2))
    for _ in range(30):  # Averaging over neighbours gives a start with few tangles.
        points = (points + links @ points) / (1 + degree)
        points = (points - points.mean(0)) / (points.std(0) + 1e-9)
    radius = size**0.5
    points = radius * (points / 3 + np.random.default_rng(1).normal(0, 0.03, (size, 2)))
    pull = 12 / (1 + degree.mean())
    for limit in np.geomspace(radius / 5, radius / 300, _STEPS):
        force = mass * (_repulsion(points, mass) - 0.5 * points)
        force += pull * (links @ points - degree * points)
        move = force / (pull * degree + mass)
        points += move * (limit / np.linalg.norm(move, axis=1, keepdims=True).clip(limit))
    points -= (points.min(0) + points.max(0)) / 2
    return points / np.abs(points).max()


def _repulsion(points: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """On each point, from all others, falling with the distance."""
    squares, ones = np.square(points).sum(1, keepdims=True), np.ones_like(mass)
    # The product of these two is the squared distance, and a little more to keep it above 0.
    left = np.hstack([points, squares + 0.02, ones], dtype=np.float32)
    right = np.hstack([-2 * points, ones, squares], dtype=np.float32).T.copy()
    weighted = np.hstack([mass * points, mass], dtype=np.float32)
    blocks = np.split(left, range(_ROWS_AT_ONCE, len(left), _ROWS_AT_ONCE))
    sums = np.vstack([np.reciprocal(block @ right) @ weighted for block in blocks])
    return points * sums[:, 2:] - sums[:, :2]
