"""A checkpoint's metrics on one split, for `zoo validate` and `zoo test`."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import UsageError
from zoo.config.flags import Flag
from zoo.outputs.destinations import check_output
from zoo.runs import closing, display, result, score_warnings
from zoo.runs.restored import Restored, restore
from zoo.storage.json_files import write_record
from zoo.storage.records import Metrics, Result
from zoo.tasks.rivals import rule_metrics


def score(predictor: Restored, stage: str) -> Result | None:
    """The outcome of `val` or `test`, laid out like result.json, in a job's first process."""
    model, data, checkpoint = predictor.model, predictor.data, predictor.checkpoint
    data.check_scores(stage)
    if not (metrics := predictor.metrics(stage)):
        split = "validation" if stage == "val" else "test"
        raise UsageError(
            f"This graph's {split} split is empty. Give it labelled nodes, or use `zoo predict`."
        )
    if not predictor.is_first:
        return None
    run, epoch = checkpoint.get("run"), checkpoint.get("epoch", -1)
    return {
        **result.describe(predictor.trainer, model, data, predictor.seed),
        "run_id": run["id"] if run else None,
        "resumed": run["resumed"] if run else False,
        "epochs": epoch + 1,
        "best_epoch": epoch,
        "scored": closing.counts(model.task, data, metrics),
        "metrics": metrics,
        "baselines": rule_metrics(model.task, data, [stage]),
        "warnings": data.warnings + score_warnings.about_scores(data, metrics),
    }


def show_scores(flags: Sequence[str | Flag], stage: str, output: Path | None) -> Metrics:
    """Print the metrics, and write them to `output` if there is one."""
    if output:
        check_output(output, (".json",))
    predictor = restore(flags, output)
    if (outcome := score(predictor, stage)) is None:
        return {}
    display.show_metrics(outcome, predictor.model.task)
    score_warnings.show(score_warnings.about_scores(predictor.data, outcome["metrics"]))
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_record(outcome, output)
    return outcome["metrics"]
