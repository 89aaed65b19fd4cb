"""One relation's window summaries: in words, and as they would be with another row's past."""

import numpy as np

from datamodules.core.spec import History, Measure, RelationalSpec
from datamodules.relational.windows import Window
from datamodules.sources.database.question import shown_span
from datamodules.tables.files.table import counted
from zoo.explanations.values import shown

#: The summaries that say much the same, and so change together. The first one stands for them.
ASPECTS = {
    "time since the last": ("last",),
    "time since the first": ("first",),
    "number": ("count", "share", "pace", "rate"),
}


class Past:
    """Its methods take the values of all `windows`, with a row for each example.

    Attributes:
        table: The name of the table whose rows are summed up.
        which: Says which of its rows those are, where that could be in doubt.
    """

    def __init__(self, schema: RelationalSpec, windows: list[Window], history: History) -> None:
        relations, self.history = schema["relations"], history
        relation, self._dates = relations[history["relation"]], schema["windows"]["dates"]
        self._own = {place: each for place, each in enumerate(windows) if each.history is history}
        self.table = schema["tables"][relation["child"]]["name"]
        children = [relations[h["relation"]]["child"] for h in schema["windows"]["histories"]]
        self.which = ""
        if (via := history["via"]) is not None or children.count(relation["child"]) > 1:
            link, own = (relations[n]["name"] for n in (history["relation"], via or 0))
            link, own = (n.removesuffix(", reversed").rpartition(".")[2] for n in (link, own))
            self.which = f" with its {link}" if via is None else f" with its {own}"
            self.which += f" as {link}" * (via is not None and link != own)

    def places(self, *kinds: str, measure: Measure | None = None) -> list[int]:
        """Within one kind, the shortest window is first, and the last holds all earlier rows."""
        return [n for n, w in self._own.items() if w.kind in kinds and w.measure is measure]

    def taking(self, places: list[int], own: np.ndarray, other: np.ndarray) -> np.ndarray:
        """With the other's summaries at `places`. Sums follow the counts, at the row's own mean."""
        values = own.copy()
        values[:, places] = other[:, places]
        for measure in self.history["measures"] if self.places("count")[-1] in places else ():
            mean = self.places("mean", measure=measure)[-1]
            self.level(values, measure, np.where(np.isnan(own), other, own)[:, mean])
        return values

    def level(self, values: np.ndarray, measure: Measure, mean: np.ndarray) -> None:
        """Makes it as if each of the rows that are summed up had this value."""
        counts, mean = values[:, self.places("count")], mean[:, None]
        values[:, self.places("sum", measure=measure)] = np.nan_to_num(counts * mean)
        values[:, self.places("mean", measure=measure)] = np.where(counts > 0, mean, np.nan)
        values[:, self.places("trend", measure=measure)] = 0
        values[:, self.places("flow", measure=measure)] = values[:, self.places("rate")] * mean

    def fact(self, place: int, values: np.ndarray) -> str:
        """One example's summary, or for several what a higher one means."""
        window, value, one = self._own[place], float(values[0, place]), len(values) == 1
        rows = f"{self.table}{self.which}"
        if measure := window.measure:
            name, category = f"{self.table}.{measure['column']}", measure["category"]
            if category is not None:
                share = f"{value:.0%}" if one else "more"
                return f"{name} = {category} in {share} of the rows{self.which}"
            mean = f"a mean of {shown(value)} in" if one else "a higher mean of"
            return f"{mean} {name}{self.which}"
        if one and np.isnan(value):
            return f"no row of {rows} so far"
        if window.kind != "count":
            span = round(value) if self._dates and one and value > 2 else value
            time = shown_span(span, self._dates) if one else "a longer time"
            return f"{time} since the {window.kind} row of {rows}"
        count = "a higher number of rows"
        if one:
            count = counted(int(value), "row") if value else "no row"
        length = window.length and f" in the last {shown_span(window.length, self._dates)}"
        return f"{count} of {rows}{length or ' so far'}"
