"""`zoo.load`."""

from zoo import checkpoint
from zoo.runs.wording import in_python

load = in_python()(checkpoint.load)
