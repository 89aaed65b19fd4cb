"""Feature and target scaling, fitted on training nodes and kept as plain values."""

import numpy as np
import scipy.sparse

from datamodules.core.graph import Features, as_dense
from datamodules.core.spec import Amount, Scaling
from datamodules.core.tamed_scaling import apply_taming, fit_taming
from datamodules.errors import UsageError

SCALINGS = ("none", "row", "l2", "standard", "tamed")
#: Values this many standard deviations from zero need double precision to stay apart.
FAR_FROM_ZERO = 100


def columnwise(method: str) -> str:
    """`method`, unless that scales whole rows, which would wipe out a lone column."""
    return method if method in ("standard", "tamed") else "none"


def fit_scaling(method: str, features: Features, train: np.ndarray) -> Scaling:
    """`standard` centres dense features only, since centring would fill a sparse matrix."""
    rows = train if len(train) else np.arange(features.shape[0])
    if method == "tamed":
        return fit_taming(features, rows)
    if method != "standard":
        return {"method": method}
    from sklearn.preprocessing import StandardScaler

    centre = isinstance(features, np.ndarray)
    scaler = StandardScaler(with_mean=centre)
    for start in range(0, len(rows), 2**16):
        scaler.partial_fit(features[rows[start : start + 2**16]])
    mean = scaler.mean_.tolist() if centre else None
    return {"method": method, "mean": mean, "std": scaler.scale_.tolist()}


def apply_scaling(scaling: Scaling, rows: Features) -> Features:
    """Scale some nodes' features. An all-zero row stays zero under `row` and `l2`."""
    method = scaling["method"]
    if method == "none":
        return rows
    if method == "tamed":
        return apply_taming(scaling, rows)
    if method == "standard":
        if scaling["mean"] is not None:
            rows = as_dense(rows)
            rows = rows - np.asarray(scaling["mean"], dtype=rows.dtype)
        factor = 1 / np.asarray(scaling["std"], dtype=rows.dtype)[None, :]
    else:
        size = abs(rows).sum(axis=1) if method == "row" else np.sqrt((rows * rows).sum(axis=1))
        factor = 1 / np.where(size > 0, size, 1)[:, None]
    scaled = rows * factor
    return scaled if isinstance(scaled, np.ndarray) else scipy.sparse.csr_array(scaled)


def fit_amount(
    values: np.ndarray, log: bool | None, standardise: bool, name: str = "the target"
) -> Amount:
    """From a regression target's training values. With `log` unset, they decide it."""
    values = values.astype(np.float64)
    if len(values) == 0:
        return {}
    if log and values.min() < 0:
        raise UsageError(
            f"--data.log_target needs amounts of 0 or more, but a training value of {name} is "
            f"{values.min():g}. Leave the flag out."
        )
    return {
        "log_target": is_skewed_amount(values) if log is None else log,
        "target_mean": float(values.mean()) if standardise else 0.0,
        "target_std": (float(values.std()) or 1.0) if standardise else 1.0,
        "target_range": [float(values.min()), float(values.max())],
    }


def is_skewed_amount(values: np.ndarray) -> bool:
    """Whether these amounts are never negative and have a long tail, in whatever unit."""
    mean, std = values.mean(), values.std()
    return bool(values.min() >= 0 and std > mean and (((values - mean) / std) ** 3).mean() > 3)
