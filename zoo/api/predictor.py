"""`zoo.Predictor`."""

import os
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa

from datamodules.tables.intake import Limits
from zoo.api.keywords import checkpoint_flags
from zoo.config.python_messages import errors_in_python, in_python, worded
from zoo.runs.library_noise import without_noise
from zoo.runs.predicting import load_responder


class Predictor:
    """A run and its data, loaded once, for quick answers about a few nodes, rows or molecules.

    A request changes nothing, and threads may share a predictor.

    Args:
        run: A checkpoint, a run folder, or what `zoo.fit` returned.
        data: Another graph, as `zoo.predict` takes it.
        at: For a question, the time of the predictions. By default just after the latest row.
        max_rows: The most ids, or rows of one table, in a request.
        max_neighbourhood: The most edges or linked rows that one answer may depend on.
        safe: Refuse someone else's checkpoint if it names any class but the registered ones.
        settings: Any other flag of `zoo predict`, such as `trainer={"accelerator": "cpu"}`.
    """

    @in_python()
    @without_noise()
    def __init__(
        self,
        run: str | os.PathLike,
        data: Any = None,
        *,
        at: str | float | date | None = None,
        max_rows: int = Limits.rows,
        max_neighbourhood: int = Limits.neighbourhood,
        safe: bool = True,
        **settings: Any,
    ) -> None:
        flags = checkpoint_flags(run, data, at, safe=safe, **settings)
        #: `rows` and `neighbourhood`, past which a request is refused.
        self.limits = Limits(max_rows, max_neighbourhood)
        self._responder = load_responder(flags, self.limits)
        self._responder.warm_up()
        #: How recent the data is, in ISO 8601, if that is known.
        self.date = self._responder.intake.date()
        #: Sentences on what requests cost, where that is more than their neighbourhood.
        self.notes = list(map(worded, self._responder.intake.notes))
        for note in self.notes:
            print(note)

    def predict(self, ids: Any = None, **request: Any) -> pd.DataFrame:
        """The rows and columns that `zoo predict` writes for these ids, or else for what is new.

        Args:
            ids: Of known nodes, rows or graphs, or of this request's newcomers.
            request: What joins the data for this call alone, such as `nodes` and `edges`, or
                `smiles`; see `inputs()`. Also `pairs`, `threshold` and `coverage`.
        """
        return self.table(ids, **request).to_pandas(use_threads=False)

    def top_k(self, ids: Any = None, k: int = 10, **request: Any) -> pd.DataFrame:
        """For a link model or a recommender, the `k` best new links of each id or newcomer."""
        return self.predict(ids, **request | {"top_k": k})

    def table(self, ids: Any = None, **request: Any) -> pa.Table:
        """`predict` as an Arrow table. With `top_k`, it is `top_k` with that `k`."""
        with errors_in_python():
            return self._responder.answer(request | {"ids": ids})

    def inputs(self) -> dict[str, Any]:
        """An example of each keyword that this model takes: a list, or the columns that it reads.

        Each works alone, except that the tables of one graph go together.
        """
        return self._responder.inputs()
