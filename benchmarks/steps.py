"""One training step (forward, backward, fused Adam, no dropout) against PyG's best form."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

import datamodules
import zoo
from benchmarks import harness, peers

TRAFFIC = {"task": "regression", "split": "random", "val_size": 200, "test_size": 500}
CASES = {
    "Cora, 16": ("Cora", {"hidden": 16}),
    "PubMed, 16": ("PubMed", {"hidden": 16}),
    "PubMed, 256": ("PubMed", {"hidden": 256}),
    "Chameleon, 512-256-128": ("Chameleon", {"hidden": [512, 256, 128], "head": True}),
    "Squirrel, 64": ("Squirrel", {"hidden": 64}),
}
KINDS = {
    "GCN": ("GCN", {}),
    "VanillaGNN": ("VanillaGNN", {}),
    "GraphSAGE mean": ("GraphSAGE", {"aggregator": "mean"}),
    "GraphSAGE pool": ("GraphSAGE", {"aggregator": "pool"}),
}
# A form that would gather more than this per step cannot be the fastest, and takes many seconds.
MAX_GATHERED_BYTES = 1e9


@cache
def load(name: str, every_node: bool) -> datamodules.GraphDataModule:
    options = TRAFFIC | {"scale_target": False} if name == "Chameleon" else {}
    data = getattr(datamodules, name)(direction="undirected", **options)
    data.prepare_data()
    if every_node:
        data.parts = data.parts._replace(train=np.arange(data.graph.num_nodes))
    return data


def stepper(loss: Callable[[], Tensor], module: torch.nn.Module, **options: bool) -> Callable:
    optimizer = torch.optim.Adam(
        module.parameters(), 0.01, weight_decay=5e-4, fused=True, **options
    )

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def fingerprint(loss: Callable[[], Tensor], module: torch.nn.Module) -> Tensor:
    """The loss and each parameter's gradient norm, which the two sides must share."""
    value = loss()
    gradients = torch.autograd.grad(value, list(module.parameters()))
    norms = torch.stack([gradient.norm() for gradient in gradients]).sort().values
    return torch.cat([value.detach()[None], norms])


def sides(kind: str, case: str, every_node: bool, device: torch.device) -> dict[str, Callable]:
    (name, widths), (model_name, options) = CASES[case], KINDS[kind]
    data = load(name, every_node)
    torch.manual_seed(0)
    model = getattr(zoo.models, model_name)(dropout=0.0, **widths, **options)
    model.attach(data)
    model.to(device)
    batch = next(iter(data.train_dataloader())).to(device, model.dtype)
    expected = fingerprint(lambda: model.loss(batch), model)
    steps = {"zoo": stepper(lambda: model.loss(batch), model)}
    graph = peers.to_pyg(data).to(device)
    target = graph.y[graph.train]
    for form in peers.FORMS:
        gathered = 4 * graph.num_edges * graph.num_features
        if kind == "GraphSAGE mean" and form == "edge_index" and gathered > MAX_GATHERED_BYTES:
            continue
        if kind == "GraphSAGE pool" and form != "edge_index" and device.type != "cpu":
            continue  # Torch's CSR maximum runs on CPUs only.
        peer, arguments = peers.Peer(kind, model).to(device), peers.inputs(graph, kind, form)

        def loss(peer: peers.Peer = peer, arguments: tuple = arguments) -> Tensor:
            output = peer(*arguments) if every_node else peer(*arguments)[graph.train]
            regression = target.is_floating_point()
            return mse_loss(output[:, 0], target) if regression else cross_entropy(output, target)

        torch.testing.assert_close(fingerprint(loss, peer), expected, rtol=2e-3, atol=1e-6)
        steps[form] = stepper(loss, peer)
    return steps


def compare(kind: str, every_node: bool, device: torch.device, seconds: float) -> list[float]:
    harness.print_header(
        f"{kind} step" + (", every node scored" if every_node else ""),
        *("graph, widths", "zoo ms", "PyG ms", "PyG's best form", "ratio", "to edge_index"),
        *("zoo MB", "PyG MB"),
    )
    ratios = []
    for case in CASES:
        steps = sides(kind, case, every_node, device)
        for step in steps.values():
            step()
        times = harness.interleaved(steps, seconds, device)
        ours = times.pop("zoo")
        best = min(times, key=times.__getitem__)
        ratios.append(times[best] / ours)
        peaks = (harness.peak_tensor_bytes(steps[side], device) / 1e6 for side in ("zoo", best))
        milliseconds = (f"{1e3 * ours:.2f}", f"{1e3 * times[best]:.1f}")
        plain = f"{times['edge_index'] / ours:.1f}×" if "edge_index" in times else ""
        megabytes = (f"{mb:.1f}" for mb in peaks)
        harness.print_row([case, *milliseconds, best, f"{ratios[-1]:.1f}×", plain, *megabytes])
    harness.print_mean(ratios)
    return ratios


def cuda_graphs(device: torch.device, seconds: float) -> None:
    """Whether capturing the step pays. The CSR forms in `compare` are the cuSPARSE peer."""
    harness.print_header("GCN step as a CUDA graph", "graph, widths", "eager ms", "captured ms")
    for case, (name, widths) in CASES.items():
        data, model = load(name, False), zoo.models.GCN(dropout=0.0, **widths)
        model.attach(data)
        batch = next(iter(data.train_dataloader())).to(device, model.dtype)
        model.to(device)
        step = stepper(lambda model=model, batch=batch: model.loss(batch), model, capturable=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        times = harness.interleaved({"eager": step, "captured": graph.replay}, seconds, device)
        harness.print_row([case, *(f"{1e3 * value:.3f}" for value in times.values())])
