"""Draws diagnostics, learning curves and rankings. Labels are text, never mathematics."""

import io
import warnings
from collections.abc import Callable
from textwrap import fill
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize, SymLogNorm, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from zoo.outputs.pictures import Picture

_COLOURS = ["#3b6fd4", "#f08c2e", "#2fa37c", "#d9485f", "#8b62c9"]
_COLOURS += ["#a3714f", "#e377c2", "#22b2cc", "#b5b52a", "#4a5568"]
_MUTED = "#c4cad4"
_NAME_LIMIT = 24
_STYLE = {
    "text.parse_math": False,
    "text.color": "#1f2937",
    "font.size": 10,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    # Text stays text, so that a browser supplies the scripts that matplotlib's font lacks.
    "svg.fonttype": "none",
    "svg.hashsalt": "zoo",
    "axes.prop_cycle": cycler(color=_COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _MUTED,
    "axes.labelcolor": "#4b5563",
    "xtick.color": _MUTED,
    "ytick.color": _MUTED,
    "xtick.labelcolor": "#4b5563",
    "ytick.labelcolor": "#4b5563",
    "legend.frameon": False,
}


def title_of(picture: Picture) -> str:
    return _KINDS[picture["kind"]][0]


def draw(picture: Picture, suffix: Literal["svg", "png"]) -> bytes:
    """The content of an image file."""
    height = max(3.5, 0.28 * len(picture.get("methods", ())))
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((7, 5) if "parts" in picture else (4.6, height), layout="constrained")
        _KINDS[picture["kind"]][1](figure.subplots(), picture)
        file = io.BytesIO()
        figure.savefig(file, format=suffix, dpi=160, metadata={"Date": None})
    return file.getvalue()


def _short(label: str, limit: int = 18) -> str:
    label = "".join(char if char.isprintable() else " " for char in label)
    return label if len(label) <= limit else f"{label[: limit - 1]}…"


def _confusion(axes: Axes, picture: Picture) -> None:
    counts = np.array(picture["counts"])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    axes.invert_yaxis()
    names = [_short(name, _NAME_LIMIT) for name in picture["names"]]
    size = 6 if len(names) > 10 else 8 if max(map(len, names)) > 12 else 9
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    centres = np.arange(len(names)) + 0.5
    axes.set_xticks(centres, names, size=size, **(slanted if max(map(len, names)) > 3 else {}))
    axes.set_yticks(centres, names, size=size)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.55 else "#1f2937"
        text = str(counts[row, column])
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", c=colour, size=size - 1)
    axes.set(xlabel="predicted", ylabel="true")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _scatter(axes: Axes, picture: Picture) -> None:
    true = picture["true"]
    axes.scatter(true, picture["predicted"], s=12, alpha=0.5, linewidths=0, rasterized=True)
    axes.axline((true[0], true[0]), slope=1, color="#4b5563", linewidth=1, linestyle="--")
    axes.set(xlabel="true", ylabel="predicted")


def _precision_recall(axes: Axes, picture: Picture) -> None:
    curves = picture["curves"]
    for curve in curves:
        # A legend drops a label that starts with an underscore.
        label = f" {_short(curve['name'], _NAME_LIMIT)}"
        axes.plot(curve["recall"], curve["precision"], drawstyle="steps-post", label=label)
    if len(curves) == 1:
        axes.axhline(curves[0]["share"], color=_MUTED, linestyle="--", label=" constant")
        for index, (cut, *point) in enumerate(curves[0]["marks"]):
            key = None if index else " threshold"
            axes.plot(*point, "o", color=_COLOURS[1], markersize=5, label=key)
            axes.annotate(f"{cut:g}", tuple(point), (4, 4), textcoords="offset points", size=8)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.04), ylim=(0, 1.06))
    axes.legend(fontsize=8)


def _reliability(axes: Axes, picture: Picture) -> None:
    stated, observed = picture["stated"], picture["observed"]
    axes.axline((0, 0), slope=1, color="#4b5563", linewidth=1, linestyle="--")
    axes.plot(stated, observed, marker="o", markersize=5, clip_on=False)
    for count, x, y in zip(picture.get("counts", ()), stated, observed, strict=False):
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "size": 7}
        axes.annotate(f"n={count}", (x, y), (0, 6), **place)
    axes.set(xlabel=_short(picture["x_label"], 40), ylabel=picture["y_label"])
    axes.set(xlim=(0, 1.02), ylim=(0, 1.06))


def _histogram(axes: Axes, picture: Picture) -> None:
    for name, counts in zip(picture["names"], picture["counts"], strict=True):
        axes.stairs(counts, picture["edges"], fill=True, alpha=0.6, label=name)
    axes.set(xlabel="dot product", ylabel="pairs")
    axes.legend()


def _degree(axes: Axes, picture: Picture) -> None:
    bars = axes.bar(picture["bins"], picture["errors"], width=0.7)
    crowded = len(bars) > 6
    axes.bar_label(bars, [f"n={count}" for count in picture["counts"]], size=6 if crowded else 8)
    axes.tick_params(axis="x", labelrotation=35 if crowded else 0)
    axes.margins(y=0.08)
    axes.set(xlabel=picture["x_label"], ylabel=picture["y_label"], ylim=(0, None))


def _gains(axes: Axes, picture: Picture) -> None:
    for name, found in picture["lines"].items():
        axes.plot(np.linspace(0, 1, len(found)), found, label=f" {_short(name, 32)}")
    axes.plot([0, 1], [0, 1], color=_MUTED, linestyle="--", label=" at random")
    axes.set(xlabel="share taken, from the highest prediction down", xlim=(0, 1), ylim=(0, 1.02))
    axes.set(ylabel=_short(picture["y_label"], 40))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid(color="#eef0f4")
    axes.legend(loc="lower right")


def _totals(axes: Axes, picture: Picture) -> None:
    groups = np.arange(len(picture["real"])) + 1
    axes.bar(groups - 0.2, picture["predicted"], 0.4, label="predicted", color=_COLOURS[0])
    axes.bar(groups + 0.2, picture["real"], 0.4, label="real", color=_COLOURS[-1])
    axes.set(xlabel="tenth, from the highest prediction down", xticks=groups)
    axes.set(ylabel=_short(picture["y_label"], 40))
    axes.yaxis.set_major_formatter("{x:,.10g}")
    axes.legend()


def _targets(axes: Axes, picture: Picture) -> None:
    rows = range(len(picture["names"]))
    axes.bar_label(axes.barh(rows, picture["values"], height=0.7), fmt="%.3g", padding=2, size=8)
    names = [_short(name, 60 if picture["kind"] == "drivers" else 18) for name in picture["names"]]
    axes.set_yticks(rows, [fill(name, 30) for name in names], size=9 - (len(names) > 9))
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set(xlabel=picture["x_label"])


def _importance(axes: Axes, picture: Picture) -> None:
    _targets(axes, picture)
    for bar, raises in zip(axes.patches, picture["raises"], strict=True):
        bar.set_color(_side_colour(raises))
    axes.set_xlim(0, None if any(picture["values"]) else 1)
    axes.set_ylim(max(len(picture["names"]), 5) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _neighbourhood(axes: Axes, picture: Picture) -> None:
    """The node in the middle, and its neighbours clockwise from the top."""
    values = np.array(picture["values"])
    shares = values / (values.max() or 1)
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(values)) / len(values)
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    for pair in picture["links"]:
        axes.plot(*points[pair].T, color="#dde1e8", linewidth=0.8, zorder=0)
    shown = zip(picture["names"], points, values, shares, picture["raises"], strict=True)
    for name, (x, y), value, share, raises in shown:
        colour = _side_colour(raises) if value else _MUTED
        axes.plot([0, x], [0, y], color=colour, linewidth=0.6 + 5 * share, alpha=0.6, zorder=1)
        axes.scatter(x, y, s=40 + 260 * share, color=colour, zorder=2)
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        label = f"{_short(name, 12)}\n{value:.2g}"
        axes.text(1.16 * x, 1.27 * y, label, ha=side, va="center", size=8)
    box = {"boxstyle": "round,pad=0.5", "facecolor": "#16213e", "linewidth": 0}
    axes.text(0, 0, _short(picture["node"], 12), ha="center", va="center", c="white", bbox=box)
    axes.set(xlim=(-1.9, 1.9), ylim=(-1.45, 1.45), aspect="equal")
    axes.set_axis_off()


def _side_colour(raises: bool | None) -> str:
    return "#98a2b3" if raises is None else _COLOURS[not raises]


def _node_colours(axes: Axes, picture: Picture, count: int) -> np.ndarray:
    """A colour for each node. The key to them goes beside the axes."""
    title = _short(picture.get("legend", ""), _NAME_LIMIT)
    if "classes" in picture:
        colours = to_rgba_array([*_COLOURS, _MUTED])  # An unlabelled node's -1 takes the last.
        # A legend drops a label that starts with an underscore.
        labels = [f" {_short(name, _NAME_LIMIT)}" for name in picture["names"]]
        keys = [axes.scatter([], [], color=colour, s=24) for colour in colours[: len(labels)]]
        style: dict[str, Any] = {"fontsize": 8, "title_fontsize": 8, "handletextpad": 0}
        if "parts" not in picture and max(map(len, labels)) > 12:
            style |= {"loc": "outside lower center", "ncols": 3 - (max(map(len, labels)) > 25)}
            style |= {"fontsize": 7.5, "columnspacing": 0, "labelspacing": 0.3, "borderpad": 0}
            title = ""
        else:
            style["loc"] = "outside right center"
        axes.figure.legend(keys, labels, title=title, **style)
        return colours[picture["classes"]]
    values = np.array(picture.get("values", ()), dtype=float)
    if np.isnan(values).all():
        return to_rgba_array([_MUTED if len(values) else _COLOURS[0]] * count)
    ends = np.nanmin(values), np.nanmax(values)
    scale = SymLogNorm(1, 1, *ends) if picture.get("log") else Normalize(*ends)
    key = ScalarMappable(scale, matplotlib.colormaps["viridis"].with_extremes(bad=_MUTED))
    axes.figure.colorbar(key, ax=axes, label=title or "target", shrink=0.8)
    return key.to_rgba(np.ma.masked_invalid(values))


def _network(axes: Axes, picture: Picture) -> None:
    """The parts lie in rows of three. A part with a centre has it as its first node."""
    parts = picture["parts"]
    colours = _node_colours(axes, picture, sum(len(part["points"]) for part in parts))
    for number, part in enumerate(parts):
        row, column = divmod(number, 3)
        middle = np.array([2.3 * column, -2.9 * row])
        points, edges = np.array(part["points"]) + middle, np.array(part["edges"], dtype=int)
        own, colours = np.split(colours, [len(points)])
        area = np.clip(16_000 / len(points) / len(parts) ** 1.4, 6, 130 / len(parts) ** 0.7)
        width = np.clip(18 / (1 + len(edges) * len(parts)) ** 0.5, 0.25, 1)
        dense = len(points) + len(edges) > 3_000
        lines = points[edges.reshape(-1, 2)].tolist()
        axes.add_collection(
            LineCollection(lines, color="#98a2b3", linewidth=width, alpha=0.6, rasterized=dense)
        )
        x, y = points.T
        axes.scatter(x, y, s=area, c=own, ec="white", lw=area / 80, zorder=2, rasterized=dense)
        if picture["kind"] in ("neighbourhoods", "linked_rows"):
            axes.scatter(x[0], y[0], s=90, c=own[:1], ec="#1f2937", lw=1.5, zorder=3)
        if "name" in part:
            label = f"{_short(part['name'], 20)}\n{part['note']}"
            axes.text(middle[0], middle[1] + 1.62, label, ha="center", va="top", size=8)
            axes.update_datalim(middle + np.array([[-1, -1], [1, 1.5]]))
    axes.margins(0.03)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()


def _projection(axes: Axes, picture: Picture) -> None:
    x, y = np.array(picture["points"]).T
    style: dict[str, Any] = {"s": 7 if len(x) > 300 else 24, "linewidths": 0}
    style |= {"alpha": 0.8, "rasterized": True}
    axes.scatter(x, y, c=_node_colours(axes, picture, len(x)), **style)
    axes.set(xticks=[], yticks=[], xlabel="principal component 1", ylabel="principal component 2")


def _curves(axes: Axes, picture: Picture) -> None:
    for name, (epochs, values) in picture["lines"].items():
        colour = _COLOURS[name.startswith("val/")]
        marker = "o" if len(epochs) == 1 else None
        axes.plot(epochs, values, label=_short(name), color=colour, linewidth=1.6, marker=marker)
    if picture["best_epoch"] is not None:
        axes.axvline(picture["best_epoch"], color=_MUTED, linestyle="--", label="kept epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="epoch")
    axes.grid(axis="y", color="#eef0f4")
    axes.legend()


def _ranking(axes: Axes, picture: Picture) -> None:
    for row, method in enumerate(picture["methods"]):
        values = method["values"]
        axes.scatter(values, [row] * len(values), color=_COLOURS[0], alpha=0.3, linewidths=0)
        axes.plot(method["interval"], [row, row], color=_COLOURS[1], linewidth=2)
        axes.scatter(np.mean(values), row, color=_COLOURS[1], marker="D", zorder=3)
    names = [_short(method["name"], 28) for method in picture["methods"]]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=picture["x_label"], ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", color="#eef0f4")
    axes.set_axisbelow(True)


_KINDS: dict[str, tuple[str, Callable[[Axes, Picture], None]]] = {
    "graph": ("The graph", _network),
    "neighbourhoods": ("Parts of the graph", _network),
    "graphs": ("Some of the graphs", _network),
    "linked_rows": ("Linked rows", _network),
    "confusion": ("Confusion matrix", _confusion),
    "scatter": ("Predicted against true", _scatter),
    "precision_recall": ("Precision against recall", _precision_recall),
    "reliability": ("Reliability", _reliability),
    "histogram": ("Scores of pairs", _histogram),
    "degree": ("Error by node degree", _degree),
    "size": ("Error by graph size", _degree),
    "targets": ("Score of each target", _targets),
    "importance": ("Columns", _importance),
    "drivers": ("Columns and history", _importance),
    "gains": ("Gains", _gains),
    "totals": ("Predicted against real totals", _totals),
    "node_importance": ("Nodes", _importance),
    "neighbourhood": ("Neighbours", _neighbourhood),
    "projection": ("Embeddings", _projection),
    "curves": ("Learning curves", _curves),
    "ranking": ("Runs, mean and 95% interval", _ranking),
}
