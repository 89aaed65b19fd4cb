"""Summarises each input of a graph, and says how a later graph's differ from training's."""

import datetime
from collections.abc import Iterator
from typing import cast

import numpy as np

from datamodules.core.graph import Features, Graph, as_dense
from datamodules.core.input_hashes import INPUTS, left_behind
from datamodules.core.spec import GraphSpec
from datamodules.core.summary import Summary
from datamodules.core.target import Target

WEIGHTS, TARGET, TOKENS = "The edge weights", "The target", "The tokens"
#: Summaries rest on this many values at most.
SAMPLE = 10_000
_MAX_COLUMNS = 256
#: With fewer values, the middle one says nothing about their unit.
_ENOUGH = 10
_TWENTY_YEARS = 7305


def spread_out(count: int, size: int = SAMPLE) -> np.ndarray:
    """Up to `size` positions below `count`. They are random, since rows may repeat a pattern."""
    if count <= size:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, size, replace=False))


def of_numbers(values: np.ndarray, dates: bool = False) -> Summary:
    """`range` is the least value, the percentiles 5, 50 and 95, and the greatest.

    `size` is the mean logarithm of the values other than zero, and its standard error.
    """
    values = values[spread_out(len(values))].astype(np.float64)
    known = np.sort(values[np.isfinite(values)])
    missing = 1 - len(known) / len(values) if len(values) else 0.0
    summary: Summary = {"count": len(known), "missing": missing}
    if len(known):
        summary |= {"range": _quantiles(known, [0, 0.05, 0.5, 0.95, 1]), "dates": dates}
    if not dates and len(sizes := np.log(abs(known[known != 0]))) >= _ENOUGH:
        summary["size"] = [float(sizes.mean()), float(sizes.std() / len(sizes) ** 0.5)]
    return summary


def of_inputs(graph: Graph) -> dict[str, Summary]:
    found = dict(graph.summaries or {})
    if graph.summaries is None and not graph.features_from_edges:
        found = _of_features(graph.features)
    if graph.summaries is None and graph.edge_features is not None:
        of_edges = _of_features(graph.edge_features).items()
        found |= {f"Edge {name.lower().replace('x', 'edge_attr')}": each for name, each in of_edges}
    if graph.edge_weight is not None:
        found[WEIGHTS] = of_numbers(graph.edge_weight)
    return found


def of_target(target: Target | None, train: np.ndarray) -> dict[str, Summary]:
    """Only the training rows count, unless there are none."""
    found = {}
    if target is not None and not target.kind.discrete:
        for name, single in target.each().items():
            values = single.values[train] if len(train) else single.values
            title = f"{TARGET} {name!r}" if target.kind.several else TARGET
            found[title] = of_numbers(values[~np.isnan(values)]) | {"missing": 0.0}
    return found


def to_store(summaries: dict[str, Summary]) -> dict[str, Summary]:
    """Without the examples, which are values of nodes that the model is not trained on."""
    stored = {name: summary.copy() for name, summary in summaries.items()}
    for summary in stored.values():
        summary.pop("example", None)
    return stored


def knows_features(spec: GraphSpec) -> bool:
    """Whether the model is known to have been trained on features of the user's."""
    measured = (name for name, summary in spec.summaries.items() if "moments" not in summary)
    return any(name.startswith("Column ") or name in ("x", TOKENS) for name in measured)


def _of_features(features: Features) -> dict[str, Summary]:
    """Column by column, or as a whole if there are as many as words or embeddings have."""
    height, width = features.shape
    rows = features[spread_out(height, min(SAMPLE, 1 + 2**19 // max(width, 1)))]
    if width > _MAX_COLUMNS:
        filled = rows[rows != 0] if isinstance(rows, np.ndarray) else rows.data
        return {"x": of_numbers(filled if len(filled) else np.full(height and 1, np.nan))}
    rows = as_dense(rows)
    return {feature_name(index): of_numbers(column) for index, column in enumerate(rows.T)}


def changes(trained: GraphSpec, now: dict[str, Summary], count: int) -> list[str]:
    """A sentence for each input of `count` rows that is unlike training's."""
    before = trained.summaries
    found = [
        f"{name}: {change}"
        for name, summary in now.items()
        if name in before and (change := next(_changes(before[name], summary, count), None))
    ]
    if len(found) > 11:
        found[10:] = [f"{len(found) - 10:,} more inputs are unlike those of training."]
    return found


def of_files(trained: GraphSpec, now: dict[str, Summary], same_graph: bool) -> list[str]:
    """A sentence for each whole input that has come, has gone or was left behind."""
    before, found = trained.summaries, []
    if trained.weighted != (WEIGHTS in now):
        had, has = ("with", "none") if trained.weighted else ("without", "them")
        found.append(f"The model was trained {had} edge weights, but this graph has {has}.")
    if INPUTS in before and INPUTS in now:
        found += left_behind(before[INPUTS], now[INPUTS])
    elif TOKENS in now and not same_graph:
        # Without the hashes of training's files, their sizes still tell.
        entries, nodes = now[TOKENS]["entries"], cast(int, now[TOKENS]["nodes"])
        if entries != nodes and (entries > nodes or entries >= trained.num_nodes):
            found.append(
                f"--data.tokens lists {entries:,} nodes, but this new graph has {nodes:,}. "
                "If that file is still the one of training, pass the new graph's."
            )
    return found


def _changes(old: Summary, new: Summary, rows: int) -> Iterator[str]:
    advice = (
        "so the model cannot use them. "
        "Check that this is the input of training, written in the same way."
    )
    if new.get("missing", 0) - _chance(rows) > max(0.5, old.get("missing", 1) + 0.25):
        yield f"{new['missing']:.0%} of the values are missing, {advice}"
    # A new sample meets unseen values about as often as this one has values only once.
    usual = old.get("unseen", 1) + old.get("unique", 0)
    if new.get("unseen", 0) > max(0.5 + _chance(new.get("count", rows)), usual + 0.25):
        unseen = f"{new['unseen']:.0%} of the values were never seen in training"
        yield f"{unseen}, such as {new['example']}, {advice}"
    if "range" in old and "range" in new and (_far(old, new) or _rescaled(old, new)):
        check = "the years and --data.date_format" if new["dates"] else "the units"
        before = old.get("moments") or _described(old)
        yield (
            f"the values ({_described(new)}) are far from those of training ({before}). "
            f"Check {check}."
        )


def _chance(count: int) -> float:
    """How far a share can stray in a sample of this size."""
    return 0.75 / max(count, 1) ** 0.5


def _far(old: Summary, new: Summary) -> bool:
    """The more values lie outside the old range, the less far they need to."""
    least, *_, greatest = old["range"]
    span = greatest - least or abs(greatest) or 1.0
    # A few values tell little of a range.
    middle = 0.25 if old["count"] >= 3 * _ENOUGH <= new["count"] else 1.0
    allowed = span * np.array([1000, 3, middle, 3, 1000])
    if new["dates"]:
        # Time moves on, but not as far as when 1960 is read as 2060.
        allowed = np.array([np.inf, 1, 1, 1, np.inf]) * _TWENTY_YEARS
    values = np.array(new["range"])
    return bool(((values < least - allowed) | (values > greatest + allowed)).any())


def _rescaled(old: Summary, new: Summary) -> bool:
    """Another unit can leave most values within the range, if it is smaller or the tail long."""
    if "size" not in new:
        return False
    if "size" not in old:
        return "moments" in old and 0 <= new["range"][0] <= new["range"][3] < old["range"][2] / 2
    (before, one_error), (now, other_error) = old["size"], new["size"]
    outside = not old["range"][0] <= new["range"][2] <= old["range"][4]
    factor = 1.5 if outside else 3
    return abs(now - before) > max(np.log(factor), 5 * np.hypot(one_error, other_error))


def estimated(mean: float, std: float, median: float = 0.0, dates: bool = False) -> Summary:
    """A summary of numbers of which only the moments are known."""
    low, high = mean - 3 * std, mean + 3 * std
    moments = f"about {_shown(mean, dates)}, give or take {std:.3g}{' days' * dates}"
    return {"range": [low, low, median, high, high], "count": SAMPLE, "moments": moments}


def column_name(name: str) -> str:
    return f"Column {name!r}"


def feature_name(index: int) -> str:
    return f"Column {index} of x"


def _quantiles(ordered: np.ndarray, levels: list[float]) -> list[float]:
    return [float(ordered[round(level * (len(ordered) - 1))]) for level in levels]


def _described(summary: Summary) -> str:
    least, _, median, _, greatest = (_shown(x, summary["dates"]) for x in summary["range"])
    return f"all {least}" if least == greatest else f"{least} to {greatest}, median {median}"


def _shown(value: float, date: bool) -> str:
    day = datetime.date(1970, 1, 1).toordinal() + value
    if date and 1 <= day <= datetime.date.max.toordinal():
        return datetime.date.fromordinal(int(day)).isoformat()
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e13 else f"{value:.4g}"
