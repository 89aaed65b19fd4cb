"""SMILES to graphs, through RDKit. Stored runs keep their features, so these only grow."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from rdkit import Chem
from rdkit.Chem import rdMolDescriptors
from tqdm import tqdm

from datamodules.collection.graphs import GraphArrays
from datamodules.sources.molecules import parsing
from datamodules.sources.molecules.records import UNSIGNED, signatures

VERSION = 1
_PIECE = 1000
# Fewer molecules do not repay a helper's start, and more helpers would wait for this process.
_PER_HELPER, _MAX_HELPERS = 3000, 16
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
    keys: pa.Array | None


def descriptor_names() -> list[str]:
    return list(rdMolDescriptors.Properties.GetAvailableProperties())


class _Kinds:
    """Numbers the kinds of atom, or of bond, in the order in which they first occur."""

    def __init__(self, typecode: str) -> None:
        self.numbers: dict[tuple, int] = {}
        self.codes, self.pointer = array(typecode), array("q", [0])
        self._by_signature: dict[int, int] = {}

    def add(
        self, signed: np.ndarray, pointer: np.ndarray, ask: Callable[[int, int], tuple]
    ) -> None:
        """`ask` takes a molecule's row and an item's index in it."""
        known, (places, distinct) = self._by_signature, pd.factorize(signed)
        codes = np.array([known.get(each, -1) for each in distinct.tolist()], np.int32)[places]
        new = np.flatnonzero(codes < 0)
        rows = pointer.searchsorted(new, "right") - 1
        items = np.stack([new, signed[new], rows, new - pointer[rows]], 1)
        for place, signature, row, index in items.tolist():
            if signature == UNSIGNED or signature not in known:
                known[signature] = self.numbers.setdefault(ask(row, index), len(self.numbers))
            codes[place] = known[signature]
        known.pop(UNSIGNED, None)
        self.pointer.frombytes((pointer[1:] + len(self.codes)).tobytes())
        self.codes.frombytes(codes.astype(self.codes.typecode).tobytes())


def _pack(
    piece: parsing.Piece, smiles: pa.Array, atoms: _Kinds, shares: _Kinds | None, bonds: _Kinds
) -> np.ndarray:
    """Adds the piece's atoms and bonds, and returns the ends of those."""
    records, sizes, counts, *_ = zip(*piece, strict=True)
    pointer, edge_pointer = (np.cumsum([0, *each], dtype=np.int64) for each in (sizes, counts))
    signed = signatures(records, pointer, edge_pointer)
    molecule = cache(lambda row: parsing.molecule_of(smiles[row].as_py()))
    shares_of = cache(lambda row: _shares(molecule(row)))

    def bond(row: int, index: int) -> tuple:
        found = molecule(row).GetBondWithIdx(index)
        signed.ends[edge_pointer[row] + index] = found.GetBeginAtomIdx(), found.GetEndAtomIdx()
        return _bond(found)

    with parsing.settings():
        atoms.add(signed.atoms, pointer, lambda row, n: _atom(molecule(row), n, bool(shares)))
        bonds.add(signed.bonds, edge_pointer, bond)
        if shares:
            shares.add(signed.shares, pointer, lambda row, n: shares_of(row)[n])
    return signed.ends


def _combined(atoms: _Kinds, shares: _Kinds | None) -> tuple[list[tuple], np.ndarray]:
    """The kinds of atom with their shares, in the order of occurrence, and each atom's."""
    if shares is None:
        return list(atoms.numbers), np.asarray(atoms.codes)
    firsts, seconds = list(atoms.numbers), list(shares.numbers)
    pairs = np.asarray(atoms.codes) * len(seconds) + np.asarray(shares.codes)
    distinct, numbers = pd.unique(pairs), np.zeros(len(firsts) * len(seconds), np.int32)
    numbers[distinct] = np.arange(len(distinct))
    places = (divmod(pair, len(seconds)) for pair in distinct.tolist())
    return [firsts[first] + seconds[second] for first, second in places], numbers[pairs]


def parse(
    smiles: pa.Array, descriptors: list[str], with_scaffolds: bool, detailed: bool, with_keys: bool
) -> Parsed:
    """Each molecule is kept in a few bytes for each atom and bond."""
    atoms, bonds, ends = _Kinds("i"), _Kinds("B"), array("i")
    shares = _Kinds("H") if detailed else None
    skeletons: dict[str, int] = {}
    values, scaffolds, keys = [], array("i"), list[str]()
    columns = [smiles[start : start + _PIECE] for start in range(0, len(smiles), _PIECE)]
    helpers = min(torch.get_num_threads(), len(smiles) // _PER_HELPER, _MAX_HELPERS)
    pieces = parsing.read_pieces(columns, helpers, descriptors, with_scaffolds, with_keys)
    bar = tqdm(None, "Reading", len(smiles), False, unit=" molecules", delay=2, disable=None)
    with closing(pieces), bar:
        for column, piece in zip(columns, pieces, strict=True):
            ends.frombytes(_pack(piece, column, atoms, shares, bonds).tobytes())
            *_, described, outlines, texts = zip(*piece, strict=True)
            with np.errstate(over="ignore"):
                values.append(np.array(described, np.float32))
            scaffolds.extend(skeletons.setdefault(each, len(skeletons)) for each in outlines)
            keys += texts if with_keys else ()
            bar.update(len(piece))
    atom_kinds, codes = _combined(atoms, shares)
    table, properties = Chem.GetPeriodicTable(), _OF_ATOMS | (_DETAILS if detailed else {})
    of_atoms = _features(atom_kinds, properties)
    amounts = ([table.GetAtomicWeight(k[0]) / 100, *k[len(properties) :]] for k in atom_kinds)
    names = ["element", *(_SHARES if detailed else ())]
    of_atoms = np.hstack([of_atoms, np.array([*amounts], np.float32).reshape(-1, len(names))])
    graphs = GraphArrays(
        np.asarray(atoms.pointer),
        np.asarray(bonds.pointer),
        np.asarray(ends).reshape(-1, 2).T,
        of_atoms,
        _features(bonds.numbers, _OF_BONDS),
        node_codes=codes,
        edge_codes=np.asarray(bonds.codes),
        sources=[name for name, each in properties.items() for _ in each] + names,
        edge_sources=[name for name, each in _OF_BONDS.items() for _ in each],
        node_names=pa.array([table.GetElementSymbol(kind[0]) for kind in atom_kinds], pa.string()),
        blank=np.diff(atoms.pointer) == 0,
    )
    return Parsed(
        graphs,
        np.nan_to_num(np.vstack(values), posinf=0, neginf=0) if descriptors else None,
        np.asarray(scaffolds) if with_scaffolds else None,
        pa.array(keys) if with_keys else None,
    )


def _atom(molecule: Any, index: int, detailed: bool) -> tuple:
    """Whatever this reads must be covered by the atom's signature."""
    atom, rings = molecule.GetAtomWithIdx(index), molecule.GetRingInfo()
    charge, count = atom.GetFormalCharge(), rings.NumAtomRings(index)
    kind = (
        atom.GetAtomicNum(),
        min(atom.GetDegree(), 5),
        (charge > 0) - (charge < 0),
        atom.GetTotalNumHs(),
        atom.GetHybridization(),
        atom.GetIsAromatic(),
        atom.GetChiralTag() != Chem.ChiralType.CHI_UNSPECIFIED,
        count and min(rings.MinAtomRingSize(index), 8),
        min(count, 3),
    )
    if not detailed:
        return kind
    hand = atom.HasProp("_CIPCode") and atom.GetProp("_CIPCode")
    return *kind, kind[0] not in _OF_ATOMS["element"], hand


def _shares(molecule: Any) -> list[tuple]:
    crippen = rdMolDescriptors._CalcCrippenContribs(molecule)
    polar = rdMolDescriptors._CalcTPSAContribs(molecule)
    return [(*pair, surface) for pair, surface in zip(crippen, polar, strict=True)]


def _bond(bond: Any) -> tuple:
    kind = bond.GetBondType()
    order = kind if kind in _OF_BONDS["bond order"] else None
    return order, bond.GetIsConjugated(), bond.IsInRing(), bond.GetStereo()


def _features(kinds: Iterable[tuple], properties: dict[str, Sequence[Any]]) -> np.ndarray:
    choices = [(place, value) for place, each in enumerate(properties.values()) for value in each]
    rows = [[kind[place] == value for place, value in choices] for kind in kinds]
    return np.array(rows, np.float32).reshape(len(rows), len(choices))
