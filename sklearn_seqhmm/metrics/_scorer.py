"""The scorer class, and helpers for the scorers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sklearn.utils.metadata_routing import MetadataRequest
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.pipeline import Pipeline


@dataclass(frozen=True, repr=False)
class Scorer:
    """A picklable `(estimator, X, y)` callable, in which greater is better."""

    score: Callable[..., float]
    options: dict[str, object]
    greater_is_better: bool = True

    def __call__(self, estimator: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score a fitted estimator, with one weight per sequence."""
        value = float(self.score(estimator, X, y, sample_weight, **self.options))
        return value if self.greater_is_better else -value

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight`, if metadata routing is enabled."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Return True to a multimetric search, which calls this if routing is off."""
        return True

    def __repr__(self) -> str:
        options = (f"{k}={getattr(v, '__name__', v)}" for k, v in self.options.items())
        return f"{self.score.__name__.strip('_')}_scorer({', '.join(options)})"


def check_metric(metric: object) -> None:
    """Raise for a non-callable `metric` now: a search would suppress the error."""
    if metric is not None and not callable(metric):
        raise TypeError(
            "metric must be a function of (y_true, y_pred), such as "
            f"sklearn.metrics.f1_score, not {metric!r}."
        )


def unwrap_estimator(estimator: Any, X: Any) -> tuple[Any, Any]:
    """Unwrap pipelines and searches, and return the final step with its input."""
    if isinstance(estimator, FrozenEstimator):
        return unwrap_estimator(estimator.estimator, X)
    if isinstance(estimator, Pipeline):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        return unwrap_estimator(estimator[-1], X)
    if hasattr(estimator, "best_estimator_"):
        return unwrap_estimator(estimator.best_estimator_, X)
    return estimator, X
