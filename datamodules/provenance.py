"""Which data this is, and which of its rows or links a trained model has already learnt from."""

import hashlib
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from datamodules.batching.dataset import Dataset
from datamodules.core import drift, identities
from datamodules.core.graph import Split
from datamodules.core.input_hashes import mixed
from datamodules.core.spec import GraphSpec, Origin
from datamodules.errors import UsageError

_IF_NEW = "pass --data.all_new true"


def key_of(*parts: np.ndarray) -> str:
    """Identifies these parts of a split."""
    return hashlib.sha256(b"|".join(part.tobytes() for part in parts)).hexdigest()[:16]


@dataclass(eq=False)
class Provenance:
    """An item is a row's number, for a link a row of two, and for a triple those and a relation.

    Attributes:
        fitted: The trained model's spec, if there is one.
        all_new: Whether the user says that the model saw no item, whatever their ids.
        accept_drift: Whether the user has accepted that the data is unlike training's.
        refits: Whether the model is to train on validation and the test too.
        left_out: How many items of the data's own test part the model had seen.
        has_moved: Whether any row had to go back to the part that it had in training.
        splits_new_rows: Whether the model goes on learning, so that not all new rows are tested.
    """

    dataset: Dataset
    fitted: GraphSpec | None
    all_new: bool
    accept_drift: bool
    refits: bool = False
    left_out: int = 0
    has_moved: bool = False
    splits_new_rows: bool = False

    @cached_property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint()

    @cached_property
    def digest(self) -> str:
        encoding = self.fitted.preprocessing if self.fitted else self.dataset.encoding
        return self.dataset.digest(self.fingerprint, encoding)

    @property
    def was_refitted(self) -> bool:
        return self.fitted is not None and self.fitted.origin.refitted

    @property
    def holds_nothing_out(self) -> bool:
        """In a refit, and whenever its model meets the same data again."""
        return self.refits or (self.was_refitted and self._has_same_digest)

    def is_as_trained(self, split_key: str = "", held_key: str = "") -> bool:
        """Whether this is the data of training and, with its keys, the split."""
        if self.fitted is None:
            return True
        then = self.fitted.origin
        digest = then.digest and self.digest
        return then.agrees_with(Origin(digest, self.fingerprint, split_key, held_key))

    def origin(self, split_key: str, split: Split) -> Origin:
        """Of a model that learns from this split, after whatever it has learnt before."""
        then = self.fitted.origin if self.fitted else Origin(trained="", validated="")
        now = Origin(self.digest, self.fingerprint, split_key, key_of(split.val, split.test))
        now = replace(now, refitted=self.holds_nothing_out)
        ways = 1 if self.dataset.rows.identifiers is not None else 2
        too_many = ways * (len(split.train) + len(split.val)) > identities.MAX_RECORDED
        if then.trained is None or then.validated is None or too_many:
            return now
        return replace(
            now,
            trained=identities.recorded(self._hashes(split.train), then.trained),
            validated=identities.recorded(self._hashes(split.val), then.validated),
        )

    def seen(self, items: np.ndarray) -> np.ndarray:
        """For each item: 0 if it was trained on, 1 if validated on, and 2 if neither is known."""
        part = np.full(len(items), 2, np.int8)
        then = self.fitted.origin if self.fitted else Origin()
        if len(items) and then.trained and not self.takes_all_as_new:
            hashes = self._hashes(items)
            part[identities.among(then.validated or "", hashes)] = 1
            part[identities.among(then.trained, hashes)] = 0
        return part

    def may_score(self, items: np.ndarray, part: np.ndarray) -> np.ndarray:
        """Whether each item may stand in its `part`, which is numbered likewise."""
        allowed = self.seen(items) >= part
        self.left_out = int(np.count_nonzero(~allowed & (part == 2))) or self.left_out
        return allowed

    def rows_apart(self, given: Split) -> Split:
        """`given`, with each row that the model has seen moved back to the part that it had."""
        if self.holds_nothing_out:
            return Split(np.unique(np.concatenate(given)), given.val[:0], given.test[:0])
        if self.is_as_trained(key_of(given.train), key_of(given.val, given.test)):
            return given
        rows = np.concatenate(given)
        part = np.repeat([0, 1, 2], list(map(len, given)))
        if self.may_score(rows, part).all():
            return given
        self.has_moved = True
        if self.dataset.split is None and not self.splits_new_rows:
            part[:] = 2  # A split that was only drawn has no rows to keep from the test.
        part = np.minimum(part, self.seen(rows))
        return Split(*(np.unique(rows[part == each]) for each in range(3)))

    def check_scores(self, split_key: str, split: Split, test: bool) -> None:
        """Refuse where the scores may count what was learnt, or the test has nothing else."""
        if self.fitted is None or self.takes_all_as_new:
            return
        unit = "link" if split.test.ndim == 2 else self.dataset.structure.unit
        if self.was_refitted and (self._has_same_digest or not len(split[2 if test else 1])):
            raise UsageError(
                f"The model was refitted on every labelled {unit} here, so none is held out. Quote "
                "the scores of the run that it came from, or test it on newer data."
            )
        unknown = self.fitted.origin.trained is None
        if unknown and not self.is_as_trained(split_key, key_of(split.val, split.test)):
            raise UsageError(
                f"The data or its split has changed since training, and the checkpoint does not "
                f"record which {unit}s it learnt from, so they could be scored. Train again, or "
                f"if the model saw none of those to score, {_IF_NEW}."
            )
        if test and self.left_out and not len(split.test):
            raise UsageError(
                f"The model was trained or validated on all {self.left_out:,} {unit}s to test. "
                f"Give it others, or if these only share ids or numbers with those, {_IF_NEW}."
            )

    def doubts(self) -> list[str]:
        """Why the trained model's results on this data may be wrong."""
        if (fitted := self.fitted) is None:
            return []
        report, same_graph = self.dataset.report, self.fingerprint == fitted.fingerprint
        columns = drift.changes(fitted, report.summaries, len(self.dataset.rows))
        return report.doubts + columns + drift.of_files(fitted, report.summaries, same_graph)

    def target_doubts(self, train: np.ndarray) -> list[str]:
        """The same of the target, which only scores depend on."""
        now = drift.of_target(self.dataset.target, train)
        return drift.changes(self.fitted, now, len(self.dataset.rows)) if self.fitted else []

    def refuse(self, doubts: list[str]) -> None:
        """Stop at any doubt, unless the user has accepted it or nothing has changed."""
        if doubts and self.fitted and not self.accept_drift and not self._has_same_digest:
            listed = "".join(f"\n  - {doubt}" for doubt in doubts)
            raise UsageError(
                f"This data is unlike that of training, so the results may be wrong:{listed}\n"
                "Correct it, or pass --data.accept_drift true if it is as you mean it."
            )

    def warn_of_left_out(self, links: bool) -> None:
        if self.left_out:
            unit = "link" if links else self.dataset.structure.unit
            warnings.warn(
                f"The test leaves out {self.left_out:,} {unit}s that the model was trained or "
                f"validated on. If they only share ids or numbers with those, {_IF_NEW}.",
                stacklevel=1,
            )

    @property
    def takes_all_as_new(self) -> bool:
        """Of the very data of training, nobody can say so."""
        return self.all_new and not self._has_same_digest

    @property
    def _has_same_digest(self) -> bool:
        return self.fitted is not None and self.fitted.origin.digest == self.digest

    def _hashes(self, items: np.ndarray) -> np.ndarray:
        if items.shape[1:] == (3,):
            heads, tails = self._of_rows[:, items[:, 0]], self._of_rows[:, items[:, 1]]
            return mixed(heads + mixed(tails + items[:, 2].astype(np.uint64)))
        hashes = self._of_rows[:, items]
        return hashes if items.ndim == 1 else mixed(hashes.sum(axis=2))

    @cached_property
    def _of_rows(self) -> np.ndarray:
        """Shape (ways to know a row, rows)."""
        rows = self.dataset.rows
        if (texts := rows.identifiers) is not None:
            return identities.of_texts(texts)[None]
        return np.stack(self.dataset.structure.identities(rows))
