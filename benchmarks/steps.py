"""One training step (forward, backward, fused Adam, no dropout) against the fastest peer."""

import statistics
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import datamodules
import zoo
from benchmarks import harness, peers
from zoo.module import GraphModule


class Case(NamedTuple):
    kind: str
    graph: str
    hidden: int
    deep: bool = False

    def __str__(self) -> str:
        return f"{'12-layer ' * self.deep}{self.kind}, {self.graph}, {self.hidden}"


WIDTHS = {"Cora": 16, "PubMed": 256, "Squirrel": 64, "Tolokers": 64}
TWELVE = [Case(kind, *each) for kind in ("GCN", "GraphSAGE", "GAT") for each in WIDTHS.items()]
DEEP = Case("GCN", "Minesweeper", 64, deep=True)
# After a first look, only the forms that come this close to the best of their family are timed.
CONTENDER = 1.5
Step = Callable[[], None]


@cache
def load(name: str) -> datamodules.GraphDataModule:
    whole = {"variant": "geom-gcn"} if name == "Squirrel" else {}
    data = getattr(datamodules, name)(direction="undirected", adapt=False, **whole)
    data.prepare_data()
    return data


def build(case: Case) -> GraphModule:
    settings: dict[str, Any] = {"hidden": case.hidden, "dropout": 0.0}
    if case.kind == "GAT":
        settings["attention_dropout"] = 0.0
    if case.deep:
        settings |= {"layers": 12, "residual": True, "norm": "batch"}
    torch.manual_seed(0)
    model = getattr(zoo.models, case.kind)(**settings)
    model.attach(load(case.graph))
    return model


def stepper(loss: Callable[[], Tensor], module: torch.nn.Module, **options: bool) -> Step:
    optimizer = torch.optim.Adam(
        module.parameters(), 0.01, weight_decay=5e-4, fused=True, **options
    )

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def fingerprint(loss: Callable[[], Tensor], module: torch.nn.Module) -> Tensor:
    """The loss and each parameter's gradient norm, which all sides must share."""
    value = loss()
    gradients = torch.autograd.grad(value, list(module.parameters()))
    norms = torch.stack([gradient.norm() for gradient in gradients]).sort().values
    return torch.cat([value.detach()[None], norms])


def sides(case: Case, device: torch.device) -> tuple[Step, dict[peers.Form, Step]]:
    """The zoo's step and each form's, once all have given the same values."""
    data, model = load(case.graph), build(case).to(device)
    batch = next(iter(data.train_dataloader())).to(device, model.dtype)
    expected = fingerprint(lambda: model.loss(batch), model)
    whole, theirs = peers.Whole.of(data, device), {}
    target = whole.y[whole.train]
    for form in peers.forms(case.kind, whole, device):
        network = form.network(case.kind, model).to(device)
        inputs = form.inputs(case.kind, whole, whole.train, model)

        def loss(network: peers.Network = network, inputs: peers.Inputs = inputs) -> Tensor:
            return cross_entropy(network(inputs), target)

        found = fingerprint(loss, network)
        torch.testing.assert_close(
            found, expected, rtol=2e-3, atol=1e-5, msg=f"{form}: {{}}".format
        )
        theirs[form] = stepper(loss, network)
    return stepper(lambda: model.loss(batch), model), theirs


def contenders(theirs: dict[peers.Form, Step], device: torch.device) -> dict[peers.Form, Step]:
    first = harness.interleaved(theirs, 0.1, device, rounds=2, summary=min)

    def best(by_hand: bool) -> float:
        return min(time for form, time in first.items() if form.by_hand == by_hand)

    return {form: theirs[form] for form in first if first[form] < CONTENDER * best(form.by_hand)}


class Result(NamedTuple):
    """The peer's time over ours."""

    to_fastest: float
    to_layers: float


def measure(case: Case, device: torch.device, seconds: float) -> Result:
    ours, theirs = sides(case, device)
    ours()
    times = harness.interleaved({"zoo": ours, **contenders(theirs, device)}, seconds, device)
    mine = times.pop("zoo")
    fastest = min(times, key=times.__getitem__)
    layers = min((form for form in times if not form.by_hand), key=times.__getitem__)
    result = Result(times[fastest] / mine, times[layers] / mine)
    peaks = [harness.peak_tensor_bytes(step, device) / 1e6 for step in (ours, theirs[fastest])]
    row = [case, f"{1e3 * mine:.2f}"]
    for form, ratio in zip((fastest, layers), result, strict=True):
        row += [form, f"{1e3 * times[form]:.2f}", f"{ratio:.1f}×"]
    harness.print_row([*row, *(f"{peak:.2f}" for peak in peaks)])
    return result


def compare(device: torch.device, seconds: float) -> None:
    harness.print_header(
        f"A training step, threads: {torch.get_num_threads()}",
        *("model, graph, width", "zoo ms", "fastest peer", "ms", "ratio"),
        *("fastest with its own layers", "ms", "ratio", "zoo MB", "fastest peer MB"),
    )
    results = {case: measure(case, device, seconds) for case in (*TWELVE, DEEP)}
    mean, attention = statistics.geometric_mean, [case for case in TWELVE if case.kind == "GAT"]
    harness.print_header("Ratios", "cases", "to the fastest peer", "to a peer's own layers")
    for name, cases, summary in (
        ("the twelve, geometric mean", TWELVE, mean),
        ("the four of GAT, geometric mean", attention, mean),
        ("the slowest of the twelve", TWELVE, min),
        ("the 12-layer GCN", [DEEP], min),
    ):
        columns = zip(*(results[case] for case in cases), strict=True)
        harness.print_row([name, *(f"{summary(ratios):.1f}×" for ratios in columns)])


def cuda_graphs(device: torch.device, seconds: float) -> None:
    """Whether capturing the step pays. PyG's sparse forms in `compare` are the cuSPARSE peer."""
    harness.print_header("A step as a CUDA graph", "model, graph, width", "eager ms", "captured ms")
    for case in (case for case in TWELVE if case.kind == "GCN"):
        model = build(case)
        batch = next(iter(load(case.graph).train_dataloader())).to(device, model.dtype)
        model.to(device)
        step = stepper(lambda model=model, batch=batch: model.loss(batch), model, capturable=True)
        torch.cuda.synchronize()  # The side stream would not wait for the batch's copies.
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        times = harness.interleaved({"eager": step, "captured": graph.replay}, seconds, device)
        harness.print_row([case, *(f"{1e3 * value:.3f}" for value in times.values())])
