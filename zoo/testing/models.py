"""What a model must satisfy, tried on small made-up data of every shape."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules import GraphDataModule, Synthetic, UsageError
from zoo.models.short_forms import resolve_model
from zoo.module import GraphModule
from zoo.testing.checks import fit_briefly, require, require_close, run_checks
from zoo.testing.shapes import ROWS, SHAPES
from zoo.training.locality import Probe, probing

Make = Callable[[], GraphModule]


def check_model(model: Any, /, **args: Any) -> None:
    """Raises `ConformanceError` unless the model passes every check.

    Args:
        model: A class or a name, as `--model` takes them, or a plain module.
        args: Arguments of its constructor.
    """
    cls: Any
    cls, implied = resolve_model(model)
    if "net" in implied and "net_args" not in args:
        args = {"net_args": args or None}
    make = partial(cls, **implied, **args)
    checks: dict[str, Callable[[], None]] = {task: partial(_task, make, task) for task in cls.tasks}
    checks["pruning"] = partial(_pruning, make, cls.tasks[0])
    checks["batching"] = partial(_batching, make, cls.tasks[0])
    if cls.inductive:
        checks["new graph"] = partial(_new_graph, make, cls.tasks[0])
    for shape, (make_data, tasks) in SHAPES.items():
        if shared := [task for task in cls.tasks if task in tasks]:
            checks[shape] = partial(_shape, make, partial(make_data, shared[0]))
    run_checks(cls.method_name(cls.__name__, implied | args), checks)


class _RequireGradients(Callback):
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for name, parameter in pl_module.named_parameters():
            if parameter.requires_grad:
                gradient = parameter.grad
                if gradient is None:
                    raise AssertionError(f"{name} gets no gradient, so it never learns")
                require(gradient.to_dense().isfinite().all(), f"{name} gets a non-finite gradient")


def _task(make: Make, task: str) -> None:
    _learns_and_is_restored(make(), Synthetic(ROWS, task=task))


def _shape(make: Make, make_data: Callable[[], GraphDataModule]) -> None:
    """A model may refuse a shape, if it says so before training."""
    model, data = make(), make_data()
    try:
        model.attach(data)
    except UsageError:
        return
    _learns_and_is_restored(model, data)


def _learns_and_is_restored(model: GraphModule, data: GraphDataModule) -> None:
    trainer = fit_briefly(model, data, _RequireGradients())
    output = model.predict(data, probabilities=True)
    require(len(output) == ROWS == len(model.embed(data)), "there is not one row per node")
    require(output.isfinite().all(), "an output is NaN or infinite")
    require_close(model.predict(data, probabilities=True), output, "two evaluations differ")
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.ckpt")
        trainer.save_checkpoint(path)
        restored = type(model).load_from_checkpoint(path, weights_only=True)
    require_close(
        restored.predict(data, probabilities=True),
        output,
        "a checkpoint gives other outputs; every argument must be a plain value",
    )


def _pruning(make: Make, task: str) -> None:
    """Believes no declaration, and tries one more graph than the model's own probe did."""
    model = make()
    # Few edges, or a few hops would reach every node.
    data = model.attach(Synthetic(5 * ROWS, num_edges=6 * ROWS, task=task))
    encoder, source = model.eval().encoder, data.sampler
    if encoder.needs.whole_graph:
        if encoder.prunable is None:
            name = model.method_name(type(model).__name__, model.settings)
            reason = f"{name} gets the whole graph and cannot be sampled: {encoder.why_whole}."
            warnings.warn(reason, stacklevel=1)
        return
    differs = "a pruned batch differs from the whole graph; set `prunable = False`"
    nodes = np.array([7, 3, 150])
    with torch.no_grad():
        whole = encoder(source.whole(encoder.needs))
        require_close(
            encoder(source.sample(source.seeds(nodes), encoder.needs)), whole[nodes], differs
        )
    with probing():
        require(Probe(encoder, data.spec, encoder.needs.hops).pruning_agrees(), differs)


def _batching(make: Make, task: str) -> None:
    model, whole = make(), Synthetic(ROWS, task=task)
    model.attach(whole)
    require_close(
        model.predict(Synthetic(ROWS, task=task, fanout=[2]), probabilities=True),
        model.predict(whole, probabilities=True),
        "layer-wise inference differs from the whole graph's",
    )
    if model.inductive:
        other, fresh = Synthetic(ROWS, num_edges=ROWS, task=task), make()
        fresh.build(model.attach(whole).spec)
        fresh.load_state_dict(model.state_dict())
        expected = fresh.predict(other, probabilities=True)
        require_close(model.predict(other, True), expected, "one graph is carried into the next")
    if not model.encoder.needs.whole_graph:
        # Here sources outnumber destinations, unlike in a whole graph.
        fit_briefly(model, Synthetic(ROWS, task=task, fanout=[2], batch_size=4))


def _new_graph(make: Make, task: str) -> None:
    model = make()
    model.attach(Synthetic(ROWS, task=task))
    if model.inductive:
        output = model.predict(Synthetic(2 * ROWS, num_edges=ROWS, task=task), probabilities=True)
        require(len(output) == 2 * ROWS, "there is not one row per node")
        require(output.isfinite().all(), "a graph with isolated nodes gives NaN or infinity")
