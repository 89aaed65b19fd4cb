"""Completing a knowledge graph: rank every entity as the missing end of a triple."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Needs
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import TRIPLES
from datamodules.errors import UsageError
from datamodules.examples.triples import HeldOutTriples
from zoo.decoders import Decoder, TripleDecoder
from zoo.decoders.triples import DistMult
from zoo.outputs.triples import Answers, Scorer, filtered_ranks, scorer
from zoo.tasks.base import Metric, Task

#: Past this many scores, each epoch ranks a fixed sample of the validation triples.
MAX_VALIDATION_SCORES = 2**30
MIN_SAMPLE = 1000
#: The entity that a query names is its likeliest wrong answer. So that entity is a rival in every
#: step, with this much added to its score if the relation never joins an entity to itself.
OWN_MARGIN = 1.0


def _hits(places: int) -> Metric:
    about = f"share of answers in the top {places}" if places > 1 else "share of answers on top"
    return Metric(higher_is_better=True, percent=True, name=f"hits@{places}", about=about)


class Completion(Task):
    """Cross entropy over all entities or sampled ones, for both ends (Lacroix et al., 2018)."""

    wants = TRIPLES
    monitor = "val/mrr"
    curves = headlines = ("mrr",)
    table_options = ("pairs", "top_k")
    why_not_plain = TripleDecoder.why_not_plain
    #: The weight of the decoder's `sizes` in the training loss.
    penalty = 0.0
    mrr = Metric(higher_is_better=True, about="mean of 1 / rank: how near the top answers come")
    hits_1, hits_3, hits_10 = _hits(1), _hits(3), _hits(10)

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self.make_decoder: Callable[[int], Decoder] = DistMult
        self._remarks: dict[str, str] = {}

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        if not isinstance(decoder := self.make_decoder(width), TripleDecoder):
            raise UsageError(
                f"The decoder {type(decoder).__name__} reads no relation. Use distmult, complex, "
                "rotate, transe, or one that extends zoo.decoders.TripleDecoder."
            )
        self.decoder = decoder
        return decoder.meet_encoder(needs, self.spec, self.wants)

    def follow(self, data: GraphDataModule) -> None:
        if (data.graph.relation_names or []) != self.spec.relation_names:
            raise UsageError("The model completes triples, and this graph has no relations.")
        self.decoder.follow(data)

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        """In training, each answer's log-probability less its penalty. Otherwise its logit."""
        assert batch.index is not None
        decoder, device = self.decoder, self.decoder.relations.device
        output, index, target = (each.to(device) for each in (output, batch.index, batch.target))
        if not self.training:
            return decoder.of_triples(output, torch.cat([index, target], 1))
        relations, margin = target[:, 0], OWN_MARGIN * target[:, 1:].to(output.dtype)
        among = self._among_sampled if index.shape[1] > 2 else self._among_all
        scores, sizes = among(output, index, relations, margin)
        sizes = sizes + decoder.sizes(decoder.relation_vectors())[relations]
        return scores - self.penalty * sizes

    def _among_all(
        self, output: Tensor, index: Tensor, relations: Tensor, margin: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each answer's log-probability, and the size of its triple's two entities."""
        queries = self.decoder.ask(output.index_select(0, index[:, 0]), relations)
        logits = self.decoder.score_all(queries, output).to(output.dtype)
        scores = logits.scatter_add(1, index[:, :1], margin).log_softmax(1).gather(1, index[:, 1:])
        return scores[:, 0], self.decoder.sizes(output)[index].sum(1)

    def _among_sampled(
        self, output: Tensor, index: Tensor, relations: Tensor, margin: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The queries share the sampled entities, each of which stands for several others."""
        decoder, count, drawn = self.decoder, len(index), index[:, 2:].T.flatten()
        ends, others = output.index_select(0, index.T.flatten()).split([2 * count, len(drawn)])
        heads, tails = ends.chunk(2)
        queries, least = decoder.ask(heads, relations), torch.finfo(output.dtype).min
        answer, own = (decoder.score_pairs(queries, end).view(-1, 1) for end in (tails, heads))
        own = (own + margin).masked_fill(index[:, :1] == index[:, 1:2], least)
        logits = decoder.score_all(queries, others).to(output.dtype)
        counted = (drawn == index[:, :1]) | (drawn == index[:, 1:2])
        rest = logits.masked_fill(counted, least).logsumexp(1, keepdim=True)
        rest = rest + math.log(self.spec.num_nodes / len(drawn))
        scores = torch.cat([answer, own, rest], 1).log_softmax(1)[:, 0]
        return scores, decoder.sizes(ends).view(2, count).sum(0)

    def losses(self, scores: Tensor, target: Tensor) -> Tensor:
        return -scores  # In evaluation, `measure_vectors` has the loss over all entities.

    def measure_vectors(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        with torch.no_grad():
            return self.ranked(scorer(self.decoder, embed()), _triples(data), stage)

    def rule_metrics(self, data: GraphDataModule, stage: str) -> dict[str, dict[str, float]]:
        triples = _triples(data)
        if len(getattr(triples.parts, stage)) == 0:
            return {}
        _, answers, relations = triples.trained.T
        shape = 2 * triples.num_relations, triples.num_nodes
        counts = scipy.sparse.csr_array((np.ones(len(answers), "f"), (relations, answers)), shape)
        found = self.ranked(lambda q: torch.from_numpy(counts[q[:, 2]].toarray()), triples, stage)
        del found["loss"]
        return {"the commonest answers to the relation": found}

    def ranked(self, score: Scorer, triples: HeldOutTriples, stage: str) -> dict[str, float]:
        """The metrics of any way to score."""
        held, unseen = getattr(triples.parts, stage), triples.unseen.get(stage, 0)
        share = len(held) / (len(held) + unseen)
        if unseen:
            self._remarks["unseen"] = (
                "Unseen triples have an entity or a relation that training lacks. They are "
                "included in the triples above, each as a miss at both ends."
            )
        most = max(MIN_SAMPLE, MAX_VALIDATION_SCORES // (2 * triples.num_nodes))
        if stage == "val" and len(held) > most:
            self._remarks[stage] = f"The val ranks are those of a fixed sample of {most:,} triples."
            held = np.random.default_rng(0).choice(held, most, replace=False)
        answers = Answers(triples.queries(triples.known), triples.num_nodes)
        ranks, losses = filtered_ranks(score, triples.queries(held), answers)
        gains = {"mrr": 1 / ranks} | {f"hits@{places}": ranks <= places for places in (1, 3, 10)}
        found = {name: float(share * each.mean()) for name, each in gains.items()}
        return {"loss": float(losses.mean())} | found

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        unseen = int((triples := _triples(data)).unseen.get(stage, 0))
        return {"triples": len(getattr(triples.parts, stage)) + unseen, "unseen triples": unseen}

    def remarks(self) -> list[str]:
        protocol = (
            "Each triple's head and its tail are ranked among all entities of training. Ranks are "
            "filtered: other true answers, from any split, are left out. Ties get their mean rank."
        )
        return [protocol, *self._remarks.values()]

    def other_vectors(self) -> dict[str, tuple[list[str], Tensor]]:
        names, vectors = self.spec.relation_names or ["link"], self.decoder.relation_vectors()
        along, against = vectors.detach().chunk(2)
        return {"relation": (names, along), "inverse relation": (names, against)}

    def table(self, data: GraphDataModule, predictions: Tensor, **options: Any) -> pa.Table:
        from zoo.outputs.completions import Facts, completion_table  # It brings DuckDB.

        if (pairs := options.get("pairs")) is None:
            raise UsageError(
                "This model completes triples. Give --pairs a table of head, relation and tail, "
                "in which one end may be empty."
            )
        if "facts" not in (kept := options.get("kept", {})):  # A predictor's cache.
            kept["facts"] = Facts(_triples(data))
        vectors = predictions.detach().cpu()
        return completion_table(self.decoder, vectors, kept["facts"], pairs, options.get("top_k"))


def _triples(data: GraphDataModule) -> HeldOutTriples:
    assert isinstance(data.examples, HeldOutTriples)
    return data.examples
