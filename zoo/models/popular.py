from typing import Any

from datamodules.core.histories import Round
from datamodules.examples.rounds import Rounds
from zoo.models.recommender import Recommender
from zoo.outputs.ranks import Scorer
from zoo.tasks.list_metrics import Settings
from zoo.tasks.list_rules import chosen_trend, popular


class Popular(Recommender):
    """Recommends to everyone what the most users took, and with times what they took lately.

    Args:
        half_life: The age at which an event counts half: in days for dates, and otherwise in the
            time column's units. By default it is chosen on validation.
    """

    is_baseline = True
    citation = "A baseline with no single source"

    def __init__(self, half_life: float | None = None) -> None:
        super().__init__()

    @staticmethod
    def scorer(moment: Round, settings: Settings) -> Scorer:
        return popular(moment, settings)

    def learn_from(self, rounds: Rounds) -> dict[str, Any]:
        given = self.hparams["half_life"]
        return {"trend": given} if given else chosen_trend(rounds.for_choosing())[0]
