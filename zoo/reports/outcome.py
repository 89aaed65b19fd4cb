"""What a model's held-out predictions are worth, in plain words and pictures."""

from pkgutil import resolve_name
from typing import Any

import numpy as np

from datamodules.base import GraphDataModule
from zoo.experiments.render import Table
from zoo.explanations.values import shown
from zoo.module import GraphModule
from zoo.reports import lists
from zoo.reports.explanation import section
from zoo.storage.records import Outcome


def gains(predicted: np.ndarray, real: np.ndarray) -> list[float]:
    """The share of the total in the highest 0%, 1% and so on. Ties count in no special order."""
    _, group, sizes = np.unique(-predicted, return_inverse=True, return_counts=True)
    taken, found = (np.cumsum([0, *each]) for each in (sizes, np.bincount(group, real)))
    return np.interp(np.linspace(0, len(real), 101), taken, found / found[-1]).tolist()


def measure(model: GraphModule, data: GraphDataModule, tested: bool) -> Outcome:
    """Of all test rows, or of validation's unless the run was `tested`."""
    dataset, task = data.dataset, model.task
    found: Outcome = {"question": dataset.report.question, "text": "", "pictures": []}
    if listed := lists.samples(model, data, "test" if tested else "val"):
        found["lists"] = listed
    if task.wants.pairs or task.wants.several or not (task.wants.classes or task.wants.values):
        return found
    items = data.examples.evaluation("test" if tested else "val")
    rows, first = np.unique(items.nodes, return_index=True)
    if len(rows) == 0:
        return found
    count = f"{len(rows):,} {'example' if found['question'] else dataset.structure.unit}s"
    found["text"] = f"The model was {'tested' if tested else 'validated'} on {count}"
    if (times := dataset.rows.shown.get("time")) is not None and found["question"]:
        start, end = (times[int(row)] for row in rows[[0, -1]])
        when = f"on {start}" if start == end else f"from {start} to {end}"
        found["text"] += f", with the question asked {when}"
    found["text"] += "."
    if found["question"]:
        explainer = resolve_name(model.data_shape.explainer)(model, data)
        found["drivers"] = section(explainer, explainer.overall(rows))
    positive, real = task.spec.positive if task.wants.classes else None, items.target[first]
    if real.ndim > 1 or (task.wants.classes and positive is None):
        return found
    predicted = task.predictions(model.outputs_of(data.scoring_sampler, rows).double()).numpy()
    rivals = {name: each[rows] for name, each in dataset.rivals.items()}
    what = "the total"
    if positive is not None:
        name = (data.class_titles() or [])[positive]
        what = f"the “{'yes' if name == 'true' and found['question'] else name}” cases"
        predicted, real = predicted[:, positive], real == positive
        rivals = {name: each == positive for name, each in rivals.items()}
    if np.isfinite(predicted).all():
        _compare(found, predicted, real.astype(float), rivals, what)
    return found


def _compare(
    found: Outcome,
    predicted: np.ndarray,
    real: np.ndarray,
    rivals: dict[str, np.ndarray],
    what: str,
) -> None:
    total, expected = real.sum(), predicted.sum()
    guess = shown(expected if what == "the total" else round(expected, int(expected < 100)))
    name = "the total" if what == "the total" else what.replace("the", "the number of", 1)
    found["text"] += f" It put {name} at {guess}, and the real one was {shown(total)}"
    if total > 0 and real.min() >= 0:
        lines = {"the model": gains(predicted, real)}
        lines |= {n: gains(np.nan_to_num(each.astype(float)), real) for n, each in rivals.items()}
        off = expected / total - 1
        found["text"] += (
            f", so the model was {abs(off):.0%} too {'high' if off > 0 else 'low'}. The tenth "
            f"that it ranked highest held {lines['the model'][10]:.0%} of {what}, against "
            + "".join(f"{lines[each][10]:.0%} for “{each}” and " for each in rivals)
            + "10% for a random tenth"
        )
        found["pictures"].append({"kind": "gains", "lines": lines, "y_label": f"share of {what}"})
    found["text"] += "."
    parts = {"predicted": predicted, "real": real}
    # Shuffled first, so that the order of a file cannot pass for skill among ties.
    order = np.lexsort((np.random.default_rng(0).random(len(real)), -predicted))
    sums = {n: [float(p.sum()) for p in np.array_split(v[order], 10)] for n, v in parts.items()}
    found["pictures"].append({"kind": "totals", **sums, "y_label": name.removeprefix("the ")})


def sections(found: Outcome | None) -> list[dict[str, Any]]:
    if found is None:
        return []
    parts: list[dict[str, Any]] = []
    if found["pictures"]:
        words = {"title": "What the predictions are worth", "text": found["text"]}
        parts.append({"pictures": found["pictures"], "prose": True})
        parts[0] |= {} if found["question"] else words
    if drivers := found.get("drivers"):
        text = (
            "A bar is how far a prediction moves when those values are swapped for others'. Blue "
            "raises, orange lowers, and grey has no one direction. This shows what the model uses, "
            f"which need not be a cause in the world. {drivers['text']}"
        )
        tables = [Table(*each) for each in drivers["tables"]]
        parts.append(drivers | {"title": "The main drivers", "text": text, "tables": tables})
    return parts
