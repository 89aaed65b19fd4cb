import numpy as np
import pytest

from datamodules import Graph, GraphDataModule, UsageError
from datamodules.questions import ask


class Doubtful(GraphDataModule):
    def read(self):
        for question in ("Is it a?", "Is it b?", "Is it a?"):
            ask(question)
        if self.class_weights:
            raise UsageError("It is broken.")
        return Graph(np.zeros((2, 0), int), np.ones((3, 1)))


def test_all_questions_come_in_one_message():
    with pytest.raises(UsageError, match=r"2 things .*:\n  1. Is it a\?\n  2. Is it b\?$"):
        _ = Doubtful().graph


def test_a_mistake_does_not_hide_the_questions_before_it():
    with pytest.raises(UsageError, match=r"(?s)Is it b.*3. It is broken"):
        _ = Doubtful(class_weights=True).graph


def test_outside_a_reader_a_question_is_raised_at_once():
    with pytest.raises(UsageError, match=r"^Is it c"):
        ask("Is it c?")
