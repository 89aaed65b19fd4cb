"""The ranking task's examples."""

from functools import cached_property

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Items
from datamodules.errors import UsageError
from datamodules.examples.links import HeldOutLinks
from datamodules.examples.pairs import STEP_PAIRS


class RankedLinks(HeldOutLinks):
    """A training item is a node, one that it is linked to, and then some that it is not."""

    def __init__(self, data: GraphDataModule) -> None:
        super().__init__(data)
        # Ranking all candidates costs as much as several steps, so an epoch takes several.
        self.unsampled_batch_size = int(np.clip(len(self._training_links) / 8, 256, STEP_PAIRS))

    @cached_property
    def links(self) -> np.ndarray:
        links = super().links
        return links if self.two_kinds else self._contrastable(np.vstack([links, links[:, ::-1]]))

    def num_steps(self) -> int:
        if not self._trains_on_links:
            raise UsageError(
                "The ranking task learns from the links themselves, and not from walks or "
                "--data.pairs. Use --data.task link, or a model such as LightGCN."
            )
        return super().num_steps()

    def draw(self, units: np.ndarray, rng: np.random.Generator) -> Items:
        links = self.links[units]
        others = self._unlinked.draw(np.repeat(links[:, :1], self.data.negatives, axis=1), rng)
        return Items(np.hstack([links, others], dtype=np.int64), np.ones(len(links), np.float32))
