"""The accuracy of streaming decoding as a function of the latency bound."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.ragged import make_ragged_array
from .._streaming.base import Decisions
from .._typing import Array
from .._validation import check_integer
from ._frames import Metric, score_frames
from ._motor import score_actions
from ._scorer import Scorer, check_metric, unwrap_estimator

# In frames: a 1-2-5 series for the logarithmic axis of the plot, and no bound.
MAX_LATENCIES = (0, 1, 2, 5, 10, 20, 50, None)


def make_stream_scorer(
    metric: Metric | None = None, *, greater_is_better: bool = True, **kwargs: Any
) -> Scorer:
    """Make a scorer of the labels that a stream outputs.

    `predict` decodes each whole sequence, so `max_latency` and `on_timeout` do not
    affect it. This scorer runs each sequence through a new stream, so a search can
    tune them. Frames without a label in `y` are streamed, but not scored.

    Parameters
    ----------
    metric : callable, default=None
        `metric(y_true, y_pred, **kwargs)` on flat arrays. None is accuracy.
    greater_is_better : bool, default=True
        If False, the metric is a loss, and the scorer negates it.
    **kwargs : dict
        `max_latency` and `on_timeout` replace the estimator's own. The rest is
        passed on to `metric`.

    Returns
    -------
    scorer : callable
        `scorer(estimator, X, y)`, for the `scoring` of scikit-learn's searches.

    Examples
    --------
    >>> from sklearn_seqhmm.metrics import make_stream_scorer
    >>> make_stream_scorer(max_latency=2)
    stream_scorer(metric=None, max_latency=2)
    """
    check_metric(metric)
    return Scorer(_stream, {"metric": metric, **kwargs}, greater_is_better)


def latency_curve(
    estimator: Any,
    X: Any,
    y: Any,
    max_latencies: Iterable[int | None] = MAX_LATENCIES,
    *,
    on_timeout: str | None = None,
    score_motor: bool = False,
) -> Bunch:
    """Measure a stream's accuracy and delays under each bound on latency.

    This is figure 5 of the behaviour paper. Nothing is fitted, so pass data that
    the estimator was not trained on. Delays count the frames that the model waits,
    and not those that the earlier steps of a pipeline may add.

    Parameters
    ----------
    estimator : fitted estimator
        A model with `start_stream`, or a pipeline or search that ends in one.
    X : collection of n_sequences array-likes of shape (n_frames, n_features)
        The sequences.
    y : collection of n_sequences array-likes of shape (n_frames,)
        Their labels. Frames without one count in the delays, but not in the accuracy.
    max_latencies : iterable of int or None, default=(0, 1, 2, 5, 10, 20, 50, None)
        The bounds, in frames. None is no bound.
    on_timeout : {"oldest", "window"}, default=None
        What a stream decides when the bound is reached. None is the estimator's own.
    score_motor : bool, default=False
        Whether to score the generated actions too, against the motor columns of `X`.

    Returns
    -------
    curve : :class:`~sklearn.utils.Bunch`
        Arrays of shape (n_bounds,), in the order of `max_latencies`:

        max_latency
            The bounds, with infinity for None.
        accuracy
            The fraction of labelled frames whose label is correct.
        mean_latency, longest_latency
            The mean and the longest delay of a frame's label, in frames.
        latencies
            For each bound, the array of every frame's delay.
        motor_score
            With `score_motor`, the default score of :func:`make_motor_scorer`.

    Examples
    --------
    >>> from sklearn_seqhmm import GaussianHMM
    >>> from sklearn_seqhmm.metrics import latency_curve
    >>> model = GaussianHMM.from_parameters(
    ...     [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0], [2.0]], [[1.0], [1.0]]
    ... )
    >>> frames, states = [[0.0], [0.0], [1.5], [2.0], [2.0]], [0, 0, 1, 1, 1]
    >>> latency_curve(model, [frames], [states], [0, 2]).accuracy
    array([0.8, 1. ])
    """
    bounds = [
        None if bound in (None, np.inf) else check_integer("max_latency", bound, 0)
        for bound in max_latencies
    ]
    if not bounds:
        raise ValueError("max_latencies is empty; it needs at least one bound.")
    model, X = unwrap_estimator(estimator, X)
    overrides = {} if on_timeout is None else {"on_timeout": on_timeout}
    accuracies, latencies, motor_scores = [], [], []
    for bound in bounds:
        outputs = _run_streams(model, X, max_latency=bound, **overrides)
        accuracies.append(score_frames(y, _concatenate_field(outputs, "labels"), None, None))
        latencies.append(np.concatenate(_concatenate_field(outputs, "latency")))
        if score_motor:
            if outputs[0][0].motor is None:
                raise ValueError("score_motor needs a model with motor_features.")
            motor_scores.append(score_actions(model, X, _concatenate_field(outputs, "motor")))
    return Bunch(
        max_latency=np.array([np.inf if b is None else b for b in bounds], dtype=float),
        accuracy=np.array(accuracies),
        mean_latency=np.array([delays.mean() for delays in latencies]),
        longest_latency=np.array([delays.max() for delays in latencies]),
        latencies=make_ragged_array(latencies),
        **({"motor_score": np.array(motor_scores)} if score_motor else {}),
    )


def _run_streams(model: Any, X: Any, **overrides: Any) -> list[tuple[Decisions, Decisions]]:
    """Run each sequence through a new stream, in one chunk: chunking has no effect."""
    outputs = []
    for index, frames in enumerate(X):
        stream = model.start_stream(**overrides)
        try:
            outputs.append((stream.update(frames), stream.flush()))
        except ValueError as error:
            raise ValueError(f"In sequence {index} of X: {error}") from error
    return outputs


def _concatenate_field(outputs: list[tuple[Decisions, Decisions]], field: str) -> list[Array]:
    """Concatenate a field of the `update` and `flush` outputs, for each sequence."""
    parts = ([getattr(output, field) for output in pair] for pair in outputs)
    return [np.concatenate([part for part in pair if len(part)]) for pair in parts]


def _stream(estimator: Any, X: Any, y: Any, sample_weight: Any, **options: Any) -> float:
    names = [name for name in ("max_latency", "on_timeout") if name in options]
    overrides = {name: options.pop(name) for name in names}
    outputs = _run_streams(*unwrap_estimator(estimator, X), **overrides)
    return score_frames(y, _concatenate_field(outputs, "labels"), sample_weight, **options)
