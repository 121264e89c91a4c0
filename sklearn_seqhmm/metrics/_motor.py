"""Score generated actions against the motor columns."""

from typing import Any

import numpy as np
lazy from sklearn.metrics import r2_score

from .._data.labels import is_missing
from .._validation import check_option, to_native_dtype
from ._frames import Metric, compute_accuracy, make_weight_kwargs
from ._scorer import Scorer, check_metric, unwrap_estimator


def make_motor_scorer(
    metric: Metric | None = None,
    *,
    method: str = "mode",
    greater_is_better: bool = True,
    **kwargs: Any,
) -> Scorer:
    """Make a scorer of `predict_motor` against the motor columns of `X`.

    Each motor column is scored over the frames of all sequences, excluding those
    where it is missing, and the columns' scores are averaged. In a pipeline, the
    columns are compared as the last step receives them. `y` is not used.

    Parameters
    ----------
    metric : callable, default=None
        `metric(true, generated, **kwargs)` on one flat column. None is the fraction of
        correct frames for a categorical column, which is the behaviour paper's
        generation rate (section 4.3), and R² for a continuous one.
    method : {"mode", "sample", "trajectory"}, default="mode"
        How `predict_motor` generates the actions.
    greater_is_better : bool, default=True
        If False, the metric is a loss, and the scorer negates it.
    **kwargs : dict
        Passed to `metric`.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y=None)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn.metrics import mean_absolute_error
    >>> from sklearn_seqhmm.metrics import make_motor_scorer
    >>> make_motor_scorer(mean_absolute_error, greater_is_better=False)
    motor_scorer(metric=mean_absolute_error, method=mode)
    """
    check_metric(metric)
    check_option("method", method, ("mode", "sample", "trajectory"))
    options = {"metric": metric, "method": method, **kwargs}
    return Scorer(_motor, options, greater_is_better)


def score_actions(
    model: Any,
    X: Any,
    generated: Any,
    sample_weight: Any = None,
    metric: Metric | None = None,
    **kwargs: Any,
) -> float:
    """Score one (n_frames, n_motor) array per sequence against the motor columns."""
    actions = list(model.motor_columns(X))
    weights = make_weight_kwargs(sample_weight, np.array([len(a) for a in actions]))
    columns = zip(
        np.concatenate(actions).T,
        np.concatenate(list(generated)).T,
        model.motor_is_continuous_,
        strict=True,
    )
    scores = []
    for true_values, generated_values, is_continuous in columns:
        is_observed = ~is_missing(true_values)
        if is_observed.any():
            score: Metric = metric or (r2_score if is_continuous else compute_accuracy)
            pair = [
                to_native_dtype(c[is_observed], "A motor column")
                for c in (true_values, generated_values)
            ]
            observed_weights = {name: w[is_observed] for name, w in weights.items()}
            scores.append(score(*pair, **kwargs, **observed_weights))
    if not scores:
        raise ValueError("X has no motor values to compare the generated ones with.")
    return float(np.mean(scores))


def _motor(
    estimator: Any, X: Any, y: Any, sample_weight: Any, method: str, **options: Any
) -> float:
    model, X = unwrap_estimator(estimator, X)
    generated = model.predict_motor(X, method=method)
    return score_actions(model, X, generated, sample_weight, **options)
