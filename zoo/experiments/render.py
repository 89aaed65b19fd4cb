"""A benchmark's statistics as tables of text, for the terminal, Markdown, LaTeX and HTML."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
import rich.box
import rich.console
import rich.table
from rich.text import Text

from zoo.experiments.summary import SETTING, task_class
from zoo.tasks import Metric

MISSING = "–"
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
    # A bracket or star that starts a row would be read as part of the line break before it.
    | {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$", MISSING: "--"}
)


class Table(NamedTuple):
    """Unescaped text. The first column holds names, and the others numbers."""

    title: str
    header: list[str]
    rows: list[list[str]]


def number(value: float, metric: Metric, sign: str = "") -> str:
    """Fractions as percentages, and errors to four significant digits."""
    if pd.isna(value):
        return MISSING
    if metric.percent:
        return f"{100 * value:{sign}.1f}"
    return f"{value:{sign},.0f}" if abs(value) >= 1000 else f"{value:{sign}#.4g}"


def mean_and_sd(mean: float, sd: float, metric: Metric) -> str:
    if pd.isna(sd):
        return number(mean, metric)
    text = number(mean, metric)
    if metric.percent or "e" in text:
        return f"{text} ± {number(sd, metric)}"
    return f"{text} ± {sd:,.{len(text.partition('.')[2])}f}"


def with_unit(metric: Metric) -> str:
    return f"{metric.name} (%)" if metric.percent else metric.name


def describe(setting: Mapping[str, Any]) -> str:
    data = setting["data"] + (f" ({setting['variant']})" if setting["variant"] else "")
    split = setting["split"] and f"{setting['split']} split"
    return ", ".join(filter(None, [data, setting["task"], split]))


def tables(summary: pd.DataFrame, comparisons: pd.DataFrame) -> list[Table]:
    """For each setting, its ranking and then its paired comparisons."""
    found = []
    for key, methods in summary.groupby(SETTING, sort=False):
        setting, name = dict(zip(SETTING, key, strict=True)), methods["metric"].iloc[0]
        title = describe(setting)
        metric = task_class(setting["task"]).metric(name) if name else Metric(True, name="score")
        found.append(_ranking(title, methods, metric))
        pairs = comparisons[(comparisons[SETTING] == list(key)).all(axis="columns")]
        if len(pairs):
            found.append(_pairs(f"{title}: paired differences", pairs, metric))
    return found


def _ranking(title: str, methods: pd.DataFrame, metric: Metric) -> Table:
    rows = list(methods.itertuples())
    columns = {
        "method": [row.method for row in rows],
        "runs": [f"{row.n} ({row.failed} failed)" if row.failed else str(row.n) for row in rows],
        with_unit(metric): [mean_and_sd(row.mean, row.sd, metric) for row in rows],
        "95% CI": [_interval(row, metric) for row in rows],
    }
    if metric.name.startswith("test/"):
        columns["validation"] = [number(row.val_mean, metric) for row in rows]
    columns["epochs"] = [_plain(row.epochs, ".0f") for row in rows]
    columns["s/run"] = [_plain(row.seconds, ".1f") for row in rows]
    return Table(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)])


def _pairs(title: str, pairs: pd.DataFrame, metric: Metric) -> Table:
    rows = [
        [
            f"{row.better} vs {row.worse}",
            number(row.difference, metric, "+"),
            _interval(row, metric),
            f"{row.wins}/{row.n}",
            _plain(row.p, ".2g"),
            _plain(row.p_holm, ".2g"),
        ]
        for row in pairs.itertuples()
    ]
    return Table(title, ["pair", "difference", "95% CI", "wins", "p", "p (Holm)"], rows)


def _interval(row: Any, metric: Metric) -> str:
    if pd.isna(row.ci_low):
        return MISSING
    return f"{number(row.ci_low, metric)} to {number(row.ci_high, metric)}"


def _plain(value: float, spec: str) -> str:
    return MISSING if pd.isna(value) else format(value, spec)


def show(table: Table) -> None:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD)
    for position, name in enumerate(table.header):
        grid.add_column(Text(name), justify="right" if position else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(Text, row))
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 200
    console.print(Text(table.title, style="bold"), grid)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.splitlines()))


def markdown(table: Table) -> str:
    header, *rows = ([escape_markdown(cell) for cell in r] for r in [table.header, *table.rows])
    rule = ["---"] + ["---:"] * (len(header) - 1)
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join([f"### {escape_markdown(table.title)}", "", *lines, ""])


def latex(table: Table) -> str:
    """A `table` environment that needs the booktabs package."""
    header, *rows = (
        " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
        for row in [table.header, *table.rows]
    )
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{table.title.translate(_LATEX)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header]
    lines += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)
