"""`zoo.fit`."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from zoo.api.keywords import as_flags
from zoo.config.python_messages import in_python
from zoo.config.resolved import resolve
from zoo.models.blend import Blend
from zoo.module import GraphModule
from zoo.runs.finished import Run
from zoo.runs.run import train


@in_python()
def fit(model: Any = None, data: Any = None, *, quiet: bool = False, **settings: Any) -> Run:
    """Train a model, stop early on validation, and test the best epoch, as `zoo fit` does.

    Args:
        model: A name, a class, an instance, or a mapping such as
            `{"class_path": "GCN", "hidden": 32}`. A plain torch module will do. An instance is
            trained in place. One that has weights is fine-tuned, as with `init_from`.
        data: A name, a class, a data module, a PyG `Data`, or a mapping such as
            `{"edges": frame_or_networkx_graph, "nodes": frame, "target": "churned"}`.
        quiet: Show no notes, progress or scores.
        settings: Any other flag of `zoo fit`: `trainer={"max_epochs": 50}`, `seed_everything`,
            `run_dir`, `patience`, `monitor`, `recipe`, `config`, `ckpt_path`, `safe` and so on.
            `refit=run` trains that run's model anew on every labelled example,
            `init_from=run` fine-tunes it, with `freeze=True` only its head, and `ensemble=5`
            averages five seeds.

    Example:
        >>> run = zoo.fit("GCN", "Cora", trainer={"max_epochs": 50})
        >>> run.metrics["test/acc"], run.model, run.dir
    """
    given = dict(model) if isinstance(model, Mapping) else {"class_path": model}
    if isinstance(net := given.get("class_path"), nn.Module) and not isinstance(net, GraphModule):
        # The short form would train a copy.
        model = given | {"class_path": "zoo.models.plain:Module", "net": net}
    if isinstance(model, Blend) and model.spec is not None:
        model = model.main_model
    if isinstance(model, GraphModule) and model.member_epochs:
        settings.setdefault("ensemble", len(model.member_epochs))
    if data is None and isinstance(
        earlier := settings.get("refit", settings.get("init_from")), Run
    ):
        data = earlier.data
    config = resolve(as_flags(model=model, data=data, **settings))
    run = train(config, quiet=quiet, in_place=True)
    run.data = data if config.objects("data") else None
    return run
