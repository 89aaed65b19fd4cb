"""What colours a picture's nodes. All pictures of a run agree on it."""

import numpy as np

from datamodules.base import GraphDataModule
from zoo.outputs.pictures import Picture, merge_rare

MAX_COLOURS = 10


def colouring(data: GraphDataModule, nodes: np.ndarray, tested: bool = True) -> Picture:
    """The nodes' `classes` and their `names`, or their `values`, with a `legend`; or nothing.

    Of several targets it takes the first. Unless the run was `tested`, test nodes get none.
    """
    rows, whole = data.dataset.rows, data.dataset.target
    if whole is None:
        kinds: Picture = {"names": list(rows.kinds), "classes": rows.kind_numbers[nodes].tolist()}
        return kinds | {"legend": "kind"} if rows.kinds else {}
    name, single = next(iter(whole.each().items()))
    several, target = whole.kind.several, single.values[nodes]
    hidden = np.isin(nodes, () if tested else data.parts.test) | ~single.labelled[nodes]
    if not single.has_classes:
        values = [None if h else v for h, v in zip(hidden, target.tolist(), strict=True)]
        legend = name if several else "target"
        return {"values": values, "legend": legend, "log": data.spec.log_target}
    if not (names := single.class_names if several else data.class_titles()):
        return {}
    group, names = merge_rare(single.values[single.labelled], names, MAX_COLOURS)
    classes = np.where(hidden, -1, group[target]).tolist()
    return {"names": names, "classes": classes, "legend": name if several else "class"}
