"""`zoo.load`."""

from zoo import checkpoint
from zoo.config.python_messages import in_python

load = in_python()(checkpoint.load)
