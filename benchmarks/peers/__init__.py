"""The zoo's models written with PyG and with DGL, in each form that might be their fastest."""

import importlib.util
from typing import NamedTuple

import torch

from benchmarks.peers.cuts import Cut, Whole, cut
from benchmarks.peers.network import Inputs, Library, Network
from benchmarks.peers.with_pyg import PyG
from zoo.module import GraphModule

# A form that would gather more than this per step cannot be the fastest, and takes many seconds.
MAX_GATHERED_BYTES = 1e9


class Form(NamedTuple):
    """One way to run a model.

    Attributes:
        edges: For the library's own layers on the subgraph, how they get the edges. `by hand`
            stands for all that the zoo prepares too: a smaller block for each layer, and layers
            written around the library's sparse product, with its transpose cached.
        features: `dense`, `sparse`, or `propagated` through the first layer's edges in advance.
        half: Whether dense products are in bfloat16.
    """

    library: Library
    edges: str
    features: str
    half: bool = False

    @property
    def by_hand(self) -> bool:
        return self.edges == "by hand"

    def __str__(self) -> str:
        return f"{self.library.name} {self.edges}, {self.features}" + ", bf16" * self.half

    def network(self, kind: str, model: GraphModule, dropout: float = 0.0) -> Network:
        return Network(self.library, kind, self.by_hand, model, dropout)

    def inputs(self, kind: str, whole: Whole, nodes: torch.Tensor, model: GraphModule) -> Inputs:
        """What is prepared once, and never timed."""
        piece: Cut = cut(whole, kind, nodes, model.encoder.stages, self.by_hand)
        inputs = Inputs.prepare(self.library, kind, piece, self.edges, self.features)
        if self.half and self.features == "propagated":
            return inputs._replace(sources=inputs.sources.bfloat16())
        return inputs


def libraries(device: torch.device) -> list[Library]:
    """DGL is no dependency of the zoo, and the build that pip finds has no CUDA."""
    if device.type != "cpu" or importlib.util.find_spec("dgl") is None:
        return [PyG()]
    from benchmarks.peers.with_dgl import DGL

    return [PyG(), DGL()]


def forms(kind: str, whole: Whole, device: torch.device) -> list[Form]:
    features = ["dense", "sparse"] if whole.sparse else ["dense"]
    found = []
    for library in libraries(device):
        found += [Form(library, edges, each) for edges in library.edges(kind) for each in features]
        found += [Form(library, "by hand", each) for each in features]
        if kind != "GAT":
            found.append(Form(library, "by hand", "propagated"))
    gathered = 4 * whole.edges.shape[1] * whole.x.shape[1]
    if kind == "GraphSAGE" and gathered > MAX_GATHERED_BYTES:
        found = [form for form in found if form.edges != "edge_index"]
    return found
