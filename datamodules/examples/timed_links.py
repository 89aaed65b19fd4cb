"""Training for links in time, which asks of the past what validation asks of the future."""

from functools import cached_property

import numpy as np

from datamodules.base import GraphDataModule
from datamodules.batching.examples import Items
from datamodules.batching.sampler import Sampler
from datamodules.core.wants import LINKS
from datamodules.errors import UsageError
from datamodules.examples.link_splits import adjacency_before
from datamodules.examples.links import HeldOutLinks
from datamodules.examples.pairs import check_unbiased
from datamodules.network.sampler import NetworkSampler

#: Training stands at the times by which these shares of its links had arisen.
MOMENTS = np.linspace(0.4, 0.9, 6)
#: The share of the links, from a moment on, that is predicted from there.
HORIZON = 0.15


class TimedLinks(HeldOutLinks):
    """A step stands at one moment. It sees the events before it, and scores the next links."""

    def __init__(self, data: GraphDataModule) -> None:
        in_time = data.split == "time" or data.provenance.holds_nothing_out
        if not in_time or data.wants.examples != LINKS.examples or data.pairs in ("walk", "khop"):
            raise UsageError(
                "The model reads each node's earlier events, so it needs --data.task link and "
                "--data.split time, without --data.pairs. Or train one with --model.activity false."
            )
        super().__init__(data)
        if not data.dataset.rows.featureless or data.dataset.encoding.get("id_column"):
            # A table lists its nodes before their first link, and some never get one.
            self.pool = self.visible
        self._pasts: dict[float, Sampler] = {}

    @cached_property
    def _moments(self) -> list[tuple[float, np.ndarray]]:
        """Each one's time, and the numbers of its links."""
        events, size = self.adjacency.events, self.num_nodes
        assert events is not None
        keys = self.links.astype(np.int64) @ [1, size]  # They are sorted so.
        of_events = [1, size] @ np.sort(events.edges, axis=0).astype(np.int64)
        order = np.argsort(events.times, kind="stable")
        order = order[np.isin(of_events[order], keys)]
        if not self.data.repeats:
            order = order[np.sort(np.unique(of_events[order], return_index=True)[1])]
        times, links = events.times[order], np.searchsorted(keys, of_events[order])
        starts = np.unique(times[(MOMENTS * len(times)).astype(int)])
        if len(starts := starts[starts > times[0]]) == 0 and times[-1] > times[0]:
            starts = times[times > times[0]][:1]
        if len(starts) == 0:
            raise UsageError(
                "All training links arose at one time, so none can be predicted from earlier "
                "ones. Lower --data.val_size and --data.test_size, or set --model.activity false."
            )
        ends = np.searchsorted(times, starts) + int(HORIZON * len(times))
        lasts = times[ends.clip(max=len(times) - 1)]
        return [
            (a, np.unique(links[(times >= a) & (times <= b)]))
            for a, b in zip(starts, lasts, strict=True)
        ]

    def num_steps(self) -> int:
        check_unbiased(self.data, "adjacency")
        most = max(len(links) for _, links in self._moments)
        return len(self._moments) * -(-most // self.batch_size)

    def training(self, seed: int, epoch: int, step: int) -> Items:
        # The moments take turns, so that an epoch which is cut short has met them all.
        links = self._moments[step % len(self._moments)][1]
        rng = np.random.default_rng([seed, epoch, step + 1])
        return self.draw(rng.choice(links, min(len(links), self.batch_size), replace=False), rng)

    def seen_in(self, step: int, sampler: Sampler) -> Sampler:
        time = self._moments[step % len(self._moments)][0]
        if time not in self._pasts:
            assert isinstance(sampler, NetworkSampler)
            edges = adjacency_before(self.data.graph, time, self.data.direction)
            edges = edges if self.visible is None else edges.among(self.visible)
            self._pasts[time] = sampler.with_adjacency(edges)
        return self._pasts[time]
