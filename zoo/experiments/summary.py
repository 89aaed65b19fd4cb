"""Statistics over a benchmark's runs: means, confidence intervals and paired comparisons."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from zoo.registry import TASKS
from zoo.tasks import Metric, Task

#: Runs can be compared only if they agree on all of these.
SETTING = ["data", "variant", "task", "split"]
CONFIDENCE = 0.95

_SUMMARY = [*SETTING, "method", "metric", "n", "mean", "sd", "ci_low", "ci_high"]
_SUMMARY += ["val_mean", "seconds", "epochs", "failed"]
_COMPARISON = [*SETTING, "metric", "better", "worse", "n", "difference", "ci_low", "ci_high"]
_COMPARISON += ["wins", "p", "p_holm"]


def task_class(task: str) -> type[Task]:
    """A run that failed, or has not finished, names no task."""
    return TASKS.load(task) if task else Task


def headline(
    task: str, measured: Iterable[str], chosen: str | None = None, own: str | None = None
) -> Metric | None:
    """The metric that ranks a task's runs: on test if scored.

    It is `chosen` if they have it, or else the one that the task names as its `own` on their data.
    """
    kind, keys = task_class(task), set(measured)
    names = (chosen, own, *kind.headlines, "loss")
    wanted = [chosen, *(f"{stage}/{name}" for name in names for stage in ("test", "val"))]
    return next((kind.metric(key) for key in wanted if key in keys), None)


def interval(values: np.ndarray) -> tuple[float, float]:
    """Student's confidence interval of the mean. One value has none."""
    if len(values) < 2:
        return np.nan, np.nan
    half = stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * _standard_error(values)
    return values.mean() - half, values.mean() + half


def summarise(runs: pd.DataFrame, chosen: str | None = None) -> pd.DataFrame:
    """One row per setting and method, the best method of each setting first."""
    rows = []
    for setting, ranking, methods in by_setting(runs, chosen):
        metric = ranking.name if ranking else None
        for method, own in (methods | _rules(methods, metric)).items():
            done = own[own["status"] == "ok"]
            values = scores(own, metric).to_numpy()
            validation = scores(own, metric and f"val/{metric.partition('/')[2]}")
            low, high = interval(values)
            rows.append(
                setting
                | {"method": method, "metric": metric or "", "n": len(values)}
                | {"mean": values.mean() if len(values) else np.nan}
                | {"sd": values.std(ddof=1) if len(values) > 1 else np.nan}
                | {"ci_low": low, "ci_high": high, "val_mean": validation.mean()}
                # The median, because a process's first run also reads the data.
                | {"seconds": done["seconds"].median(), "epochs": done["epochs"].median()}
                | {"failed": len(own) - len(done)}
            )
    return pd.DataFrame(rows, columns=_SUMMARY)


def _rules(methods: dict[str, pd.DataFrame], metric: str | None) -> dict[str, pd.DataFrame]:
    """Each baseline that runs hold as `RULE/METRIC`, as a method with one run for each split."""
    runs, found = pd.concat(methods.values()), {}
    for column in runs.columns[runs.columns.str.endswith(f"/{metric}")]:
        rule = column.removesuffix(f"/{metric}")
        if len(own := runs.dropna(subset=column).drop_duplicates(["split_index", column])):
            scored = own.filter(like=f"{rule}/").rename(columns=lambda k: k.partition("/")[2])
            found[rule] = scored.join(own[["seed", "split_index", "status"]])
            found[rule][["seconds", "epochs"]] = np.nan
    return found


def compare(runs: pd.DataFrame, chosen: str | None = None) -> pd.DataFrame:
    """A paired t-test for each two methods of a setting, over the seeds that both finished."""
    rows = []
    for setting, ranking, methods in by_setting(runs, chosen):
        if ranking is None:
            continue
        metric, sign = ranking.name, 1 if ranking.higher_is_better else -1
        family = []
        for better, worse in combinations(methods, 2):
            gap = (scores(methods[better], metric) - scores(methods[worse], metric)).dropna()
            if len(gap) < 2:
                continue
            if sign * gap.mean() < 0:
                better, worse, gap = worse, better, -gap
            low, high = interval(gap.to_numpy())
            family.append(
                setting
                | {"metric": metric, "better": better, "worse": worse, "n": len(gap)}
                | {"difference": gap.mean(), "ci_low": low, "ci_high": high}
                | {"wins": int((sign * gap > 0).sum()), "p": _p_value(gap.to_numpy())}
            )
        adjusted = holm(np.array([row["p"] for row in family]))
        rows += [row | {"p_holm": p} for row, p in zip(family, adjusted, strict=True)]
    return pd.DataFrame(rows, columns=_COMPARISON)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's correction of p-values for the number of comparisons. NaN stays NaN."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)).clip(max=1)
    return adjusted


def by_setting(
    runs: pd.DataFrame, chosen: str | None = None
) -> Iterable[tuple[dict[str, str], Metric | None, dict[str, pd.DataFrame]]]:
    """Each setting, its headline metric, and its methods' runs from the best mean to the worst."""
    runs = runs.assign(method=runs["recipe"].where(runs["recipe"] != "", runs["model"]))
    for key, group in runs.groupby(SETTING, sort=False):
        setting = dict(zip(SETTING, key, strict=True))
        measured = group.dropna(axis="columns", how="all").columns
        own = min(filter(None, group.get("headline", ())), default=None)
        metric = headline(setting["task"], measured, chosen, own)
        methods = dict(iter(group.groupby("method", sort=False)))
        name, ascending = (metric.name, not metric.higher_is_better) if metric else (None, False)
        means = pd.Series({method: scores(each, name).mean() for method, each in methods.items()})
        ranked = means.sort_values(ascending=ascending, kind="stable")
        yield setting, metric, {name: methods[name] for name in ranked.index}


def scores(runs: pd.DataFrame, metric: str | None) -> pd.Series:
    """One method's values of a metric, by seed and split."""
    if metric not in runs:
        return pd.Series(dtype=float)
    return runs.set_index(["seed", "split_index"])[metric].dropna().astype(float)


def _p_value(gap: np.ndarray) -> float:
    if np.allclose(gap, gap[0], rtol=0, atol=1e-12):
        # Without spread the test is undefined, and no spread is no proof of a difference.
        return np.nan
    return float(2 * stdtr(len(gap) - 1, -abs(gap.mean()) / _standard_error(gap)))


def _standard_error(values: np.ndarray) -> float:
    """`scipy.stats` has this too, and takes a quarter of a second to import."""
    return values.std(ddof=1) / np.sqrt(len(values))
