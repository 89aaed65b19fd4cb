"""How well a linear model reads the target from frozen node vectors."""

import warnings
from statistics import fmean

import numpy as np

from datamodules.core.graph import Split
from datamodules.core.target import Target

#: The probe is fitted on a seeded sample of the training nodes when there are more than this.
MAX_TRAINING_NODES = 100_000
_PENALTIES = (1.0, 10.0, 0.1, 0.01)


def can_probe(target: Target | None, parts: Split, stage: str) -> bool:
    """Whether `stage` has targets to score, and the training nodes two different ones to learn."""
    for single in target.each().values() if target else ():
        learned = single.among(parts.train)
        if len(single.among(getattr(parts, stage))) and (learned != learned[:1]).any():
            return True
    return False


def linear_probe(
    vectors: np.ndarray, target: Target | None, parts: Split, stage: str
) -> dict[str, float]:
    """Fit on the training nodes, choose the L2 penalty on the validation nodes, score `stage`.

    Several targets get a probe each, and the scores are their means.
    """
    assert target is not None
    singles = [each for each in target.each().values() if can_probe(each, parts, stage)]
    scores = [_probe(vectors, single, parts, stage) for single in singles]
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: fmean(each[name] for each in scores if name in each) for name in names}


def _probe(vectors: np.ndarray, single: Target, parts: Split, stage: str) -> dict[str, float]:
    # Imported here, because every run loads the tasks and scikit-learn is slow to import.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.metrics import accuracy_score, mean_squared_error, r2_score
    from sklearn.preprocessing import normalize

    target, labelled = single.values, single.labelled
    train, val, scored = (
        nodes[labelled[nodes]] for nodes in (parts.train, parts.val, getattr(parts, stage))
    )
    if len(train) > MAX_TRAINING_NODES:
        train = np.random.default_rng(0).choice(train, MAX_TRAINING_NODES, replace=False)
    train_x = normalize(vectors[train])
    probes = [
        LogisticRegression(C=1 / penalty, max_iter=300) if single.has_classes else Ridge(penalty)
        for penalty in (_PENALTIES if len(val) else _PENALTIES[:1])
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for probe in probes:
            probe.fit(train_x, target[train])
    best = probes[0]
    if len(val):
        val_x = normalize(vectors[val])
        loss = (lambda *both: -accuracy_score(*both)) if single.has_classes else mean_squared_error
        best = min(probes, key=lambda probe: loss(target[val], probe.predict(val_x)))
    truth, predicted = target[scored], best.predict(normalize(vectors[scored]))
    if single.has_classes:
        return {"probe_acc": float(accuracy_score(truth, predicted))}
    metrics = {"probe_mse": float(mean_squared_error(truth, predicted))}
    if len(truth) > 1:
        metrics["probe_r2"] = float(r2_score(truth, predicted))
    return metrics
