"""What to learn. A task owns its examples, loss, metrics and output."""

from zoo.tasks.base import Metric, Task
from zoo.tasks.classification import Classification
from zoo.tasks.completion import Completion
from zoo.tasks.embedding import Embedding
from zoo.tasks.link import Link
from zoo.tasks.multilabel import MultiLabel
from zoo.tasks.multioutput import MultiOutput
from zoo.tasks.ranking import Ranking
from zoo.tasks.regression import Regression
from zoo.tasks.views import Views

__all__ = [
    "Classification",
    "Completion",
    "Embedding",
    "Link",
    "Metric",
    "MultiLabel",
    "MultiOutput",
    "Ranking",
    "Regression",
    "Task",
    "Views",
]
