"""Fits a spec on a data set's training rows, and checks later data against it."""

import numpy as np

from datamodules.batching.batch import Needs
from datamodules.batching.dataset import Dataset
from datamodules.batching.structure import Training
from datamodules.collection.structure import Collection
from datamodules.core import checks, drift
from datamodules.core.edge_types import with_types
from datamodules.core.graph import Graph, Split
from datamodules.core.scaling import fit_amount
from datamodules.core.several_targets import fit_targets
from datamodules.core.spec import Amount, GraphSpec, Origin, Profile
from datamodules.core.tamed_scaling import WIDE
from datamodules.core.target import Target
from datamodules.core.target_kinds import TargetKind
from datamodules.core.wants import LINKS
from datamodules.errors import UsageError
from datamodules.network.learned_vectors import with_vectors
from datamodules.network.structure import Network
from datamodules.options import DataOptions
from datamodules.relational.structure import Relational

TITLES = {each.shape: each.title for each in (Network, Relational, Collection)}


def typed(graph: Graph, options: DataOptions, fitted: GraphSpec | None) -> Graph:
    """A reader's graph with its relations numbered and its learned vectors in place, if typed."""
    ignored = list(map(str, options.ignore_relations or ()))
    graph = with_types(graph, fitted, options.accept_drift, ignored)
    return with_vectors(graph, fitted, options.wants.links, options.all_new)


def fit_spec(
    task: str, options: DataOptions, data: Dataset, parts: Split, training: Training, origin: Origin
) -> GraphSpec:
    rows, target, train = data.rows, data.target, parts.train
    learnt = None if options.wants.pairs else target
    log = options.log_target if options.adapts else bool(options.log_target)
    amount = Amount(log_target=bool(log))
    if not options.wants.links and (faults := list(checks.split_faults(parts, learnt))):
        raise UsageError(" ".join(map(data.structure.worded, faults)))
    if learnt is not None and learnt.kind is TargetKind.VALUES:
        amount = fit_amount(learnt.among(train), log, options.scale_target)
    if learnt is not None and learnt.has_classes and options.ignore_relations != []:
        data.structure.check_classes(learnt.values, train)
    several = []
    if learnt is not None and learnt.kind.several:
        several = fit_targets(learnt, train, log, options.scale_target, options.class_weights)
    names, rarer = None, 1
    if target is not None and (classes := data.classes) is not None:
        names = target.class_names or [str(label) for label in range(int(classes.max()) + 1)]
        rarer = int((classes[train] == 1).sum() <= (classes[train] == 0).sum())
    spec = GraphSpec(
        task=task,
        num_nodes=len(rows),
        num_features=rows.features.shape[1],
        direction=options.direction,
        sparse_features=not isinstance(rows.features, np.ndarray),
        weighted=data.structure.weights() is not None,
        class_names=names,
        **amount,
        preprocessing=data.encoding,
        rarer_class=rarer,
        targets=several,
        positive_class=options.positive_class(names),
        profile=_profile(options, data, learnt, parts) if learnt and options.adapts else {},
        summaries=drift.to_store(data.report.summaries | drift.of_target(target, train)),
        num_edge_features=data.structure.num_edge_features,
        shape=data.structure.shape,
        origin=origin,
        hide_links=options.hide_links,
        forecasts_links=options.wants.examples == LINKS.examples
        and options.split == "time"
        and options.pairs in (None, "adjacency"),
    )
    return data.structure.fit(spec, rows, training)


def _profile(options: DataOptions, data: Dataset, target: Target, parts: Split) -> Profile:
    """The structure adds what it knows."""

    def minority(values: np.ndarray) -> int:
        return len(values) - (int(np.bincount(values).max(initial=0)) if target.has_classes else 0)

    train, val = target.among(parts.train), target.among(parts.val)
    return {
        "labels": len(train),
        "minority": minority(train),
        "validation_minority": minority(val),
        "wide": data.rows.features.shape[1] > WIDE,
        "sampled_hops": len(options.fanout or ()),
        "batched": bool(options.fanout or options.batch_size),
    }


def check_fits(fitted: GraphSpec, data: Dataset) -> None:
    """Refuse data that a trained model cannot read."""
    if fitted.shape != data.structure.shape:
        raise UsageError(
            f"The model was trained on {TITLES[fitted.shape]}, and this data has "
            f"{data.structure.title}. Give it data like that it was trained on."
        )
    data.structure.check_fits(fitted, data.rows)


def check_floor(fitted: GraphSpec, amounts: np.ndarray) -> None:
    """Refuse to go on training on amounts that the model can never predict."""
    ranges = [each.get("target_range") for each in fitted.targets] or [fitted.target_range]
    for known, values in zip(ranges, np.atleast_2d(amounts.T), strict=True):
        if known and known[0] >= 0 and (values < 0).any():
            raise UsageError(
                "The model predicts no negative amount, since its training had none, and this "
                "data has some. Train a new model."
            )


def check_edges(spec: GraphSpec, data: Dataset, needs: Needs) -> None:
    """Refuse data that lacks the edge features or types which a trained model reads."""
    if needs.edge_types and not data.structure.relation_names:
        raise UsageError(
            "The model reads the edges' relations, and this graph has none. Give them as in "
            "training: by --data.relation_column, or as edge_type."
        )
    width = data.structure.num_edge_features
    if needs.edge_features and width != spec.num_edge_features:
        names = spec.edge_columns or ["edge_attr"]
        raise UsageError(
            f"The model reads {spec.num_edge_features} edge features, from "
            f"{', '.join(map(repr, names))}, but this graph has {width or 'none'}. "
            "Give its edges the same columns."
        )


def checked_task(options: DataOptions, target: Target | None) -> str:
    """The task that was asked for or that suits the target, if the other options suit it."""
    kind, name = target.kind if target else None, type(options).__name__
    natural = options._find_task((kind or TargetKind.VALUES).task)
    # `classification` and `regression` stand for their families, whatever the target's shape.
    task, asked = (options.task, options.wants) if options.task else natural
    if task == natural[1].family:
        task, asked = natural
    if not asked.pairs:
        if kind is None:
            raise UsageError(
                f"{name} has no target. Name one, or use --data.task embedding or link."
            )
        if (asked.classes, asked.several) != (kind.discrete, kind.several):
            raise UsageError(f"The target of {name} suits {kind.task}, not {task}.")
        if target and target.bounds is not None and task != kind.task:
            raise UsageError(
                f"The target has bounds such as >20, which need --data.task {kind.task}."
            )
        for option in ("pairs", "p", "q"):
            if getattr(options, option) is not None:
                raise UsageError(
                    f"--data.{option} needs --data.task embedding or link, not {task}."
                )
    if options.hide_links and (asked.links or not asked.pairs):
        raise UsageError(f"--data.hide_links needs --data.task embedding, not {task}.")
    if options.repeats and (not asked.links or asked.triples):
        raise UsageError(f"--data.repeats needs --data.task ranking or link, not {task}.")
    if options.rank_against != "all" and not asked.links:
        raise UsageError(f"--data.rank_against needs --data.task link, not {task}.")
    for option in ("class_weights", "positive"):
        if getattr(options, option) and not asked.classes:
            raise UsageError(f"--data.{option} needs classification, not {task}.")
    if options.log_target and not asked.values:
        raise UsageError(f"--data.log_target needs regression, not {task}.")
    return task
