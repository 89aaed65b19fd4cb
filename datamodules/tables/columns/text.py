"""Columns of free text, as the TF-IDF weights of the words that training nodes use."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from datamodules.core import drift
from datamodules.core.summary import Summary
from datamodules.errors import UsageError
from datamodules.tables.columns.base import ColumnEncoder, summary_of_labels
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.limits import MAX_WORDS
from datamodules.tables.files.table import Column, counted, matches, quoted

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

# Thai, Japanese and Chinese put no spaces between words, so each character counts as one.
_UNSPACED = "\u0e01-\u0e5b\u3040-\u30ff\u3400-\u9fff"
# Python's \w lacks combining marks, and so the vowels of Indian scripts.
_WORD = rf"[{_UNSPACED}]|(?:[^\W{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+"


def is_free_text(cells: pa.Array) -> bool:
    words = rf"\pL\S*\s+\S+\s+\S*\pL|[{_UNSPACED}]{{6}}"
    return bool(matches(cells[:1000], words).mean() > 0.5)


class TextColumn(ColumnEncoder):
    kind: Literal["text"]
    words: list[str]
    idf: list[float]

    @classmethod
    def fit(cls, column: Column, train: np.ndarray, notation: Notation) -> Self:
        # A word of one node alone could only serve to memorise its label.
        vectoriser = _vectoriser(min_df=2, max_features=MAX_WORDS)
        try:
            vectoriser.fit(_documents(notation.text(column).take(train)))
        except ValueError:
            raise UsageError(
                f"{column.origin}, column {quoted(column.name)} has no word that two training "
                "nodes share, so nothing can be learnt from it. Remove it from --data.text."
            ) from None
        words, idf = vectoriser.get_feature_names_out().tolist(), vectoriser.idf_.tolist()
        return cls(name=column.name, kind="text", words=words, idf=idf)

    @property
    def width(self) -> int:
        return len(self.words)

    def encode(self, column: Column, notation: Notation) -> tuple[scipy.sparse.csr_array, str]:
        vectoriser = _vectoriser(vocabulary=self.words)
        vectoriser.idf_ = np.array(self.idf)
        weights = vectoriser.transform(_documents(notation.text(column)))
        role = f"text, {counted(self.width, 'word')}"
        if blank := int((np.diff(weights.indptr) == 0).sum()):
            role += f", {counted(blank, 'node')} with none of them"
        return scipy.sparse.csr_array(weights, dtype=np.float32), role

    def summary(self, column: Column, notation: Notation) -> Summary:
        cells, split = notation.text(column), _vectoriser().build_analyzer()
        sample = _documents(cells.take(drift.spread_out(len(cells), 1000)))
        words = pa.array([word for text in sample for word in split(text)], pa.string())
        return summary_of_labels(words, self.words) | {"missing": cells.null_count / len(cells)}


def _documents(cells: pa.Array) -> list[str]:
    return pc.utf8_normalize(cells.fill_null(""), "NFKC").to_pylist()


def _vectoriser(**options: Any) -> "TfidfVectorizer":
    """Checkpoints store only words and weights, so these settings must stay as they are."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(token_pattern=_WORD, sublinear_tf=True, **options)
