"""A whole epoch through `zoo fit` against plain PyG under Lightning's defaults."""

import contextlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

import datamodules
import zoo
from benchmarks import harness, peers
from zoo.runs.config import resolve
from zoo.runs.library_noise import without_noise
from zoo.runs.run import run

EPOCHS, ROUNDS, DROPOUT = 150, 3, 0.5


class Stopwatch(lightning.Callback):
    """From the first epoch to the end of fitting, so the closing checkpoint writes count."""

    def on_train_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        if stage == "fit":
            self.per_epoch = (time.perf_counter() - self.start) / EPOCHS


class PlainModule(lightning.LightningModule):
    def __init__(self, peer: peers.Peer) -> None:
        super().__init__()
        self.peer = peer

    def training_step(self, graph: Data) -> Tensor:
        output = self.peer(graph.x, graph.x, graph.edge_index)
        loss = cross_entropy(output[graph.train], graph.y[graph.train])
        self.log("train/loss", loss, batch_size=1)
        return loss

    def validation_step(self, graph: Data) -> None:
        output, target = (
            self.peer(graph.x, graph.x, graph.edge_index)[graph.val],
            graph.y[graph.val],
        )
        self.log("val/loss", cross_entropy(output, target), batch_size=1)
        self.log("val/acc", (output.argmax(1) == target).float().mean(), batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 0.01, weight_decay=5e-4, fused=True)


def ours(name: str, folder: Path) -> float:
    flags = f"--model GCN --data {name} --model.hidden 16 --model.dropout {DROPOUT} --patience 0"
    flags += f" --model.input_dropout 0 --trainer.max_epochs {EPOCHS} --trainer.accelerator cpu"
    run(resolve([*flags.split(), "--run_dir", str(folder)]), callbacks=[watch := Stopwatch()])
    return watch.per_epoch


def theirs(name: str, folder: Path) -> float:
    data, model = getattr(datamodules, name)(), zoo.models.GCN(hidden=16)
    model.attach(data)
    graph, peer = peers.to_pyg(data), peers.Peer("GCN", model, DROPOUT)
    with torch.no_grad():
        scores = peer.eval()(graph.x, graph.x, graph.edge_index)
    torch.testing.assert_close(scores.softmax(1), model.predict(data, probabilities=True))
    watch = Stopwatch()
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, accelerator="cpu", default_root_dir=folder, callbacks=[watch]
    )
    # PyG's own loader would copy the features in every epoch to collate a batch of one.
    loader = torch.utils.data.DataLoader([graph], batch_size=None, collate_fn=lambda item: item)
    trainer.fit(PlainModule(peer.train()), loader, loader)
    return watch.per_epoch


def compare() -> None:
    harness.print_header(
        "A whole epoch, GCN 16 wide, with validation, logging and checkpoints",
        *("graph", "zoo ms", "PyG ms", "ratio", "peak GB of a default `zoo fit`"),
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in ("Cora", "PubMed"):
            times: dict[Any, list[float]] = {ours: [], theirs: []}
            with (
                Path(folder, "output").open("w") as log,
                contextlib.redirect_stdout(log),
                contextlib.redirect_stderr(log),
                without_noise(),
            ):
                for turn in range(ROUNDS):
                    for side, seconds in times.items():
                        seconds.append(side(name, Path(folder, f"{name}-{side.__name__}-{turn}")))
            mine, peer = (1e3 * statistics.median(seconds) for seconds in times.values())
            default = ("fit", "--model", "GCN", "--data", name, "--run_dir", Path(folder, name))
            _, peak = harness.run_zoo(*default)
            ratio = f"{peer / mine:.1f}×"
            harness.print_row([name, f"{mine:.1f}", f"{peer:.1f}", ratio, f"{peak / 1e9:.2f}"])
