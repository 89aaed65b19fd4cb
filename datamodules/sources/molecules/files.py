"""The files that chemists keep molecules in, as tables with a column of SMILES."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase

from datamodules.errors import UsageError
from datamodules.sources.molecules.parsing import is_smiles
from datamodules.tables.files.formats import format_suffix
from datamodules.tables.files.reader import Dialect, existing_file
from datamodules.tables.files.table import Table, tidy
from datamodules.tables.files.text import decoded
from datamodules.tables.raw import with_names

_LISTS, _SD_FILES = (".smi", ".smiles", ".ism", ".cxsmiles"), (".sdf", ".sd", ".mol")
# A SMILES with any CXSMILES extension, and what follows it.
_LINE = re.compile(r"(\S+(?: \|[^|]*\|)?)\s*(.*)")
_SAMPLE = 20


def read_molecules(source: Any, dialect: Dialect) -> Table:
    if isinstance(source, list | tuple):
        source = {"smiles": list(source)}
    if not isinstance(source, str | os.PathLike):
        return with_names(source, "file", dialect)
    path = existing_file(source, "--data.file")
    if (suffix := format_suffix(path)) in _SD_FILES:
        rows = list(_records(path, dialect))
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name, "") for row in rows] for name in names}
        return _table(path, range(1, len(rows) + 1), columns)
    if suffix in (*_LISTS, ".txt", ".csv", ".tsv") and dialect.delimiter is None:
        top = [m for _, line in islice(_lines(path, dialect), _SAMPLE) if (m := _LINE.match(line))]
        if top and _is_list(top, suffix in _LISTS):
            return _listed(path, dialect, top[0])
    return with_names(source, "file", dialect)


def _is_list(top: list[re.Match[str]], by_name: bool) -> bool:
    """Whether these lines start with a SMILES each, under no header but a single word."""
    (first, rest), readable = top[0].groups(), [is_smiles(line[1]) for line in top]
    if by_name and (rest or readable[0]):
        return True
    lone_header = not rest and not set(first) & set(",;|")
    return (readable[0] or lone_header) and 2 * sum(readable) >= len(top)


def _lines(path: Path, dialect: Dialect) -> Iterator[tuple[int, str]]:
    """With their numbers, and without comments and empty ones."""
    with _opened(path, dialect) as text:
        for number, line in enumerate(text, 1):
            if (line := line.strip("\ufeff \t\n")) and not line.startswith("#"):
                yield number, line


def _opened(path: Path, dialect: Dialect) -> io.TextIOWrapper:
    try:
        with pa.input_stream(path) as stream:
            text = decoded(stream.read(), dialect.encoding)
    except (OSError, UnicodeError):
        raise UsageError(
            f"Cannot read {path} as text. Check that it is whole, and in UTF-8."
        ) from None
    text.reconfigure(errors="replace", newline=None)
    return text


def _listed(path: Path, dialect: Dialect, first: re.Match[str]) -> Table:
    """A SMILES in each line, perhaps with a name or further cells, and perhaps under a header."""
    numbers, smiles, rests = [], [], []
    for number, line in _lines(path, dialect):
        if match := _LINE.match(line):
            numbers.append(number)
            smiles.append(match[1])
            rests.append(match[2])
    names = ["smiles", "name"]
    mark = "\t" if "\t" in first[0] else None
    if "smiles" in first[1].lower() or not (is_smiles(first[1]) or re.search(r"[(=\d]", first[1])):
        names = [first[1], *filter(None, first[2].split(mark))]
        del numbers[0], smiles[0], rests[0]
    elif mark:
        names += [str(place + 3) for place in range(first[2].count(mark))]
    rows = [rest.split(mark, len(names) - 2) for rest in rests] if names[1:] else []
    others = map(list, zip_longest(*rows, fillvalue=""))
    return _table(path, numbers, dict(zip(names, [smiles, *others], strict=False)))


def _records(path: Path, dialect: Dialect) -> Iterator[dict[str, str]]:
    """Of an SD file. One that RDKit cannot read keeps its place."""
    with _opened(path, dialect) as text, rdBase.BlockLogs():
        stream = io.BytesIO(text.read().removeprefix("\ufeff").encode())
        for molecule in Chem.ForwardSDMolSupplier(stream):
            if molecule is None:
                yield {"smiles": "(a damaged record)"}
                continue
            own = {"smiles": Chem.MolToSmiles(molecule), "name": molecule.GetProp("_Name")}
            fields = {name: molecule.GetProp(name) for name in molecule.GetPropNames()}
            yield own | {name: cell for name, cell in fields.items() if name.lower() != "smiles"}


def _table(path: Path, numbers: Sequence[int], columns: dict[str, list[str]]) -> Table:
    if not numbers:
        raise UsageError(f"{path} is empty. It needs a molecule.")
    cells = [tidy(pa.chunked_array([column], pa.string())) for column in columns.values()]
    return Table(str(path), list(columns), cells, np.array(numbers), role="file")
