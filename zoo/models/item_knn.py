from typing import ClassVar

import numpy as np
from scipy.sparse import csr_array

from datamodules.core.histories import Round
from datamodules.errors import check_range
from zoo.models.recommender import Recommender
from zoo.ops import threads
from zoo.outputs.ranks import Scorer, keep_best
from zoo.tasks.list_metrics import Grids, Settings
from zoo.tasks.list_rules import from_history


class ItemKNN(Recommender):
    """Recommends the items that most often share users with those that the user had.

    Settings that are left unset are chosen on validation.

    Args:
        neighbours: How many of its most similar items each item leads to.
        shrink: Added to the cosine's divisor, so that a few shared users count for little.
        half_life: How much older than the user's latest event one must be to count half: in days
            for dates, and otherwise in the time column's units.
    """

    is_baseline = True
    citation = "Deshpande and Karypis, 2004"
    costly: ClassVar[Grids] = {"shrink": [0, 3, 10, 30, 100], "neighbours": [20, 50, 100, 200, 400]}

    def __init__(
        self,
        neighbours: int | None = None,
        shrink: float | None = None,
        half_life: float | None = None,
    ) -> None:
        super().__init__()
        check_range("--model.neighbours", neighbours, at_least=1, at_most=2000)
        check_range("--model.shrink", shrink, at_least=0)

    @staticmethod
    def scorer(moment: Round, settings: Settings) -> Scorer:
        similar = moment.once(similar_items, settings["neighbours"], settings["shrink"])

        def spread(had: csr_array, scores: np.ndarray) -> None:
            parts = threads.parts_for(had.nnz * similar[0].shape[1])
            threads.run(_spread, parts, had.indptr, had.indices, had.data, *similar, scores)

        return from_history(moment, settings, spread)


def similar_items(moment: Round, count: int, shrink: float) -> tuple[np.ndarray, np.ndarray]:
    """For each item, its greatest cosines with other items, padded with 0, and those items."""
    taken, takers = moment.past.taken, moment.once(_takers)
    norms = np.sqrt(np.diff(takers.indptr).clip(1), dtype=np.float32)
    cosines = np.zeros((len(norms), min(count, len(norms))), np.float32)
    items = np.zeros(cosines.shape, np.int32)
    arrays = taken.indptr, taken.indices, takers.indptr, takers.indices, norms, np.float32(shrink)
    threads.run(_similar, threads.parts_for(16 * taken.nnz), *arrays, cosines, items)
    return cosines, items


def _takers(moment: Round) -> csr_array:
    return moment.past.taken.T.tocsr()


@threads.shared(error_model="numpy")
def _similar(
    part: int,
    parts: int,
    of_user: np.ndarray,
    taken: np.ndarray,
    of_item: np.ndarray,
    takers: np.ndarray,
    norms: np.ndarray,
    shrink: float,
    cosines: np.ndarray,
    items: np.ndarray,
) -> None:
    shared = np.zeros(len(norms), np.float32)
    for item in range(part, len(norms), parts):
        for user in takers[of_item[item] : of_item[item + 1]]:
            for other in taken[of_user[user] : of_user[user + 1]]:
                shared[np.uint32(other)] += 1
        shared[item], own = 0, norms[item]
        for other in range(len(norms)):
            shared[other] /= own * norms[other] + shrink
        keep_best(shared, cosines[item], items[item])
        shared[:] = 0


@threads.shared()
def _spread(
    part: int,
    parts: int,
    indptr: np.ndarray,
    had: np.ndarray,
    strengths: np.ndarray,
    cosines: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    for user in range(part, len(scores), parts):
        row = scores[user]
        for entry in range(indptr[user], indptr[user + 1]):
            others, values, strength = items[had[entry]], cosines[had[entry]], strengths[entry]
            for j in range(len(others)):
                row[np.uint32(others[j])] += strength * values[j]
