"""Convergence warnings of a fit."""

from collections.abc import Sequence
from typing import Protocol

from sklearn.exceptions import ConvergenceWarning

from .._warnings import warn_user
from .em.loop import TrainingResult


class StoppingCriteria(Protocol):
    """An estimator with the parameters that stop EM."""

    @property
    def max_iter(self) -> int: ...

    @property
    def tol(self) -> float | str: ...


def warn_unless_converged(estimator: StoppingCriteria, runs: Sequence[TrainingResult]) -> None:
    """Warn once if any run stopped at `max_iter`, unless `tol=0`."""
    unconverged_count = sum(not run.converged for run in runs)
    if unconverged_count and estimator.tol != 0:
        subject = f"{unconverged_count} of the {len(runs)} models" if len(runs) > 1 else "The model"
        warn_user(
            f"{subject} did not converge in max_iter={estimator.max_iter} iterations. "
            f"Increase max_iter, or tol={estimator.tol!r}.",
            ConvergenceWarning,
        )
