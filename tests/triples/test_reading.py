"""Files of triples, and their split."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import Triples, UsageError

FACTS = [
    ("007", "knows", "7"),
    ("7", "knows", "NA"),
    ("NA", "likes", "null"),
    ("null", "likes", "007"),
    ("a, b", "knows", "007"),
    ("head", "likes", "a, b"),
]
WHOLE = {"val_size": 0, "test_size": 0}


def write(name, rows, mark="\t"):
    Path(name).write_text("".join(mark.join(row) + "\n" for row in rows), "utf-8")
    return name


def parts(data):
    ids, names = data.graph.node_ids.to_pylist(), data.graph.relation_names
    return [{(ids[h], names[r], ids[t]) for h, t, r in part} for part in data.examples.parts]


@pytest.mark.parametrize(
    ("header", "order", "options"),
    [
        (None, "012", {}),
        (None, "021", {}),
        (None, "210", {"columns": "3,2,1"}),
        ("head relation tail", "012", {}),
        ("Object Subject Predicate", "201", {}),
        ("h t r", "021", {}),
        ("drug effect protein", "012", {"header": True}),
        ("protein drug effect", "201", {"columns": "drug,effect,protein"}),
    ],
)
def test_names_stay_text_in_any_layout(header, order, options):
    rows = [header.split()] if header else []
    rows += [[fact[int(place)] for place in order] for fact in FACTS]
    assert parts(Triples(write("a.txt", rows), **WHOLE, **options))[0] == set(FACTS)


def test_a_first_triple_that_reads_like_a_header_is_kept():
    rows = [("start", "type", "end"), ("end", "type", "7"), *FACTS]
    assert parts(Triples(write("a.txt", rows), **WHOLE))[0] == set(rows)


def test_a_frame_and_ntriples_are_read():
    frame = pd.DataFrame(FACTS, columns=["source", "type", "target"]).iloc[:, ::-1]
    assert parts(Triples(frame, **WHOLE))[0] == set(FACTS)
    text = '# note\n<x:a> <x:p> _:b .\n_:b <x:q> "x:a" .\n<x:a> <x:q> "two words"@en .\n'
    Path("a.nt.gz").write_bytes(gzip.compress(text.encode()))
    expected = {("x:a", "x:p", "_:b"), ("_:b", "x:q", '"x:a"'), ("x:a", "x:q", '"two words"@en')}
    assert parts(Triples("a.nt.gz", **WHOLE))[0] == expected


def test_a_triple_counts_once_in_its_earliest_part_and_unseen_ones_are_counted():
    val, test = ("7", "likes", "007"), ("NA", "knows", "7")
    unseen = [("new", "knows", "7"), ("7", "hates", "NA"), ("newer", "knows", "7")]
    data = Triples(
        write("train.txt", FACTS + FACTS[:2]),
        write("val.txt", [val, FACTS[0]]),
        write("test.txt", [test, test, val, FACTS[1], *unseen, unseen[0]]),
    )
    assert parts(data) == [set(FACTS), {val}, {test}]
    assert data.examples.unseen == {"val": 0, "test": 3}
    assert "test: left out 4 triples" in "\n".join(data.notes)


def test_a_split_column_is_followed():
    held = [("7", "likes", "007", "valid"), ("NA", "knows", "7", "test")]
    rows = [("s", "p", "o", "fold"), *held, *((*fact, "train") for fact in FACTS)]
    assert parts(Triples(write("a.txt", rows))) == [set(FACTS), {held[0][:3]}, {held[1][:3]}]


@given(st.integers(0, 999))
def test_a_drawn_split_keeps_every_name_in_training_whatever_the_order_of_rows(seed):
    frame = pd.DataFrame(np.random.default_rng(seed).integers(0, 25, (90, 3)), columns=[*"hrt"])
    train, val, test = found = parts(Triples(frame, val_size=5, test_size=10))
    facts = set(frame.astype(str).itertuples(index=False, name=None))
    assert train | val | test == facts and (len(val), len(test)) == (5, 10)
    assert sum(map(len, found)) == len(facts)
    assert {end for h, _, t in train for end in (h, t)} == {*map(str, [*frame.h, *frame.t])}
    assert {r for _, r, _ in train} == {*map(str, frame.r)}
    assert parts(Triples(frame[::-1], val_size=5, test_size=10)) == found


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("drug", "effect", "protein"), *FACTS], {}, "--data.header"),
        ([(*fact, "1") for fact in FACTS], {}, "--data.columns"),
        ([fact[::2] for fact in FACTS], {}, "has 2 columns"),
        ([*FACTS, ("7", "", "NA")], {}, "row 7, column '2': the cell is empty"),
        ([("head", "relation", "tail")], {}, "no triple"),
        (FACTS, {"test": "a.txt"}, "No test triple can be scored"),
        (FACTS, {"val": "missing.txt"}, "--data.val"),
        (FACTS, {"val_size": 2, "test_size": 2}, "keeps a triple for training"),
        (FACTS, {"task": "classification"}, "TableGraph"),
        (FACTS, {"inductive": True}, "does not apply"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(rows, options, message):
    with pytest.raises(UsageError, match=message):
        parts(Triples(write("a.txt", rows), **options))


def test_broken_ntriples_are_refused_with_their_line():
    Path("a.nt").write_text("<x:a> <x:p> <x:b> .\n<x:a> <x:q> <x:b> .\n<x:a> <x:p> .\n")
    with pytest.raises(UsageError, match=r"as N-Triples: .*line 3"):
        parts(Triples("a.nt"))
