"""Statistics over a benchmark's runs: means, confidence intervals and paired comparisons."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

#: Runs can be compared only if they agree on all of these.
SETTING = ["data", "variant", "task", "split"]
HEADLINES = {
    "classification": "acc",
    "regression": "mse",
    "link": "auroc",
    "embedding": "probe_acc",
}
CONFIDENCE = 0.95

_SUMMARY = [*SETTING, "method", "metric", "n", "mean", "sd", "ci_low", "ci_high"]
_SUMMARY += ["val_mean", "seconds", "epochs", "failed"]
_COMPARISON = [*SETTING, "metric", "better", "worse", "n", "difference", "ci_low", "ci_high"]
_COMPARISON += ["wins", "p", "p_holm"]


def lower_is_better(metric: str) -> bool:
    return metric.rpartition("/")[2] in ("loss", "mse", "rmse", "mae", "probe_mse")


def headline(task: str, measured: Iterable[str]) -> str | None:
    """The metric that ranks runs of a task: on the test split if that was scored."""
    names = set(measured)
    # Embeddings of a graph with a numeric target, or with none, have no accuracy.
    choices = (HEADLINES.get(task), "probe_mse", "loss")
    wanted = (f"{stage}/{name}" for stage in ("test", "val") for name in choices)
    return next((name for name in wanted if name in names), None)


def interval(values: np.ndarray) -> tuple[float, float]:
    """Student's confidence interval of the mean. One value has none."""
    if len(values) < 2:
        return np.nan, np.nan
    half = stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * stats.sem(values)
    return values.mean() - half, values.mean() + half


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """One row per setting and method, the best method of each setting first."""
    rows = []
    for setting, metric, methods in by_setting(runs):
        for method, own in methods.items():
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


def compare(runs: pd.DataFrame) -> pd.DataFrame:
    """A paired t-test for each two methods of a setting, over the seeds that both finished."""
    rows = []
    for setting, metric, methods in by_setting(runs):
        if metric is None:
            continue
        sign = -1 if lower_is_better(metric) else 1
        family: list[dict[str, Any]] = []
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
    runs: pd.DataFrame,
) -> Iterable[tuple[dict[str, str], str | None, dict[str, pd.DataFrame]]]:
    """Each setting, its headline metric, and its methods' runs from the best mean to the worst."""
    runs = runs.assign(method=runs["recipe"].where(runs["recipe"] != "", runs["model"]))
    for key, group in runs.groupby(SETTING, sort=False):
        setting = dict(zip(SETTING, key, strict=True))
        metric = headline(setting["task"], group.dropna(axis="columns", how="all").columns)
        methods = dict(iter(group.groupby("method", sort=False)))
        means = pd.Series({name: scores(own, metric).mean() for name, own in methods.items()})
        ranked = means.sort_values(ascending=lower_is_better(metric or ""), kind="stable")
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
    return float(stats.ttest_1samp(gap, 0).pvalue)
