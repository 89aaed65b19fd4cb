"""Runs a command in the checkout's own environment, which it sets up on first use.

python3 scripts/dev.py zoo fit --model GCN --data KarateClub
python3 scripts/dev.py pytest -n 2
"""

import compileall
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import venv
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
STAMP = VENV / "installed-by-dev-script"
OLDEST_PYTHON = (3, 11)


def set_up() -> None:
    pins = ROOT / "constraints.txt"
    digest = hashlib.sha256(pins.read_bytes() + (ROOT / "pyproject.toml").read_bytes())
    wanted = [str(ROOT), digest.hexdigest()]
    found = STAMP.read_text(encoding="utf-8").splitlines() if STAMP.exists() else []
    if found == wanted:
        return
    print(f"Installing the pinned packages in {VENV}. This takes a few minutes.", file=sys.stderr)
    # An environment holds absolute paths, so it does not survive moving the checkout.
    moved = bool(found) and found[0] != str(ROOT)
    if moved or not shutil.which("pip", path=BIN):
        venv.create(VENV, clear=moved, symlinks=os.name != "nt", with_pip=True)
    install = ["-m", "pip", "install", "--disable-pip-version-check", "--no-compile"]
    install += ["-c", pins.name, "-e", ".[dev]"]
    if subprocess.call([BIN / "python", *install], cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed. Run the command again to retry.")
    if sys.dont_write_bytecode:  # Otherwise Python compiles what is used, which is a small part.
        tests = re.compile(r"site-packages.*\Wtests\W")
        with warnings.catch_warnings(action="ignore"):
            compileall.compile_dir(VENV, quiet=2, workers=0, rx=tests)
    STAMP.write_text("\n".join(wanted), encoding="utf-8")


def main(command: "list[str]") -> int:
    if not command or command[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if command else 2
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("This project needs Python {}.{} or newer.".format(*OLDEST_PYTHON))
    set_up()
    os.environ["VIRTUAL_ENV"] = str(VENV)
    os.environ["PATH"] = os.pathsep.join([str(BIN), os.environ.get("PATH", os.defpath)])
    program = shutil.which(command[0])
    if program is None:
        sys.exit(f"There is no command {command[0]!r}.")
    if os.name != "nt":
        os.execv(program, [program, *command[1:]])
    # Windows has no exec. Ctrl-C reaches the command too, which decides when to stop.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([program, *command[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
