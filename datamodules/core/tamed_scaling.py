"""The `tamed` scaling, which gives columns of any unit and skew a shape that a network can learn.

Every value goes through `(slog((x - centre) / unit) - mean) / std`, where `slog` is the signed
`log(1 + |x|)`. That is a logarithm for a small unit, and nearly a straight line for a large one.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.special import ndtri
from torch import Tensor

from datamodules.core.graph import Features
from datamodules.core.spec import Scaling

#: Past this many features, those that are mostly zero count as words.
WIDE = 100
#: With fewer training rows than this, a column weighs less than all words together.
_MANY_ROWS = 2_000
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 2**24
_LEVELS = (np.arange(200) + 0.5) / 200
_NORMAL = ndtri(_LEVELS)
# A bend must raise the correlation with a normal distribution's quantiles by this much.
_WORTH_BENDING = 0.01


def tame(x: Tensor, terms: Tensor) -> Tensor:
    """`terms` has the rows centre, unit, mean and std, each with a value per column of `x`."""
    centre, unit, mean, std = terms.unbind()
    x = (x - centre) / unit
    # Unlike `sign` and `abs`, this has a gradient at zero, which explanations read.
    sign = 1 - 2 * (x < 0).to(x.dtype)
    return (sign * (sign * x).log1p() - mean) / std


def tame_degrees(table: Tensor, inputs: tuple[tuple[float, ...], ...]) -> Tensor:
    """Each input names a column of an `Adjacency.degree_table`, and then has its four terms."""
    columns = torch.stack([table[:, int(column)] for column, *_ in inputs], 1)
    return tame(columns, torch.tensor(inputs, dtype=table.dtype, device=table.device).T[1:])


def terms_of(scaling: Scaling, width: int) -> Tensor:
    """The `terms` of all columns."""
    terms = np.tile(scaling["rest"], (width, 1))
    terms[scaling["measured"]] = np.reshape(scaling["terms"], (-1, 4))
    return torch.from_numpy(np.ascontiguousarray(terms.T))


def apply_taming(scaling: Scaling, rows: Features) -> Features:
    height, width = rows.shape
    terms = terms_of(scaling, width).to(torch.float64 if rows.dtype == np.float64 else torch.float)
    if isinstance(rows, np.ndarray):
        return tame(torch.tensor(rows, dtype=terms.dtype), terms).numpy()
    # Only measured columns move their zeros, so words stay sparse.
    of_zero = tame(terms.new_zeros(width), terms).numpy()
    values = tame(torch.tensor(rows.data, dtype=terms.dtype), terms[:, rows.indices]).numpy()
    moved = (values - of_zero[rows.indices], rows.indices, rows.indptr)
    everyone = scipy.sparse.csr_array(np.ones((height, 1), of_zero.dtype))
    zeros = everyone @ scipy.sparse.csr_array(of_zero[None])
    return scipy.sparse.csr_array(moved, rows.shape) + zeros


def fit_taming(features: Features, train: np.ndarray) -> Scaling:
    """Each measured column gets terms of its own. Flags and words share theirs, and keep 0 at 0."""
    width = features.shape[1]
    per_row = width if isinstance(features, np.ndarray) else features.nnz / features.shape[0]
    count = min(len(train), _SAMPLE_ROWS, 1 + int(_SAMPLE_VALUES / max(per_row, 1)))
    chosen = train[np.linspace(0, len(train) - 1, count).astype(np.int64)]
    sample = scipy.sparse.csc_array(features[chosen].astype(np.float64))
    sample.eliminate_zeros()
    is_measured = (sample.astype(bool) != sample).sum(axis=0) > 0
    if width > WIDE:
        is_measured &= np.diff(sample.indptr) >= count / 2
    if has_words := (~is_measured).sum() > WIDE:
        is_measured &= ~_like_words(sample, sample[:, np.flatnonzero(~is_measured)].data)
    measured = np.flatnonzero(is_measured)
    fits = [_fit_column(sample[:, [index]].toarray()[:, 0]) for index in measured]

    rest, unit, std = abs(sample[:, np.flatnonzero(~is_measured)].data), 1.0, np.log(2)
    if width > WIDE and len(rest):
        # A node's words together weigh as much as one column, or they would drown the columns.
        unit = np.median(rest)
        std = max(std, np.sqrt(np.square(np.log1p(rest / unit)).sum() / count))
    if has_words:
        # Few labels cannot tell a useless column from a good one, and it would drown the words.
        for terms, _ in fits:
            terms[3] *= max(_MANY_ROWS / len(train), 1) ** 0.5
    return {
        "method": "tamed",
        "measured": measured.tolist(),
        "terms": [terms for terms, _ in fits],
        "skewed": sum(skewed for _, skewed in fits),
        "rest": [0.0, float(unit), 0.0, float(std)],
    }


def _like_words(sample: scipy.sparse.csc_array, words: np.ndarray) -> np.ndarray:
    """Which columns are common words: never negative, and of the size of the rarer words."""
    if len(words) == 0 or words.min() < 0:
        return np.zeros(sample.shape[1], bool)
    least, most = (extreme(axis=0).toarray().ravel() for extreme in (sample.min, sample.max))
    means = sample.sum(axis=0) / np.diff(sample.indptr).clip(1)
    low, high = np.quantile(words, [0.01, 0.99])
    return (least >= 0) & (most <= 2 * words.max()) & (low / 2 <= means) & (means <= high)


def _fit_column(values: np.ndarray) -> tuple[list[float], bool]:
    """The terms that bring the values closest to normal, and whether they bend them."""
    quantiles = np.quantile(values, _LEVELS, method="nearest")
    middle = quantiles[len(quantiles) // 2]
    if quantiles[0] == quantiles[-1]:
        return [float(middle), float(abs(values - middle).max()) or 1.0, 0.0, 1.0], False
    candidates = [(middle, 10 * quantiles.std())]
    for centre in (quantiles[0], middle, quantiles[-1]):
        distances = abs(quantiles - centre)
        units = np.quantile(distances[distances > 0], [0.02, 0.1, 0.25, 0.5, 0.75])
        candidates += [(centre, unit) for unit in units]
    centres, units = np.array(candidates).T
    bent = (quantiles - centres[:, None]) / units[:, None]
    bent = np.sign(bent) * np.log1p(abs(bent))
    normality = bent @ _NORMAL / bent.std(1) / len(_NORMAL)
    normality[0] += _WORTH_BENDING
    best = int(normality.argmax())
    terms = (centres[best], units[best], bent[best].mean(), bent[best].std())
    return [float(term) for term in terms], best > 0
