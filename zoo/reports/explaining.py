"""A checkpoint's explanations as a table or a page, for `zoo explain`."""

from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

import pyarrow as pa
from tqdm import tqdm

from datamodules.errors import UsageError
from zoo.config.flags import Flag
from zoo.explanations.importance import Explainer, Explanation
from zoo.explanations.lists import ListExplainer
from zoo.module import GraphModule
from zoo.outputs import tables
from zoo.outputs.destinations import check_output
from zoo.predictor import Predictor
from zoo.runs.restored import restore
from zoo.storage.atomic import write_text

MAX_NODES, MAX_NODES_ON_A_PAGE = 1_000, 50


def explain(predictor: Predictor, ids: list[str]) -> tuple[Explainer, list[Explanation]]:
    """An explanation for each id, or without any one of the model overall."""
    model = cast(GraphModule, predictor.model)
    usual = resolve_name(model.data_shape.explainer)
    explainer = (ListExplainer if ListExplainer.serves(model) else usual)(model, predictor.data)
    if not ids:
        return explainer, [explainer.overall()]
    nodes = tqdm(explainer.find(ids), unit="node", leave=False, disable=None)
    return explainer, [each for node in nodes for each in explainer.about(node)]


def explanation_table(flags: Sequence[str | Flag], ids: list[str], output: Path | None) -> pa.Table:
    """Explain, and write `output` if there is one."""
    is_page = output is not None and output.suffix.lower() == ".html"
    if len(ids) > (MAX_NODES_ON_A_PAGE if is_page else MAX_NODES):
        raise UsageError(
            f"--nodes takes at most {MAX_NODES:,} ids for a table, and {MAX_NODES_ON_A_PAGE} for "
            f"a page, not {len(ids):,}. Leave it out for the columns that matter overall."
        )
    if output:
        check_output(output, (".csv", ".parquet", ".html"))
    # Overall, a question is explained on its labelled examples, and not at the time of prediction.
    predictor = restore([*flags, "--trainer.devices=1"], output, predicts=bool(ids))
    explainer, explanations = explain(predictor, ids)
    table = explainer.table(explanations)
    if output and is_page:
        from zoo.reports.explanation import page  # It brings Matplotlib.

        output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, page(explainer, explanations))
    elif output:
        tables.write_table(table, output)
    for each in explanations:
        subject = "" if each.node is None else f"{explainer.title(each.node)!r}: "
        for note in each.notes:
            print(subject + note)
    column = "" if isinstance(explainer, ListExplainer) else "column or "
    print(f"An importance is the {explainer.unit} without that {column}{explainer.part}.")
    if output:
        print(f"Wrote {output}")
    return table
