"""One training step (forward, backward, Adam, no dropout) against the fastest peer.

The zoo has the optimiser of `zoo fit`, and the peers torch's fused Adam.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import datamodules
import zoo
from benchmarks import harness, limit, peers
from zoo.module import GraphModule
from zoo.nn import Linear
from zoo.training.heap import keeping_freed_memory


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
ADAM: dict[str, Any] = {"lr": 0.01, "weight_decay": 5e-4}
#: How often a form has failed in bfloat16, or given other values there.
FAILED_IN_HALF = Counter[str]()
Step = Callable[[], None]


@cache
def load(name: str) -> datamodules.GraphDataModule:
    whole = {"variant": "geom-gcn"} if name == "Squirrel" else {}
    data = getattr(datamodules, name)(direction="undirected", adapt=False, **whole)
    data.prepare_data()
    return data


def build(case: Case) -> GraphModule:
    settings: dict[str, Any] = {"hidden": case.hidden, "dropout": 0.0, **ADAM}
    if case.kind == "GAT":
        settings["attention_dropout"] = 0.0
    if case.deep:
        settings |= {"layers": 12, "residual": True, "norm": "batch"}
    torch.manual_seed(0)
    model = getattr(zoo.models, case.kind)(**settings)
    model.attach(load(case.graph))
    return model


def stepper(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def adam(module: torch.nn.Module, **options: bool) -> torch.optim.Optimizer:
    return torch.optim.Adam(module.parameters(), **ADAM, fused=True, **options)


def in_half(loss: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """As Lightning's `bf16-mixed` runs it."""
    return torch.autocast("cpu", torch.bfloat16)(loss)


def fingerprint(loss: Callable[[], Tensor], module: torch.nn.Module) -> Tensor:
    """The loss and each parameter's gradient norm, which all sides must share."""
    value = loss()
    gradients = torch.autograd.grad(value, list(module.parameters()))
    norms = torch.stack([gradient.norm() for gradient in gradients]).sort().values
    return torch.cat([value.detach()[None], norms])


def check(found: Tensor, expected: Tensor, half: bool, name: object) -> None:
    close = (0.05, 0.01 * float(expected[1:].max())) if half else (2e-3, 1e-5)
    torch.testing.assert_close(
        found.float(), expected, rtol=close[0], atol=close[1], msg=f"{name}: {{}}".format
    )


def sides(
    case: Case, device: torch.device, half: bool = False
) -> tuple[dict[bool, Step], dict[peers.Form, Step]]:
    """The zoo's steps and each form's, once all have given the same values.

    With `half`, each side runs in both precisions.
    """
    data, ours, theirs = load(case.graph), {}, {}
    whole = peers.Whole.of(data, device)
    target = whole.y[whole.train]
    for halved in (False, True)[: 1 + half]:
        model = build(case).to(device)
        batch = next(iter(data.train_dataloader())).to(device, model.dtype)
        own = partial(model.loss, batch)
        expected = fingerprint(own, model)
        if halved:
            check(fingerprint(own := in_half(own), model), expected, True, "zoo")
        ours[halved] = stepper(own, model.configure_optimizers())
        for form in peers.forms(case.kind, whole, device):
            form = form._replace(half=halved)
            network = form.network(case.kind, model).to(device)
            inputs = form.inputs(case.kind, whole, whole.train, model)

            def loss(network: peers.Network = network, inputs: peers.Inputs = inputs) -> Tensor:
                return cross_entropy(network(inputs), target)

            theirs_loss = in_half(loss) if halved else loss
            try:
                check(fingerprint(theirs_loss, network), expected, halved, form)
            except Exception:
                if not halved:
                    raise
                FAILED_IN_HALF[str(form)] += 1
            else:
                theirs[form] = stepper(theirs_loss, adam(network))
    return ours, theirs


def work(case: Case, value_bytes: int = 4, training: bool = True) -> limit.Work:
    """Each layer's products in their cheapest order, with the first propagation prepared.

    Without `training`, it is the forward pass for the validation nodes.
    """
    model, whole = build(case), peers.Whole.of(load(case.graph), harness.CPU)
    nodes = whole.train if training else whole.val
    piece = peers.cut(whole, case.kind, nodes, model.encoder.stages, shrink=True)
    weights = sum(each.numel() for each in model.parameters())
    # Each weight is read, gets a gradient, and has Adam read four values and write three.
    total, width = limit.Work(0, (1 + 8 * training) * 4 * weights, 16 * weights), piece.x.shape[1]
    for index, (hop, stage) in enumerate(zip(piece.hops, model.encoder.stages, strict=True)):
        (height, sources), edges = hop.shape, hop.edges.shape[1]
        linear = next(each for each in stage.layer.modules() if isinstance(each, Linear))
        out = linear.weight.shape[1]
        sent, own = (
            (rows * width if index else int(piece.x[:rows].count_nonzero()))
            for rows in (sources, height)
        )
        # Each order's multiply-adds with the weights and with the edges, and the bytes it reads.
        orders = [(sent * out, edges * out, sent * value_bytes + 8 * edges)]
        if case.kind != "GAT" and index:
            orders.append((own * out, edges * width, orders[0][2]))
        elif case.kind != "GAT":
            orders.append((height * width * out, 0, height * width * value_bytes))
        rooted = own * out * (case.kind == "GraphSAGE" or isinstance(stage.residual, Linear))
        # The backward pass finds the gradient of the weights, of the input, and of attention.
        dense, sparse = (2 + bool(index), 2 + (case.kind == "GAT")) if training else (1, 1)
        adds, read = min((dense * (a + rooted) + sparse * b, c) for a, b, c in orders)
        written = height * out * value_bytes
        traffic = read + written + training * (read + written + bool(index) * sent * value_bytes)
        total = limit.Work(*map(sum, zip(total, (adds, traffic, read + written), strict=True)))
        width = out // (1 if case.kind != "GAT" or stage.layer.join else stage.layer.heads)
    return total


def contenders(theirs: dict[peers.Form, Step], device: torch.device) -> dict[peers.Form, Step]:
    first = harness.interleaved(theirs, 0.1, device, rounds=2, summary=min)

    def best(by_hand: bool) -> float:
        return min(time for form, time in first.items() if form.by_hand == by_hand)

    return {form: theirs[form] for form in first if first[form] < CONTENDER * best(form.by_hand)}


class Result(NamedTuple):
    """Two peers' times over ours, and ours over the least and over our own in float32."""

    to_fastest: float
    to_layers: float
    over_least: float
    to_single: float


def _times(ratio: float) -> str:
    """The limit is measured only on a CPU."""
    return "" if math.isnan(ratio) else f"{ratio:.1f}×"


def measure(case: Case, device: torch.device, seconds: float, half: bool = False) -> Result:
    ours, theirs = sides(case, device, half)
    for step in ours.values():
        step()
    times = harness.interleaved({**ours, **contenders(theirs, device)}, seconds, device)
    single = times.pop(False)
    mine = times.pop(True, single)
    fastest = min(times, key=times.__getitem__)
    layers = min((form for form in times if not form.by_hand), key=times.__getitem__)
    dtype = torch.bfloat16 if half else torch.float32
    least = work(case, dtype.itemsize).least_seconds(dtype) if device.type == "cpu" else math.nan
    result = Result(times[fastest] / mine, times[layers] / mine, mine / least, single / mine)
    compared = ours[half], theirs[fastest]
    peaks = [harness.peak_tensor_bytes(step, device) / 1e6 for step in compared]
    row = [case, f"{1e3 * mine:.2f}", fastest, f"{1e3 * times[fastest]:.2f}"]
    ratios = map(_times, result[: 3 + half])
    harness.print_row([*row, *ratios, *(f"{peak:.1f}" for peak in peaks)])
    return result


def compare(device: torch.device, seconds: float, half: bool = False) -> None:
    names = ["to the fastest peer", "to its own layers", "over the least", "to our float32"]
    names = names[: 3 + half]
    if device.type == "cpu":
        print(f"\n{limit.describe(torch.bfloat16 if half else torch.float32)}")
    harness.print_header(
        f"A training step{' in bf16-mixed' * half}, threads: {torch.get_num_threads()}",
        *("model, graph, width", "zoo ms", "fastest peer", "ms", *names, "zoo MB", "peer MB"),
    )
    with keeping_freed_memory():  # As `zoo fit` does. The peers gain as much from it.
        results = {case: measure(case, device, seconds, half) for case in (*TWELVE, DEEP)}
    harness.print_header("Geometric means", "cases", *names)
    for name, cases in (
        ("the eight of GCN and GraphSAGE", [case for case in TWELVE if case.kind != "GAT"]),
        ("the four of GAT", [case for case in TWELVE if case.kind == "GAT"]),
        ("the 12-layer GCN", [DEEP]),
    ):
        columns = list(zip(*(results[case] for case in cases), strict=True))[: len(names)]
        harness.print_row([name, *(_times(statistics.geometric_mean(each)) for each in columns)])
    if half:
        print(f"\nLeft out, as failing or wrong in so many cases: {dict(FAILED_IN_HALF)}")


def cuda_graphs(device: torch.device, seconds: float) -> None:
    """Whether capturing the step pays. PyG's sparse forms in `compare` are the cuSPARSE peer."""
    harness.print_header("A step as a CUDA graph", "model, graph, width", "eager ms", "captured ms")
    for case in (case for case in TWELVE if case.kind == "GCN"):
        model = build(case)
        batch = next(iter(load(case.graph).train_dataloader())).to(device, model.dtype)
        model.to(device)
        step = stepper(partial(model.loss, batch), adam(model, capturable=True))
        torch.cuda.synchronize()  # The side stream would not wait for the batch's copies.
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        times = harness.interleaved({"eager": step, "captured": graph.replay}, seconds, device)
        harness.print_row([case, *(f"{1e3 * value:.3f}" for value in times.values())])
