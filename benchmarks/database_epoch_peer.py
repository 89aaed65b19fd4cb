"""Serves epochs of PyG's heterogeneous GraphSAGE. It runs in pyg-lib's own environment.

Each line on standard input is a JSON request, and each line on standard output its answer.
"""

import json
import sys
import time
import warnings
from functools import cache
from typing import Any

import torch
import torch_geometric
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, SAGEConv
from torch_geometric.utils import trim_to_layer


class Network(nn.Module):
    """The zoo's network, less two inputs: a row's rank in time, and its number of links."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__()
        width, fanouts = job["width"], job["fanouts"]
        self.root, self.unit, self.dropout = job["root"], job["unit"], job["dropout"]
        self.columns = nn.ModuleDict({k: nn.Linear(x.shape[1], width) for k, x in job["x"].items()})
        self.ages = nn.ModuleDict({k: nn.Linear(3, width, bias=False) for k in job["times"]})
        self.windows = nn.Linear(job["train"]["windows"].shape[1], width, bias=False)
        self.convs, self.norms = nn.ModuleList(), nn.ModuleList()
        for reach in range(job["layers"], -1, -1):
            # Each layer has weights only for what can still reach a seed.
            kinds = [kind for kind, fanout in fanouts.items() if any(fanout[:reach])]
            tables = {self.root, *(kind[0] for kind in kinds)}
            self.norms.append(nn.ModuleDict({name: nn.LayerNorm(width) for name in tables}))
            if kinds:
                self.convs.append(HeteroConv({k: SAGEConv(width, width) for k in kinds}, "mean"))
        self.head = nn.Linear(width, 2)

    def forward(self, batch: HeteroData, windows: Tensor) -> Tensor:
        seeds, edges = batch[self.root], batch.edge_index_dict
        h = {name: linear(batch[name].x) for name, linear in self.columns.items()}
        for name, linear in self.ages.items():
            age = (seeds.seed_time[batch[name].batch] - batch[name].time) / self.unit
            terms = [age.log1p() / 4, (age / -10).exp(), (age / -100).exp()]
            h[name] = h[name] + linear(torch.stack(terms, 1))
        h[self.root] = h[self.root] + self.windows(windows[seeds.input_id])
        h = self.finished(0, h)
        sizes = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
        for layer, conv in enumerate(self.convs):
            edges = {kind: edges[kind] for kind, _ in conv.convs.items()}
            h, edges, _ = trim_to_layer(layer, *sizes, h, edges)
            h = self.finished(layer + 1, h | {k: h[k] + x for k, x in conv(h, edges).items()})
        return self.head(h[self.root][: seeds.batch_size])

    def finished(self, stage: int, h: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: functional.dropout(norm(h[name]).relu_(), self.dropout, self.training)
            for name, norm in self.norms[stage].items()
        }


def main(job: dict[str, Any]) -> None:
    if not torch_geometric.typing.WITH_PYG_LIB:
        sys.exit("This environment has no pyg-lib.")
    data, root, train, val = HeteroData(), job["root"], job["train"], job["val"]
    data.set_value_dict("x", job["x"]).set_value_dict("time", job["times"])
    data.set_value_dict("edge_index", job["edges"])

    def loader(part: dict[str, Tensor], **options: Any) -> NeighborLoader:
        options |= {"time_attr": "time", "temporal_strategy": "last", "is_sorted": True}
        return NeighborLoader(data, job["fanouts"], (root, part["rows"]), part["time"], **options)

    @cache
    def training(workers: int | None) -> Any:
        if workers is None:
            return list(training(0))
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return loader(train, batch_size=job["batch_size"], shuffle=True, **options)

    validation, network = list(loader(val, batch_size=2048)), Network(job)
    optimizer = torch.optim.Adam(network.parameters(), job["lr"], fused=True)
    for line in sys.stdin:
        workers, threads = json.loads(line)
        torch.set_num_threads(threads)
        start, rows = time.perf_counter(), 0
        network.train()
        for batch in training(workers):
            optimizer.zero_grad()
            target = train["y"][batch[root].input_id]
            functional.cross_entropy(network(batch, train["windows"]), target).backward()
            optimizer.step()
            rows += sum(len(store.x) for store in batch.node_stores)
        network.eval()
        with torch.inference_mode():
            scores = torch.cat([network(batch, val["windows"]) for batch in validation])
            loss = functional.cross_entropy(scores, val["y"]).item()
        answer = {"seconds": time.perf_counter() - start, "rows": rows, "loss": loss}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(torch.load(sys.argv[1]))
