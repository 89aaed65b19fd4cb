"""Molecules as chemists bring them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zoo
from datamodules import Molecules, UsageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
Chem = pytest.importorskip("rdkit.Chem")
RINGS = ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCCC1", "C1CCOC1", "c1ccoc1", "c1ccsc1", "C1CCNCC1"]
RINGS += ["C1CCCCC1", "c1ccncc1", "C1COC1", "C1CCSC1"]
SMILES = [chain + ring for ring in RINGS for chain in ("C", "OC", "NCC", "FC(F)")]


def respelt(smiles):
    return Chem.MolToSmiles(Chem.MolFromSmiles(smiles), rootedAtAtom=2, kekuleSmiles=True)


def assay():
    y = np.random.default_rng(0).normal(size=len(SMILES)).round(3)
    return pd.DataFrame({"smiles": SMILES, "y": y})


def replicates():
    again = assay().assign(smiles=list(map(respelt, SMILES)))
    return pd.concat([assay(), again], ignore_index=True)


@pytest.mark.parametrize("split", ["random", "kfold", "scaffold"])
def test_repeats_stay_in_one_part_whatever_the_order_of_the_rows(split):
    def parts(table):
        found = Molecules(table, target="y", split=split).parts
        return [set(table.index[part] % len(SMILES)) for part in found]

    first = parts(replicates())
    assert all(first) and sum(map(len, first)) == len(SMILES)
    assert parts(replicates().sample(frac=1, random_state=0)) == first


def test_a_column_that_parts_repeats_is_refused():
    table = replicates().assign(part=["train"] * 90 + ["val"] * 3 + ["test"] * 3)
    with pytest.raises(UsageError, match=r"rows 43 and 91.*--data.group_repeats false"):
        Molecules(table, target="y").setup()
    assert Molecules(table, target="y", group_repeats=False).parts.test.tolist() == [93, 94, 95]


def sd_file(table):
    blocks = []
    for number, (smiles, y) in enumerate(table.to_numpy()):
        block = Chem.MolToMolBlock(Chem.MolFromSmiles(smiles))
        blocks.append(f"m{number}{block}>  <y>\n{y}\n\n$$$$\n")
    return "".join(blocks)


FILES = {
    "named.smi": "".join(f"{smiles} compound {n}\n" for n, smiles in enumerate(SMILES)),
    "headed.smi": "SMILES Name\n" + "".join(f"{smiles}\tm{n}\n" for n, smiles in enumerate(SMILES)),
    "bare.txt": "\n".join(SMILES),
    "bare.csv": "\n".join(SMILES),
    "unnamed.csv": "id,structure\n" + "".join(f"{n},{s}\n" for n, s in enumerate(SMILES)),
    "extended.csv": "smiles\n" + "".join(f"{smiles} |$;a$,atomProp:0.p.1|\n" for smiles in SMILES),
    "library.sdf": sd_file(assay()),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_every_molecule(name):
    Path(name).write_text(FILES[name])
    assert Molecules(name).dataset.rows.keys.to_pylist() == list(map(Chem.CanonSmiles, SMILES))


def test_an_sd_files_fields_are_columns_and_a_damaged_record_keeps_its_row():
    Path("a.sdf").write_text(sd_file(assay()).replace("V2000", "V9", 1))
    data = Molecules("a.sdf", target="y")
    assert data.dataset.target.values[1:].tolist() == assay().y[1:].tolist()
    assert data.dataset.rows.blank.tolist() == [True] + [False] * (len(SMILES) - 1)


def test_a_trained_model_takes_a_frame_or_a_path():
    run = zoo.fit("GIN", Molecules(assay(), target="y"), trainer={"max_epochs": 1})
    Path("new.smi").write_text(FILES["named.smi"])
    expected = zoo.predict(run).prediction
    for data in (assay()[["smiles"]], Path("new.smi")):
        assert zoo.predict(run.dir, data).prediction.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("cells", "message"), [(["CC=O>>CCO"], "They are reactions"), (["C1CC"] * 6, "6 of the 54")]
)
def test_reactions_and_many_faulty_smiles_are_refused(cells, message):
    table = pd.concat([assay(), pd.DataFrame({"smiles": cells, "y": 0.5})])
    with pytest.raises(UsageError, match=message):
        Molecules(table, target="y").setup()


@pytest.mark.parametrize("legacy", [True, False])
def test_e_and_z_differ_under_both_of_rdkits_perceptions(legacy, request):
    before = Chem.GetUseLegacyStereoPerception()
    request.addfinalizer(lambda: Chem.SetUseLegacyStereoPerception(before))
    Chem.SetUseLegacyStereoPerception(legacy)
    graphs = Molecules(["C/C=C/C", r"C/C=C\C"]).dataset.structure.graphs
    assert graphs.taking(np.arange(2)).edge_features[[1, 4], -2:].tolist() == [[1, 0], [0, 1]]
    assert Chem.GetUseLegacyStereoPerception() == legacy


@pytest.mark.parametrize(("model", "target"), [("GIN", "y"), ("Trees", "y"), ("GIN", "y,other")])
def test_bounds_err_on_one_side_only_in_the_loss_and_the_metrics(model, target):
    side = np.array([0, 1, -1])[np.arange(len(SMILES)) % 3]
    cells = [f"{['', '>', '<= '][s]}{y}" for s, y in zip(side, assay().y, strict=True)]
    data = Molecules(assay().assign(y=cells, other=cells), target=target, test_size=0.4)
    run = zoo.fit(model, data, trainer={"max_epochs": 1})
    table = zoo.predict(run)
    errors = table.filter(like="prediction").sub(assay().y, axis=0)
    beyond = errors.mul(side, axis=0) > 0
    tested = errors.mask(beyond, 0)[table.split == "test"].to_numpy()
    assert beyond[table.split == "test"].any(axis=None)
    assert run.metrics["test/mse"] == pytest.approx((tested**2).mean(), 1e-4)
    spread = assay().y[table.split == "train"].var(ddof=0)
    assert run.metrics["test/loss"] == pytest.approx((tested**2).mean() / spread, 1e-4)


def test_ranges_stay_classes():
    cells = np.array(["<5", "5-9", ">9"])[np.arange(len(SMILES)) % 3]
    assert Molecules(assay().assign(y=cells), target="y").spec.class_names == ["5-9", "<5", ">9"]
