from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from datamodules.base import GraphDataModule
from datamodules.core.histories import Round
from datamodules.errors import UsageError, check_range
from zoo.models.recommender import Recommender
from zoo.outputs.ranks import Scorer
from zoo.tasks.list_metrics import Grids, Settings
from zoo.tasks.list_rules import from_history, popularity

#: It inverts a square matrix over the items, or over the users if those are fewer.
MAX_SIZE = 20_000
_FEW_ITEMS, _ROWS_AT_ONCE = 6000, 512


class EASE(Recommender):
    """Recommends by a ridge regression of each item on all others, in closed form.

    It takes up to 20,000 items, or any number if there are at most 20,000 users. Settings that are
    left unset are chosen on validation.

    Args:
        l2: The penalty on the squared weights.
        half_life: How much older than the user's latest event one must be to count half: in days
            for dates, and otherwise in the time column's units.
    """

    is_baseline = True
    citation = "Steck, 2019"
    costly: ClassVar[Grids] = {"l2": [3, 10, 25, 50, 100, 200, 400, 1000, 3000, 10_000, 30_000]}

    def __init__(self, l2: float | None = None, half_life: float | None = None) -> None:
        super().__init__()
        check_range("--model.l2", l2, above=0)

    def meet_graph(self, data: GraphDataModule) -> None:
        super().meet_graph(data)
        users, items = len(data.rounds.users), len(data.rounds.items)
        if min(users, items) > MAX_SIZE:
            raise UsageError(
                f"EASE takes at most {MAX_SIZE:,} items, unless there are at most as many users, "
                f"and here are {items:,} items and {users:,} users. Use ItemKNN or Reranker."
            )

    @staticmethod
    def scorer(moment: Round, settings: Settings) -> Scorer:
        return from_history(
            moment, settings, moment.once(_solved, settings["l2"], settings.get("damping", 0))
        )


def _solved(moment: Round, l2: float, damping: float) -> Callable[[csr_array, np.ndarray], None]:
    """Adds `had @ B` to scores, where `B = I - P / diag(P)` and `P = (XᵀX + l2 I)⁻¹`.

    Args:
        damping: Each item's column is divided by this power of its number of users.
    """
    taken = moment.past.taken[moment.past.sizes > 0]
    scale = popularity(moment, np.inf).clip(1) ** -np.float32(damping)
    scale /= np.sqrt(np.mean(scale[taken.indices] ** 2))  # So that `l2` weighs as before.
    taken.data *= scale[taken.indices]
    takers = taken.T.tocsr()
    users, items = taken.shape
    # Scoring through the users is slower, so they must be much fewer, or the items many.
    if items <= max(users, min(3 * users, _FEW_ITEMS)):
        weights = _inverse(takers, taken, l2)
        weights /= -weights.diagonal().copy()
        weights *= scale[:, None]
        np.fill_diagonal(weights, 0)

        def spread(had: csr_array, scores: np.ndarray) -> None:
            scores += had @ weights

        return spread

    # By Woodbury's identity, l2 P = I - XᵀKX with K = (XXᵀ + l2 I)⁻¹, which is smaller.
    inverse = _inverse(taken, takers, l2)
    own = np.concatenate([rows.multiply(rows @ inverse).sum(1) for rows in _stretches(takers)])

    def spread_through_users(had: csr_array, scores: np.ndarray) -> None:
        had = had.multiply(scale).tocsr()
        moved = (takers @ ((had @ takers).toarray() @ inverse).T).T
        entries = had.tocoo()
        moved[entries.row, entries.col] -= entries.data * own[entries.col]
        scores += moved / (1 - own)

    return spread_through_users


def _inverse(rows: csr_array, transposed: csr_array, l2: float) -> np.ndarray:
    """Of `rows @ transposed + l2 I`, in the memory of one such matrix."""
    gram = np.empty((rows.shape[0],) * 2, np.float32)
    for index, some in enumerate(_stretches(rows)):
        (some @ transposed).toarray(out=gram[index * _ROWS_AT_ONCE :][:_ROWS_AT_ONCE])
    gram[np.diag_indices(len(gram))] += l2
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise UsageError(f"EASE has no solution with so small a penalty. Raise --model.l2 {l2:g}.")
    lower = lapack.spotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(lower), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        lower[some, start:] += np.triu(lower[start:, some].T, 1)
    return lower


def _stretches(rows: csr_array) -> list[csr_array]:
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, rows.shape[0], _ROWS_AT_ONCE)]
