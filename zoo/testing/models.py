"""What a model must satisfy, tried on small synthetic graphs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.datasets.synthetic import Synthetic
from zoo.module import GraphModule
from zoo.registry import MODELS
from zoo.testing.checks import fit_briefly, require, require_close, run_checks

Make = Callable[[], GraphModule]
NODES = 60


def check_model(model: type | str, /, **args: Any) -> None:
    """Raises `ConformanceError` unless the class, or the registered name, passes every check.

    `args` go to its constructor.
    """
    cls: Any = MODELS.load(model) if isinstance(model, str) else model
    make = partial(cls, **args)
    checks: dict[str, Callable[[], None]] = {task: partial(_task, make, task) for task in cls.tasks}
    checks["batching"] = partial(_batching, make, cls.tasks[0])
    if cls.inductive:
        checks["new graph"] = partial(_new_graph, make, cls.tasks[0])
    run_checks(cls.__name__, checks)


class _RequireGradients(Callback):
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, parameter in pl_module.named_parameters():
            if parameter.requires_grad:
                gradient = parameter.grad
                if gradient is None:
                    raise AssertionError(f"{name} gets no gradient, which stops DDP")
                require(gradient.to_dense().isfinite().all(), f"{name} gets a non-finite gradient")


def _task(make: Make, task: str) -> None:
    model, data = make(), Synthetic(NODES, task=task)
    trainer = fit_briefly(model, data, _RequireGradients())
    output = model.predict(data, probabilities=True)
    require(len(output) == NODES == len(model.embed(data)), "there is not one row per node")
    require(output.isfinite().all(), "an output is NaN or infinite")
    require_close(model.predict(data, probabilities=True), output, "two evaluations differ")
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.ckpt")
        trainer.save_checkpoint(path)
        restored = type(model).load_from_checkpoint(path, weights_only=True)
    require_close(
        restored.predict(data, probabilities=True),
        output,
        "a checkpoint gives other outputs; pass every argument to self.remember",
    )


def _batching(make: Make, task: str) -> None:
    model, whole = make(), Synthetic(NODES, task=task)
    model.attach(whole)
    require_close(
        model.predict(Synthetic(NODES, task=task, fanout=[2]), probabilities=True),
        model.predict(whole, probabilities=True),
        "layer-wise inference differs from the whole graph's",
    )
    # Here sources outnumber destinations, unlike in a whole graph.
    fit_briefly(model, Synthetic(NODES, task=task, fanout=[2], batch_size=4))


def _new_graph(make: Make, task: str) -> None:
    model = make()
    model.attach(Synthetic(NODES, task=task))
    output = model.predict(Synthetic(2 * NODES, num_edges=NODES, task=task), probabilities=True)
    require(len(output) == 2 * NODES, "there is not one row per node")
    require(output.isfinite().all(), "a graph with isolated nodes gives NaN or infinity")
