"""The spec of a model that keeps an earlier one's inputs, and takes its target from new data."""

from dataclasses import replace
from typing import Any, NamedTuple

from datamodules.base import GraphDataModule
from datamodules.core import drift, identities
from datamodules.core.spec import GraphSpec, Lesson, Origin
from datamodules.errors import UsageError
from datamodules.fitting import TITLES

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
    """A fine-tuned model's spec, and how its data relates to the earlier model's.

    Attributes:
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
    if new.shape != earlier.shape:
        raise UsageError(
            f"The earlier model was trained on {TITLES[earlier.shape]}, and this target needs a "
            f"model of {TITLES[new.shape]}. Start from such a run, or train a new model."
        )
    now, lessons = _lesson(new), [*earlier.lessons, _lesson(earlier)]
    related = [each for each in lessons if _shares_labels(fresh, each)]
    keeps_head = wanted.family == fresh._find_task(new.task)[1].family and (
        wanted.pairs or (lessons[-1] in related and _head_fits(fresh, earlier))
    )
    # Amounts keep their scale, and classes their numbers, where the head is kept.
    head = earlier if keeps_head and (wanted.values or _classes(new) != _classes(earlier)) else new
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
        origin=_all_seen(related, earlier.origin, data.all_new),
        # The new run's origin takes in those of the same target.
        lessons=[each for each in lessons if each not in related or each.target != now.target],
        inherited="vectors" if wanted.pairs else earlier.inherited or "scores",
    )
    view = data.view(task, spec, learns=True)
    view.provenance.splits_new_rows = True
    view.setup()
    _check_columns(fresh, view)
    if not view.refits:
        _check_held_out(fresh, view, lessons)
    found = view.dataset.report.summaries | drift.of_target(view.dataset.target, view.parts.train)
    spec = replace(spec, summaries=drift.to_store(found), origin=view.origin())
    vars(view).update(spec=spec, fitted=spec)  # What it has read serves the new model too.
    return Inherited(spec, keeps_head, view.provenance.left_out)


def _classes(spec: GraphSpec) -> set[str]:
    return set(spec.class_names or ())


def _lesson(spec: GraphSpec) -> Lesson:
    stored: Any = spec.preprocessing
    question = stored.get("question")
    names = (question or stored).get("target") or ()
    target = sorted(name.casefold() for name in ([names] if isinstance(names, str) else names))
    borders = list(stored["borders"]) if question else []
    return Lesson(spec.task, target, stored.get("labels"), borders, spec.origin)


def _shares_labels(fresh: GraphDataModule, then: Lesson) -> bool:
    """Whether it may have taught what is to be predicted here."""
    now = _lesson(fresh.spec)
    old, new = (fresh._find_task(each.task)[1] for each in (then, now))
    if old.pairs or new.pairs:
        return old.links and new.links
    if not (then.target and now.target):
        return old.family == new.family
    renamed = then.labels is not None and then.labels == now.labels
    return renamed or not set(then.target).isdisjoint(now.target)


def _all_seen(lessons: list[Lesson], latest: Origin, all_new: bool) -> Origin:
    """One origin, with the rows or links of all these lessons."""
    origins = [replace(each.origin, refitted=False) for each in lessons]
    if not all_new and (unrecorded := [each for each in origins if each.trained is None]):
        return unrecorded[0]
    origins = [each for each in origins if each.trained is not None]
    if len(origins) == 1:
        return origins[0]
    trained = validated = ""
    for each in origins:
        trained = identities.recorded(identities.read(each.trained or ""), trained)
        validated = identities.recorded(identities.read(each.validated or ""), validated)
    # No data has this digest, so each item is looked up in the records.
    return replace(latest, digest="other", trained=trained, validated=validated, refitted=False)


def _head_fits(fresh: GraphDataModule, earlier: GraphSpec) -> bool:
    def outputs(spec: GraphSpec) -> list[object]:
        return [(each["name"], each.get("classes")) for each in spec.targets]

    def least(spec: GraphSpec) -> list[float]:
        ranges = [each.get("target_range") for each in spec.targets] or [spec.target_range]
        return [each[0] if each else -1 for each in ranges]

    new = fresh.spec
    # Without names, fewer classes are more likely another target than a smaller sample.
    known = _classes(new) <= _classes(earlier) and bool(_lesson(earlier).target)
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
        if {name.casefold(), name.casefold().partition(".")[2]} & set(_lesson(fresh.spec).target):
            raise UsageError(
                f"The earlier model reads {name!r} as a feature, so it cannot learn to predict "
                "it. Train that model again without the column, which --data.ignore leaves out."
            )
    ignored = {name for name in read - asked if name in str(vars(fresh).get("ignore"))}
    changes = {"features": read ^ asked, "descriptors": asked - read, "ignore": ignored}
    changes = {option: names for option, names in changes.items() if vars(fresh).get(option)}
    if vars(fresh).get("detailed_atoms") is False and view.spec.preprocessing.get("detailed_atoms"):
        changes["detailed_atoms"] = {"the atoms' details"}
    for option, differing in changes.items():
        if differing:
            raise UsageError(
                f"A fine-tuned model keeps its inputs, and --data.{option} would change them "
                f"({', '.join(sorted(differing)[:5])}). Leave it out, or train a new model."
            )


def _check_held_out(fresh: GraphDataModule, view: GraphDataModule, lessons: list[Lesson]) -> None:
    """Refuse where the scores would count what the earlier model has learnt."""
    view.check_scores("test")
    if len(fresh.parts.val) and not len(view.parts.val):
        raise UsageError(
            f"The earlier model was trained on every {view.dataset.structure.unit} that could "
            f"validate. Add new ones, or if it learnt another target or other items, {_IF_NEW}."
        )
    if view.all_new:
        return
    borders = _lesson(fresh.spec).borders
    for then in lessons:
        before = view._find_task(then.task)[1]
        if view.wants.links and before.pairs and not before.links:
            raise UsageError(
                "The earlier model learnt from all links of its graph, so none of them can be held "
                f"out. Start from a link model, or if this is another graph, {_IF_NEW}."
            )
        if any(new < old for old, new in zip(then.borders, borders, strict=False)):
            raise UsageError(
                "The earlier model learnt from times that would be held out here. Give a later "
                f"--data.val_from and --data.test_from, or if this is another database, {_IF_NEW}."
            )
