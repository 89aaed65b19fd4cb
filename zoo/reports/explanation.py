"""One self-contained HTML page for explanations."""

from typing import Any

from zoo.experiments.render import Table
from zoo.explanations.importance import Explainer, Explanation
from zoo.explanations.lists import ListExplainer
from zoo.outputs.pictures import Picture
from zoo.reports import lists
from zoo.reports.template import render_page

#: How many columns, and how many neighbours, a picture shows.
SHOWN = 12
_PICTURES = {"column": "importance", "neighbour": "neighbourhood", "node": "node_importance"}


def page(explainer: Explainer, explanations: list[Explanation]) -> str:
    model, wants, dataset = explainer.model, explainer.task.wants, explainer.data.dataset
    guide = f"A bar is the {explainer.unit} when those values are swapped for others'."
    if explanations[0].node is not None:
        guide += f" {explainer.guide}"
    if not wants.several:
        guide += " Blue raises, and orange lowers. Grey has no one direction."
    if isinstance(explainer, ListExplainer):
        guide, sections = explainer.guide, lists.explained(explainer, explanations)
    else:
        sections = [section(explainer, each) for each in explanations]
    return render_page(
        title=f"What drives the predictions of {type(model).__name__}",
        facts={"task": explainer.task.spec.task, "question": dataset.report.question},
        verdict=f"{guide} This shows what the model uses, which need not be a cause in the world.",
        sections=sections,
    )


def _pictures(explainer: Explainer, found: Explanation) -> list[Picture]:
    drawn = []
    for kind, picture_kind in _PICTURES.items():
        causes = [c for c in found.causes if c.kind.replace("history", "column") == kind]
        if not (shown := causes[:SHOWN]):
            continue
        picture: Picture = {
            "kind": "drivers" if any(c.kind == "history" for c in shown) else picture_kind,
            "scope": f"the {SHOWN} that matter most" if len(causes) > SHOWN else "",
            "names": [cause.name for cause in shown],
            "values": [cause.importance for cause in shown],
            "raises": [cause.raises for cause in shown],
            "x_label": explainer.unit,
        }
        if kind == "neighbour" and found.node is not None:
            links = explainer.links_among(found.node, [cause.number for cause in shown])
            picture |= {"node": explainer.id_of(found.node), "links": links}
        drawn.append(picture)
    return drawn


def section(explainer: Explainer, found: Explanation) -> dict[str, Any]:
    title, lines = "What matters overall", found.notes
    if found.node is not None:
        title = explainer.title(found.node)
        lines = [f"The prediction is {found.prediction}.", *lines]
    # The pictures shorten names, so the table has them whole.
    rows = [
        [found.reason(cause) or cause.name, cause.kind, f"{cause.importance:.3g}"]
        for cause in found.causes[:SHOWN]
    ]
    return {
        "title": title,
        "text": " ".join(lines),
        "prose": True,
        "pictures": _pictures(explainer, found),
        "tables": [Table("Most important first", ["cause", "kind", "importance"], rows)],
    }
