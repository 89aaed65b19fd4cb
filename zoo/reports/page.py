"""One self-contained HTML page for a run or a benchmark."""

import hashlib
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from datamodules.errors import UsageError
from zoo.config.flags import Flag
from zoo.experiments import render, results, summary
from zoo.outputs.destinations import check_output
from zoo.reports import lists, outcome
from zoo.reports.template import render_page
from zoo.runs import display
from zoo.runs.restored import restore
from zoo.storage.atomic import write_text
from zoo.storage.checkpoint import admit_tasks
from zoo.storage.folders import BENCHMARK
from zoo.storage.json_files import read_record
from zoo.storage.named_code import Unsafe
from zoo.storage.records import FORMAT_VERSION, BenchPlan, Diagnostics, Result
from zoo.tasks import Metric, Task
from zoo.tasks.lists import BASELINE
from zoo.tracking.diagnostics import constant_scores, diagnose
from zoo.tracking.figures import Picture
from zoo.tracking.sketch import sketch

_SAVED = "diagnostics.json"
_FACTS = ("task", "variant", "split", "split_index", "direction", "seed", "device")


def write_report(folder: Path, output: Path | None, safe: bool, flags: Sequence[Flag] = ()) -> Path:
    """`flags` give a run the data that its folder cannot hold."""
    is_run = any((folder / name).is_file() for name in ("result.json", "metrics.csv"))
    if not (is_run or (folder / results.RESULTS).is_file()):
        raise UsageError(
            f"{folder} is neither a run's folder (with result.json or metrics.csv) "
            "nor a benchmark's (with results.csv)."
        )
    file = output or folder / "report.html"
    if file.resolve() != (folder / "report.html").resolve():
        check_output(file, (".html",))
        file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, of_run(folder, safe, flags) if is_run else of_benchmark(folder, safe))
    print(f"Wrote {file}.")
    return file


def of_run(folder: Path, safe: bool = True, flags: Sequence[Flag] = ()) -> str:
    file, config = folder / "result.json", folder / "config.yaml"
    result = read_record(Result, file) if file.exists() else None
    if result is None:
        notes, metrics = ["This run has not finished, so it has no scores yet."], {}
    else:
        admit_tasks([result["task"]], folder, safe)
        notes = list(result["warnings"])
        metrics = {name: value for name, value in result["metrics"].items() if value is not None}
    pictures, tested = [], any(name.startswith("test/") for name in metrics)
    constant, drawing, worth = {}, None, None
    try:
        digest = result["evaluation_digest"] if result else None
        found = _diagnostics(folder, tested, digest, [*flags, Flag("safe", str(safe))])
        pictures, constant = list(found["pictures"].values()), found["constant"]
        drawing, worth = found.get("sketch"), found.get("outcome")
    except Unsafe:
        raise
    except (UsageError, OSError) as error:
        notes.append(f"The pictures that need the model and its data are left out. {error}")
    pictures += _curves(folder / "metrics.csv", result["best_epoch"] if result else None)
    for note in notes:
        print(note, file=sys.stderr)
    question, sections = worth and worth["question"], outcome.sections(worth)
    listed = lists.sections(worth and worth.get("lists"), result)
    page = partial(
        render_page,
        notes=notes,
        sketch=drawing,
        answer=worth["text"] if worth and question else None,
        opening=listed or (sections if question else []),
        sections=[{"pictures": pictures}, *([] if question else sections)],
        config=config.read_text(encoding="utf-8") if config.exists() else None,
    )
    if result is None:
        return page(title=question or folder.name, facts={}, cards={})
    task = summary.task_class(result["task"])
    return page(
        title=question or f"{result['model']} on {result['data']}",
        facts={name: result.get(name) for name in ("model",) * bool(question) + _FACTS},
        cards=_cards(result, metrics),
        verdict=result["graph_gain"]["sentence"] if "graph_gain" in result else None,
        leaderboard=_leaderboard(folder / "leaderboard.csv", result["task"]),
        metrics=metrics and _metric_table(task, metrics, constant, result),
        remarks=_remarks(result, task, constant),
        versions=result["versions"],
    )


def of_benchmark(folder: Path, safe: bool = True) -> str:
    runs = results.read_runs(folder / results.RESULTS)
    admit_tasks(runs["task"], folder, safe)
    file = folder / BENCHMARK.marker
    plan = read_record(BenchPlan, file) if file.exists() else None
    sections, chosen = [], plan["metric"] if plan else None
    for setting, metric, methods in summary.by_setting(runs, chosen):
        own = pd.concat(methods.values())
        tables = render.tables(summary.summarise(own, chosen), summary.compare(own, chosen))
        titles = ("Ranking", "Paired differences")
        sections.append(
            {
                "title": render.describe(setting),
                "pictures": [_ranking(methods, metric)] if metric else [],
                "tables": [t._replace(title=title) for t, title in zip(tables, titles)],  # noqa: B905
            }
        )
    failed = runs[runs["status"] == "failed"]
    notes = [f"{row.run} failed: {row.error}" for row in failed.itertuples()]
    if plan and (missing := plan["count"] * len(plan["entries"]) - len(runs)):
        notes.insert(0, f"The benchmark is unfinished: {missing} runs are still to come.")
    facts = {plan["repeats"]: plan["count"], "flags": " ".join(plan["flags"])} if plan else {}
    return render_page(
        title=f"Benchmark: {folder.resolve().name}",
        facts=facts,
        notes=notes,
        cards={
            "runs finished": str(len(runs) - len(failed)),
            "runs failed": str(len(failed)),
            "seconds in all": f"{runs['seconds'].sum():,.1f}",
        },
        sections=sections,
        benchmark=True,
        versions=plan["versions"] if plan else None,
    )


def _diagnostics(folder: Path, tested: bool, digest: str | None, flags: list[Flag]) -> Diagnostics:
    """They are saved beside the checkpoint, so that a later report needs no data."""
    checkpoint, saved = folder / "best.ckpt", folder / _SAVED
    with checkpoint.open("rb") as file:
        key: list[str | bool] = [hashlib.file_digest(file, "sha256").hexdigest(), tested]
    earlier = read_record(Diagnostics, saved) if saved.exists() else None
    if earlier is not None and earlier["key"] == key and {"sketch", "outcome"} <= earlier.keys():
        return earlier
    try:
        found = _diagnose(checkpoint, key, tested, digest, flags)
    except (UsageError, OSError):
        if earlier is None or earlier["key"] != key:
            raise
        return earlier  # It lacks some pictures, which is better than nothing.
    write_text(saved, json.dumps(found))
    return found


def _diagnose(
    checkpoint: Path, key: list[str | bool], tested: bool, digest: str | None, flags: list[Flag]
) -> Diagnostics:
    # Any change is refused below, and a report takes no flag that accepts one.
    fixed = ["--trainer.devices=1", "--data.accept_drift=true"]
    predictor = restore([f"--ckpt_path={checkpoint}", *flags, *fixed])
    model, data = predictor.model, predictor.data
    if data.fingerprint != data.spec.fingerprint:
        raise UsageError("The graph has changed since the run.")
    if not data.is_as_trained or digest not in (None, data.evaluation_digest):
        raise UsageError("The features, the labels or the split have changed since the run.")
    return {
        "format_version": FORMAT_VERSION,
        "key": key,
        "pictures": diagnose(model, data, tested),
        "constant": constant_scores(model, data, tested),
        "sketch": sketch(data, tested),
        "outcome": outcome.measure(model, data, tested),
    }


def _curves(path: Path, best_epoch: int | None) -> list[Picture]:
    if not path.exists():
        return []
    try:
        history = pd.read_csv(path, index_col="epoch", dtype=float)
    except ValueError as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if history.index.nunique() < 2:
        return []
    by_metric: dict[str, dict[str, tuple[pd.Index, np.ndarray]]] = {}
    for name, column in history.items():
        stage, _, metric = str(name).partition("/")
        if stage in ("train", "val") and len(values := column.dropna()):
            by_metric.setdefault(metric, {})[str(name)] = (values.index, values.to_numpy())
    return [
        {"kind": "curves", "scope": metric, "lines": lines, "best_epoch": best_epoch}
        for metric, lines in by_metric.items()
    ]


def _cards(result: Result, metrics: dict[str, float]) -> dict[str, str]:
    cards = {}
    if metric := summary.headline(result["task"], metrics, own=result.get("headline")):
        for name in (metric.name, metric.name.replace("test/", "val/")):
            if name in metrics:
                cards[name] = render.number(metrics[name], metric) + "%" * metric.percent
    counts = {"epochs": result["epochs"], "kept epoch": result["best_epoch"]}
    shown = {**({} if result["epochs"] == 1 else counts), "seconds": result.get("seconds")}
    cards |= {label: f"{round(value, 1):,}" for label, value in shown.items() if value is not None}
    return cards


def _remarks(result: Result, task: type[Task], constant: dict[str, float]) -> list[str]:
    lines = []
    if result["epochs"] > 1:
        lines.append("The scores are those of the kept epoch, whose weights the run saved.")
    if constant:
        lines.append("The constant baseline always gives the one answer that suits training best.")
    for rule in list(result.get("baselines", {}))[-1:]:
        lines.append(f"The rule predicts “{rule}”, and is scored on the same rows.")
    return lines + display.about_training(result["metrics"], task)


def _metric_table(
    task: type[Task],
    metrics: dict[str, float],
    constant: dict[str, float],
    result: Result,
) -> render.Table:
    stages = [s for s in ("train", "val", "test") if any(m.startswith(f"{s}/") for m in metrics)]
    names = dict.fromkeys(name.partition("/")[2] for name in metrics)
    columns = {stage: (stage, metrics) for stage in stages}
    title = "Metrics"
    if scored := next(iter(constant), "").partition("/")[0]:
        columns["constant"] = scored, constant
        title += f", with the constant baseline's on {scored}"
    for scores in result.get("baselines", {}).values():
        columns["rule"] = stages[-1], {k: v for k, v in scores.items() if v is not None}
    if popular := {k.replace(BASELINE, ""): v for k, v in metrics.items() if BASELINE in k}:
        columns["popularity"] = stages[-1], popular
        title += f", with the popularity baseline's on {stages[-1]}"
    rows = [
        [render.with_unit(metric)]
        + [
            render.number(scores.get(f"{stage}/{metric.name}", math.nan), metric)
            for stage, scores in columns.values()
        ]
        + [metric.meaning]
        for metric in (task.metric(name) for name in names if name in task.metrics)
    ]
    rows += display.count_rows(
        result["scored"], [stage for stage, _ in columns.values()], render.MISSING
    )
    return render.Table(title, ["metric", *columns], rows)


def _leaderboard(path: Path, task: str) -> render.Table | None:
    """What `zoo auto` tried, by the metric that it chose with, and the blend's test score."""
    if not path.exists():
        return None
    try:
        board = pd.read_csv(path, dtype={"model": str, "status": str, "error": str})
        metric = summary.task_class(task).metric(board.columns[1])
        tested = metric.name.replace("val/", "test/")
        scores = [metric.name, tested] if tested in board else [metric.name]
        columns = {"model": board["model"]}
        for name in scores:
            header = render.with_unit(replace(metric, name=name))
            columns[header] = board[name].map(partial(render.number, metric=metric))
        forms = {"share": "{:.0%}", "epochs": "{:,.0f}", "seconds": "{:,.1f}", "status": "{}"}
        for name, form in forms.items():
            columns[name] = board[name].map(form.format, na_action="ignore")
        if board["error"].notna().any():
            columns["error"] = board["error"].fillna("")
    except (ValueError, LookupError, TypeError) as error:
        raise UsageError(f"Cannot read {path}: {type(error).__name__}: {error}") from error
    cells = pd.DataFrame(columns).astype(object).fillna(render.MISSING)
    return render.Table("Leaderboard", list(columns), cells.to_numpy().tolist())


def _ranking(methods: dict[str, pd.DataFrame], metric: Metric) -> Picture:
    scale = 100 if metric.percent else 1
    drawn = [
        {"name": name, "values": values, "interval": summary.interval(values)}
        for name, runs in methods.items()
        if len(values := scale * summary.scores(runs, metric.name).to_numpy())
    ]
    return {"kind": "ranking", "methods": drawn, "x_label": render.with_unit(metric)}
