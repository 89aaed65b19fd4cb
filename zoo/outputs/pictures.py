"""Pictures of a model's errors, as plain values that `zoo.tracking.figures` draws."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

#: More points than this are sampled down.
MAX_POINTS = 3_000
#: Beyond this many classes, the rarest are merged.
MAX_CLASSES = 20


class Picture(TypedDict, total=False):
    """Its `kind` says which of the other keys it has."""

    kind: str
    scope: str
    x_label: str
    y_label: str
    legend: str
    names: list[str]
    values: list[Any]
    #: For each bin, or for each name a list.
    counts: list[Any]
    # Errors and their sizes.
    true: list[float]
    real: list[float]
    predicted: list[float]
    stated: list[float]
    observed: list[float]
    errors: list[float]
    edges: list[float]
    bins: list[str]
    # Curves and rankings.
    curves: list[Any]
    lines: Mapping[str, Any]
    best_epoch: int | None
    methods: list[Any]
    # Nodes, and what drove their predictions.
    parts: list[Any]
    points: list[list[float]]
    classes: list[int]
    log: bool
    node: str
    links: list[list[int]]
    raises: list[bool | None]


def scatter(true: np.ndarray, predicted: np.ndarray) -> Picture:
    drawn = sample(len(true), MAX_POINTS)
    return {"kind": "scatter", "true": true[drawn].tolist(), "predicted": predicted[drawn].tolist()}


def confusion(true: np.ndarray, predicted: np.ndarray, names: list[str]) -> Picture:
    """Rows are true classes, and columns predicted ones."""
    group, names = merge_rare(true, names, MAX_CLASSES)
    counts = np.zeros((len(names), len(names)), dtype=np.int64)
    np.add.at(counts, (group[true], group[predicted]), 1)
    return {"kind": "confusion", "names": names, "counts": counts.tolist()}


def by_target(values: dict[str, float], measure: str) -> Picture:
    """A metric of each target, best first. Of too many, the best and the worst."""
    names = sorted(values, key=lambda name: -values[name])
    if len(names) > MAX_CLASSES:
        measure += f", best and worst of {len(names):,} targets"
        names = names[: MAX_CLASSES // 2] + names[-MAX_CLASSES // 2 :]
    return {
        "kind": "targets",
        "names": names,
        "values": [values[n] for n in names],
        "x_label": measure,
    }


def precision_recall(curves: dict[str, tuple[np.ndarray, np.ndarray]]) -> Picture:
    """From each class's probabilities, and which items are of it."""
    # Imported here, because every run loads the tasks and scikit-learn is slow to import.
    from sklearn.metrics import precision_recall_curve

    drawn = []
    for name, (chances, positive) in curves.items():
        precision, recall, thresholds = precision_recall_curve(positive, chances)
        kept = np.unique(np.linspace(0, len(thresholds) - 1, 300).round().astype(int))
        places = {cut: int(np.searchsorted(thresholds, cut)) for cut in (0.9, 0.7, 0.5, 0.3, 0.1)}
        cuts = {place: cut for cut, place in places.items() if place < len(thresholds)}
        drawn.append(
            {
                "name": name,
                "recall": [*recall[kept].tolist(), 0.0],
                "precision": [*precision[kept].tolist(), float(precision[kept[-1]])],
                "share": float(positive.mean()),
                "marks": [[cut, float(recall[n]), float(precision[n])] for n, cut in cuts.items()],
            }
        )
    return {"kind": "precision_recall", "curves": drawn}


def reliability(stated: np.ndarray, happened: np.ndarray, subject: str) -> Picture:
    """How often something happened, in each tenth of the probability given to it."""
    tenths = (10 * np.nan_to_num(stated)).astype(int).clip(max=9)
    _, bins, counts = np.unique(tenths, return_inverse=True, return_counts=True)
    return {
        "kind": "reliability",
        "stated": (np.bincount(bins, stated) / counts).tolist(),
        "observed": (np.bincount(bins, happened) / counts).tolist(),
        "counts": counts.tolist(),
        "x_label": f"probability of {subject}",
        "y_label": "share that is of this class",
    }


def interval_coverage(shares: dict[float, float]) -> Picture:
    return {
        "kind": "reliability",
        "stated": list(shares),
        "observed": list(shares.values()),
        "x_label": "level of the intervals",
        "y_label": "share of true values inside",
    }


def by_degree(degrees: np.ndarray, errors: np.ndarray, measure: str) -> Picture:
    """The mean error among degrees 0, 1, 2–3, 4–7 and so on."""
    powers, bins, counts = np.unique(np.frexp(degrees)[1], return_inverse=True, return_counts=True)
    return {
        "kind": "degree",
        "bins": [str(n) if n < 2 else f"{2 ** (n - 1)}–{2**n - 1}" for n in powers.tolist()],
        "counts": counts.tolist(),
        "errors": (np.bincount(bins, errors, len(counts)) / counts).tolist(),
        "x_label": "neighbours",
        "y_label": measure,
    }


def misranked(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """For each positive, the share of negatives that outscore it. The mean is 1 − AUROC."""
    from scipy.stats import rankdata

    below = rankdata(scores)[positive] - rankdata(scores[positive])
    return 1 - below / (~positive).sum() if not positive.all() else np.zeros(len(scores))


def histogram(scores: np.ndarray, positive: np.ndarray, names: tuple[str, str]) -> Picture:
    edges = np.histogram_bin_edges(scores, 30)
    counts = [np.histogram(scores[part], edges)[0].tolist() for part in (positive, ~positive)]
    return {"kind": "histogram", "edges": edges.tolist(), "names": list(names), "counts": counts}


def merge_rare(classes: np.ndarray, names: list[str], limit: int) -> tuple[np.ndarray, list[str]]:
    """Each class's place among at most `limit` groups, and the groups' names."""
    if len(names) <= limit:
        return np.arange(len(names)), names
    counts = np.bincount(classes, minlength=len(names))
    common = np.sort(np.argsort(-counts, kind="stable")[: limit - 1])
    group = np.full(len(names), limit - 1)
    group[common] = np.arange(limit - 1)
    return group, [names[n] for n in common] + [f"({len(names) - limit + 1} others)"]


def sample(total: int, limit: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.arange(total) if total <= limit else np.sort(rng.choice(total, limit, replace=False))
