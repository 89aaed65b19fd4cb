"""The user's columns in the feature matrix, and giving them other nodes' values."""

import numpy as np
import pandas as pd
import scipy.sparse

from datamodules.core.graph import Features
from zoo.outputs.pictures import sample

#: Up to this many columns, each is tried on its own and listed.
NARROW = 64
_DONORS = 2_000


class Columns:
    """A column may have become several features, as a category does. They change together.

    Attributes:
        names: The columns' names. A column's number is its place here.
        is_token: Of many columns, those that are one feature and mostly zero. Taking one away
            says as much as shuffling it, in a single run.
    """

    def __init__(self, sources: list[str], features: Features, kinds: list[range]) -> None:
        """`kinds` are the stretches of nodes that may take each other's values."""
        self._of_feature, names = pd.factorize(np.array(sources, dtype=object))
        self.names: list[str] = names.tolist()
        drawn = [kind.start + sample(len(kind), _DONORS) for kind in kinds]
        self._stops = np.array([kind.stop for kind in kinds])
        self._sizes = np.array([len(each) for each in drawn])
        donors = features[np.concatenate(drawn)]
        single = np.bincount(self._of_feature) == 1
        self.is_token = single & (self.filled(donors) < 0.25) & (len(names) > NARROW)
        self._donors = _only(donors, ~self.is_token[self._of_feature])

    def filled(self, rows: Features) -> np.ndarray:
        """For each column, how many values other than 0 it has in an average row."""
        return np.bincount(self._of_feature, (rows != 0).sum(axis=0)) / rows.shape[0]

    def replaced(
        self, rows: Features, nodes: np.ndarray, columns: np.ndarray, quantiles: np.ndarray
    ) -> Features:
        """The `nodes`' rows, each with these columns from its own kind's node at its quantile."""
        chosen = np.isin(self._of_feature, columns)
        if self.is_token[columns].all():
            return _only(rows, ~chosen)
        of_donors = np.repeat(np.arange(len(self._sizes)), self._sizes)
        order = np.lexsort((self._donors @ (chosen * np.cumsum(chosen)), of_donors))
        kind = np.searchsorted(self._stops, nodes, "right")
        sizes, starts = self._sizes[kind], np.searchsorted(of_donors, kind)
        donors = order[starts + (quantiles * sizes).astype(int).clip(max=sizes - 1)]
        if not isinstance(rows, np.ndarray):
            return _only(rows, ~chosen) + _only(self._donors, chosen)[donors]
        rows = rows.copy()
        rows[:, chosen] = self._donors[:, chosen][donors]
        return rows


def _only(rows: Features, kept: np.ndarray) -> Features:
    if isinstance(rows, np.ndarray):
        return rows * kept
    only = scipy.sparse.csr_array(rows, copy=True)
    only.data *= kept[only.indices]
    only.eliminate_zeros()
    return only
