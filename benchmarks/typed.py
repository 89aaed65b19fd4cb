"""One training step of RGCN (forward, backward, fused Adam, no dropout) against PyG and DGL.

    python -m benchmarks.typed [--seconds 3] [--scale 1]

Every side has the same weights, and must give the same loss and gradients. A peer gets for free all
that the zoo prepares: a pruned block for each layer, edges sorted by relation, and their norms. The
form `by hand` is the zoo's own method written with DGL's kernels, and not one of DGL's layers.
"""

import argparse
import importlib.util
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.nn import FastRGCNConv, RGCNConv

import datamodules
import zoo
from benchmarks import harness
from benchmarks.peers import MAX_GATHERED_BYTES
from benchmarks.steps import CONTENDER, fingerprint, stepper

Forward = Callable[[Tensor], Tensor]
CLASSES = 4


class Case(NamedTuple):
    name: str
    nodes: int
    edges: int
    relations: int
    labels: int
    width: int


CASES = [
    Case("the size of AIFB", 8_285, 29_043, 45, 140, 16),
    Case("the size of AIFB", 8_285, 29_043, 45, 140, 64),
    Case("the size of WN18RR", 40_943, 86_835, 11, 20_000, 64),
    Case("a quarter of FB15k-237", 3_635, 68_029, 237, 1_750, 64),
]


class Drawn(datamodules.GraphDataModule):
    """A few nodes and a few relations have most of the edges, as in knowledge graphs."""

    def __init__(self, case: Case) -> None:
        super().__init__(adapt=False)
        self.case = case

    def read(self) -> datamodules.Graph:
        case, rng = self.case, np.random.default_rng(0)

        def skewed(count: int) -> np.ndarray:
            chances = 1 / np.arange(3, count + 3)
            return rng.permutation(count)[rng.choice(count, case.edges, p=chances / chances.sum())]

        src, dst = rng.integers(case.nodes, size=case.edges), skewed(case.nodes)
        triples = np.unique([src, dst, skewed(case.relations)], axis=1)
        triples, none = triples[:, triples[0] != triples[1]], np.zeros(0, np.int64)
        return datamodules.Graph(
            triples[:2],
            rng.normal(size=(case.nodes, case.width)).astype(np.float32),
            rng.integers(CLASSES, size=case.nodes),
            split=datamodules.Split(np.arange(case.labels), none, none),
            edge_type=triples[2],
            relation_names=list(map(str, range(case.relations))),
        )


class Hop(NamedTuple):
    """A layer's messages, sorted by type and destination. Those are the first of the sources."""

    edges: Tensor
    types: Tensor
    sizes: tuple[int, int]

    def groups(self) -> tuple[Tensor, Tensor, Tensor]:
        keys = self.types * self.sizes[1] + self.edges[1]
        return keys.unique_consecutive(return_inverse=True, return_counts=True)


def cut(data: Drawn) -> tuple[Tensor, list[Hop]]:
    """The features and two pruned layers, made without the zoo's help."""
    graph, total = data.graph, data.case.nodes
    edges, types = torch.tensor(graph.edges), torch.tensor(graph.edge_type)
    edges, types = (
        torch.cat([edges, edges.flip(0)], 1),
        torch.cat([types, types + data.case.relations]),
    )
    order, hops = torch.arange(data.case.labels), []
    for _ in range(2):
        into, count = torch.isin(edges[1], order), len(order)
        order = torch.cat([order, (near := edges[0, into].unique())[~torch.isin(near, order)]])
        place = torch.zeros(total, dtype=torch.long).index_put((order,), torch.arange(len(order)))
        own = place[edges[:, into]]
        by_type = (types[into] * total + own[1]).argsort()
        hops.insert(0, Hop(own[:, by_type], types[into][by_type], (len(order), count)))
    return torch.tensor(graph.features)[order], hops


def with_pyg(cls: type, weights: nn.ParameterList, hop: Hop, first: Tensor | None) -> Forward:
    weight, root, bias = weights
    conv = cls(*root.shape, len(weight), is_sorted=True)
    conv.weight, conv.root, conv.bias = weight, root, bias
    return lambda x: conv((x, x[: hop.sizes[1]]), hop.edges, hop.types)


def with_dgl(presorted: bool, weights: nn.ParameterList, hop: Hop, first: Tensor | None) -> Forward:
    from dgl.nn import RelGraphConv

    from benchmarks.peers.with_dgl import block

    weight, root, bias = weights
    conv, graph = RelGraphConv(*root.shape, len(weight)), block(hop.edges, hop.sizes[::-1])
    conv.linear_r.W, conv.loop_weight, conv.h_bias = weight, root, bias
    _, group, counts = hop.groups()
    norm = 1 / counts[group, None]
    return lambda x: conv(graph, x, hop.types, norm, presorted=presorted)


def by_hand(weights: nn.ParameterList, hop: Hop, first: Tensor | None) -> Forward:
    """The `first` layer's means are of constant features, and so are taken in advance."""
    from dgl import ops

    from benchmarks.peers.with_dgl import block

    (weight, root, bias), (sources, count) = weights, hop.sizes
    keys, group, counts = hop.groups()
    into = block(torch.stack([hop.edges[0], group]), (len(keys), sources))
    onward = block(torch.stack([torch.arange(len(keys)), keys % count]), (count, len(keys)))
    lengths, norm = (keys // count).bincount(minlength=len(weight)).tolist(), 1 / counts[:, None]
    kept = None if first is None else ops.copy_u_sum(into, first) * norm

    def forward(x: Tensor) -> Tensor:
        means = ops.copy_u_sum(into, x) * norm if kept is None else kept
        # On a CPU this loop is far quicker than DGL's segment_mm.
        products = list(map(torch.mm, means.split(lengths), weight.unbind()))
        heard = ops.copy_u_sum(onward, torch.cat(products))
        return heard + torch.addmm(bias, x[:count], root)

    return forward


def forms(case: Case, hop: Hop) -> Iterator[tuple[str, Any]]:
    per_edge_fits = 4 * len(hop.types) * case.width**2 < MAX_GATHERED_BYTES
    # Its loop keeps a row of each destination for each relation.
    if 8 * case.relations * hop.sizes[1] * case.width < 2 * MAX_GATHERED_BYTES:
        yield "PyG RGCNConv", partial(with_pyg, RGCNConv)
    if per_edge_fits:
        yield "PyG FastRGCNConv", partial(with_pyg, FastRGCNConv)
    if importlib.util.find_spec("dgl") is not None:
        yield "DGL RelGraphConv, presorted", partial(with_dgl, True)
        yield "DGL RelGraphConv", partial(with_dgl, False)
        yield "DGL by hand", by_hand


def measure(case: Case, seconds: float) -> tuple[float, float]:
    torch.manual_seed(0)
    model = zoo.models.RGCN(hidden=case.width, dropout=0.0)
    data = model.attach(Drawn(case))
    batch = next(iter(data.train_dataloader()))
    expected = fingerprint(lambda: model.loss(batch), model)
    (x, hops), theirs = cut(data), {}
    layers = [stage.layer for stage in model.encoder.stages]
    target = torch.tensor(data.graph.target[: case.labels])
    for name, make in forms(case, hops[0]):
        held = ((each.weight, each.root.weight, each.root.bias) for each in layers)
        weights = nn.ModuleList(nn.ParameterList(w.detach().clone() for w in own) for own in held)
        one, two = map(make, weights, hops, (x, None))

        def loss(one: Forward = one, two: Forward = two) -> Tensor:
            return cross_entropy(two(one(x).relu()), target)

        torch.testing.assert_close(fingerprint(loss, weights), expected, rtol=2e-3, atol=1e-5)
        theirs[name] = stepper(loss, weights)
    first = harness.interleaved(theirs, 0, rounds=2, summary=min)
    best = min(time for name, time in first.items() if "by hand" not in name)
    sides = {name: step for name, step in theirs.items() if first[name] < CONTENDER * best}
    times = harness.interleaved(
        {"zoo": stepper(lambda: model.loss(batch), model), **sides}, seconds
    )
    mine, fastest = times.pop("zoo"), min(times, key=times.__getitem__)
    own = min((name for name in times if "by hand" not in name), key=times.__getitem__)
    row = [f"{case.name}, {case.width}", f"{1e3 * mine:.1f}"]
    for name in (own, fastest):
        row += [name, f"{1e3 * times[name]:.1f}", f"{times[name] / mine:.1f}×"]
    harness.print_row(row)
    return times[own] / mine, times[fastest] / mine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each side of each case")
    parser.add_argument("--scale", type=float, default=1, help="of the graphs' sizes")
    args = parser.parse_args()
    harness.print_header(
        f"A step of RGCN, threads: {torch.get_num_threads()}",
        *("graph, width", "zoo ms", "fastest with its own layers", "ms", "ratio"),
        *("fastest peer", "ms", "ratio"),
    )
    results = []
    for case in CASES:
        sizes = {key: int(args.scale * getattr(case, key)) for key in ("nodes", "edges", "labels")}
        results.append(measure(case._replace(**sizes), args.seconds))
    layers, any_form = map(statistics.geometric_mean, zip(*results, strict=True))
    print(f"\nGeometric mean: {layers:.1f}× a peer's own layers, {any_form:.1f}× its fastest form")


if __name__ == "__main__":
    main()
