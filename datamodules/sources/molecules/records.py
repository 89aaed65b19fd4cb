"""Finds the bonds in RDKit's binary records of molecules, and which atoms and bonds are alike.

A record costs one call, where asking about each atom and bond costs hundreds. No feature is taken
from it. Items with one *signature* have the same features, so RDKit is asked about only the first.
The layout is that of `MolPickler`, version 16.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from datamodules.core.compiling import kernel

#: The signature of each item in a record that is not understood, or in which it would not suffice.
UNSIGNED = 0
_VERSION, _ATOMS, _BONDS, _RINGS, _MAP = 16, 1, 11, 66, 24
# The places of an atom's fields among those that it may have.
_CHARGE, _HYDROGENS = 1, (4, 6)
_HYDROGEN, _OXYGEN, _SINGLE, _DOUBLE = 1, 8, 1, 2
# A larger molecule numbers its atoms with more than a byte.
_MAX_ATOMS = 255
# RDKit stops after so many matches of one of Crippen's patterns.
_MAX_MATCHES = 1000


class Signatures(NamedTuple):
    """Attributes:
    atoms: Of an atom's own bytes, its degree and its rings.
    shares: Of all that its shares of logP, refractivity and polar surface depend on.
    ends: The two atoms of each bond that has a signature.
    """

    atoms: ndarray
    shares: ndarray
    bonds: ndarray
    ends: ndarray


def signatures(records: Sequence[bytes], pointer: ndarray, edge_pointer: ndarray) -> Signatures:
    data, stops = np.frombuffer(b"".join(records), np.uint8), np.cumsum([0, *map(len, records)])
    atoms, bonds = np.zeros((2, pointer[-1]), np.int64), np.zeros(edge_pointer[-1], np.int64)
    found = Signatures(atoms[0], atoms[1], bonds, np.zeros((len(bonds), 2), np.int32))
    _sign_all(data, np.stack([stops, pointer, edge_pointer], 1), *found)
    return found


@kernel()
def _sign_all(
    data: ndarray, bounds: ndarray, atoms: ndarray, shares: ndarray, bonds: ndarray, ends: ndarray
) -> None:
    between = np.empty((_MAX_ATOMS, _MAX_ATOMS), np.uint16)
    for row in range(len(bounds) - 1):
        (start, first, low), (stop, last, high) = bounds[row], bounds[row + 1]
        own = atoms[first:last], shares[first:last], bonds[low:high]
        if not _sign(data[start:stop], *own, ends[low:high], between):
            for each in own:
                each[:] = UNSIGNED


@kernel()
def _with(signature: int, value: int) -> int:
    mixed = (signature * 0x27BB2EE687B0B0FD + value + 1) * 0x2545F4914F6CDD1D
    return (mixed ^ (mixed >> 29 & 0x7FFFFFFFF)) * 0x5851F42D4C957F2D


@kernel(boundscheck=True)
def _sign(
    record: ndarray,
    atoms: ndarray,
    shares: ndarray,
    bonds: ndarray,
    ends: ndarray,
    between: ndarray,
) -> bool:
    """An atom's shares depend on its element, charge, aromaticity and hydrogens, a ring of three,
    its bonds and its neighbours. Those of a charged or doubly bound oxygen also do on theirs."""
    if len(record) < 30 or record[8] != _VERSION or record[29] != _ATOMS or len(atoms) > _MAX_ATOMS:
        return False
    table = np.zeros((8, len(atoms)), np.int64)
    element, charge, outside, around = table[0], table[1], table[2], table[3]
    degree, rings, smallest, orderings = table[4], table[5], table[6], table[7]
    orderings[:] = 1
    at = 30
    for atom in range(len(atoms)):
        element[atom], flags, fields = record[at], record[at + 1], record[at + 2]
        # A query or a label has no fixed length, and a hydrogen's shares depend on three bonds.
        if flags & ~0x68 or fields & 1 or record[at + 3] > 1 or element[atom] == _HYDROGEN:
            return False
        stop, hydrogens = at + 6, 0
        for field in range(1, 8):
            if fields >> field & 1:
                charge[atom] += record[stop] * (field == _CHARGE)
                hydrogens += record[stop] * (field in _HYDROGENS)
                stop += 1
        stop += 4 * record[at + 3]  # The isotope.
        if flags & 0x08:
            if record[stop] != _MAP:
                return False
            stop += 2
        for place in range(at, stop):
            atoms[atom] = _with(atoms[atom], np.int64(record[place]))
        outside[atom] = _with(_with(element[atom], charge[atom]), flags & 0x40)
        shares[atom], at = _with(outside[atom], hydrogens), stop
    if record[at] != _BONDS:
        return False
    at += 1
    orders = np.zeros(len(bonds), np.int64)
    for bond in range(len(bonds)):
        first, second, flags = record[at], record[at + 1], record[at + 2]
        if flags & ~0x6E:
            return False
        orders[bond] = record[at + 3] if flags & 0x08 else _SINGLE
        at += 3 + (flags >> 3 & 1) + (flags >> 2 & 1)  # Its order and its direction.
        stereo = record[at] if flags & 2 else 0
        at += 2 + record[at + 1] if flags & 2 else 0
        bonds[bond] = 2 + 4 * flags + (orders[bond] << 10) + (stereo << 18)
        ends[bond, 0], ends[bond, 1] = first, second
        between[first, second] = between[second, first] = bond
        for one, other in ((first, second), (second, first)):
            around[one] += _with(outside[other], orders[bond])
            degree[one] += 1
            orderings[one] = min(orderings[one] * degree[one], _MAX_MATCHES + 1)
    if record[at] != _RINGS or record[at + 2]:
        return False
    count, at = record[at + 1], at + 5
    for _ in range(count):
        size = int(np.int64(record[at]))
        for place in range(size):
            atom = record[at + 1 + place]
            smallest[atom] = min(smallest[atom], size) if rings[atom] else size
            rings[atom] += 1
            bonds[between[atom, record[at + 1 + (place + 1) % size]]] |= 1
        at += 1 + size
    for bond in range(len(bonds)):
        for side in range(2):
            one, other = ends[bond, side], ends[bond, 1 - side]
            bound = charge[one] or orders[bond] == _DOUBLE
            if bound and element[one] == _OXYGEN and element[other] != _OXYGEN:
                shares[one] += _with(_with(shares[other], around[other]), orders[bond])
    for atom in range(len(atoms)):
        in_rings = 4 * min(smallest[atom], 8) + min(rings[atom], 3)
        atoms[atom] = _with(_with(atoms[atom], degree[atom]), in_rings)
        shares[atom] = _with(_with(shares[atom], around[atom]), int(smallest[atom] == 3))
    return orderings.sum() <= _MAX_MATCHES
