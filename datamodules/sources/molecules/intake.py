"""Requests about molecules: known ids, or SMILES."""

import threading
from collections.abc import Mapping
from typing import Any

import pandas as pd

from datamodules.sources.molecules.module import MoleculeEncoding, Molecules
from datamodules.tables.intake import Intake, Scene

#: RDKit's time grows faster than a molecule does, and a long enough chain overflows its stack.
MAX_CHARACTERS = 5_000
# Parsing changes RDKit's global settings for a while.
_PARSING = threading.Lock()


class MoleculeIntake(Intake):
    data: Molecules
    keywords = ("smiles",)

    def new_graphs(self, inputs: Mapping[str, Any]) -> Scene:
        given = inputs["smiles"]
        records = isinstance(given, list) and any(isinstance(each, Mapping) for each in given)
        if not (records or isinstance(given, Mapping) or hasattr(given, "columns")):
            given = {self.data.dataset.encoding["smiles"]: self.texts(given, "smiles")}
        frame = self.frame(given, "smiles")
        table = self.table(frame, "smiles")
        column = table.column(self.data.smiles_index(table, self._encoding().smiles, named=False))
        sizes = column.text.to_pandas().str.len().fillna(0).to_numpy()
        column.refuse(sizes > MAX_CHARACTERS, f"is longer than {MAX_CHARACTERS:,} characters.")
        self.limits.check_neighbourhood(int(sizes.sum()))
        id_column = self.data.id_column if table.find(self.data.id_column) is not None else None
        with _PARSING:
            return self.read_apart(file=frame, smiles=column.name, id_column=id_column)

    def examples(self) -> dict[str, Any]:
        encoding = self._encoding()
        columns = encoding.graph_columns.example() if encoding.graph_columns else {}
        frame = pd.DataFrame([{str(encoding.smiles): "CCO", **columns}])
        return {"smiles": frame if columns else ["CCO"]}

    def _encoding(self) -> MoleculeEncoding:
        return MoleculeEncoding.model_validate(self.data.dataset.encoding)
