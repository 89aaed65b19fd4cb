"""One self-contained HTML page for explanations."""

from typing import Any

from zoo.experiments.render import Table
from zoo.explanations.importance import Explainer, Explanation
from zoo.outputs.pictures import Picture
from zoo.reports.template import render_page

#: How many columns, and how many neighbours, a picture shows.
SHOWN = 12
_PICTURES = {"column": "importance", "neighbour": "neighbourhood", "node": "node_importance"}


def page(explainer: Explainer, explanations: list[Explanation]) -> str:
    model, wants = explainer.model, explainer.task.wants
    guide = f"A column's bar is the {explainer.unit} when its values are swapped for other nodes'."
    if explanations[0].node is not None:
        guide += f" {explainer.guide}"
        if not wants.several:
            raised = "the predicted class's probability" if wants.classes else "the value"
            guide += f" Blue raises {raised}, and orange lowers it."
    return render_page(
        title=f"What drives the predictions of {type(model).__name__}",
        facts={"task": explainer.task.spec.task},
        verdict=f"{guide} This shows what the model uses, which need not be a cause in the world.",
        sections=[_section(explainer, each) for each in explanations],
    )


def _pictures(explainer: Explainer, found: Explanation) -> list[Picture]:
    drawn = []
    for kind, picture_kind in _PICTURES.items():
        causes = [cause for cause in found.causes if cause.kind == kind]
        if not (shown := causes[:SHOWN]):
            continue
        picture: Picture = {
            "kind": picture_kind,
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


def _section(explainer: Explainer, found: Explanation) -> dict[str, Any]:
    title, lines = "The columns that matter overall", found.notes
    if found.node is not None:
        title = f"{explainer.noun.title()} {explainer.id_of(found.node)}"
        lines = [f"The prediction is {found.prediction}.", *lines]
    # The pictures shorten names, so the table has them whole.
    rows = [[cause.name, cause.kind, f"{cause.importance:.3g}"] for cause in found.causes[:SHOWN]]
    return {
        "title": title,
        "text": " ".join(lines),
        "pictures": _pictures(explainer, found),
        "tables": [Table("Most important first", ["name", "kind", "importance"], rows)],
    }
