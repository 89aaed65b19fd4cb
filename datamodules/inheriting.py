"""The spec of a model that keeps an earlier one's inputs, and takes its target from new data."""

from dataclasses import replace
from typing import Any, NamedTuple

from datamodules.base import GraphDataModule
from datamodules.core import drift
from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError

#: The fields of a spec that say what the head's outputs mean.
_OF_THE_HEAD = (
    *("class_names", "rarer_class", "positive_class", "targets"),
    *("log_target", "target_mean", "target_std", "target_range"),
)
#: What readers store about the target, the split and the files. All else encodes the inputs.
_OF_THE_DATA = {
    *("target", "label_classes", "named_classes", "drawn_classes", "misspelt", "target_kind"),
    *("split_column", "borders", "random_split", "fold", "labels", "grouped", "zero_is_no_link"),
    *("question", "feeds", "horizon", "beyond", "habits", "graph_digests"),
}
_IF_NEW = "pass --data.all_new true"


class Inherited(NamedTuple):
    """Attributes:
    keeps_head: Whether the earlier outputs mean the same here.
    moved: How many items of the data's own test part the earlier model had learnt from.
    """

    spec: GraphSpec
    keeps_head: bool
    moved: int


def inherit(data: GraphDataModule, task: str | None, earlier: GraphSpec) -> Inherited:
    """Reads the data as for a new model, and then with the earlier encoding of the inputs."""
    fresh = data.view(task)
    fresh.prepare_data()
    new, wanted = fresh.spec, data._find_task(earlier.task)[1]
    related = _shares_labels(fresh, earlier)
    keeps_head = wanted.family == fresh._find_task(new.task)[1].family and (
        wanted.pairs or (related and _head_fits(fresh, earlier))
    )
    # Amounts keep their scale, and classes their numbers, where the head is kept.
    head = earlier if keeps_head and (wanted.values or _classes(new) != _classes(earlier)) else new
    origin = replace(earlier.origin, refitted=False)
    if not related or (data.all_new and origin.trained is None):
        origin = replace(origin, digest="other", trained="", validated="")
    # The degrees that a model sees are among its inputs.
    profile: Any = earlier.profile | {k: v for k, v in new.profile.items() if k != "degree_inputs"}
    spec = replace(
        earlier,
        **{name: getattr(head, name) for name in _OF_THE_HEAD},
        task=earlier.task if keeps_head and not (fresh.task or wanted.pairs) else new.task,
        num_nodes=new.num_nodes,
        hide_links=new.hide_links,
        preprocessing={k: v for k, v in earlier.preprocessing.items() if k not in _OF_THE_DATA}
        | {k: v for k, v in new.preprocessing.items() if k in _OF_THE_DATA},
        profile=profile,
        summaries={k: v for k, v in earlier.summaries.items() if not k.startswith(drift.TARGET)},
        origin=origin,
        inherited="vectors" if wanted.pairs else earlier.inherited or "scores",
    )
    view = data.view(task, spec, learns=True)
    view.provenance.splits_new_rows = True
    view.setup()
    _check_columns(fresh, view)
    if not view.refits:
        _check_held_out(fresh, view, earlier)
    found = view.dataset.report.summaries | drift.of_target(view.dataset.target, view.parts.train)
    spec = replace(spec, summaries=drift.to_store(found), origin=view.origin())
    vars(view).update(spec=spec, fitted=spec)  # What it has read serves the new model too.
    return Inherited(spec, keeps_head, view.provenance.left_out)


def _classes(spec: GraphSpec) -> set[str]:
    return set(spec.class_names or ())


def _target_names(spec: GraphSpec) -> set[str]:
    """None where the data has no names, as with a PyG `y`."""
    stored: Any = spec.preprocessing
    names = stored["question"]["target"] if stored.get("question") else stored.get("target")
    return {name.casefold() for name in ([names] if isinstance(names, str) else names or ())}


def _shares_labels(fresh: GraphDataModule, earlier: GraphSpec) -> bool:
    """Whether the earlier model may have learnt what is to be predicted here."""
    before, now = (fresh._find_task(each.task)[1] for each in (earlier, fresh.spec))
    if before.pairs or now.pairs:
        return before.links and now.links
    if not (names := _target_names(earlier)):
        return before.family == now.family
    labels = earlier.preprocessing.get("labels")
    renamed = labels is not None and labels == fresh.spec.preprocessing.get("labels")
    return renamed or not names.isdisjoint(_target_names(fresh.spec))


def _head_fits(fresh: GraphDataModule, earlier: GraphSpec) -> bool:
    def outputs(spec: GraphSpec) -> list[object]:
        return [(each["name"], each.get("classes")) for each in spec.targets]

    def least(spec: GraphSpec) -> list[float]:
        ranges = [each.get("target_range") for each in spec.targets] or [spec.target_range]
        return [each[0] if each else -1 for each in ranges]

    new = fresh.spec
    # Without names, fewer classes are more likely another target than a smaller sample.
    known = _classes(new) <= _classes(earlier) and bool(_target_names(earlier))
    target = drift.of_target(fresh.dataset.target, fresh.parts.train)
    return (
        outputs(new) == outputs(earlier)
        and (known or new.class_names == earlier.class_names)
        and fresh.log_target in (None, earlier.log_target)
        and not any(then >= 0 > now for then, now in zip(least(earlier), least(new), strict=True))
        and not drift.changes(earlier, target, new.num_nodes)
    )


def _check_columns(fresh: GraphDataModule, view: GraphDataModule) -> None:
    """Refuse a target among the inputs, and a choice of inputs that would have no effect."""
    read, asked = (set(each.feature_sources()) - {""} for each in (view, fresh))
    for name in sorted(read):
        if {name.casefold(), name.casefold().partition(".")[2]} & _target_names(fresh.spec):
            raise UsageError(
                f"The earlier model reads {name!r} as a feature, so it cannot learn to predict "
                "it. Train that model again without the column, which --data.ignore leaves out."
            )
    ignored = {name for name in read - asked if name in str(vars(fresh).get("ignore"))}
    changes = {"features": read ^ asked, "descriptors": asked - read, "ignore": ignored}
    for option, differing in changes.items():
        if vars(fresh).get(option) and differing:
            raise UsageError(
                f"A fine-tuned model keeps its inputs, and --data.{option} would change them "
                f"({', '.join(sorted(differing)[:5])}). Leave it out, or train a new model."
            )


def _check_held_out(fresh: GraphDataModule, view: GraphDataModule, earlier: GraphSpec) -> None:
    """Refuse where the scores would count what the earlier model has learnt."""
    view.check_scores("test")
    if len(fresh.parts.val) and not len(view.parts.val):
        raise UsageError(
            f"The earlier model was trained on every {view.dataset.structure.unit} that could "
            f"validate. Add new ones, or if it learnt another target or other items, {_IF_NEW}."
        )
    if view.all_new:
        return
    before = view._find_task(earlier.task)[1]
    if view.wants.links and before.pairs and not before.links:
        raise UsageError(
            "The earlier model learnt from all links of its graph, so none of them can be held "
            f"out. Start from a link model, or if this is another graph, {_IF_NEW}."
        )
    then, now = (each.preprocessing for each in (earlier, fresh.spec))
    if then.get("question") and now.get("question"):
        borders: Any = zip(then["borders"], now["borders"], strict=True)  # type: ignore[call-overload]
        if any(new < old for old, new in borders):
            raise UsageError(
                "The earlier model learnt from times that would be held out here. Give a later "
                f"--data.val_from and --data.test_from, or if this is another database, {_IF_NEW}."
            )
