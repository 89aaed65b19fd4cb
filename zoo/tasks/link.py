"""Link prediction."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from datamodules.base import GraphDataModule
from datamodules.batching.batch import Batch, Needs
from datamodules.core.events import HALF_LIVES
from datamodules.core.spec import GraphSpec
from datamodules.core.wants import LINKS
from datamodules.errors import UsageError
from datamodules.examples.links import HeldOutLinks
from zoo.decoders import Decoder
from zoo.decoders.dot import Dot
from zoo.decoders.signed import Signed
from zoo.tasks.base import Metric
from zoo.tasks.lists import NAMES, ListTask


class Link(ListTask):
    wants = LINKS
    monitor = "val/auroc"
    curves: tuple[str, ...] = ("auroc",)
    headlines: tuple[str, ...] = ("auroc",)
    pair_names = ("held-out links", "non-links")
    #: Otherwise all candidates are ranked only with two kinds of node, or for `--monitor`.
    always_ranks = False

    def __init__(self, spec: GraphSpec) -> None:
        super().__init__(spec)
        self._sampled = False
        #: Makes the decoder for vectors of a width. Only the default can do without knowing it.
        self.make_decoder: Callable[[int], Decoder] = Dot

    def meet_encoder(self, needs: Needs, width: int) -> Needs:
        signed = needs.activity and self.make_decoder is Dot
        self.decoder = Signed(width) if signed else self.make_decoder(width)
        self.why_not_plain = self.why_not_plain or self.decoder.why_not_plain
        return self.decoder.meet_encoder(needs, self.spec, self.wants)

    def scores(self, output: Tensor, batch: Batch) -> Tensor:
        return self.decoder(output, batch.index, batch.common).to(output.device)

    def follow(self, data: GraphDataModule) -> None:
        self.decoder.follow(data)
        self._sampled = data.rank_against == "sampled"
        if self._sampled and self.always_ranks:
            raise UsageError(f"--data.rank_against needs --data.task link, not {self.spec.task}.")

    @Metric(higher_is_better=True, percent=True, about="chance that a link outscores a non-link")
    def auroc(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_auroc, scores, target)

    @Metric(
        higher_is_better=True, percent=True, about="average precision: how pure the top scores are"
    )
    def ap(self, scores: Tensor, target: Tensor) -> Tensor:
        return ranked_area(binary_average_precision, scores, target)

    def measure(
        self, scores: Tensor, target: Tensor, names: Collection[str]
    ) -> dict[str, Tensor | float]:
        found = super().measure(scores, target, names)
        if self._sampled and {"mrr", "hits@100"} & set(names):
            ranked = among_non_links(scores, target)
            found |= {name: value for name, value in ranked.items() if name in names}
        return found

    def measure_vectors(
        self, embed: Callable[[], Tensor], data: GraphDataModule, stage: str
    ) -> dict[str, float]:
        links = data.examples
        watched = self._sampled and self.monitor == f"{stage}/hits@100"
        if watched and (count := self.count(data, stage)["non-links"]) < 100:
            raise UsageError(
                f"val/hits@100 needs 100 non-links, and validation has {count}. Raise "
                "--data.val_size, or use --monitor val/mrr."
            )
        asked = self.always_ranks or self.monitor.partition("/")[2] in NAMES
        if self._sampled or not isinstance(links, HeldOutLinks) or not (asked or links.two_kinds):
            return {}
        return self.measure_lists(embed, data, stage)

    def rule_metrics(self, data: GraphDataModule, stage: str) -> dict[str, dict[str, float]]:
        """In time, the product of the two nodes' events, with the best half-life on validation."""
        found, links = super().rule_metrics(data, stage), data.examples
        pairs, target, _ = links.evaluation(stage)
        if self.always_ranks or data.split != "time" or not (links.adjacency.events and len(pairs)):
            return found
        # The constant lets a pair's other node decide where one has no event.
        logs = torch.from_numpy(links.adjacency.events.counts[:, :, :2].sum(axis=2) + 0.01).log()
        choosing, best = links.evaluation("val"), logs[:, HALF_LIVES.index(1 / 2)]
        if len(choosing.nodes):
            linked = torch.from_numpy(choosing.target)
            areas = [
                ranked_area(binary_auroc, own[choosing.nodes].sum(1), linked) for own in logs.T
            ]
            best = logs[:, torch.stack(areas).argmax()]
        rule = self.measure(best[pairs].sum(1), torch.from_numpy(target), self.metrics)
        return {"recent activity": {name: float(value) for name, value in rule.items()}} | found

    def count(self, data: GraphDataModule, stage: str) -> dict[str, int]:
        linked = data.examples.evaluation(stage).target > 0
        counts = {"links": int(linked.sum()), "non-links": int((~linked).sum())}
        return counts | self.list_counts(stage)

    def remarks(self) -> list[str]:
        if self._sampled:
            return [
                "mrr and hits@100 rank each held-out link among all the sampled non-links of its "
                "split; hits@100 needs 100 of them."
            ]
        return super().remarks()


def among_non_links(scores: Tensor, target: Tensor) -> dict[str, float]:
    """As OGB counts them: a tie costs `mrr` half a place, and `hits@100` a whole one."""
    scores, linked = scores.cpu().double(), target.cpu() > 0
    links = scores[linked].nan_to_num(nan=-torch.inf)
    others = scores[~linked].sort().values
    level, above = (len(others) - torch.searchsorted(others, links, right=r) for r in (False, True))
    found = {"mrr": (1 / (1 + (level + above).double() / 2)).mean().item()}
    # Among fewer, every link would be a hit.
    return found | (
        {"hits@100": (level < 100).double().mean().item()} if len(others) >= 100 else {}
    )


def ranked_area(area: Callable, scores: Tensor, target: Tensor) -> Tensor:
    # torchmetrics would put the scores through a sigmoid, which ties all those above 17.
    ranks = scores.unique(return_inverse=True)[1].cpu().double() / len(scores)
    return area(ranks, target.cpu().long(), validate_args=False).float().to(scores.device)
