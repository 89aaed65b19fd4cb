import runpy
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/dev.py"


def test_it_installs_until_that_succeeds_and_again_when_the_pins_change(tmp_path, monkeypatch):
    (tmp_path / "scripts").mkdir()
    for name in ("constraints.txt", "pyproject.toml"):
        (tmp_path / name).write_text("")
    statuses = [1, 0, 0]
    monkeypatch.setattr(venv, "create", lambda folder, **_: folder.mkdir(exist_ok=True))
    monkeypatch.setattr(subprocess, "call", lambda *_, **__: statuses.pop(0))
    set_up = runpy.run_path(str(shutil.copy(SCRIPT, tmp_path / "scripts")))["set_up"]

    with pytest.raises(SystemExit, match="failed"):
        set_up()
    set_up()
    set_up()
    assert statuses == [0]
    (tmp_path / "constraints.txt").write_text("six==1.16.0")
    set_up()
    assert statuses == []
