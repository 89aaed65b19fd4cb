"""`zoo info`: describe a graph as a model would see it."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli.parser import Parser
from zoo.runs.libraries import load_libraries

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule

_CLASSES_SHOWN = 20
_AMOUNTS = "min {:g}, mean {:g}, max {:g}, std {:g}"


def main(args: list[str]) -> None:
    parser = Parser(
        "zoo info",
        usage="zoo info --data NAME [--data.OPTION VALUE ...]",
        description="Print a graph's size, degrees, homophily, class balance and split.",
        epilog="It takes the same --data flags as `zoo fit`. Given a folder as --data.schema, it "
        "proposes a schema for its files.",
    )
    _, data_flags = parser.parse_known_args(args)
    load_libraries()

    from zoo.config.flags import split
    from zoo.config.resolved import build_data
    from zoo.registry import DATA
    from zoo.runs import score_warnings

    folders = [
        Path(flag.value) for flag in split(data_flags) if flag.key == "data.schema" and flag.value
    ]
    if folders and (folder := folders[-1].expanduser()).is_dir():
        from datamodules.sources.database.proposal import propose_schema

        proposal = propose_schema(folder)
        print(f"# A guess. Check it, and save it beside the files.\n{proposal}", end="")
        return
    data = build_data(data_flags)
    data.prepare_data()
    if (lines := data.outline()) is not None:
        print(DATA.entry_of(type(data)).name, *lines, sep="\n")
        return
    rows = _describe(data)
    print(DATA.entry_of(type(data)).name)
    for label, text in rows:
        print(f"  {label:<20}{text}")
    for note in data.notes:
        print(note)
    if data.graph.target is not None or data.task is not None:
        score_warnings.show(data.warnings)


def _describe(data: "GraphDataModule") -> list[tuple[str, str]]:
    from datamodules.network.statistics import graph_stats

    graph = data.graph
    # A graph without a target has no default task, but can be described all the same.
    spec = None if graph.target is None and data.task is None else data.spec
    stats = graph_stats(graph, data.adjacency)
    weighted = "" if graph.edge_weight is None else ", weighted"
    rows = [
        ("task", spec.task if spec else "no target; use --data.task embedding or link"),
        ("nodes", f"{graph.num_nodes:,} ({stats.labelled:,} labelled)"),
        ("edges", f"{graph.edges.shape[1]:,} listed{weighted}"),
        ("direction", data.direction),
        ("messages", f"{stats.messages:,} per layer ({stats.self_loops:,} self-loops)"),
        ("degree", "min {:,}, median {:g}, mean {:.1f}, max {:,}".format(*stats.degree)),
        ("receive no message", f"{stats.unreached:.1%} of nodes"),
        (
            "features",
            f"{graph.features.shape[1]:,} ({stats.feature_density:.1%} non-zero), "
            f"scaling {data.scaling}",
        ),
    ]
    if graph.linked or graph.packed:
        rows[1:] = [(f"{graph.noun}s", rows[1][1])]  # The notes describe what lies within.
    elif stats.homophily is not None:
        meaning = "edges within a class" if graph.has_classes else "target correlation over edges"
        rows.append(("homophily", f"{stats.homophily:.3f} ({meaning})"))
    if data.wants.links:
        held = (int(data.examples.evaluation(stage).target.sum()) for stage in ("val", "test"))
        rows.append(("split", "{:,} validation and {:,} test links held out".format(*held)))
    elif stats.labelled:
        sizes = "{:,} train, {:,} validation, {:,} test".format(*map(len, data.parts))
        rows.append(("split", f"{sizes} {graph.noun}s ({data.split})"))
    if stats.target:
        rows.append(("target", _AMOUNTS.format(*stats.target)))
    if stats.class_counts and spec and (names := data.class_titles()):
        rows += _class_rows(names, stats.class_counts)
    return rows + (_target_rows(data) if graph.has_several_targets else [])


def _target_rows(data: "GraphDataModule") -> list[tuple[str, str]]:
    from datamodules.network.statistics import graph_stats

    singles = data.graph.each_target()
    rows = [("targets", f"{len(singles):,}")]
    for name, graph in list(singles.items())[:_CLASSES_SHOWN]:
        stats = graph_stats(graph, data.adjacency)
        counts = zip(graph.class_names or (), stats.class_counts or (), strict=False)
        facts = [f"{stats.labelled:,} known", *(f"{label!r} {n:,}" for label, n in counts)]
        if stats.target:
            facts.append(_AMOUNTS.format(*stats.target))
        if stats.homophily is not None:
            facts.append(f"homophily {stats.homophily:.3f}")
        rows.append(("", f"{name!r}: {', '.join(facts)}"))
    if len(singles) > _CLASSES_SHOWN:
        rows.append(("", f"and {len(singles) - _CLASSES_SHOWN:,} more"))
    return rows


def _class_rows(names: list[str], counts: list[int]) -> list[tuple[str, str]]:
    total, width = sum(counts), len(f"{max(counts):,}")
    ranked = sorted(zip(names, counts, strict=True), key=lambda entry: -entry[1])
    rows = [("classes", f"{len(names):,}")]
    for name, count in ranked[:_CLASSES_SHOWN]:
        shown = name if name.isprintable() else repr(name)
        rows.append(("", f"{count:>{width},} {count / total:6.1%}  {shown}"))
    if len(ranked) > _CLASSES_SHOWN:
        rows.append(("", f"and {len(ranked) - _CLASSES_SHOWN:,} smaller ones"))
    return rows
