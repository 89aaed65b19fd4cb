"""The Weights & Biases workspace for a project of the zoo's runs."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from zoo.registry import TASKS
from zoo.tracking.diagnostics import NAMES
from zoo.tracking.wandb_run import PICTURES, SCORE


def build(entity: str, project: str, task: str) -> workspaces.Workspace:
    """A leaderboard, learning curves and diagnostics, for the project's runs of one task."""
    kind = TASKS.load(task)
    headline = kind.headlines[0]
    leaderboard: list = [
        panels.BarPlot(
            title=f"{metric}, mean and standard deviation",
            metrics=[metric],
            groupby_aggfunc="mean",
            groupby_rangefunc="stddev",
        )
        for metric in (SCORE, f"test/{headline}", f"val/{headline}")
    ]
    leaderboard.append(
        panels.ScatterPlot(
            title="Score against time",
            x=panels.SummaryMetric("seconds"),
            y=panels.SummaryMetric(SCORE),
        )
    )
    curves: list = [
        panels.LinePlot(title=metric, x="epoch", y=[metric])
        for metric in ("train/loss", "val/loss", *(f"val/{name}" for name in kind.curves))
    ]
    pictures: list = [
        panels.MediaBrowser(title=name.replace("_", " "), media_keys=[PICTURES + name])
        for name in NAMES
    ]
    sections = {"Leaderboard": leaderboard, "Learning curves": curves, "Diagnostics": pictures}
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=f"zoo {task}",
        sections=[
            workspaces.Section(name=name, panels=members, is_open=True)
            for name, members in sections.items()
        ],
        runset_settings=workspaces.RunsetSettings(
            filters=workspaces.And(
                workspaces.Config("task") == task, workspaces.Config("job") != "tune"
            ),
            groupby=[workspaces.Config(name) for name in ("data", "variant", "method")],
            order=[workspaces.Ordering(workspaces.Summary(SCORE), ascending=False)],
        ),
    )


def as_json(workspace: workspaces.Workspace) -> str:
    """The specification that saving would send. The library has no public way to get it."""
    return workspace._to_model().spec.model_dump_json(by_alias=True, exclude_none=True, indent=2)
