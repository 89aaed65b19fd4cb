"""Recipes: partial configurations that ship with the package. Standard library only."""

from pathlib import Path

from datamodules.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel holds them inside the package, and a checkout beside it.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def names() -> list[str]:
    # That folder holds a sweep file, which only W&B reads.
    files = [file for file in FOLDER.rglob("*.yaml") if file.parent != FOLDER / "wandb"]
    return sorted(file.relative_to(FOLDER).with_suffix("").as_posix() for file in files)


def path_of(name: str) -> Path:
    known = names()
    if name.lower() not in known:
        raise UsageError(f"There is no recipe {name!r}. {did_you_mean(name, known)}")
    return FOLDER / f"{name.lower()}.yaml"


def summary_of(name: str) -> str:
    """The recipe's first comment line."""
    lines = path_of(name).read_text(encoding="utf-8").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#")), "")
