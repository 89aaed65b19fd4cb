"""Molecules have a handedness, and trees see their substructures."""

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import Crippen

import zoo
from datamodules import Molecules
from tests.transfer.shapes import SHORT, molecules


def graphs(*smiles, **options):
    return Molecules(pd.DataFrame({"smiles": smiles}), **options).dataset.structure.graphs


def test_mirror_images_differ_and_spellings_do_not():
    alanines = "C[C@H](N)C(=O)O", "N[C@@H](C)C(=O)O", "N[C@H](C)C(=O)O"
    for detailed in (True, False):
        one, same, mirrored = graphs(*alanines, detailed_atoms=detailed).fingerprints(np.arange(3))
        assert (one == same).all()
        assert (one != mirrored).any() == detailed


def test_a_fingerprint_counts_each_atoms_surroundings():
    benzene, hexane = graphs("c1ccccc1", "CCCCCC").fingerprints(np.arange(2))
    assert sorted(benzene[benzene > 0]) == [6, 6, 6]  # One kind of atom, at each of three radii.
    assert sorted(hexane[hexane > 0]) == [2] * 7 + [4]


def test_the_atoms_shares_add_up_to_logp():
    atoms = graphs("ClC(Cl)=C(Cl)Cl").taking(np.arange(1))  # Hydrogens would have shares too.
    total = atoms.features[:, atoms.feature_sources.index("logP")].sum()
    assert np.isclose(total, Crippen.MolLogP(Chem.MolFromSmiles("ClC(Cl)=C(Cl)Cl")))


def test_pygs_gps_layer_points_to_the_model_that_reads_bonds():
    with pytest.warns(UserWarning, match="GPS reads them"):
        zoo.fit({"class_path": "PyG", "conv": "GPSConv", "hidden": 4}, molecules(count=30), **SHORT)
