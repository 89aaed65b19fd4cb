"""A whole epoch through `zoo fit` against each library's fastest form, under Lightning."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import Tensor
from torch.nn.functional import cross_entropy

from benchmarks import harness, peers, steps
from zoo.config.resolved import resolve
from zoo.runs.library_noise import without_noise
from zoo.runs.run import train
from zoo.training.heap import keeping_freed_memory

EPOCHS, ROUNDS, DROPOUT = 100, 3, 0.5


class Stopwatch(lightning.Callback):
    """From the first epoch to the end of fitting, so the closing checkpoint writes count."""

    def on_train_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        if stage == "fit":
            self.per_epoch = (time.perf_counter() - self.start) / EPOCHS


class Peer(lightning.LightningModule):
    """Holds a cut of the graph for the training nodes, and one for the validation nodes."""

    def __init__(self, case: steps.Case, form: peers.Form) -> None:
        super().__init__()
        data, model = steps.load(case.graph), steps.build(case)
        whole = peers.Whole.of(data, harness.CPU)
        self.network = form.network(case.kind, model, DROPOUT)
        self.training_part, self.validation_part = (
            (form.inputs(case.kind, whole, nodes, model), whole.y[nodes])
            for nodes in (whole.train, whole.val)
        )
        with torch.no_grad():
            found = self.network.eval()(self.validation_part[0]).softmax(1)
        torch.testing.assert_close(found, model.predict(data, probabilities=True)[whole.val])
        self.network.train()

    def loss(self) -> Tensor:
        inputs, target = self.training_part
        return cross_entropy(self.network(inputs), target)

    def scores(self) -> dict[str, Tensor]:
        inputs, target = self.validation_part
        output = self.network(inputs)
        accuracy = (output.argmax(1) == target).float().mean()
        return {"val/loss": cross_entropy(output, target), "val/acc": accuracy}

    def training_step(self, _: int) -> Tensor:
        self.log("train/loss", loss := self.loss(), batch_size=1)
        return loss

    def validation_step(self, _: int) -> None:
        self.log_dict(self.scores(), batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01, weight_decay=5e-4, fused=True)


def flags(case: steps.Case, folder: Path) -> list[str]:
    given = f"--model {case.kind} --data {case.graph} --data.direction undirected --patience 0"
    given += f" --model.hidden {case.hidden} --model.dropout {DROPOUT} --model.input_dropout 0"
    given += f" --data.adapt false --trainer.max_epochs {EPOCHS} --trainer.accelerator cpu"
    return [*given.split(), "--run_dir", str(folder)]


def ours(case: steps.Case, folder: Path) -> float:
    train(resolve(flags(case, folder)), callbacks=[watch := Stopwatch()])
    return watch.per_epoch


def under_lightning(case: steps.Case, form: peers.Form, folder: Path) -> float:
    """Logs each epoch and keeps the best one, as `zoo fit` does."""
    trainer = lightning.Trainer(
        max_epochs=EPOCHS,
        accelerator="cpu",
        logger=CSVLogger(folder),
        enable_progress_bar=False,
        callbacks=[watch := Stopwatch(), ModelCheckpoint(folder, monitor="val/acc", mode="max")],
    )
    trainer.fit(Peer(case, form), [0], [0])
    return watch.per_epoch


def bare(case: steps.Case, form: peers.Form, _: Path) -> float:
    """The same arithmetic in a plain loop, which records nothing."""
    peer = Peer(case, form)
    step, start = steps.stepper(peer.loss, steps.adam(peer)), time.perf_counter()
    for _epoch in range(EPOCHS):
        peer.train()
        step()
        with torch.no_grad():
            peer.eval().scores()
    return (time.perf_counter() - start) / EPOCHS


def fastest_forms(case: steps.Case) -> list[peers.Form]:
    """One for each library, the fastest first."""
    times = harness.interleaved(steps.sides(case, harness.CPU)[1], 0.2, rounds=2)
    best: dict[str, peers.Form] = {}
    for form in sorted(times, key=times.__getitem__):
        best.setdefault(form.library.name, form)
    return list(best.values())


def milliseconds(sides: dict[str, Callable[[Path], float]], folder: Path) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in sides}
    with (
        (folder / "output").open("w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
        without_noise(),
    ):
        for turn in range(ROUNDS):
            for name, side in sides.items():
                with keeping_freed_memory():  # As `zoo fit` does.
                    times[name].append(side(folder / f"{name}-{turn}"))
    return {name: 1e3 * statistics.median(seconds) for name, seconds in times.items()}


def compare() -> None:
    names = [library.name for library in peers.libraries(harness.CPU)]
    harness.print_header(
        f"A whole epoch of a run, threads: {torch.get_num_threads()}",
        *("model, graph, width", "zoo ms", *(f"{name} ms" for name in names), "ratio"),
        *("over the least", "bare loop ms", "peak GB of `zoo fit`"),
    )
    for case in (case for case in steps.TWELVE if case.kind == "GCN"):
        forms = fastest_forms(case)
        sides = {form.library.name: partial(under_lightning, case, form) for form in forms}
        sides |= {"zoo": partial(ours, case), "bare": partial(bare, case, forms[0])}
        with tempfile.TemporaryDirectory() as folder:
            times = milliseconds(sides, Path(folder))
            _, peak = harness.run_zoo("fit", *flags(case, Path(folder, "alone")))
        ratio = min(times[name] for name in names) / times["zoo"]
        cells = [f"{times[name]:.1f}" for name in ("zoo", *names)]
        least = sum(steps.work(case, training=each).least_seconds() for each in (True, False))
        cells += [f"{ratio:.1f}×", f"{times['zoo'] / 1e3 / least:.0f}×", f"{times['bare']:.1f}"]
        harness.print_row([case, *cells, f"{peak / 1e9:.2f}"])
