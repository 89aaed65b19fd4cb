"""The benchmark or search that a run belongs to."""

from typing import NamedTuple


class Experiment(NamedTuple):
    """A run's place: `job` is bench or tune, and `method` a recipe's or a trial's name."""

    job: str
    name: str
    method: str = ""

    @property
    def group(self) -> str:
        return f"{self.job}-{self.name}"
