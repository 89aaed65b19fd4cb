"""A benchmark's statistics as tables of text, for the terminal, Markdown, LaTeX and HTML."""

import re
from collections.abc import Callable, Iterator, Mapping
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
    #: The row and the column of each cell to set in bold.
    bold: tuple[tuple[int, int], ...] = ()

    def cells(self, escape: Callable[[str], Any], bold: Callable[[Any], Any]) -> Iterator[list]:
        """The header and then each row, in some format."""
        for row, texts in enumerate([self.header, *self.rows], start=-1):
            escaped = enumerate(map(escape, texts))
            yield [bold(cell) if (row, column) in self.bold else cell for column, cell in escaped]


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
    for setting, methods, metric in _settings(summary):
        title = describe(setting)
        found.append(_ranking(title, methods, metric))
        pairs = comparisons[(comparisons[SETTING] == list(setting.values())).all(axis="columns")]
        if len(pairs):
            found.append(_pairs(f"{title}: paired differences", pairs, metric))
    return found


def overview(summary: pd.DataFrame) -> Table:
    """A row for each method and a column for each setting, with each column's best in bold."""
    names, settings = sorted(set(summary["method"])), list(_settings(summary))
    data = [setting["data"] for setting, _, _ in settings]
    table, bold = Table("", ["method"], [[name] for name in names]), set()
    for column, (setting, methods, metric) in enumerate(settings, start=1):
        alone = data.count(setting["data"]) == 1
        table.header.append(
            f"{setting['data'] if alone else describe(setting)}: {with_unit(metric)}"
        )
        own = {row.method: row for row in methods.itertuples() if row.n}
        best = number(methods["mean"].iloc[0], metric)
        for place, cells in enumerate(table.rows):
            if (row := own.get(cells[0])) is None:
                cells.append(MISSING)
                continue
            cells.append(mean_and_sd(row.mean, row.sd, metric))
            cells[-1] += f" ({row.failed} failed)" if row.failed else ""
            bold |= {(place, column)} if number(row.mean, metric) == best else set()
    described = "; ".join(describe(setting) for setting, _, _ in settings)
    title = f"Mean ± standard deviation over {summary['n'].max()} runs. {described}."
    return table._replace(title=title, bold=tuple(bold))


def _settings(summary: pd.DataFrame) -> Iterator[tuple[dict[str, Any], pd.DataFrame, Metric]]:
    """Each setting, its methods from the best to the worst, and what ranks them."""
    for key, methods in summary.groupby(SETTING, sort=False):
        setting, name = dict(zip(SETTING, key, strict=True)), methods["metric"].iloc[0]
        metric = task_class(setting["task"]).metric(name) if name else Metric(True, name="score")
        yield setting, methods, metric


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
    header, *rows = table.cells(Text, lambda cell: Text.assemble(cell, style="bold"))
    for position, name in enumerate(header):
        grid.add_column(name, justify="right" if position else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 200
    console.print(Text(table.title, style="bold"), grid)


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.splitlines()))


def markdown(table: Table) -> str:
    header, *rows = table.cells(escape_markdown, "**{}**".format)
    rule = ["---"] + ["---:"] * (len(header) - 1)
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join([f"### {escape_markdown(table.title)}", "", *lines, ""])


def latex(table: Table) -> str:
    """A `table` environment that needs the booktabs package."""
    cells = table.cells(lambda cell: cell.translate(_LATEX), r"\textbf{{{}}}".format)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{table.title.translate(_LATEX)}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header]
    lines += [r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)
