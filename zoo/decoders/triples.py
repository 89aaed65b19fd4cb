"""Decoders that read a relation: DistMult, ComplEx, RotatE and TransE."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from datamodules.batching.batch import Needs
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import Wants
from datamodules.errors import UsageError
from zoo.decoders.base import CHUNK_VALUES, Decoder


class TripleDecoder(Decoder):
    """Scores triples. A subclass implements `query`, and `score_pairs` of queries and tails.

    Attributes:
        relations: A vector for each relation, and then one for each inverse, which asks for heads.
    """

    why_not_plain = "scores triples with its relations, and not by the entities' vectors alone"

    def meet_encoder(self, needs: Needs, spec: GraphSpec, wants: Wants) -> Needs:
        if not wants.triples:
            raise UsageError(
                f"The decoder {type(self).__name__} scores triples. Use --data Triples, or "
                "--data.task completion."
            )
        self.relations = nn.Parameter(self.first_relations(2 * (len(spec.relation_names) or 1)))
        return needs

    def first_relations(self, count: int) -> Tensor:
        """The values that `relations` starts from."""
        return 0.1 * torch.randn(count, self.width)

    def relation_vectors(self) -> Tensor:
        """What `query` reads, and `zoo embed` writes."""
        return self.relations

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        """One row for each row of the two, which both have the shape (queries, width)."""
        raise NotImplementedError(f"{type(self).__name__} must implement query().")

    def sizes(self, vectors: Tensor) -> Tensor:
        """What the penalty counts for each vector: the sum of its cubes (N3)."""
        return vectors.abs().pow(3).sum(1)

    def ask(self, heads: Tensor, relations: Tensor) -> Tensor:
        """`query` for relations by their numbers."""
        return self.query(heads, self.relation_vectors().to(heads).index_select(0, relations))

    def of_triples(self, vectors: Tensor, triples: Tensor) -> Tensor:
        """The logits of rows of head, tail and relation, a few at a time."""
        device, parts = self.relations.device, []
        for some in triples.split(max(1, CHUNK_VALUES // self.width)):
            heads, tails = vectors[some[:, :2]].to(device).unbind(1)
            parts.append(self.score_pairs(self.ask(heads, some[:, 2].to(device)), tails).flatten())
        return torch.cat(parts).to(vectors)


class DistMult(TripleDecoder):
    """The dot product of head and tail, with the relation's weight on each of its terms."""

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads * relations

    def score_pairs(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return (sources * destinations).sum(1)

    def score_all(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return sources @ destinations.T


class TransE(TripleDecoder):
    """Minus the distance from the head, moved by the relation, to the tail."""

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        return heads + relations

    def score_pairs(self, sources: Tensor, destinations: Tensor) -> Tensor:
        return -_root((sources - destinations).square().sum(1))

    def score_all(self, sources: Tensor, destinations: Tensor) -> Tensor:
        # Half precision would lose a small distance between long vectors.
        casts = torch.amp.is_autocast_available(device := sources.device.type)
        with torch.autocast(device, enabled=False) if casts else nullcontext():
            rest = torch.addmm(destinations.square().sum(1), sources, destinations.T, alpha=-2)
            return -_root(rest + sources.square().sum(1, keepdim=True))


class ComplexProduct(TripleDecoder):
    """Each two neighbouring numbers of a vector are the parts of one complex number."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        if width % 2:
            raise UsageError(f"{type(self).__name__} needs an even --model.hidden, not {width}.")

    def query(self, heads: Tensor, relations: Tensor) -> Tensor:
        return torch.view_as_real(_complex(heads) * _complex(relations)).flatten(1)

    def sizes(self, vectors: Tensor) -> Tensor:
        squares = vectors[:, ::2].square() + vectors[:, 1::2].square()
        return (squares * _root(squares)).sum(1)


class ComplEx(ComplexProduct, DistMult):
    """DistMult with complex numbers, which tells a relation from its reverse."""


class RotatE(ComplexProduct, TransE):
    """Minus the distance from the head, rotated by the relation, to the tail."""

    def first_relations(self, count: int) -> Tensor:
        return torch.empty(count, self.width // 2).uniform_(-torch.pi, torch.pi)

    def relation_vectors(self) -> Tensor:
        return torch.stack([self.relations.cos(), self.relations.sin()], 2).flatten(1)


def _complex(vectors: Tensor) -> Tensor:
    return torch.view_as_complex(vectors.unflatten(1, (-1, 2)).contiguous())


def _root(squares: Tensor) -> Tensor:
    return squares.clamp(min=1e-12).sqrt()  # At 0 it would have no gradient.
