"""`zoo info`: describe a graph as a model would see it."""

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.cli.parser import Parser
from zoo.config.console import print_file
from zoo.runs.libraries import load_libraries

if TYPE_CHECKING:
    from datamodules.base import GraphDataModule
    from datamodules.core.target import Target

_CLASSES_SHOWN = 20


def main(args: list[str]) -> None:
    parser = Parser(
        "zoo info",
        usage="zoo info --data NAME [--data.OPTION VALUE ...]",
        description="Print a graph's size, degrees, homophily, class balance and split.",
        epilog="It takes the same --data flags as `zoo fit`. Given only a folder, a table or a "
        "database as --data.schema, it proposes a schema.",
    )
    parser.add_argument("--output", type=Path, help="write each example's id, label and split")
    options, data_flags = parser.parse_known_args(args)
    load_libraries()

    from zoo.config.flags import split
    from zoo.config.resolved import build_data
    from zoo.registry import DATA
    from zoo.runs import score_warnings

    given = {flag.key: flag.value for flag in split(data_flags)}
    if "data.target" not in given and (source := given.get("data.schema")):
        from datamodules.sources.database.proposal import find_tables, propose

        if found := find_tables(source):
            proposal = propose(found).as_yaml(found, anywhere=not Path(source).is_dir())
            where = " beside the files" * Path(source).is_dir()
            print_file(f"# A guess. Check it, and save it{where}.\n{proposal}")
            return
    data = build_data(data_flags)
    data.prepare_data()
    if (lines := data.outline()) is not None:
        print(DATA.entry_of(type(data)).name, *lines, sep="\n")
        return
    if options.output:
        from zoo.outputs.examples import write_examples

        write_examples(data, options.output)
    rows = _describe(data)
    print(DATA.entry_of(type(data)).name)
    for label, text in rows:
        print(f"  {label:<20}{text}")
    for note in data.notes:
        print(note)
    if data.dataset.target is not None or data.task is not None:
        score_warnings.show(data.warnings)


def _describe(data: "GraphDataModule") -> list[tuple[str, str]]:
    dataset = data.dataset
    target, structure = dataset.target, dataset.structure
    # A graph without a target has no default task, but can be described all the same.
    spec = None if target is None and data.task is None else data.spec
    labelled = int(dataset.labelled.sum())
    rows = [
        ("task", spec.task if spec else "no target; use --data.task embedding or link"),
        (f"{structure.unit}s", f"{len(dataset.rows):,} ({labelled:,} labelled)"),
        *structure.facts(target, data.scaling),
    ]
    if data.wants.links:
        held = map(len, data.examples.split(data.parts)[1:])
        rows.append(("split", "{:,} validation and {:,} test links held out".format(*held)))
    elif labelled:
        sizes = "{:,} train, {:,} validation, {:,} test".format(*map(len, data.parts))
        rows.append(("split", f"{sizes} {structure.unit}s ({data.split})"))
    if target is None or not labelled:
        return rows
    if target.kind.several:
        return rows + _target_rows(data, target)
    if names := data.class_titles():
        return rows + _class_rows(names, target.counts(len(names)))
    return [*rows, ("target", _amounts(target))]


def _amounts(target: "Target") -> str:
    known = target.values[target.labelled].astype(float)
    return f"min {known.min():g}, mean {known.mean():g}, max {known.max():g}, std {known.std():g}"


def _target_rows(data: "GraphDataModule", target: "Target") -> list[tuple[str, str]]:
    from datamodules.network.statistics import homophily

    singles = target.each()
    rows = [("targets", f"{len(singles):,}")]
    for name, single in list(singles.items())[:_CLASSES_SHOWN]:
        facts = [f"{single.labelled.sum():,} known"]
        if names := single.class_names:
            counts = zip(names, single.counts(len(names)), strict=False)
            facts += [f"{label!r} {count:,}" for label, count in counts]
        elif single.labelled.any():
            facts.append(_amounts(single))
        if (alike := homophily(single, data.adjacency)) is not None:
            facts.append(f"homophily {alike:.3f}")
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
