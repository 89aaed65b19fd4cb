"""How far a prediction moves when a column is shuffled or a link is cut."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy.stats import rankdata
from torch import Tensor

from datamodules.base import GraphDataModule
from datamodules.errors import UsageError
from datamodules.network.sampler import NetworkSampler
from datamodules.tables.columns.ids import find_ids
from zoo.explanations.columns import NARROW, Columns
from zoo.explanations.field import Field
from zoo.explanations.search import search
from zoo.explanations.values import Values
from zoo.module import GraphModule

#: The columns that matter overall are found on at most this many nodes.
OVERALL_NODES = 512
_DRAWS, _LEAST_CUTS = 8, 32
# Over many rows, a cause has a direction if that outweighs the other by this share of both.
_STEADY = 0.6


class Cause(NamedTuple):
    """A `column`, a `neighbour`, a `node` or part of a `history`, with its name and number.

    Attributes:
        raises: Whether the explanation's `subject` is higher with it.
        fact: What it is in the data, such as "plan = basic", or overall "a higher age".
    """

    kind: str
    name: str
    number: int
    importance: float
    raises: bool | None
    fact: str = ""

    @property
    def effect(self) -> str | None:
        if self.raises is None or not self.importance:
            return None
        return "raises" if self.raises else "lowers"


@dataclass
class Explanation:
    """Of one `node`, or with `None` of the model overall. The most important cause is first."""

    node: int | None
    subject: str
    prediction: str = ""
    causes: list[Cause] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def reason(self, cause: Cause) -> str | None:
        return cause.effect and f"{cause.fact or cause.name} {cause.effect} {self.subject}"


class Explainer:
    """Needs nothing of a model but its outputs.

    Attributes:
        part: What is taken away, besides any columns.
        guide: How a page shows that.
    """

    part, guide = "link", "A neighbour's line is as thick as the change when that link is cut."

    def __init__(self, model: GraphModule, data: GraphDataModule) -> None:
        if not self.serves(model):
            raise UsageError(
                "`zoo explain` needs a model of a class or a value, or one that ranks all items "
                f"for a user, and this one does {data.spec.task}. Use `zoo embed` for its vectors."
            )
        self.model, self.data, self.task = model.eval(), data, model.task
        self.rows, self.noun = data.dataset.rows, data.dataset.structure.noun
        self.ids, self.predicted = self.rows.own_ids, self.rows.predicted
        self.columns = Columns(data.feature_sources(), self.rows.features, self.rows.ranges)

    @staticmethod
    def serves(model: GraphModule) -> bool:
        return not model.task.wants.pairs

    @property
    def unit(self) -> str:
        """What an importance measures."""
        wants = self.task.wants
        if wants.several:
            what = "probabilities" if wants.classes else "targets, on their training scale"
            return f"mean change in the {what}"
        return "change in probability" if wants.classes else "change in the predicted value"

    def find(self, ids: list[str]) -> list[int]:
        """The numbers of the nodes with these ids, without repeats."""
        first, stop = self.predicted.start, self.predicted.stop
        nodes = find_ids(pa.array(ids, pa.string()), self.ids[first:stop].cast(pa.string()))
        if (nodes < 0).any():
            raise UsageError(
                f"This data has no {self.noun} {ids[nodes.argmin()]!r}. "
                f"--nodes takes ids such as {self.id_of(first)!r}, with spaces between them."
            )
        return list(dict.fromkeys((first + nodes).tolist()))

    def id_of(self, node: int) -> str:
        """With its kind, if that is not the one that has the target."""
        with_kind = self.rows.ids
        ids = self.ids if with_kind is None or int(node) in self.predicted else with_kind
        return str(ids[node].as_py())

    def field(self, nodes: np.ndarray) -> Field:
        assert isinstance(self.data.sampler, NetworkSampler)
        return Field(self.model, self.data.sampler, nodes)

    def about(self, node: int) -> list[Explanation]:
        """One for each thing that the model says of this node."""
        return [self.of_node(node)]

    def of_node(self, node: int) -> Explanation:
        near = self.field(np.array([node]))
        outputs = near.outputs
        if near.fanout:
            outputs = self.model.outputs_of(near.sampler, near.nodes).double()
        found = Explanation(node, self._subject(near), self._in_words(outputs))
        self.try_columns(near, found)
        self.try_neighbours(near, found)
        return self._finished(near, found)

    def overall(self, among: np.ndarray | None = None) -> Explanation:
        """By default on held-out nodes if there are any, since a model recalls the others."""
        everyone, parts = np.arange(self.predicted.start, self.predicted.stop), self.data.parts
        choices = among, np.union1d(parts.val, parts.test), np.setdiff1d(everyone, parts.train)
        nodes = next((each for each in choices if each is not None and len(each)), everyone)
        near = self.field(np.random.default_rng(0).permutation(nodes)[:OVERALL_NODES])
        count = f"{len(near.nodes):,} {self.data.dataset.structure.unit}s"
        found = Explanation(
            None, self._subject(near), notes=[f"Importances are means over {count}."]
        )
        self.try_columns(near, found)
        return self._finished(near, found)

    def title(self, node: int) -> str:
        time = self.rows.shown.get("time")
        when = "" if time is None else f" on {time[node]}"
        return f"{self.rows.id_name or self.noun.title()} {self.id_of(node)}{when}"

    def table(self, explanations: list[Explanation]) -> pa.Table:
        pairs = [(each, cause) for each in explanations for cause in each.causes]
        columns = {
            "kind": pa.array([cause.kind for _, cause in pairs], pa.string()),
            "name": pa.array([cause.name for _, cause in pairs], pa.string()),
            "importance": pa.array([cause.importance for _, cause in pairs], pa.float32()),
            "effect": pa.array([cause.effect for _, cause in pairs], pa.string()),
            "reason": pa.array([each.reason(cause) for each, cause in pairs], pa.string()),
        }
        (name, ids), *others = self.identified([each for each, _ in pairs]).items()
        name = f"{self.noun}_id" if name in columns else name
        return pa.table({name: ids, **dict(others), **columns})

    def identified(self, explanations: list[Any]) -> dict[str, pa.Array]:
        """The columns that say what each is about, with the id first."""
        nodes = pa.array([each.node for each in explanations], pa.int64())
        when = {key: each.take(nodes) for key, each in self.rows.shown.items() if key == "time"}
        return {self.rows.id_name or f"{self.noun}_id": self.ids.take(nodes), **when}

    def try_columns(self, near: Field, found: Explanation) -> None:
        columns, names = self.columns, self.columns.names
        if not near.needs.features:
            found.causes += [Cause("column", n, k, 0.0, None) for k, n in enumerate(names[:NARROW])]
            found.notes.append("This model reads no columns, so none of them matters.")
            return
        own, around = map(columns.filled, (near.sampler.features[near.nodes], near.features))
        order = np.lexsort((-around, -own, columns.is_token))
        order = order[~columns.is_token[order] | (around[order] > 0)]
        shuffled = max(1, int((~columns.is_token).sum()))
        draws = int(np.clip(near.tries // shuffled, 1, _DRAWS))
        # Over the draws, each node gets a value from each stretch of the column's range.
        rng, count = np.random.default_rng(0), len(near.inputs)
        stretches = rng.permuted(np.tile(np.arange(draws), (count, 1)), axis=1).T
        quantiles = (stretches + rng.random(stretches.shape)) / draws

        encoder = self.data.dataset.encoding.get("features")
        values = Values(self.data.feature_sources(), encoder)

        def effect(group: np.ndarray) -> float:
            repeats = draws if len(group) == 1 and not columns.is_token[group[0]] else 1
            changed = (
                columns.replaced(near.features, near.inputs, group, q) for q in quantiles[:repeats]
            )
            outputs = [near.with_features(each) for each in changed]
            if len(group) > 1:
                return self.change(near, outputs)[0]
            cause = self.column(near, names[group[0]], outputs, values, near.needs.hops > 0)
            found.causes.append(cause._replace(number=group[0]))
            return cause.importance

        search(order, effect, max(near.tries, NARROW))
        note_unlisted(found, "column", len(names), "are absent, or were tried only in groups")

    def column(
        self, near: Field, name: str, outputs: list[Tensor], values: Values, spread: bool = False
    ) -> Cause:
        """One of the rows' own columns. If `spread`, the neighbours' values changed with it."""
        words, numbers = values.of(name, self.rows.features[near.nodes])
        fact = f"{name} = {words}" if words else name
        fact += " (with the neighbours' values)" * spread
        fact = fact if len(near.nodes) == 1 else f"a higher {name}"
        return Cause("column", name, 0, *self.change(near, outputs, numbers), fact)

    def try_neighbours(self, near: Field, found: Explanation) -> None:
        if len(neighbours := near.neighbours()) == 0:
            found.notes.append("The model hears from no neighbour of this node.")
            return

        def effect(group: np.ndarray) -> float:
            size, raises = self.change(near, [near.without_links(group)])
            if len(group) == 1:
                found.causes.append(
                    Cause("neighbour", self.id_of(group[0]), group[0], size, raises)
                )
            return size

        search(neighbours, effect, max(near.cuts, _LEAST_CUTS))
        note_unlisted(found, "neighbour", len(neighbours), "were tried only in groups")

    def links_among(self, node: int, others: list[int]) -> list[list[int]]:
        """The pairs of places in `others`, which are among the node's causes, that are joined."""
        indptr, cols = self.data.adjacency.indptr, self.data.adjacency.cols
        joined = np.array([np.isin(others, cols[indptr[n] : indptr[n + 1]]) for n in others])
        return np.argwhere(np.triu(joined | joined.T, 1)).tolist()

    def change(
        self, near: Field, outputs: list[Tensor], numbers: np.ndarray | None = None
    ) -> tuple[float, bool | None]:
        """The distance to the mean of the changed predictions, and which way it goes.

        For several rows, that is the way of those with the higher `numbers`.
        """
        wants, count = self.task.wants, len(near.nodes)
        # Several amounts have no unit in common but that of the model's own outputs.
        read = torch.clone if wants.several and not wants.classes else self.task.predictions
        before = read(near.outputs)
        change = torch.stack([before - read(each) for each in outputs]).mean(0).reshape(count, -1)
        if wants.several:
            return float(change.abs().mean()), None
        # What some classes gain, others lose.
        size = float(change.abs().sum(1).mean()) / (2 if wants.classes else 1)
        if (chosen := self._followed(near)) is None:
            return size, None
        moved = change[:, chosen].cpu().numpy()
        return size, bool(moved[0] > 0) if count == 1 else _rises_with(numbers, moved)

    def _followed(self, near: Field) -> int | None:
        """The output that directions are of: the positive class, or else the predicted one."""
        if self.task.wants.several or not self.task.wants.classes:
            return None if self.task.wants.several else 0
        if (positive := self.task.spec.positive) is not None or len(near.nodes) > 1:
            return positive
        return int(self.task.decide(self.task.predictions(near.outputs))[0])

    def _subject(self, near: Field) -> str:
        if not self.task.wants.classes or (chosen := self._followed(near)) is None:
            return "the prediction"
        return f"the probability of {(self.data.class_titles() or [])[chosen]}"

    def _in_words(self, outputs: Tensor) -> str:
        predictions, spec = self.task.predictions(outputs), self.task.spec
        chosen = self.task.decide(predictions)[0]
        if spec.targets:
            parts = [
                f"{each['name']} = "
                + (each["classes"][int(value)] if "classes" in each else f"{value:.6g}")
                for each, value in zip(spec.targets[:10], chosen.tolist(), strict=False)
            ]
            return ", ".join(parts) + " and more" * (len(spec.targets) > 10)
        if not self.task.wants.classes:
            return f"{float(chosen):.6g}"
        name = (self.data.class_titles() or [])[chosen]
        return f"{name}, with probability {predictions[0, chosen]:.2f}"

    def _finished(self, near: Field, found: Explanation) -> Explanation:
        if not np.isfinite([cause.importance for cause in found.causes]).all():
            raise UsageError("The model's outputs are not finite, so they cannot be explained.")
        found.causes.sort(key=lambda cause: -cause.importance)
        if near.fanout:
            found.notes.append(
                f"The neighbourhood is large, so these are estimates from {near.fanout} "
                "neighbours of each node in it."
            )
        return found


def _rises_with(numbers: np.ndarray | None, moved: np.ndarray) -> bool | None:
    if numbers is None or not (known := ~np.isnan(numbers)).any():
        return None
    ranks = rankdata(numbers[known])
    votes = (ranks - ranks.mean()) * moved[known]
    return bool(votes.sum() > 0) if abs(votes.sum()) > _STEADY * abs(votes).sum() else None


def note_unlisted(found: Explanation, kind: str, total: int, reason: str) -> None:
    if unlisted := total - sum(cause.kind == kind for cause in found.causes):
        found.notes.append(f"{unlisted:,} of the {total:,} {kind}s are not listed: they {reason}.")
