"""Files as a stream of small messages, so that no process holds a large one in memory."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

#: Dask warns of a task of over 10 MB.
BATCH_BYTES = 8 * 10**6
#: Pieces of files: the path within a folder, the piece's place in the file, and its content.
Batch = list[tuple[str, int, bytes]]


def batches(files: Mapping[str, Path | bytes]) -> Iterator[Batch]:
    batch, room = Batch(), BATCH_BYTES
    for name, source in files.items():
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            while True:
                batch.append((name, file.tell(), piece := file.read(room)))
                if (room := room - len(piece) - len(name)) > 0:
                    break
                yield batch
                batch, room = Batch(), BATCH_BYTES
    if batch:
        yield batch


def store(folder: Path, batch: Batch) -> None:
    for name, place, piece in batch:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if place else "wb") as file:
            file.seek(place)
            file.write(piece)


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths within it. Links, such as W&B's to its latest run, lead nowhere elsewhere."""
    found = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(folder).as_posix(): path for path in found}
