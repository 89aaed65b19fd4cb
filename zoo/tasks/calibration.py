"""What validation says about a model's confidence, as plain values that checkpoints keep."""

import math
from typing import TypedDict

import numpy as np
from torch import Tensor

from zoo.outputs.pictures import sample

#: Of more validation errors than this, evenly spaced ones are kept.
MAX_ERRORS = 2_000
WEIGHTS_REMARK = (
    "The class weights favour rare classes in the prediction, but not in the probabilities, "
    "so the predicted class need not be the likeliest."
)
_MAX_SCORES = 2**21
# How far below the best score a class counts whose probability is exactly 0.
_IMPOSSIBLE = -30.0
# Members share their data and their blind spots, so their variance understates that of the error.
_DISPUTE = 9.0


class Calibration(TypedDict, total=False):
    """Each task fills in its own keys, and an uncalibrated one none."""

    temperature: float
    #: Of several labels, each one's temperature.
    temperatures: list[float]
    #: Added to the scores of the classes or labels, to take out the class weights' shift.
    offsets: list[float]
    #: Added to the scores of two classes, to move the line between them.
    shifts: list[float]
    #: The level of the intervals, how many validation errors there were, and some of them.
    coverage: float
    count: int
    errors: list[float]
    #: The errors' root mean square. With it, each of `errors` is divided by its `widening`.
    usual_error: float
    #: Multiplies long-tailed amounts, so that they add up.
    balance: float
    #: Of several amounts, each one's own.
    targets: list["Calibration"]


def fit_temperature(
    scores: np.ndarray, classes: np.ndarray, class_weights: np.ndarray | None = None
) -> Calibration:
    """The `temperature` under which softmax(scores / temperature + offsets) fits best.

    There are `offsets` only after training with class weights, whose shift they take out. Platt's
    soft targets and a weak prior keep the fit moderate on few nodes, or on nodes all got right.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    width = scores.shape[1]
    rows = sample(len(scores), max(2_000, _MAX_SCORES // width))
    scores, count = scores[rows].astype(np.float64), len(rows)
    scores = np.nan_to_num(scores - scores.max(1, keepdims=True), neginf=_IMPOSSIBLE)
    wanted = np.full(scores.shape, 2 / (count + 2) / width)
    wanted[np.arange(count), classes[rows]] += count / (count + 2)
    prior = np.append(0.0, [] if class_weights is None else -np.log(class_weights))

    def loss(terms: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = scores * np.exp(terms[0])
        logs = log_softmax(scaled + (0 if class_weights is None else terms[1:]), axis=1)
        excess, moved = np.exp(logs) - wanted, terms - prior
        slopes = np.append((excess * scaled).sum(), excess.sum(0))[: len(terms)]
        return (moved @ moved / 2 - (wanted * logs).sum()) / count, (slopes + moved) / count

    bounds = [(-20, 20)] + [(None, None)] * (len(prior) - 1)
    terms = minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9).x
    fitted: Calibration = {"temperature": float(np.exp(-terms[0]))}
    return fitted if class_weights is None else fitted | {"offsets": terms[1:].tolist()}


def calibration_error(confidence: Tensor, right: Tensor) -> Tensor:
    """The mean gap between confidence and accuracy, in 15 equal ranges of confidence."""
    # torchmetrics' version gives a confidence of exactly 1 a range of its own.
    confidence = confidence.cpu().double()
    ranges = (15 * confidence).nan_to_num().long().clamp(max=14)
    return ranges.bincount(confidence - right.cpu().double()).abs().sum() / len(right)


def widening(distance: Tensor, gaps: Tensor | None, usual_error: float) -> Tensor:
    """How large an item's error is likely to be, against that of a familiar, undisputed one.

    Dividing errors by it normalises conformal prediction (Papadopoulos et al., 2008): whatever
    its form, the intervals keep their coverage.

    Args:
        distance: From the training items, of which nine in ten lie within 1.
        gaps: Each member's from their mean, in the unit of `usual_error`.
    """
    disputed = 0.0 if gaps is None or not usual_error else gaps.square().mean(1) / usual_error**2
    return (distance.clamp(min=1) + _DISPUTE * disputed).sqrt()


def fit_errors(errors: np.ndarray) -> Calibration:
    """Enough of the validation errors for `error_bound` to serve any level."""
    count, kept = len(errors), min(len(errors), MAX_ERRORS)
    ranks = -(-count * np.arange(1, kept + 1) // kept)
    return {"count": count, "errors": np.sort(errors)[ranks - 1].tolist()}


def error_bound(fitted: Calibration, level: float) -> float | None:
    """Split conformal prediction: what a new error stays within, with probability `level`.

    It is `None` if there were fewer than `errors_needed(level)` errors.
    """
    count, errors = fitted.get("count", 0), fitted.get("errors", [])
    rank = max(1, math.ceil((count + 1) * level - 1e-9))
    return None if rank > count else errors[-(-rank * len(errors) // count) - 1]


def errors_needed(level: float) -> int:
    return max(1, math.ceil((level - 1e-9) / (1 - level)))
