"""Whose turn is next. It follows validation scores alone; the clock only says when to stop."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from zoo.experiments.auto.candidates import Candidate

#: This many of the best candidates go on before any other, and the best two get more seeds.
LEADERS, SEEDS = 3, 3


@dataclass
class Entrant:
    """One seed of a candidate, and how far it has come.

    Attributes:
        score: The validation metric of its kept epoch, with the sign that makes more better.
    """

    candidate: Candidate
    repeat: int = 0
    epochs: int = 0
    seconds: float = 0.0
    score: float | None = None
    finished: bool = False
    error: str = ""

    @property
    def name(self) -> str:
        return self.candidate.name + (f", seed +{self.repeat}" if self.repeat else "")

    @property
    def folder(self) -> str:
        return "candidates/" + re.sub(r"\W+", "-", self.name).lower()

    @property
    def next_epochs(self) -> int:
        """Where its next turn ends."""
        first = self.candidate.first_epochs
        return min(self.candidate.max_epochs, max(self.epochs + first, self.epochs * 3 // 2))


def ranked(entrants: list[Entrant]) -> list[Entrant]:
    return sorted(entrants, key=lambda each: math.inf if each.score is None else -each.score)


def next_turn(entrants: list[Entrant], busy: Collection[Entrant] = ()) -> Entrant | None:
    """The entrant to train next, which may be a new one, or `None` if nothing is left to gain.

    While some are `busy` with a turn, `None` may also mean that their scores must come first.
    """
    free = [each for each in ranked(entrants) if not each.finished and each not in busy]
    if waiting := [each for each in entrants if not each.epochs and each in free]:
        return waiting[0]
    firsts = [each for each in ranked(entrants) if each.score is not None and not each.repeat]
    # What the graph adds is judged against the best model without it, so that must finish too.
    rival = [each for each in firsts if not each.candidate.uses_graph][:1]
    leaders = firsts[:LEADERS] + rival
    going = [(each.epochs * 3**place, place) for place, each in enumerate(leaders)]
    if going := [(cost, place) for cost, place in going if leaders[place] in free]:
        return leaders[min(going)[1]]
    if free:
        return free[0]
    best = [each.candidate for each in firsts[:2] if each.candidate.is_random]
    seeds = [sum(each.candidate is candidate for each in entrants) for candidate in best]
    if not best or min(seeds) >= SEEDS or any(not each.repeat for each in busy):
        return None
    return Entrant(best[seeds.index(min(seeds))], min(seeds))
