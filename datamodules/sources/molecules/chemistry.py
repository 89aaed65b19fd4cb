"""SMILES to graphs, through RDKit. Stored runs keep their features, so these only grow."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors
from rdkit.Chem.Scaffolds import MurckoScaffold
from tqdm import tqdm

from datamodules.collection.graphs import GraphArrays

VERSION = 1
_HYBRID, _BOND, _STEREO = Chem.HybridizationType, Chem.BondType, Chem.BondStereo
#: Each property is one-hot over its values, and all zero for any other.
_OF_ATOMS: dict[str, Sequence[Any]] = {
    "element": (1, 5, 6, 7, 8, 9, 11, 14, 15, 16, 17, 34, 35, 53),
    "bonds": range(6),
    "charge": (-1, 1),
    "hydrogens": range(5),
    "hybridisation": (_HYBRID.SP, _HYBRID.SP2, _HYBRID.SP3),
    "aromatic": (True,),
    # Its handedness depends on the order in which the SMILES lists the neighbours.
    "stereocentre": (True,),
    "smallest ring": range(3, 9),
    "rings": (1, 2, 3),
}
#: What a `detailed` atom has besides. R and S do not depend on how the SMILES is written.
_DETAILS: dict[str, Sequence[Any]] = {"rare element": (True,), "chirality": ("R", "S")}
#: And its shares of these sums, by Wildman and Crippen (1999) and Ertl et al. (2000).
_SHARES = ("logP", "refractivity", "polar surface")
_OF_BONDS: dict[str, Sequence[Any]] = {
    "bond order": (_BOND.SINGLE, _BOND.DOUBLE, _BOND.TRIPLE, _BOND.AROMATIC),
    "conjugated": (True,),
    "ring bond": (True,),
    "bond stereo": (_STEREO.STEREOE, _STEREO.STEREOZ),
}


class Parsed(NamedTuple):
    graphs: GraphArrays
    descriptors: np.ndarray | None
    scaffolds: np.ndarray | None
    #: The canonical SMILES, or the user's text where that is none.
    keys: pa.Array


def descriptor_names() -> list[str]:
    return list(rdMolDescriptors.Properties.GetAvailableProperties())


def parse(smiles: pa.Array, descriptors: list[str], with_scaffolds: bool, detailed: bool) -> Parsed:
    """Each molecule is parsed once, and kept in a few bytes for each atom and bond."""
    atom_kinds: dict[tuple, int] = {}
    bond_kinds: dict[tuple, int] = {}
    skeletons: dict[str, int] = {}
    keys = []
    atoms, bonds, ends, scaffolds = array("i"), array("B"), array("i"), array("i")
    pointer, edge_pointer = array("q", [0]), array("q", [0])
    values = np.zeros((len(smiles), len(descriptors)), np.float32)
    describe = rdMolDescriptors.Properties(descriptors).ComputeProperties if descriptors else None
    texts = (text for n in range(0, len(smiles), 4096) for text in smiles[n : n + 4096].to_pylist())
    bar = tqdm(texts, "Reading", len(smiles), False, unit=" molecules", delay=2, disable=None)
    with rdBase.BlockLogs(), _legacy_stereo():
        for row, text in enumerate(bar):
            molecule = _molecule(text)
            if molecule is not None:
                kinds = _atoms(molecule)
                kinds = map(add, kinds, _details(molecule)) if detailed else kinds
                atoms.extend(_codes(atom_kinds, kinds))
                listed = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
                bonds.extend(_codes(bond_kinds, map(_bond, listed)))
                for bond in listed:
                    ends.extend((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()))
                if describe:
                    values[row] = describe(molecule)
            if with_scaffolds:
                skeleton = MurckoScaffold.MurckoScaffoldSmiles(mol=molecule) if molecule else ""
                scaffolds.append(skeletons.setdefault(skeleton, len(skeletons)))
            keys.append((text or "") if molecule is None else Chem.MolToSmiles(molecule))
            pointer.append(len(atoms))
            edge_pointer.append(len(bonds))
    table, properties = Chem.GetPeriodicTable(), _OF_ATOMS | (_DETAILS if detailed else {})
    of_atoms = _features(atom_kinds, properties)
    amounts = ([table.GetAtomicWeight(k[0]) / 100, *k[len(properties) :]] for k in atom_kinds)
    names = ["element", *(_SHARES if detailed else ())]
    of_atoms = np.hstack([of_atoms, np.array([*amounts], np.float32).reshape(-1, len(names))])
    graphs = GraphArrays(
        np.asarray(pointer),
        np.asarray(edge_pointer),
        np.asarray(ends).reshape(-1, 2).T,
        of_atoms,
        _features(bond_kinds, _OF_BONDS),
        node_codes=np.asarray(atoms),
        edge_codes=np.asarray(bonds),
        sources=[name for name, each in properties.items() for _ in each] + names,
        edge_sources=[name for name, each in _OF_BONDS.items() for _ in each],
        node_names=pa.array([table.GetElementSymbol(kind[0]) for kind in atom_kinds], pa.string()),
        blank=np.diff(pointer) == 0,
    )
    found = np.nan_to_num(values, posinf=0, neginf=0) if descriptors else None
    return Parsed(graphs, found, np.asarray(scaffolds) if with_scaffolds else None, pa.array(keys))


def is_smiles(text: str) -> bool:
    with rdBase.BlockLogs():
        return _molecule(text) is not None


@contextmanager
def _legacy_stereo() -> Iterator[None]:
    """The newer perception says cis or trans, which depends on the order of the atoms."""
    before = Chem.GetUseLegacyStereoPerception()
    Chem.SetUseLegacyStereoPerception(True)
    try:
        yield
    finally:
        Chem.SetUseLegacyStereoPerception(before)


def _molecule(text: str | None) -> Any:
    # RDKit would take what follows a space for a name, and skip letters that are not ASCII.
    smiles = (text or "").partition(" |")[0]
    if not smiles or not smiles.isascii() or len(smiles.split()) > 1:
        return None
    molecule = Chem.MolFromSmiles(text)
    if molecule is not None and ":" in smiles:
        # Numbers that map atoms would make one molecule look like several.
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
    return molecule


def _atoms(molecule: Any) -> Iterable[tuple]:
    rings, plain = molecule.GetRingInfo(), Chem.ChiralType.CHI_UNSPECIFIED
    for index in range(molecule.GetNumAtoms()):
        atom, count = molecule.GetAtomWithIdx(index), rings.NumAtomRings(index)
        charge = atom.GetFormalCharge()
        yield (
            atom.GetAtomicNum(),
            min(atom.GetDegree(), 5),
            (charge > 0) - (charge < 0),
            atom.GetTotalNumHs(),
            atom.GetHybridization(),
            atom.GetIsAromatic(),
            atom.GetChiralTag() != plain,
            count and min(rings.MinAtomRingSize(index), 8),
            min(count, 3),
        )


def _details(molecule: Any) -> Iterable[tuple]:
    crippen = rdMolDescriptors._CalcCrippenContribs(molecule)
    for index, polar in enumerate(rdMolDescriptors._CalcTPSAContribs(molecule)):
        atom = molecule.GetAtomWithIdx(index)
        hand = atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode")
        yield atom.GetAtomicNum() not in _OF_ATOMS["element"], hand, *crippen[index], polar


def _bond(bond: Any) -> tuple:
    kind = bond.GetBondType()
    order = kind if kind in _OF_BONDS["bond order"] else None
    return order, bond.GetIsConjugated(), bond.IsInRing(), bond.GetStereo()


def _codes(known: dict[tuple, int], kinds: Iterable[tuple]) -> list[int]:
    return [known.setdefault(kind, len(known)) for kind in kinds]


def _features(kinds: Iterable[tuple], properties: dict[str, Sequence[Any]]) -> np.ndarray:
    choices = [(place, value) for place, each in enumerate(properties.values()) for value in each]
    rows = [[kind[place] == value for place, value in choices] for kind in kinds]
    return np.array(rows, np.float32).reshape(len(rows), len(choices))
