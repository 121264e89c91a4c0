"""Base classes of the estimators: serialization, tags and an atomic `fit`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Self, cast

from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from ._serialization import FORMAT, migrate_estimator


def drop_fitted_attributes(state: dict[str, Any], derived: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return an estimator's attributes, without the fitted and `derived` ones."""
    return {
        name: value
        for name, value in state.items()
        if (name[-1] != "_" or name[0] == "_") and name not in derived
    }


def reset_before_fit[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Drop the fitted attributes before `fit`, and restore them if it raises."""
    return restore_on_error(fit, reset=True)


def restore_on_error[Fit: Callable[..., Any]](fit: Fit, reset: bool = False) -> Fit:
    """Roll back a call that raises. It may rebind attributes, but not mutate them."""

    @wraps(fit)
    def fit_or_restore(self: SequenceEstimator, *args: Any, **kwargs: Any) -> Any:
        self._check_before_fit()
        previous_state = self.__dict__
        self.__dict__ = (
            drop_fitted_attributes(previous_state, self._unsaved)
            if reset
            else previous_state.copy()
        )
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = previous_state
            raise

    return cast(Fit, fit_or_restore)


class SavedEstimator(BaseEstimator):
    """An estimator that is saved under a public name, with a format number."""

    # Private attributes that are derived from the fit: never saved, dropped by `fit`.
    _unsaved: tuple[str, ...] = ()

    def _is_fitted(self) -> bool:
        return any(name[-1] == "_" != name[0] for name in reversed(vars(self)))

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in self._unsaved}
        return {**state, "_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {state['_format']}, "
                f"but this sklearn_seqhmm reads formats up to {FORMAT}. "
                "Upgrade sklearn_seqhmm to load it."
            )
        self.__dict__.update((k, v) for k, v in state.items() if k != "_format")
        migrate_estimator(self, state["_format"])


class SequenceEstimator(SavedEstimator):
    """An estimator whose samples are whole sequences or signals."""

    def _check_before_fit(self) -> None:
        """Raise if the user has set attributes that `fit` would ignore."""

    def _check_fitted(self) -> None:
        """Replace `check_is_fitted`, whose overhead would dominate a short call."""
        if not self._is_fitted():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags


class SequenceTransformer(TransformerMixin, SequenceEstimator):
    """A transformer that gives a sequence, not a row, for each sample."""

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, since a list of sequences cannot be one DataFrame.

        Parameters
        ----------
        transform : str, default=None
            Ignored.

        Returns
        -------
        object
            This transformer.
        """
        return self
