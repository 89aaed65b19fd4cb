"""Several target columns, read as one target: all labels of two classes, or all amounts."""

from collections.abc import Iterable

import numpy as np

from datamodules.core.several_targets import says_yes_or_no
from datamodules.core.target_kinds import known
from datamodules.core.wants import Wants
from datamodules.errors import UsageError
from datamodules.tables.columns.target import Target, fit_target, reuse_target
from datamodules.tables.columns.values import Notation
from datamodules.tables.files.table import Column, counted, folded, quoted

_MAX_LINES = 20
_AS_AMOUNTS = "If all are amounts, use --data.task regression."


def fit_targets(columns: list[Column], wants: Wants, notation: Notation) -> Target:
    """Unless the task wants classes or values, the columns decide, and must agree."""
    targets = {column.name: fit_target(column, wants, notation) for column in columns}
    origin, numeric = columns[0].origin, all(notation.kind(c) == "numeric" for c in columns)
    remedy = f" {_AS_AMOUNTS}" if numeric else ""
    labels = [name for name, target in targets.items() if target.class_names]
    if amounts := [name for name in targets if name not in labels] if labels else []:
        raise UsageError(
            f"{origin}: the targets mix classes ({_listed(labels)}) and amounts "
            f"({_listed(amounts)}). Train one model for each kind.{remedy}"
        )
    for name, target in targets.items():
        if len(classes := target.class_names or []) > 2:
            raise UsageError(
                f"{origin}, column {quoted(name)} has {len(classes):,} classes "
                f"({_listed(classes)}), but each of several "
                f"targets can have only two. Train a model for that column alone.{remedy}"
            )
    task = "multi-label classification" if labels else "multi-output regression"
    return _joined({name: _yes_last(target) for name, target in targets.items()}, task)


def reuse_targets(
    columns: list[Column | None],
    names: list[str],
    label_classes: list[list[str]] | None,
    notation: Notation,
) -> Target | None:
    """The targets of new files, in a trained model's terms. An absent column is all gaps."""
    if (present := next(filter(None, columns), None)) is None:
        return None
    targets = {}
    for index, (column, name) in enumerate(zip(columns, names, strict=True)):
        classes = label_classes[index] if label_classes else None
        if column is None:
            gaps = np.full(len(present.rows), -1 if classes else np.nan)
            targets[name] = Target(gaps, classes, [f"Target {quoted(name)}: no such column"])
        else:
            targets[name] = reuse_target(column, classes, notation)
    return _joined(targets, "those of the model")


def in_trained_order(given: list[str], trained: list[str]) -> list[str]:
    """The column for each of a model's targets. New names stand in for the others, in order."""
    new = [name for name in given if folded(name) not in map(folded, trained)]
    renamed = [name for name in trained if folded(name) not in map(folded, given)]
    if new and len(new) != len(renamed):
        raise UsageError(
            f"The model predicts {len(trained)} targets ({_listed(trained)}). "
            "Give --data.target a column for each, in that order, or leave it out."
        )
    replacements = dict(zip(renamed, new, strict=False))
    return [replacements.get(name, name) for name in trained]


def _yes_last(target: Target) -> Target:
    """`Yes` and `no` sort the other way round."""
    if not says_yes_or_no(flipped := (target.class_names or [])[::-1]):
        return target
    return Target(np.where(target.values < 0, -1, 1 - target.values), flipped, target.notes)


def _joined(targets: dict[str, Target], description: str) -> Target:
    notes = [f"Targets: {len(targets):,}, {description}"]
    for index, target in enumerate(targets.values()):
        first, *remarks = target.notes
        if index < _MAX_LINES or remarks:
            gaps = int(np.count_nonzero(~known(target.values)))
            notes.append(f"  {first}" + (f", {counted(gaps, 'gap')}" if gaps else ""))
            notes += [f"  {remark}" for remark in remarks]
    values = np.stack([target.values for target in targets.values()], axis=1)
    classes = [target.class_names for target in targets.values() if target.class_names]
    warnings = tuple(warning for target in targets.values() for warning in target.warnings)
    return Target(values, None, notes, list(targets), classes or None, warnings)


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(map(quoted, names[:5])) + (", ..." if len(names) > 5 else "")
