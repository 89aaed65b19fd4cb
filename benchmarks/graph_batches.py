"""A training epoch of GIN on NCI1 against PyG's loader and layers.

python -m benchmarks.graph_batches --tu DIR

The zoo's epochs run under `zoo.fit`, and PyG's in a bare loop after each of them. Both have the
same network, optimiser and training graphs, and PyG's graphs are cut from its data set untimed.
Beside `bf16-mixed`, PyG runs in both precisions, and the faster counts.
"""

import argparse
import statistics
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINConv, global_add_pool

import zoo
from benchmarks import harness, limit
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
    def __init__(self, dataset: Any, half: bool) -> None:
        self.dataset, self.ours = dataset, list[float]()
        self.theirs = {halved: list[float]() for halved in {False, half}}

    def on_train_start(self, trainer: Any, model: Any) -> None:
        graphs = [self.dataset[index] for index in trainer.datamodule.parts.train.tolist()]
        self.loader, self.peer = DataLoader(graphs, BATCH, shuffle=True), Peer(model.encoder)
        self.optimizer = torch.optim.Adam(self.peer.parameters(), 0.003, fused=True)
        self.work = work(self.peer, graphs)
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
            for half, times in self.theirs.items():
                times.append(harness.timed(partial(self.peer_epoch, half)))

    def peer_epoch(self, half: bool) -> None:
        for graphs in self.loader:
            self.optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=half):
                loss = cross_entropy(self.peer(graphs.x, graphs.edge_index, graphs.batch), graphs.y)
            loss.backward()
            self.optimizer.step()


def work(peer: Peer, graphs: list[Any]) -> limit.Work:
    """Three products for each weight and two sums for each edge. Each layer's rows travel five
    times: in and out, in again, and as the gradients of both."""
    nodes, edges = (sum(getattr(each, n) for each in graphs) for n in ("num_nodes", "num_edges"))
    weights = sum(each.numel() for each in peer.convs.parameters() if each.dim() == 2)
    values = NETWORK["hidden"] * NETWORK["layers"]
    rows, adds = 4 * nodes * values, 3 * nodes * weights + 2 * edges * values
    return limit.Work(adds, 5 * rows, rows * BATCH / len(graphs))


def compare(archives: Path, folder: Path) -> None:
    dataset = TUDataset(str(unpacked(archives, "NCI1", folder)), "NCI1")
    harness.print_header(
        f"A training epoch of GIN on NCI1, threads: {torch.get_num_threads()}",
        *("precision", "zoo ms", "PyG ms", "ratio", "over the least"),
    )
    for precision, dtype in (("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)):
        turns = Turns(dataset, dtype == torch.bfloat16)
        trainer = {"max_epochs": EPOCHS, "accelerator": "cpu", "precision": precision}
        zoo.fit(
            {"class_path": "GIN", **NETWORK, "degree_features": False},
            {"class_path": dataset, "split": "kfold", "batch_size": BATCH},
            trainer={**trainer, "callbacks": [turns]},
            run_dir=folder / precision,
            quiet=True,
        )
        ours = statistics.median(turns.ours)
        theirs = min(map(statistics.median, turns.theirs.values()))
        least = turns.work.least_seconds(dtype)
        ratios = f"{theirs / ours:.1f}×", f"{ours / least:.1f}×"
        harness.print_row([precision, f"{1e3 * ours:.0f}", f"{1e3 * theirs:.0f}", *ratios])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tu", type=Path, required=True, help="the folder of NCI1.zip")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        compare(args.tu, Path(folder))


if __name__ == "__main__":
    main()
