"""`zoo dashboard`: build a Weights & Biases workspace."""

import os
from pathlib import Path

from datamodules.errors import UsageError
from zoo.cli.parser import Parser
from zoo.errors import RunFailed
from zoo.registry import TASKS
from zoo.storage.atomic import write_text


def main(args: list[str]) -> None:
    parser = Parser("zoo dashboard", description="Save a workspace in a Weights & Biases project.")
    parser.add_argument("--wandb", required=True, metavar="[ENTITY/]PROJECT")
    parser.add_argument("--task", default="classification", help="whose runs to show")
    parser.add_argument(
        "--output", type=Path, metavar="FILE.json", help="write it there, and contact no server"
    )
    options = parser.parse_args(args)
    task = TASKS.find(options.task).name

    import wandb
    from wandb.sdk.lib.service.service_connection import WandbApiFailedError

    from zoo.outputs.destinations import check_output
    from zoo.reports import dashboard
    from zoo.tracking.wandb_run import check_project, obstacle

    entity, project = check_project(options.wandb)
    entity = entity or os.environ.get("WANDB_ENTITY")
    if options.output:
        check_output(options.output, (".json",))
        options.output.parent.mkdir(parents=True, exist_ok=True)
        write_text(options.output, dashboard.as_json(dashboard.build(entity or "", project, task)))
        print(f"Wrote {options.output}.")
        return
    if reason := obstacle():
        raise UsageError(
            f"The workspace cannot be saved, because {reason}. Go online and run `wandb login`, "
            "or write it to a file with --output FILE.json."
        )
    try:
        entity = entity or wandb.Api().default_entity
        if not entity:
            raise UsageError("Your W&B account has no default entity. Give --wandb ENTITY/PROJECT.")
        print(f"Saved {dashboard.build(entity, project, task).save().url}")
    except (wandb.Error, WandbApiFailedError) as error:
        raise RunFailed(
            f"W&B did not save the workspace: {str(error).strip()}. Check that the project "
            f"{options.wandb} exists, and that your key may write there."
        ) from error
