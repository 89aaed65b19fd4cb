"""What `zoo validate` and `zoo test` share."""

from pathlib import Path

from datamodules.errors import UsageError
from zoo.cli.libraries import load_libraries
from zoo.cli.parser import checkpoint_parser


def score(command: str, stage: str, args: list[str]) -> None:
    split = "validation" if stage == "val" else "test"
    parser = checkpoint_parser(command, f"Score a checkpoint on the {split} split.")
    parser.add_argument("--output", type=Path, help="a .json file, laid out like result.json")
    options, rest = parser.parse_known_args(args)
    output = options.output
    if output and (output.suffix.lower() != ".json" or output.is_dir()):
        raise UsageError(f"--output must be a file that ends in .json, unlike {output}.")
    load_libraries()

    from zoo.outputs.tables import check_spares_run
    from zoo.runs import closing, display, result, score_warnings
    from zoo.runs.assembly import restore_with_origin

    if output:
        check_spares_run(output)
    parts, config, checkpoint = restore_with_origin(["--ckpt_path", options.ckpt_path, *rest])
    model, datamodule, trainer = parts
    seed = config.seed_everything
    metrics = result.evaluate(trainer, model, datamodule, stage, seed)
    if not metrics:
        raise UsageError(
            f"This graph's {split} split is empty. Give it labelled nodes, or use `zoo predict`."
        )
    if not trainer.is_global_zero:
        return
    scored = closing.counts(model.task, datamodule, metrics)
    display.show_metrics(metrics, model.task, scored)
    score_warnings.show(doubts := score_warnings.about_scores(datamodule, metrics))
    if output:
        run, epoch = checkpoint.get("run", {}), checkpoint.get("epoch", -1)
        outcome = {
            "run_id": run.get("id"),
            "resumed": run.get("resumed", False),
            "epochs": epoch + 1,
            "best_epoch": epoch,
            "scored": scored,
            "metrics": metrics,
            "warnings": datamodule.warnings + doubts,
        }
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            result.write(result.describe(trainer, model, datamodule, seed) | outcome, output)
        except (PermissionError, NotADirectoryError, FileExistsError) as error:
            raise UsageError(f"Cannot write {output}: {error.strerror}.") from error
