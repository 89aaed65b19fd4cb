"""The quick reading of molecules gives what asking RDKit about every atom and bond does."""

import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import torch

import zoo
from datamodules import Molecules
from tests import forked

Chem = pytest.importorskip("rdkit.Chem")
from rdkit import rdBase  # noqa: E402
from rdkit.Chem import rdMolDescriptors  # noqa: E402

from datamodules.sources.molecules import chemistry, parsing, records  # noqa: E402

_WRITTEN = r"""
    C [H][H] [H]OC(=O)C [2H]OC=C [2H]OCC [2H]OC(C)C [H]/N=C(/C)N [H+] [#1]C [13CH3][Na] [Hg] *C
    [*:1]CC [CH3:7][C@H:2](N)O C~C C$C N->[Pt]<-N [Fe@SP1](F)(Cl)(Br)I C[N+](=O)[O-] CN(=O)=O
    C[C@H](N)O C[C@@H](N)O C[C@H](C)O C[C@H]1CC[C@@H](C)CC1 C[C@H]1CC[C@H](C)CC1 C[S@](=O)CC
    O[C@H](C)[C@H](O)[C@H](O)C C/C=C/C C/C=C\C C/C=C(/C)C C1CC/C=C/CCC1 C12C3C4C1C5C2C3C45 C1OC1
    C1NC1 CN=[N+]=[N-] [CH2]C [O] [O-][O-] O=O C[O+]=CC CC=[OH+] O=C=O c1cc[o+]cc1 c1cc[se]c1
    O=c1cccc[nH]1 [O-][n+]1ccccc1 [cH-]1cccc1.[Fe+2] c1cccc1 C(C)(C)(C)(C)C C1CC FS(F)(F)(F)(F)F
    C1CCCCCCCCCCC1 C1CC11CC1 c1ccccc1c1ccccc1 C:C [Cl-].[Na+] OCl(=O)(=O)=O é
"""
ODD = _WRITTEN.split()
ODD += ["", None, "C C", "C" * 255, "C" * 256, "C1" + "CO" * 140 + "C1", "C" + "C(F)(F)" * 84 + "F"]
ODD += ["C[C@H](N)O |&1:1|", "*CC |$R1;;$|", "CCO |atomProp:1._CIPCode.R|", "CCO |rb:1:2|"]
ELEMENTS = ["H", "B", "C", "N", "O", "F", "Na", "Si", "P", "S", "Cl", "Se", "Br", "I"]


def invented(count):
    """Every element, charge and bond that Crippen's and Ertl's patterns tell apart, at random."""
    atoms = "C C C C C N N O O S P [N+] [O-] [NH+] [N-] [O+] [S+] [CH] [C-] B [Si] [C@H] [C@@]"
    atoms = [*atoms.split(), "c1ccccc1", "c1ccnc1", "c1ccoc1", "n1cccc1", "C1CN1", "C1OC1", "C1CC1"]
    sides = ["(=O)", "(C)", "(O)", "([O-])", "(F)", "(Cl)", "(I)", "(=N)", "(=C)", "(c2ccccc2)"]
    rng = random.Random(0)

    def part():
        bond = rng.choice([""] * 8 + ["=", "=", "#", "/"])
        return rng.choice(atoms) + rng.choice(sides + [""] * 16) + bond

    return [
        "".join(part() for _ in range(rng.randint(1, 3))) + rng.choice("CON") for _ in range(count)
    ]


def hot(value, choices):
    return [value == each for each in choices]


def plain_graph(text):
    """The features of its atoms and of its bonds, and the bonds' ends."""
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text) if text not in (None, "C C", "é") else None
    if molecule is None:
        return [], [], []
    atoms, rings, hybrid = [], molecule.GetRingInfo().AtomRings(), Chem.HybridizationType
    crippen = rdMolDescriptors._CalcCrippenContribs(molecule)
    polar = rdMolDescriptors._CalcTPSAContribs(molecule)
    for n, atom in enumerate(molecule.GetAtoms()):
        element = hot(atom.GetSymbol(), ELEMENTS)
        sizes = [len(ring) for ring in rings if n in ring]
        row = [*element, *hot(min(atom.GetDegree(), 5), range(6))]
        row += [atom.GetFormalCharge() < 0, atom.GetFormalCharge() > 0]
        row += hot(atom.GetTotalNumHs(), range(5))
        row += hot(atom.GetHybridization(), (hybrid.SP, hybrid.SP2, hybrid.SP3))
        row += [atom.GetIsAromatic(), atom.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED]
        row += hot(min(*sizes, 8) if sizes else 0, range(3, 9)) + hot(min(len(sizes), 3), (1, 2, 3))
        row += [not any(element), *hot(atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode"), "RS")]
        weight = Chem.GetPeriodicTable().GetAtomicWeight(atom.GetAtomicNum())
        atoms.append([*row, weight / 100, *crippen[n], polar[n]])
    bonds = [
        [
            *hot(str(bond.GetBondType()), ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")),
            bond.GetIsConjugated(),
            bond.IsInRing(),
            *hot(str(bond.GetStereo()), ("STEREOE", "STEREOZ")),
        ]
        for bond in molecule.GetBonds()
    ]
    return atoms, bonds, [[b.GetBeginAtomIdx(), b.GetEndAtomIdx()] for b in molecule.GetBonds()]


def check(smiles, *keyed):
    plain = list(map(plain_graph, smiles))
    for with_keys in keyed:
        found = chemistry.parse(pa.array(smiles), [], False, True, with_keys).graphs
        for row, (atoms, bonds, ends) in enumerate(plain):
            nodes, edges = (slice(*p[row : row + 2]) for p in (found.pointer, found.edge_pointer))
            features = found.features[found.node_codes[nodes]]
            assert features.tolist() == np.float32(atoms).tolist(), smiles[row]
            assert found.edge_features[found.edge_codes[edges]].tolist() == bonds, smiles[row]
            assert found.edges[:, edges].T.tolist() == ends, smiles[row]
        # A stored run's digest holds these numbers.
        for codes in (found.node_codes, found.edge_codes):
            assert pd.unique(codes).tolist() == list(range(codes.max() + 1))


def test_odd_and_invented_molecules_have_rdkits_features():
    check(invented(2500) + ODD, False, True)
    check(ODD[::-1], False)


def test_records_of_another_layout_give_the_same(monkeypatch):
    own = parsing._record
    monkeypatch.setattr(parsing, "_record", lambda *a: own(*a).replace(b"\x10", b"\x11", 1))
    check(ODD, False)


def test_moleculenet_has_rdkits_features(mirror):
    if not (files := sorted((mirror.parent / "samples" / "molecules").glob("*.csv"))):
        pytest.skip("needs MoleculeNet's files in samples/molecules, beside the mirror")
    check([text.strip() for file in files for text in pd.read_csv(file).smiles.dropna()], False)


def test_the_records_of_ordinary_molecules_are_understood():
    smiles = ["C/C=C/[C@H](N)c1cc[nH+]cc1", "[13CH3]O.[Na+]", "N->[Pt]", "C[C@H](N)O |&1:1|"]
    found, atoms, bonds, *_ = zip(*parsing.read_piece(smiles, [], False, False), strict=True)
    signed = records.signatures(found, np.cumsum([0, *atoms]), np.cumsum([0, *bonds]))
    assert records.UNSIGNED not in np.concatenate(signed[:3])


def helpers():
    return [each for each in psutil.Process().children() if parsing.__file__ in each.cmdline()]


def read_by_helpers(during=lambda: None):
    """Returns how many pieces this process had to read itself."""
    columns = [pa.array(ODD[n : n + 4], pa.string()) for n in range(0, 20, 4)]
    options = ["amw"], True, True
    expected, own = [parsing.read_piece(each.to_pylist(), *options) for each in columns], []
    with pytest.MonkeyPatch.context() as patch:
        read = parsing.read_piece
        patch.setattr(parsing, "read_piece", lambda *given: own.append(1) or read(*given))
        pieces = parsing.read_pieces(columns * 20, 2, *options)
        found = [next(pieces)]
        during()
        assert [*found, *pieces] == expected * 20
    assert not helpers()
    return len(own)


def test_helpers_read_everything_though_python_prints_as_it_starts(monkeypatch):
    Path("sitecustomize.py").write_text("print('Banner', end='')")
    monkeypatch.syspath_prepend(Path.cwd())
    assert read_by_helpers() == 0


def test_helpers_start_in_a_daemonic_worker():
    with forked.context().Pool(1) as pool:
        assert pool.apply(read_by_helpers) == 0


def test_the_work_of_a_helper_that_dies_or_cannot_start_is_done_here(monkeypatch):
    assert read_by_helpers(lambda: helpers()[0].kill()) > 0
    for executable in (str(Path.cwd() / "python"), "frozen-program", None):
        monkeypatch.setattr(sys, "executable", executable)
        assert read_by_helpers() > 0


def test_an_interruption_ends_the_helpers(monkeypatch):
    def interrupt(*_):
        seen.extend(helpers())
        raise KeyboardInterrupt

    seen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(chemistry, "_pack", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Molecules(["CCO"] * 20_000).setup()
    assert len(seen) == 2 and not any(each.is_running() for each in seen)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_respelt_training_molecule_keeps_its_part_in_a_file_with_a_split_but_no_target():
    smiles, parts = ["C" * n + "O" for n in range(2, 32)], ["train", "val", "test"] * 10
    table = pd.DataFrame({"smiles": smiles, "y": np.arange(30) / 7, "part": parts})
    run = zoo.fit("GIN", Molecules(table, target="y"), trainer={"max_epochs": 1})
    later = pd.DataFrame({"smiles": [text[::-1] for text in smiles], "part": "test"})
    assert zoo.predict(run, later).split.tolist() == parts
