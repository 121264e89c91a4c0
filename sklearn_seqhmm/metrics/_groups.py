"""Cross-group evaluation: train on one group, and score on each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_consistent_length
from sklearn.utils.parallel import Parallel, delayed
lazy from sklearn.metrics import check_scoring

from .._data.labels import validate_labels
from .._typing import FloatArray


def cross_group_scores(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any,
    scoring: Any = None,
    n_jobs: int | None = None,
) -> FloatArray | dict[str, FloatArray]:
    """Train a model on each group alone, and score it on every group.

    These are the interlocutor-dependent models behind figure 3 of the behaviour
    paper. The diagonal holds its "self" models, which are scored on their own
    training data: an upper bound, not an estimate for new data.

    Parameters
    ----------
    estimator : estimator
        It is cloned for each group.
    X : collection of n_sequences array-likes of shape (n_frames, n_features)
        The sequences.
    y : collection of length n_sequences, default=None
        Their labels, in the form that the estimator takes.
    groups : array-like of shape (n_sequences,)
        The group of each sequence.
    scoring : str, callable, list, dict or None, default=None
        As in :func:`sklearn.model_selection.cross_validate`. None is the estimator's
        `score`.
    n_jobs : int, default=None
        The number of groups to fit at once.

    Returns
    -------
    scores : ndarray of shape (n_groups, n_groups), or dict of them
        `scores[i, j]` is the score on group j of the model trained on group i, with
        the groups in the order of `np.unique(groups)`. Several scorers give a dict.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_seqhmm.metrics import cross_group_scores
    >>> X, y = [[0]] * 6, ["a", "a", "a", "a", "a", "b"]
    >>> cross_group_scores(DummyClassifier(), X, y, groups=[1, 1, 2, 2, 2, 2])
    array([[1.  , 0.75],
           [1.  , 0.75]])
    """
    groups = validate_labels(groups, name="groups")
    check_consistent_length(X, y, groups)
    scorer = check_scoring(estimator, scoring)
    subsets = [
        (_safe_indexing(X, rows), None if y is None else _safe_indexing(y, rows))
        for rows in (np.flatnonzero(groups == group) for group in np.unique(groups))
    ]
    scores = Parallel(n_jobs)(
        delayed(_fit_and_score)(clone(estimator), subset, subsets, scorer) for subset in subsets
    )
    if isinstance(scores[0][0], dict):
        return {
            name: np.array([[cell[name] for cell in row] for row in scores])
            for name in scores[0][0]
        }
    return np.array(scores)


def _fit_and_score(
    estimator: Any, train: tuple[Any, Any], tests: list[tuple[Any, Any]], scorer: Callable[..., Any]
) -> list[Any]:
    """Fit on the `train` subset, and return the score on each of the `tests`."""
    estimator.fit(*train)
    return [scorer(estimator, *test) for test in tests]
