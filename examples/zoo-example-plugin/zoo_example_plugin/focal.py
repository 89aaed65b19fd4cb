import torch

from zoo.tasks import Classification, Metric


class Focal(Classification):
    """Classification that learns most from hard nodes, and is judged by its worst class."""

    monitor = "val/worst_recall"
    headlines = ("worst_recall",)

    def losses(self, scores, target):
        cross_entropy = super().losses(scores, target)
        return (1 - torch.exp(-cross_entropy)) ** 2 * cross_entropy

    @Metric(higher_is_better=True, percent=True)
    def worst_recall(self, scores, target):
        right = (scores.argmax(1) == target).float()
        return min(right[target == label].mean() for label in target.unique())
