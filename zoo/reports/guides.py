"""The line under each picture of a report, on how to read it."""

from zoo.outputs.pictures import Picture

_GUIDES = {
    "graph": "A dot is a node and a line an edge, drawn without direction. Linked nodes are "
    "pulled together; the axes mean nothing.",
    "neighbourhoods": "The graph is too large to draw whole. Each ringed node is shown with some "
    "of the nodes that it hears within two steps, and all edges among them.",
    "graphs": "Each drawing is one whole graph of the data set: a dot is a node, a line an edge.",
    "linked_rows": "Each ringed dot is a row to predict. Around it are the latest earlier rows "
    "within two links, coloured by their table.",
    "confusion": "A row is a true class, and its cells count what was predicted. The diagonal is "
    "right; a dark cell elsewhere is a common mistake.",
    "scatter": "A dot on the dashed line is predicted exactly. Above it the model guesses too "
    "high, and below it too low.",
    "precision_recall": "Recall is the share of a class that is found, and precision the share of "
    "the finds that are right. A curve near the top right corner is good.",
    "reliability": "On the dashed line, what the model states comes true as often as it says. "
    "Below the line it is too sure, and above it too cautious.",
    "gains": "Go down the list from the highest prediction. The curve says how much of all that "
    "there is to find you have found by then. The higher above the dashed line, the better.",
    "totals": "The list is cut into ten equal parts. Where the two bars of a part are alike, its "
    "predictions add up to what really happened.",
    "histogram": "How many pairs got each score. The less the two colours overlap, the better the "
    "model tells them apart.",
    "degree": "Lower is better. Tall bars on the left mean that nodes with few neighbours are "
    "harder. A bar with a small count n is unreliable.",
    "size": "Lower is better. A bar is the error on graphs of one size, and is unreliable if its "
    "count n is small.",
    "targets": "A bar for each target, the best first. Longer is better.",
    "projection": "The model's vectors, flattened to two dimensions. Dots that lie close together "
    "look alike to the model.",
    "curves": "The score after each epoch, one pass over the training data. The dashed line marks "
    "the epoch whose weights were kept.",
    "ranking": "A dot is one run, the diamond their mean, and the bar its 95% interval. The table "
    "of paired differences says whether a gap is more than chance.",
}
_OVERFITTING = "If val rises while train falls, the model is learning its examples by heart."


def guide(picture: Picture) -> str:
    """Empty for the pictures of explanations, whose page has one guide for all."""
    kind = picture["kind"]
    lines = [_GUIDES.get(kind, "")]
    if kind == "curves" and {"train/loss", "val/loss"} <= picture["lines"].keys():
        lines.append(_OVERFITTING)
    colours = picture.get("classes") or picture.get("values") or ()
    if kind in ("graph", "neighbourhoods") and colours and picture["legend"] != "kind":
        lines.append(
            "Colour is the true target: where linked nodes share it, neighbours are a good guide."
        )
    elif kind == "graphs" and colours:
        lines.append("Its colour is the graph's true target.")
    if kind in ("graph", "neighbourhoods", "graphs", "projection"):
        unknown = -1 if "classes" in picture else None
        lines += ["Light grey has no target, or is held out."] * (unknown in colours)
    return " ".join(lines)
