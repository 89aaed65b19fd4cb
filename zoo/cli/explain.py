"""`zoo explain`: which columns and neighbours drive predictions, as a table or a page."""

from pathlib import Path

from datamodules.errors import UsageError
from zoo.cli.libraries import load_libraries
from zoo.cli.parser import checkpoint_parser

MAX_NODES, MAX_NODES_ON_A_PAGE = 1_000, 50


def main(args: list[str]) -> None:
    parser = checkpoint_parser("explain", "Show which columns and neighbours drive predictions.")
    add = parser.add_argument
    about = "the nodes or graphs to explain; without it, the model overall"
    add("--nodes", "--graphs", nargs="+", action="extend", metavar="ID", help=about)
    add("--output", type=Path, required=True, help="a .csv, .parquet or .html file")
    options, rest = parser.parse_known_args(args)
    output, is_page = options.output, options.output.suffix.lower() == ".html"
    if len(options.nodes or ()) > (MAX_NODES_ON_A_PAGE if is_page else MAX_NODES):
        raise UsageError(
            f"--nodes takes at most {MAX_NODES:,} ids for a table, and {MAX_NODES_ON_A_PAGE} for "
            f"a page, not {len(options.nodes):,}. Leave it out for the columns that matter overall."
        )
    load_libraries()

    from tqdm import tqdm

    from zoo.explanations.collection import PackedExplainer
    from zoo.explanations.importance import Explainer
    from zoo.explanations.relational import LinkedExplainer
    from zoo.outputs import tables
    from zoo.runs.assembly import restore

    tables.check_output(output, (".csv", ".parquet", ".html"))
    model, data, _ = restore(["--ckpt_path", options.ckpt_path, *rest, "--trainer.devices=1"])
    tables.check_spares_inputs(output, data)
    of_rows = LinkedExplainer if data.spec.schema else Explainer
    explainer = (PackedExplainer if data.spec.packed else of_rows)(model, data)
    noun = data.graph.noun
    if options.nodes:
        nodes = tqdm(explainer.find(options.nodes), unit="node", leave=False, disable=None)
        explanations = [explainer.of_node(node) for node in nodes]
    else:
        explanations = [explainer.overall()]
    if is_page:
        from zoo.reports.explanation import page
        from zoo.storage.atomic import write_text

        output.parent.mkdir(parents=True, exist_ok=True)
        write_text(output, page(explainer, explanations))
    else:
        tables.write_table(explainer.table(explanations), output)
    for each in explanations:
        subject = "" if each.node is None else f"{noun.title()} {explainer.id_of(each.node)!r}: "
        for note in each.notes:
            print(subject + note)
    part = "node" if data.spec.packed else "link"
    print(f"An importance is the {explainer.unit} without that column or {part}.\nWrote {output}")
