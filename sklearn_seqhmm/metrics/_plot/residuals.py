"""The normal quantile plot of pseudo-residuals."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
lazy from scipy import special

from ..._hmm.hmm import HMM
from ..._typing import RandomStateLike
from .axes import GREY, format_literal, prepare_axes
from .columns import BLUE, Column, validate_series


class ResidualQuantileDisplay:
    """A quantile plot of pseudo-residuals against the standard normal.

    Under the correct model the points follow the diagonal. Steeper ends indicate
    heavier tails than the model has. The band contains each point with probability
    0.95, so a few may lie outside it by chance. Make one with :meth:`from_estimator`,
    or construct one and call :meth:`plot`.

    Parameters
    ----------
    residuals : array-like of shape (n_frames,)
        The residuals. NaN is ignored.
    name : str, default=None
        The name of the values, for the axis label.

    Attributes
    ----------
    points_, diagonal_ : matplotlib Line2D
        The sorted residuals, and the line that they should follow.
    band_ : matplotlib PolyCollection
        The pointwise 95% band.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        The figure.

    Examples
    --------
    >>> from sklearn_seqhmm import GaussianHMM
    >>> from sklearn_seqhmm.metrics import ResidualQuantileDisplay
    >>> model = GaussianHMM.from_parameters(
    ...     [0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.0], [5.0]], [[1.0], [1.0]]
    ... )
    >>> frames, _ = model.sample(200, random_state=0)
    >>> display = ResidualQuantileDisplay.from_estimator(model, [frames])
    >>> len(display.points_.get_ydata())
    200
    """

    def __init__(self, *, residuals: Any, name: str | None = None) -> None:
        self.residuals = residuals
        self.name = name

    def plot(self, ax: Any = None) -> Self:
        """Draw the quantiles.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : ResidualQuantileDisplay
            This display.
        """
        residuals = validate_series("residuals", self.residuals)
        residuals = np.sort(residuals[~np.isnan(residuals)])
        if (n := len(residuals)) == 0:
            raise ValueError("All the residuals are NaN.")
        expected = special.ndtri((np.arange(n) + 0.5) / n)
        # The k-th smallest of n uniform values is Beta(k, n + 1 - k). The ranks k are
        # denser towards the ends, where the band's curvature is highest.
        ranks = np.geomspace(1, (n + 1) / 2, 100).astype(int)
        ranks = np.union1d(ranks, n + 1 - ranks)
        low, high = special.ndtri(special.betaincinv(ranks, n + 1 - ranks, [[0.025], [0.975]]))

        self.ax_ = ax = prepare_axes(ax, (4.5, 4.2))
        self.figure_ = ax.figure
        self.band_ = ax.fill_between(
            expected[ranks - 1], low, high, color="0.88", lw=0, label="95% pointwise band"
        )
        ends = expected[[0, -1]]
        (self.diagonal_,) = ax.plot(ends, ends, color=GREY, lw=0.8)
        (self.points_,) = ax.plot(expected, residuals, ".", color=BLUE, ms=4)
        suffix = f" of {format_literal(self.name)}" if self.name else ""
        ax.set(xlabel="Standard normal quantile", ylabel=f"Pseudo-residual{suffix}")
        ax.legend(handles=[self.band_], loc="upper left", frameon=False, fontsize="small")
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: HMM,
        X: Any,
        *,
        column: Hashable = None,
        random_state: RandomStateLike = 0,
        ax: Any = None,
    ) -> Self:
        """Plot a model's one-step pseudo-residuals, over all the sequences.

        Parameters
        ----------
        estimator : HMM
            A fitted model.
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        column : column name or int, default=None
            The column to show. None is the first numeric one that the model emits.
        random_state : int, RandomState, Generator or None, default=0
            Seeds the residuals of counts and other point masses.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a new figure.

        Returns
        -------
        display : ResidualQuantileDisplay
            The plotted display.
        """
        plotted_column = Column.from_estimator(estimator, column)
        residuals = np.concatenate(estimator.pseudo_residuals(X, random_state))[
            :, plotted_column.position
        ]
        if np.isnan(residuals).all():
            raise plotted_column.make_unsupported_error("residuals")
        return cls(residuals=residuals, name=plotted_column.name).plot(ax)
