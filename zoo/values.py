"""The types of a model's settings."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

Value: TypeAlias = str | float | Sequence["Value"] | Mapping[str, "Value"] | None
#: By the name of a constructor's argument.
Values: TypeAlias = dict[str, Value]
#: By task, by method, or `*` for all.
Defaults: TypeAlias = dict[str, Values]
#: For each argument a list of choices, or `low`, `high` and `log`.
SearchSpace: TypeAlias = dict[str, Sequence[Value] | Mapping[str, float]]
