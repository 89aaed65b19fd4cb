"""The moments at which a graph's lists are made, and what is known at each."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array

from datamodules.base import GraphDataModule
from datamodules.core.adjacency import Adjacency
from datamodules.core.histories import Histories, Round
from datamodules.examples.link_splits import adjacency_before
from datamodules.examples.links import HeldOutLinks, undirected_adjacency
from datamodules.network.bipartite import end_ranges

#: How many rounds are cut out of the training events at most, and the share that each asks for.
TRAINING_ROUNDS, ROUND_SHARE = 6, 0.11


class Rounds:
    """Called with `train`, `val`, `test` or `predict`, it gives that stage's rounds.

    In a split by time a round knows all events before it, so the test knows those of validation.
    In a random split both know the training links alone. With one kind of node, every node is
    both a user and an item.
    """

    def __init__(self, data: GraphDataModule) -> None:
        self.data, self._made = data, dict[str, list[Round]]()
        self.users, self.items = end_ranges(data.graph)
        self.timed = data.split == "time" and data.graph.edge_time is not None

    def __call__(self, stage: str) -> list[Round]:
        if stage not in self._made:
            self._made[stage] = self.make(stage)
        return self._made[stage]

    def make(self, stage: str) -> list[Round]:
        if stage == "train":
            return self._cut(self("val")[0], TRAINING_ROUNDS)
        if stage == "predict":
            return [self.at(np.inf) if self.timed else self._knowing(self.data.adjacency)]
        links = self._links
        if self.timed:
            val, test = links.borders or (np.inf, np.inf)
            made = self.at(val if stage == "val" else test)
        else:
            made = self._knowing(links.adjacency)
            made.barred = self._barred(links.known_before(stage))
        return [asking(made, self._matrix(links.held_out(stage)))]

    @property
    def known(self) -> np.ndarray:
        """Whether each user has a link in training. The others are newcomers."""
        return self("val")[0].past.sizes > 0

    def for_choosing(self, stage: str = "val") -> list[Round]:
        """The rounds on which settings are chosen: validation's, or else the latest events."""
        rounds = self(stage)
        scored = [each for each in rounds if each.wanted is not None and len(each.users)]
        return scored or rounds[0].once(self._cut, 1)

    def at(self, now: float, until: float | None = None) -> Round:
        """The round at `now`, which with `until` asks for the events before that."""
        events = self._events
        assert events.ages is not None
        past = events.keeping(-events.ages < now)
        assert past.ages is not None
        now = now if now < np.inf else np.nextafter(-events.ages.min(initial=np.inf), np.inf)
        past.ages += now
        made = replace(self._round(past), now=now)
        if until is None:
            return made
        wanted = events.keeping((-events.ages >= now) & (-events.ages < until)).taken
        return asking(made, wanted if made.repeats else wanted > past.taken)

    def adjacency(self, moment: Round) -> Adjacency | None:
        """The edges that pass messages in a round, unless they are those of training."""
        if moment.now is None or moment is self("val")[0]:
            return None
        return moment.once(self._edges_before)

    def _edges_before(self, moment: Round) -> Adjacency:
        assert moment.now is not None
        return adjacency_before(self.data.graph, moment.now, self.data.direction)

    def _cut(self, last: Round, count: int) -> list[Round]:
        """Rounds within the past of `last`: the latest stretches of time, or else random folds."""
        past, rounds = last.past, []
        if past.ages is None:
            folds = np.random.default_rng(self.data.split_seed).random(len(past.items))
            if self.items.start == 0:
                # Both ends of a link share a draw. The square of the greater is uniform again.
                folds = past.by_pair(folds).maximum(past.by_pair(folds).T).data ** 2
            for held in (folds // ROUND_SHARE == fold for fold in range(count)[::-1]):
                rounds.append(asking(self._round(past.keeping(~held)), past.keeping(held).taken))
        elif len(past.ages):
            times, shares = self.data.graph.edge_time, ROUND_SHARE * np.arange(1, count + 1)
            assert times is not None
            starts = np.unique(np.quantile(times[times < last.now], 1 - shares, method="lower"))
            rounds = list(map(self.at, starts, [*starts[1:], last.now]))
        return [each for each in rounds if len(each.users) and len(each.past.items)]

    @property
    def _links(self) -> HeldOutLinks:
        assert isinstance(self.data.examples, HeldOutLinks)
        return self.data.examples

    @cached_property
    def _events(self) -> Histories:
        """All of them, with their ages at time 0."""
        graph = self.data.graph
        assert graph.edge_time is not None
        edges, rows = graph.edges, np.flatnonzero(graph.edges[0] != graph.edges[1])
        edges = edges[:, rows] - np.array([[0], [self.items.start]], edges.dtype)
        if self.items.start == 0:
            edges, rows = np.hstack([edges, edges[::-1]]), np.tile(rows, 2)
        weights = None if graph.edge_weight is None else graph.edge_weight[rows]
        shape = len(self.users), len(self.items)
        return Histories.of(edges, shape, -graph.edge_time[rows].astype(float), weights)

    def _knowing(self, adjacency: Adjacency) -> Round:
        """A round without times, whose past is these links."""
        links = self._matrix(undirected_adjacency(self.data, adjacency))
        weights = None if adjacency.weight is None else links.data
        users, indptr = np.arange(len(self.users)), links.indptr.astype(np.int64)
        past = Histories(users, indptr, links.indices, len(self.items), None, weights)
        return self._round(past.keeping(past.items + self.items.start != users.repeat(past.sizes)))

    def _round(self, past: Histories) -> Round:
        made = Round(past, past.users, repeats=self.data.repeats, barred=self._barred())
        if not (rows := self.data.dataset.rows).featureless:
            past.columns = rows.features[: len(self.users)]
            made.item_columns = rows.features[self.items.start :]
        return made

    def _barred(self, links: Adjacency | None = None) -> csr_array | None:
        """These links and, with one kind of node, each node itself."""
        barred = links and self._matrix(links)
        if self.items.start > 0:
            return barred
        own = eye_array(len(self.items), dtype=np.float32, format="csr")
        return own if barred is None else own + barred

    def _matrix(self, links: Adjacency) -> csr_array:
        return links.matrix()[: len(self.users), self.items.start :]


def asking(moment: Round, wanted: csr_array) -> Round:
    """Makes it a round that is scored, on the users who have an item in `wanted`."""
    moment.users, moment.wanted = np.flatnonzero(np.diff(wanted.indptr)), wanted
    return moment
