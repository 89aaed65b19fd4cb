"""The ranking task's examples and rounds, where a question's windows of time decide them."""

import numpy as np
from scipy.sparse import csr_array

from datamodules.base import GraphDataModule
from datamodules.core.histories import Round
from datamodules.examples.link_splits import adjacency_before
from datamodules.examples.links import undirected_adjacency
from datamodules.examples.pairs import contrast
from datamodules.examples.ranked_links import RankedLinks
from datamodules.examples.rounds import Rounds, asking
from datamodules.network.schedule import Scheduled, Window

#: A model that learns from whole rounds gets those of the latest training times.
TRAINING_WINDOWS = 12
_NO_PAIRS = np.zeros((0, 2), np.int64)


def _schedule(data: GraphDataModule) -> Scheduled:
    structure = data.dataset.structure
    assert isinstance(structure, Scheduled)
    return structure


class WindowLinks(RankedLinks):
    """A trained model keeps its borders, so no later window holds what it has learnt from."""

    def _hold_out(self) -> None:
        data, schedule = self.data, _schedule(self.data)
        self.borders = [schedule.trained_until]
        self.adjacency = adjacency_before(data.graph, schedule.trained_until, data.direction)
        links = self.adjacency.edges().T
        self._training_links = links[links[:, 0] < links[:, 1]]
        self.pool, self._held_out = np.flatnonzero(np.diff(self.adjacency.indptr)), {}
        whole, rng = undirected_adjacency(data), np.random.default_rng(data.split_seed)
        for stage in ("val", "test"):
            held = np.vstack([_NO_PAIRS, *map(schedule.wanted, schedule.windows[stage])])
            self._held_out[stage] = contrast(held, self._other_destinations(whole, held[:, 0], rng))


class WindowRounds(Rounds):
    """A round for each window."""

    def __init__(self, data: GraphDataModule) -> None:
        super().__init__(data)
        self.timed = True

    def make(self, stage: str) -> list[Round]:
        schedule = _schedule(self.data)
        if stage == "predict":
            return list(map(self._of_window, schedule.windows[stage]))
        windows = schedule.windows[stage][-TRAINING_WINDOWS if stage == "train" else 0 :]
        rounds = [self._scored(each, schedule.wanted(each)) for each in windows]
        if stage == "val" and not rounds:
            # The first round of validation also says what training knew.
            until, nobody = schedule.trained_until, np.zeros(0, np.int32)
            return [self._scored(Window("", until, until, until, nobody, nobody), _NO_PAIRS)]
        return [r for r in rounds if stage != "train" or (len(r.users) and len(r.past.items))]

    def _of_window(self, window: Window) -> Round:
        made = self.at(window.seen_until)
        made.users, made.offered = window.users, np.isin(self.items, window.items)
        return made

    def _scored(self, window: Window, wanted: np.ndarray) -> Round:
        made, (users, items) = self._of_window(window), wanted.T
        ones, shape = np.ones(len(users), np.float32), (len(self.users), len(self.items))
        return asking(made, csr_array((ones, (users, items - self.items.start)), shape))
