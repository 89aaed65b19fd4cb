"""A training epoch of GIN on NCI1 against PyG's loader and layers, and many molecules' memory.

python -m benchmarks.graph_batches --tu DIR [--molecules FILE] [--count 1000000]

The zoo's epochs run under `zoo.fit`, and PyG's in a bare loop after each of them. Both have the
same network, optimiser and training graphs, and PyG's graphs are cut from its data set untimed.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

import zoo
from benchmarks import harness
from benchmarks.many_graphs import unpacked

EPOCHS, BATCH = 12, 128
NETWORK = {"hidden": 64, "layers": 4, "norm": "batch", "residual": False, "dropout": 0.0}


def like(ours: Any) -> nn.Linear:
    linear = nn.Linear(*ours.weight.shape)
    linear.load_state_dict({"weight": ours.weight.T, "bias": ours.bias})
    return linear


class Peer(nn.Module):
    """PyG's layers with the weights of the zoo's `encoder`."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        layers = [stage.layer for stage in encoder.nodes.stages]
        self.convs = nn.ModuleList(GINConv(nn.Identity(), train_eps=True) for _ in layers)
        for conv, layer in zip(self.convs, layers, strict=True):
            conv.nn = nn.Sequential(like(layer.first), nn.ReLU(inplace=True), like(layer.second))
        self.norms = nn.ModuleList(nn.BatchNorm1d(NETWORK["hidden"]) for _ in layers)
        self.head = nn.Sequential(like(encoder.hidden), nn.ReLU(), like(encoder.head))
        self.factor = encoder.factor

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x, edge_index)).relu_()
        return self.head(global_add_pool(x, batch) * self.factor)


class Turns(lightning.Callback):
    def __init__(self, dataset: Any) -> None:
        self.dataset, self.ours, self.theirs = dataset, list[float](), list[float]()

    def on_train_start(self, trainer: Any, model: Any) -> None:
        graphs = [self.dataset[index] for index in trainer.datamodule.parts.train.tolist()]
        self.loader, self.peer = DataLoader(graphs, BATCH, shuffle=True), Peer(model.encoder)
        self.optimizer = torch.optim.Adam(self.peer.parameters(), 0.003, fused=True)
        some = next(iter(self.loader))
        inputs = some.x, some.edge_index
        torch.testing.assert_close(
            self.peer.eval()(*inputs, some.batch),
            model.as_module()(*inputs, batch=some.batch),
            rtol=1e-3,
            atol=1e-4,
        )
        self.peer.train(), model.train()

    def on_train_epoch_start(self, *_: Any) -> None:
        self.start = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.is_last_batch:
            self.ours.append(time.perf_counter() - self.start)
            self.theirs.append(harness.timed(self.peer_epoch))

    def peer_epoch(self) -> None:
        for graphs in self.loader:
            self.optimizer.zero_grad()
            cross_entropy(self.peer(graphs.x, graphs.edge_index, graphs.batch), graphs.y).backward()
            self.optimizer.step()


def compare_epochs(archives: Path, folder: Path) -> None:
    dataset = TUDataset(str(unpacked(archives, "NCI1", folder)), "NCI1")
    zoo.fit(
        {"class_path": "GIN", **NETWORK, "degree_features": False},
        {"class_path": dataset, "split": "kfold", "batch_size": BATCH},
        trainer={
            "max_epochs": EPOCHS,
            "accelerator": "cpu",
            "callbacks": [turns := Turns(dataset)],
        },
        run_dir=folder / "nci1",
        quiet=True,
    )
    ours, theirs = (1e3 * statistics.median(each) for each in (turns.ours, turns.theirs))
    harness.print_header("A training epoch of GIN on NCI1", "threads", "zoo ms", "PyG ms", "ratio")
    row = [torch.get_num_threads(), f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.1f}×"]
    harness.print_row(row)


def predict_many(file: Path, count: int, folder: Path) -> None:
    """The molecules of `file` are repeated, and the zoo reads each repeat anew."""
    table, run, many = pd.read_csv(file), folder / "molecules", folder / "many.csv"
    table["length"] = table["smiles"].str.len()
    data = {"file": table, "smiles": "smiles", "target": "length", "detailed_atoms": False}
    zoo.fit("GIN", data, trainer={"max_epochs": 1}, run_dir=run, quiet=True)
    harness.print_header("`zoo predict`", "molecules", "seconds", "peak GB")
    for size in (count // 10, count):
        table[["smiles"]].sample(size, replace=True, random_state=0).to_csv(many, index=False)
        flags = "--ckpt_path", run, "--data.file", many, "--output", folder / f"{size}.parquet"
        seconds, peak = harness.run_zoo("predict", *flags)
        harness.print_row([f"{size:,}", f"{seconds:.0f}", f"{peak / 1e9:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tu", type=Path, help="the folder of NCI1.zip")
    parser.add_argument("--molecules", type=Path, help="a CSV file with a column called smiles")
    parser.add_argument("--count", type=int, default=1_000_000)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        if args.tu:
            compare_epochs(args.tu, Path(folder))
        if args.molecules:
            predict_many(args.molecules, args.count, Path(folder))


if __name__ == "__main__":
    main()
