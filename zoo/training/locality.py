"""Finds out whether code that the zoo does not know may be given pruned batches.

A layer that counts degrees itself, takes several hops or looks at all nodes computes something
else on a pruned batch. So such batches are earned: by a declaration, or by passing a probe.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from datamodules.batching.sampler import Layerwise, Seeds
from datamodules.core.graph import Graph
from datamodules.core.parallel_edges import adjacency_of
from datamodules.core.spec import GraphSpec, unscaled
from datamodules.network.sampler import EdgeFeatures, NetworkSampler
from zoo.nn.encoder import Encoder
from zoo.nn.foreign import NetEncoder, copy_of, describe, forget_graph
from zoo.nn.stack import Stage
from zoo.training.layerwise import layer_by_layer

#: A whole network that reaches further than this gets the whole graph.
MAX_REACH = 6
_KNOWN = ("zoo.", "torch.nn.", "torch_geometric.nn.aggr.")
_CPU = torch.device("cpu")
_RUNG, _FAR_NODES, _TYPES = 4, 24, 16


def settle(encoder: Encoder, spec: GraphSpec) -> None:
    """Set the encoder's `needs` so that each batch gives what the whole graph would."""
    declaration = declared(encoder)
    encoder.foreign = not all(
        type(each).__module__.startswith(_KNOWN) for each in encoder.modules()
    )
    for part in encoder.modules():
        forget_graph(part)
    if declaration is None and not encoder.why_whole:
        with probing():
            try:
                encoder.why_whole = _probe(encoder, spec)
            except Exception as error:
                encoder.why_whole = f"it fails on a pruned batch ({describe(error)})"
    elif declaration is False:
        encoder.why_whole = "it is declared not to be prunable"
    if encoder.why_whole:
        encoder.needs, encoder.layerwise = replace(encoder.needs, whole_graph=True), False


def declared(module: nn.Module, known: tuple[str, ...] = _KNOWN) -> bool | None:
    """Whether the module is known or said to be prunable, or `None` if only a probe can tell."""
    said = getattr(module, "prunable", None)
    # A subclass may compute anything, so it inherits a denial but no promise.
    if said is False or (said is True and "prunable" in vars(module) | dict(vars(type(module)))):
        return said
    # The zoo's own use of torch's modules is safe, but a user's may mix the rows.
    theirs = module.layer if isinstance(module, Stage) else None
    parts = {declared(each, ("zoo.",) if each is theirs else _KNOWN) for each in module.children()}
    if False in parts:
        return False
    ours = type(module).__module__.startswith(known) and not isinstance(module, NetEncoder)
    return True if ours and None not in parts else None


class _LeakyRectifiers(TorchFunctionMode):
    """A ReLU that is off for every node of the probe would hide whatever comes before it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name not in ("relu", "relu_", "relu6"):
            return func(*args, **kwargs)
        in_place = name == "relu_" or kwargs.get("inplace", False)
        return nn.functional.leaky_relu(args[0] if args else kwargs["input"], 0.3, in_place)


@contextmanager
def probing() -> Iterator[None]:
    """Leaves the random state as it was, and keeps quiet."""
    with isolate_rng(include_cuda=False), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(0)
        with torch.inference_mode(False), torch.no_grad(), _LeakyRectifiers():
            yield


def shaken(encoder: Encoder) -> Encoder:
    """A weight that starts at zero could hide what training will switch on."""
    for weight in encoder.parameters():
        spread = float(weight.std()) if weight.numel() > 1 else 0.0
        weight.add_(torch.randn_like(weight), alpha=0.5 * (spread or 0.5))
    return encoder


def _probe(encoder: Encoder, spec: GraphSpec) -> str:
    """Why the encoder needs the whole graph, or nothing if it does not."""
    is_net = isinstance(encoder, NetEncoder)
    probe = Probe(encoder, spec, MAX_REACH if is_net else encoder.needs.hops)
    if not (probe.reads("features") or probe.reads("edges")):
        return "its output did not change with its input on a trial graph, which proves nothing"
    if is_net and not probe.find_reach():
        return f"its output for a node depends on nodes more than {MAX_REACH} hops away"
    if not probe.pruning_agrees():
        return (
            "its output on a pruned batch differs from the whole graph's, as when a layer counts "
            "degrees itself, takes several hops or looks at all nodes"
        )
    needs = probe.encoder.needs
    mixes_rows = needs.batch_statistics or probe.depends_beyond(needs.hops, training=True)
    layerwise, encoder.layerwise = encoder.layerwise, False
    with suppress(Exception):
        encoder.layerwise = layerwise and probe.layerwise_agrees()
    encoder.needs = replace(needs, batch_statistics=mixes_rows)
    return ""


class Probe:
    """A copy of an encoder, and a small graph that is longer than `hops` hops."""

    def __init__(self, encoder: Encoder, spec: GraphSpec, hops: int) -> None:
        size = spec.num_nodes if encoder.tied_to_nodes or encoder.needs.adjacency_rows else None
        self.sampler, self.seeds = small_graph(spec, hops, size)
        self.encoder = shaken(copy_of(encoder).to(_CPU, torch.float64).eval())
        self.dtype, self.tolerance = torch.float64, 1e-6
        try:
            self.whole()
        except RuntimeError:
            # Some code makes single-precision tensors whatever its input.
            self.dtype, self.tolerance = torch.float32, 2e-5
            self.encoder.float()

    def whole(self, sampler: NetworkSampler | None = None, embed: bool = False) -> Tensor:
        """The seeds' outputs, computed on the whole graph."""
        graph = (sampler or self.sampler).whole(self.encoder.needs).to(_CPU, self.dtype)
        return self.encoder(graph, embed)[self.seeds]

    def pruning_agrees(self) -> bool:
        graph = self.sampler.sample(Seeds(self.seeds), self.encoder.needs).to(_CPU, self.dtype)
        return len(graph.nodes) < self.sampler.num_rows and all(
            self._agrees(self.encoder(graph, embed), embed) for embed in (False, True)
        )

    def layerwise_agrees(self) -> bool:
        request = Layerwise(self.sampler, self.seeds)
        return all(
            self._agrees(layer_by_layer(self.encoder, request, _CPU, self.dtype, embed), embed)
            for embed in (False, True)
        )

    def find_reach(self) -> bool:
        """Give the copy as many hops as features travel in it."""
        hops = next((n for n in range(MAX_REACH + 1) if not self.depends_beyond(n)), None)
        if hops is not None:
            self.encoder.needs = replace(self.encoder.needs, hops=hops)
        return hops is not None

    def depends_beyond(self, hops: int, training: bool = False) -> bool:
        """Whether features further away than `hops`, of nodes or edges, change the outputs."""
        sampler = self.sampler
        factor = np.full((sampler.num_rows, 1), 3, dtype=np.float32)
        factor[sampler.levels(self.seeds, self.encoder.needs, hops)[0]] = 1
        scaled = sampler.features * factor
        features = scaled if isinstance(scaled, np.ndarray) else scipy.sparse.csr_array(scaled)
        adjacency, edges = sampler.adjacency, sampler.edges
        if edges and edges.values is not None and isinstance(self.encoder, NetEncoder):
            # A batch of `hops` hops holds the edges into all of its nodes but the last reached.
            inner = sampler.levels(self.seeds, self.encoder.needs, hops)[1:2]
            held = np.flatnonzero(np.isin(adjacency.edges()[1], inner))
            values, near = 3 * edges.values, adjacency.listed_edges(held)[0]
            values[near] = edges.values[near]
            edges = edges._replace(values=values)
        other = NetworkSampler(adjacency, features, sampler.scaling, None, edges)
        return self._differs_on(other, training)

    def reads(self, what: str) -> bool:
        """Whether the outputs depend on `features`, `edges`, `edge features` or `edge weights`."""
        sampler = self.sampler
        adjacency, features, edges = sampler.adjacency, sampler.features, sampler.edges
        if what == "features":
            features = features**2
        elif what == "edges":
            adjacency = adjacency.keeping(np.arange(len(adjacency.cols)) % 2 == 0)
        elif what == "edge features":
            assert edges is not None and edges.values is not None
            edges = edges._replace(values=edges.values**2)
        else:
            adjacency = replace(adjacency, weight=np.ones(len(adjacency.cols), np.float32))
            edges = edges and edges._replace(
                weight=edges.weight if edges.weight is None else edges.weight**0
            )
        return self._differs_on(NetworkSampler(adjacency, features, sampler.scaling, None, edges))

    def _differs_on(self, other: NetworkSampler, training: bool = False) -> bool:
        outputs = []
        for sampler in (self.sampler, other):
            # A fresh copy and the same draws, so that dropout and running statistics cancel.
            original, self.encoder = self.encoder, copy_of(self.encoder).train(training)
            torch.default_generator.manual_seed(0)
            outputs.append(self.whole(sampler))
            self.encoder = original
        return not torch.equal(*outputs)

    def _agrees(self, output: Tensor, embed: bool) -> bool:
        expected = self.whole(embed=embed)
        error = (output - expected).abs().max() if output.shape == expected.shape else torch.inf
        return bool(error <= self.tolerance * expected.abs().max())


def small_graph(spec: GraphSpec, hops: int, size: int | None) -> tuple[NetworkSampler, np.ndarray]:
    """A graph like the spec's, and seeds from which `hops` hops do not reach all of it.

    It is a ladder with random braces, self-loops and repeated edges. The seeds are its first
    rung and a lone node. A far cluster has higher degrees and larger features than the rest.
    """
    rng = np.random.default_rng(0)
    ladder = _RUNG * (hops + 3)
    count = ladder + _FAR_NODES + 1
    own = np.arange(ladder - _RUNG)
    across = own - own % _RUNG + rng.integers(2 * _RUNG, size=(2, len(own)))
    pairs: list = [[own + _RUNG, own], [across[0], own], [own, across[1]], [[1, 1, 2], [0, 0, 2]]]
    edges: np.ndarray = np.hstack(
        [*pairs, ladder + rng.integers(_FAR_NODES, size=(2, 8 * _FAR_NODES))]
    )
    # Each edge comes in every relation, or a model that follows only some would seem to stop short.
    relations = len(spec.relation_names)
    types = np.arange(min(relations, _TYPES)) + rng.integers(
        relations or 1, size=(len(edges[0]), 1)
    )
    size, edges = size or count, edges.repeat(types.shape[1] or 1, axis=1)
    # Shuffled, or a pruned batch would number its nodes as the whole graph does.
    number = rng.permutation(count) % size
    weight = 0.5 + 1.5 * rng.random(len(edges[0])) if spec.weighted else None
    direction = "undirected" if spec.direction == "undirected" else "forward"
    shape = (count, spec.num_features)
    # Wide features are bags of words. Filling them would saturate the outputs.
    rows = rng.uniform(0.1, 1, shape) * (rng.random(shape) * spec.num_features < 32)
    rows[ladder:-1] *= 2
    features = scipy.sparse.csr_array(rows[np.argsort(number)][:size].astype(np.float32))
    features.resize((size, spec.num_features))
    graph = Graph(number[edges], features if spec.sparse_features else features.toarray())
    graph.edge_weight = weight
    if width := spec.num_edge_features:
        graph.edge_features = rng.uniform(-1, 1, (len(edges[0]), width)).astype(np.float32)
    if relations:
        graph.edge_type, graph.inverse_types = types.ravel() % relations, spec.inverse_types
        graph.node_type = np.arange(size) % spec.num_node_types
    of_edges = EdgeFeatures.of(graph, unscaled(), direction)
    sampler = NetworkSampler(
        adjacency_of(graph, direction), graph.features, unscaled(), None, of_edges
    )
    return sampler, np.unique(number[[*range(_RUNG), -1]])
