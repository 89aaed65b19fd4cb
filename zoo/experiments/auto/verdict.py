"""How a search closes: its leaderboard, and what it gained over the simple rivals."""

import math
from typing import Any

import pandas as pd

from zoo.experiments import render
from zoo.experiments.auto.blending import Gain
from zoo.experiments.auto.race import Race
from zoo.experiments.results import Row
from zoo.storage.records import Result
from zoo.tasks import Metric

LEADERBOARD = "leaderboard.csv"


def leaderboard(race: Race, weights: dict[str, float], result: Result) -> pd.DataFrame:
    """What was kept, the candidates from the best down, and any rule. Only the first is tested."""
    total = sum(weights.values()) or 1
    kept: Row = {"status": "kept", "run": ".", **result["metrics"]}
    rows = [{"model": "Blend"} | kept] if race.validation else []
    for entrant in race.standing + [each for each in race.entrants if each.score is None]:
        row: Row = {"model": entrant.name, "status": "not tried", "error": entrant.error}
        if entrant.error:
            row["status"] = "failed"
        elif entrant.epochs:
            row |= {"status": "finished" if entrant.finished else "stopped", "run": entrant.folder}
            row |= {"share": weights.get(entrant.name, 0) / total, "epochs": entrant.epochs}
            row |= {"seconds": round(entrant.seconds, 1), **race.result_of(entrant)["metrics"]}
        rows.append(row if rows else row | kept)
    for rule, own in result.get("baselines", {}).items():
        validated = {name: value for name, value in own.items() if name.startswith("val/")}
        rows.append({"model": rule, "status": "baseline", **validated})
    frame, first = pd.DataFrame(rows), ["model", race.metric.name, "share", "epochs", "seconds"]
    scores = [name for name in frame if name.startswith(("val/", "test/")) and name not in first]
    frame = frame.reindex(columns=[*first, "status", *scores, "run", "error"])
    return frame.astype({"epochs": "Int64"})


def as_table(board: pd.DataFrame, metric: Metric) -> render.Table:
    def cell(value: Any, form: str) -> str:
        return render.MISSING if pd.isna(value) else format(value, form)

    rows = [
        [
            row["model"],
            render.number(row[metric.name], metric),
            cell(row["share"] or math.nan, ".0%"),
            cell(row["epochs"], ".0f"),
            cell(row["seconds"], ".0f"),
            row["status"],
        ]
        for row in board.to_dict("records")
    ]
    header = ["model", render.with_unit(metric), "share of blend", "epochs", "seconds", "status"]
    if board["model"][0] != "Blend":
        header, *rows = (row[:2] + row[3:] for row in (header, *rows))
    return render.Table("Leaderboard", header, rows)


def winner_sentence(winner: str, metric: Metric, own: float, rivals: dict[str, float]) -> str:
    """`rivals` are the simplest one's score, and then any stronger one's."""
    stage, _, name = metric.name.partition("/")
    ours, *theirs = (
        render.number(v, metric) + "%" * metric.percent for v in (own, *rivals.values())
    )
    roles = ("the simplest rival", "the best of the simple ones on validation")
    listed = [f"{v} from {n} ({role})" for v, n, role in zip(theirs, rivals, roles, strict=False)]
    against = f", against {' and '.join(listed)}" if listed else ""
    sign = 1 if metric.higher_is_better else -1
    doubt = " So it is no better than a simple rival." * any(
        sign * value >= sign * own for value in rivals.values()
    )
    split = "test" if stage == "test" else "validation"
    return (
        f"{winner} was the best model on validation. Its {split} {name} is {ours}{against}.{doubt}"
    )


def sentence(gain: Gain, metric: Metric, rival: str, count: int, noun: str = "node") -> str:
    """`rival` says where the scores without the graph come from."""
    stage, _, name = metric.name.partition("/")
    unit, points = ("%", " points") if metric.percent else ("", "")
    with_it, without = (render.number(value, metric) + unit for value in gain[:2])
    scores = f"{name} is {with_it} with the graph and {without} {rival}"
    nodes = f"{count:,} {'test' if stage == 'test' else 'validation'} {noun}s"
    if math.isnan(gain.low):
        return f"The {nodes} are too few to say what the graph adds."
    verdict = "The graph helped" if gain.low > 0 else "The graph gave no clear gain"
    gap = (gain.with_it - gain.without) * (1 if metric.higher_is_better else -1)
    size, low, high = (render.number(value, metric, "+") for value in (gap, gain.low, gain.high))
    return (
        f"{verdict}: on {nodes}, {scores}, a gain of {size}{points} (95% interval {low} to {high})."
    )
