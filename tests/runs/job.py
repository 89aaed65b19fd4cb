"""Runs several `zoo` commands in each process of one torchrun job, to pay for one start-up."""

import json
import sys
from pathlib import Path

from zoo.cli import main

if __name__ == "__main__":
    for status, *args in json.loads(Path(sys.argv[1]).read_text()):
        assert main(args) == status, args
