"""RDKit's work on each molecule, which several processes share if there are many.

A helper is this very file, run by a new interpreter, so it imports nothing of the zoo. The pools of
`multiprocessing` and loky cannot start inside a daemonic worker, such as Dask's, and the former
also run the user's script again.
"""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors, rdqueries
from rdkit.Chem.Scaffolds import MurckoScaffold

#: For each molecule: its record, how many atoms and bonds it has, its descriptors, its scaffold,
#: and its key. That is the canonical SMILES, or the user's text where that is none.
Piece = list[tuple[bytes, int, int, list[float], str, str]]
_READY = b"ready for molecules\n"
# Stereochemistry, an extension, or what may be a hydrogen atom of its own.
_MARKED = re.compile(r"[@/\\|]|\[\d*[H#]")
_HAS_HAND = Chem.RWMol()
_HAS_HAND.AddAtom(rdqueries.HasPropQueryAtom("_CIPCode"))


@contextmanager
def settings() -> Iterator[None]:
    """Silent, and without the newer stereo perception, which depends on the order of the atoms."""
    before = Chem.GetUseLegacyStereoPerception()
    Chem.SetUseLegacyStereoPerception(True)
    try:
        with rdBase.BlockLogs():
            yield
    finally:
        Chem.SetUseLegacyStereoPerception(before)


def molecule_of(text: str | None, hasty: bool = False) -> Any:
    """If `hasty`, RDKit does not search for stereocentres and hydrogens where none are written."""
    # RDKit would take what follows a space for a name, and skip letters that are not ASCII.
    smiles = (text or "").partition(" |")[0]
    if not text or not smiles or not smiles.isascii() or len(smiles.split()) > 1:
        return None
    hasty = hasty and not _MARKED.search(text)
    molecule = Chem.MolFromSmiles(text, not hasty)
    if molecule is None or (hasty and Chem.SanitizeMol(molecule, catchErrors=True)):
        return None
    if ":" in smiles:
        # Numbers that map atoms would make one molecule look like several.
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)
    return molecule


def is_smiles(text: str) -> bool:
    with rdBase.BlockLogs():
        return molecule_of(text) is not None


def read_piece(
    texts: list[str | None], descriptors: list[str], scaffolds: bool, keys: bool
) -> Piece:
    describe = rdMolDescriptors.Properties(descriptors).ComputeProperties if descriptors else None
    piece: Piece = []
    hasty = not (descriptors or scaffolds or keys)
    with settings():
        for text in texts:
            if (molecule := molecule_of(text, hasty)) is None or text is None:
                piece.append((b"", 0, 0, [0.0] * len(descriptors), "", text or ""))
                continue
            values = list(describe(molecule)) if describe else []
            scaffold = MurckoScaffold.MurckoScaffoldSmiles(mol=molecule) if scaffolds else ""
            key = Chem.MolToSmiles(molecule) if keys else ""
            sizes = molecule.GetNumAtoms(), molecule.GetNumBonds()
            piece.append((_record(molecule, text), *sizes, values, scaffold, key))
    return piece


def _record(molecule: Any, text: str) -> bytes:
    """RDKit's binary form. It leaves R and S out, so they take the place of the atoms' maps."""
    if "atomProp" in text:  # It may have set either.
        return b""
    for (index,) in molecule.GetSubstructMatches(_HAS_HAND) if "@" in text else ():
        atom = molecule.GetAtomWithIdx(index)
        atom.SetAtomMapNum(ord(atom.GetProp("_CIPCode")[0]))
    return molecule.ToBinary(Chem.PropertyPickleOptions.NoProps)


def read_pieces(
    columns: Sequence[Any], processes: int, *options: Any
) -> Generator[Piece, None, None]:
    """`read_piece` of each Arrow array. Whatever a helper fails to do is done here."""
    idle: SimpleQueue[subprocess.Popen] = SimpleQueue()
    greeted = set()

    def ask(column: Any) -> Piece | None:
        helper: Any = idle.get()
        try:
            # Whatever else Python prints as it starts comes before this line.
            if helper in greeted or any(line.endswith(_READY) for line in helper.stdout):
                greeted.add(helper)
                pickle.dump((column.to_pylist(), *options), helper.stdin)
                helper.stdin.flush()
                return pickle.load(helper.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            helper.kill()
        finally:
            idle.put(helper)
        return None

    with ExitStack() as stack:
        # In a frozen or embedded program, the executable is that program.
        if processes > 1 and Path(sys.executable or "").name.lower().startswith("python"):
            with suppress(OSError):
                for _ in range(processes):
                    idle.put(stack.enter_context(_helper()))
        answers: Iterator[Piece | None] = (None for _ in columns)
        if not idle.empty():
            threads = ThreadPoolExecutor(idle.qsize())
            stack.callback(threads.shutdown, wait=False, cancel_futures=True)
            answers = threads.map(ask, columns)
        for column, answer in zip(columns, answers, strict=True):
            yield answer or read_piece(column.to_pylist(), *options)


@contextmanager
def _helper() -> Iterator[subprocess.Popen]:
    """It also ends if this process is killed, since its input then does."""
    paths = os.pathsep.join(map(str, sys.path))
    env = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
    helper = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)
    try:
        yield helper
    finally:
        helper.kill()
        helper.wait()
        for stream in filter(None, (helper.stdin, helper.stdout)):
            with suppress(OSError):
                stream.close()


if __name__ == "__main__":
    sys.stdout.flush()
    sys.stdout.buffer.write(_READY)
    while True:
        sys.stdout.buffer.flush()
        pickle.dump(read_piece(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
