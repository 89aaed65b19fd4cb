"""Link prediction."""

from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from zoo.tasks.pairs import PairTask


class Link(PairTask):
    monitor = "val/auroc"
    mode = "max"

    def metrics(self, scores: Tensor, target: Tensor, complete: bool) -> dict[str, Tensor]:
        # torchmetrics would put the scores through a sigmoid, which ties all those above 17.
        ranks = scores.unique(return_inverse=True)[1].cpu().double() / len(scores)
        labels = target.cpu().long()
        metrics = {"auroc": binary_auroc(ranks, labels, validate_args=False)}
        if complete:
            metrics["ap"] = binary_average_precision(ranks, labels, validate_args=False)
        return {name: value.float().to(scores.device) for name, value in metrics.items()}
