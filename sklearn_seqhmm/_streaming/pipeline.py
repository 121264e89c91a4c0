"""Chain the streams of a pipeline's steps."""

from typing import Any

import numpy as np
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.pipeline import Pipeline

from .base import Decisions, Stream


class PipelineStream(Stream):
    """The streams of a pipeline's steps, each feeding the next.

    Made by :func:`start_stream`. It has the attributes of the last step's stream, such
    as `posterior`.
    """

    def __init__(self, streams: list[Any]) -> None:
        super().__init__()
        self._streams = streams

    def _save_state(self) -> list[tuple[Stream, object]]:
        return [(s, s._save_state()) for s in self._streams if isinstance(s, Stream)]

    def _restore_state(self, state: list[tuple[Stream, object]]) -> None:
        for stream, saved in state:
            stream._restore_state(saved)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._streams[-1], name)

    def update(self, chunk: Any) -> Any:
        """Process the next samples or frames. If a step raises, no stream changes.

        Parameters
        ----------
        chunk : array-like
            The input of the first step's stream.

        Returns
        -------
        object
            The output of the last step's stream.
        """
        return self._run_atomically(self._update, chunk)

    def _update(self, chunk: Any) -> Any:
        for stream in self._streams:
            chunk = stream.update(chunk)
        return chunk

    def flush(self) -> Any:
        """Flush each step's buffer into the next step, and reset the streams.

        Returns
        -------
        object
            The output of the last step's stream.
        """
        return self._run_atomically(self._flush)

    def _flush(self) -> Any:
        result = self._streams[0].flush()
        for stream in self._streams[1:]:
            result = _merge_outputs(stream.update(result), stream.flush())
        return result


def _merge_outputs(updated: Any, flushed: Any) -> Any:
    """Combine the outputs of a stream's `update` and `flush`."""
    if isinstance(updated, Decisions):
        return Decisions._make(
            None if a is None else np.concatenate([a, b])
            for a, b in zip(updated, flushed, strict=True)
        )
    # Frames are concatenated, but a later posterior replaces an earlier one.
    if updated.ndim == 1 or not len(updated):
        return flushed
    return np.concatenate([updated, flushed]) if len(flushed) else updated


def start_stream(pipeline: Any, **overrides: Any) -> PipelineStream:
    """Chain the streams of a fitted pipeline's steps.

    Parameters
    ----------
    pipeline : Pipeline
        A fitted pipeline whose steps all have ``start_stream``, or a fitted search over
        one, or a single such estimator.
    **overrides
        Passed to the last step's ``start_stream``, such as `max_latency`.

    Returns
    -------
    PipelineStream
        An independent stream, with ``update(chunk)`` and ``flush()``.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier
    >>> from sklearn_seqhmm import start_stream
    >>> from sklearn_seqhmm.datasets import make_vehicle_signals
    >>> X, y = make_vehicle_signals(12, n_classes=3, random_state=0)
    >>> model = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier()).fit(X, y)
    >>> stream = start_stream(model)
    >>> for start in range(0, len(X[0]), 500):
    ...     posterior = stream.update(X[0][start : start + 500])
    >>> bool(model.classes_[posterior.argmax()] == y[0])
    True
    """
    steps = _flatten_steps(pipeline)
    if not steps:
        raise ValueError("The pipeline has no step that could stream.")
    for step in steps:
        if not hasattr(step, "start_stream"):
            raise ValueError(
                f"{type(step).__name__} cannot stream: it has no start_stream. "
                "FrameTransformer adds one to any tabular transformer."
            )
    streams = [step.start_stream() for step in steps[:-1]]
    return PipelineStream([*streams, steps[-1].start_stream(**overrides)])


def _flatten_steps(step: Any) -> list[Any]:
    """List the estimators inside nested pipelines, searches and frozen wrappers."""
    if isinstance(step, FrozenEstimator):
        return _flatten_steps(step.estimator)
    if hasattr(step, "best_estimator_"):
        return _flatten_steps(step.best_estimator_)
    if isinstance(step, Pipeline):
        return [leaf for _, inner in step.steps for leaf in _flatten_steps(inner)]
    return [] if step is None or isinstance(step, str) else [step]
