"""What the `y` of a PyG `Data` means: classes or amounts, and which nodes have none."""

from dataclasses import replace

import numpy as np

from datamodules.core.graph import Graph
from datamodules.core.spec import GraphSpec
from datamodules.core.target_kinds import MAX_NUMBERED_CLASSES, TargetKind
from datamodules.core.wants import Wants
from datamodules.errors import UsageError
from datamodules.questions import ask

_MAX_CLASSES = 100_000
#: The key in the preprocessing which says that `y` holds the classes' names, not their numbers.
_NAMED = "named_classes"
_UNSEEN = (
    "y holds classes that the model never saw ({}), and their nodes are left out of all scores."
)


def with_labels(
    graph: Graph,
    y: np.ndarray,
    wants: Wants,
    fitted: GraphSpec | None,
    tested: np.ndarray | None = None,
) -> Graph:
    """Unless the task or a trained model wants classes or values, `y` decides.

    The rows in the mask `tested` have no say in that, nor in which classes there are.
    """
    known = fitted.class_names if fitted else None
    deciding = slice(None) if tested is None or tested.all() else ~tested
    if y.dtype.kind == "O" and not any(isinstance(value, str) for value in y.flat):
        y = y.astype(np.float64)  # Numbers, with None for a gap.
    if y.dtype.kind not in "biuf":
        if wants.values or y.ndim > 1:
            raise UsageError("y holds text, which suits only one column of classes. Use numbers.")
        text = np.array(["" if value is None or value != value else str(value) for value in y])
        return _named(graph, text, known or sorted(set(text[deciding].tolist()) - {""}))
    if np.isinf(y).any():
        raise UsageError("y holds infinite values. Use NaN for nodes without a target.")
    if _is_one_hot(y) and (known if fitted else not (wants.several or wants.values)):
        graph.notes.append("Each row of y has one 1, so its columns are the classes")
        y = y.argmax(1)
    distinct = np.unique(y[deciding]).astype(np.float64)
    distinct = distinct[~np.isnan(distinct)]
    floats, whole = y.dtype.kind == "f", bool((distinct % 1 == 0).all())
    signs = distinct.tolist() == [-1, 1]
    if wants.classes and not whole and not fitted:
        raise UsageError(
            f"y holds {distinct[distinct % 1 != 0][0]:g}, which is no class. Use whole numbers, "
            "or --data.task regression."
        )
    if y.ndim > 1:
        # PyG's own multi-label data sets hold their 0 and 1 as floats.
        if wants.values or (floats and not signs and not np.isin(distinct, (0, 1)).all()):
            return _amounts(graph, y, distinct)
        return replace(graph, target=TargetKind.LABELS.stored(np.maximum(y, 0) if signs else y))

    # Large floats are whole for lack of digits.
    guess = whole and not fitted and abs(distinct).max(initial=0) < _MAX_CLASSES
    if guess and not wants.family:
        _check_kind(distinct, floats, int((y >= 0).sum()))
    classes = wants.classes or bool(known) or (guess and len(distinct) == 2)
    if wants.values or (floats and not (whole and classes)):
        return _amounts(graph, y, distinct)
    if fitted:
        named = _NAMED in fitted.preprocessing
    else:
        named = signs or (floats and distinct.tolist() != list(range(len(distinct))))
        # As among integers, -1 beside classes that count from 0 marks a gap.
        named &= distinct[:3].tolist() != [-1, 0, 1]
        named |= (distinct < 0).sum() > 1
    if not named:
        return _numbered(graph, y, distinct, fitted)
    text = np.where(np.isnan(y), "", np.nan_to_num(y).astype(np.int64).astype(str))
    text = np.where(y % 1 > 0, y.astype(str), text) if floats else text
    return _named(graph, text, known or [str(int(value)) for value in distinct])


def _is_one_hot(y: np.ndarray) -> bool:
    return y.ndim == 2 and bool((((y == 1).sum(1) == 1) & ((y != 0).sum(1) == 1)).all())


def _check_kind(distinct: np.ndarray, floats: bool, count: int) -> None:
    """Few whole floats, and many integers, are as often classes as amounts."""
    few = 2 < len(distinct) <= MAX_NUMBERED_CLASSES
    if few if floats else len(distinct) > max(MAX_NUMBERED_CLASSES, count / 5):
        ask(
            f"y holds {len(distinct):,} different whole numbers{' as floats' * floats}. Set "
            "--data.task to classification if they are classes, and to regression if they are "
            "amounts."
        )


def _amounts(graph: Graph, y: np.ndarray, distinct: np.ndarray) -> Graph:
    single = y.dtype.kind == "f" and y.itemsize < 8
    if single and len(distinct):
        step = np.spacing(y.dtype.type(abs(distinct).max()))
        if step > max(1, (distinct[-1] - distinct[0]) / 100):
            graph.warnings.append(
                f"y is {y.dtype}, which rounds values of this size to steps of {step:g} and has "
                "lost most of their differences. Build it as float64."
            )
    return replace(graph, target=y.astype(np.float32 if single else np.float64))


def _numbered(graph: Graph, y: np.ndarray, distinct: np.ndarray, fitted: GraphSpec | None) -> Graph:
    if (last := distinct.max(initial=0)) >= _MAX_CLASSES:
        raise UsageError(
            f"y holds the class {last:.0f}, and classes must be numbered below "
            f"{_MAX_CLASSES:,}. For amounts, use --data.task regression."
        )
    target = TargetKind.CLASSES.stored(y)
    if (y < 0).any():
        graph.notes.append(f"No label: {(y < 0).sum():,} nodes whose y is {np.nanmin(y):.0f}")
    # Only tested rows can be beyond the last class.
    if (unseen := target > max(last, fitted.num_classes - 1 if fitted else 0)).any():
        graph.warnings.append(_UNSEEN.format(", ".join(map(str, np.unique(target[unseen])[:10]))))
    return replace(graph, target=np.where(unseen, -1, target))


def _named(graph: Graph, text: np.ndarray, names: list[str] | None) -> Graph:
    """Empty text is no label."""
    distinct, index = np.unique(text, return_inverse=True)
    found = [name for name in distinct.tolist() if name]
    number = {name: place for place, name in enumerate(names or found)}
    if len(number) > _MAX_CLASSES:
        raise UsageError(f"y holds {len(number):,} classes, and the limit is {_MAX_CLASSES:,}.")
    target = np.array([number.get(name, -1) for name in distinct.tolist()], np.int64)[index]
    shown = ", ".join(f"{place} is {name!r}" for name, place in list(number.items())[:10])
    graph.notes.append(f"Class numbers: {shown}{', ...' if len(number) > 10 else ''}")
    if unseen := [name for name in found if name not in number]:
        graph.warnings.append(_UNSEEN.format(", ".join(unseen[:10])))
    graph.preprocessing[_NAMED] = True
    return replace(graph, target=target, class_names=list(number))
