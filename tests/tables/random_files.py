"""Seeded graphs as files, with the habits and the faults that real ones have."""

import csv
import gzip
import hashlib
import io
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from datamodules import TableGraph
from datamodules.errors import UsageError

IDS = (int, int, int, float, "n{}".format, "{:03}".format, "café {}".format, "#{}".format)
WEIGHTS = (float, float, "{:.2f}".format, lambda value: f"{value:.1f}".replace(".", ","))
TIMES = (int, "2024-01-{:02}".format, "2024-01-{:02} 10:30".format, "{:02}/01/2024".format)


def random_graph(seed):
    """A TableGraph of files in the working folder."""
    draw = random.Random(seed)

    def sometimes(share):
        return draw.random() < share

    size, count, spelt = draw.randint(15, 30), draw.randint(20, 70), draw.choice(IDS)
    options = {"direction": draw.choice(["undirected", "undirected", "forward", "reverse"])}
    ends = [[int(size * draw.random() ** 2) for _ in range(count)] for _ in range(2)]
    edges = {"source": list(map(spelt, ends[0])), "target": list(map(spelt, ends[1]))}
    if sometimes(0.1):
        edges["target"] = list(map(draw.choice([int, float, "{}.0".format]), ends[1]))
    if sometimes(0.4):
        edges["w"] = list(map(draw.choice(WEIGHTS), (draw.randrange(40) / 7 for _ in range(count))))
        options["weight_column"] = "w"
    if sometimes(0.3):
        edges["kind"] = draw.choices(["cites", "TRUE", "true", "is\N{NO-BREAK SPACE}a"], k=count)
        options["relation_column"] = "kind"
    if sometimes(0.3):
        edges["amount"] = [draw.choice([None, 1.5, 2.25, 7.0]) for _ in range(count)]
        edges["colour"] = draw.choices(["red", 'a "b"', "x,\ny"], k=count)
        options |= {"edge_features": "amount,colour"} if sometimes(0.8) else {}
    if listed := sometimes(0.65):
        known = draw.sample(range(size), size - 2 * sometimes(0.4))
        nodes = {"id": list(map(spelt, known)), "y": ["ab"[node % 2] for node in known]}
        nodes |= {"x": [draw.random() for _ in known]} if sometimes(0.7) else {}
        options |= {"nodes": _write("nodes", nodes, draw, faults=False), "target": "y"}
        options["unknown_nodes"] = draw.choice(["error", "add", "drop", "drop"])
    if not listed or sometimes(0.15):
        options |= {"task": "link", "direction": "undirected", "bipartite": sometimes(0.3)}
        if sometimes(0.5):
            edges["at"] = list(map(draw.choice(TIMES), draw.choices(range(1, 29), k=count)))
            options["time_column"] = "at"
    for cells in edges.values():
        for _ in range(draw.randint(1, 3) * sometimes(0.07)):
            odd = [None, " ", "1.0", "a # b", "source"] if isinstance(cells[0], str) else [None, -1]
            cells[draw.randrange(1, count)] = draw.choice(odd)
    return TableGraph(_write("edges", edges, draw, faults=True), **options)


def _write(name, columns, draw, faults):
    if draw.random() < 0.4:
        path = f"{name}.parquet"
        pyarrow.parquet.write_table(pa.table(columns), path, row_group_size=draw.randint(3, 50))
        return path
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    others = [[], ["# a comment"], rows[0], [""] * len(columns)] * 3
    others += [rows[1][:1], [*rows[1], "more"], ["From", "To", *rows[1][2:]]] * faults
    for _ in range(draw.choice([0, 0, 1, 3])):
        rows.insert(draw.randint(2, len(rows)), draw.choice(others))
    rows = rows[faults and len(columns) == 2 and draw.random() < 0.3 :]
    rows = [["Exported today"]] * (draw.random() < 0.1) + rows
    if "w" in columns and draw.random() < 0.2:
        total = sum(cell for cell in columns["w"] if isinstance(cell, float))
        rows.append(["Total", "", total, *[""] * (len(columns) - 3)])
    text, end = io.StringIO(), draw.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=draw.choice(",,\t;"), lineterminator=end).writerows(rows)
    content = text.getvalue().encode(draw.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    packed = draw.random() < 0.3
    (path := Path(f"{name}.csv{'.gz' * packed}")).write_bytes(
        gzip.compress(content) if packed else content
    )
    return path.name


def outcome(data):
    """The message, or else all that a run would say and store of the data."""
    try:
        spec, graph = data.spec, data.graph
    except UsageError as error:
        return str(error)
    arrays = graph.edges, graph.input_order, data.adjacency.listed, data.adjacency.spans
    arrays = [None if array is None else array.tolist() for array in arrays]
    sketch = spec.summaries.get("inputs", {}).get("edges")
    exact = hashlib.sha256(str([arrays, data.fingerprint, sketch]).encode()).hexdigest()[:16]
    told = data.notes, data.warnings, spec.summaries, spec.inverse_types
    return data.digest, exact, *told
