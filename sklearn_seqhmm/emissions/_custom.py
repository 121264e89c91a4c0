"""A user-defined family: any density estimator that accepts sample weights."""

from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import has_fit_parameter

from .._model.statistics import EmissionStatistics
from .._serialization import set_module
from .._typing import Array, BoolArray, FloatArray, IntArray
from ._base import (
    ColumnLabels,
    ColumnSummary,
    Distribution,
    ExtrapolationScale,
    Family,
    FrameSampler,
    ParameterBlock,
    compute_occupancy_penalty,
    make_sort_keys,
)

# The fraction of every frame's weight that is added in each state, so that no estimate
# is exactly zero.
MIN_WEIGHT_FRACTION = 1e-12


@set_module("sklearn_seqhmm.emissions")
class Custom(Family["CustomDistribution"]):
    """A clone of your own estimator in each state.

    Pass the estimator itself as a family; `emissions_` then has this wrapper. A frame
    with any NaN in its columns counts as not observed.

    Parameters
    ----------
    estimator : estimator
        It has ``fit(X, sample_weight=...)`` and ``score_samples(X)``, which returns
        log densities, for an array of shape (n_frames, n_features). Its
        ``sample(n_samples)`` and `n_parameters_` are used if it has them.

    Attributes
    ----------
    estimators_ : list of estimators
        The fitted clone of each state.
    n_features_in_ : int
        The number of columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.neighbors import KernelDensity
    >>> from sklearn_seqhmm import HMM
    >>> X = [np.random.default_rng(0).normal(np.repeat([0, 9], 40))[:, None]]
    >>> model = HMM(2, emissions=KernelDensity(), n_init=1).fit(X)
    >>> len(model.emissions_.estimators_)
    2
    """

    def __init__(self, estimator: BaseEstimator) -> None:
        self.estimator = estimator

    @classmethod
    def from_parameters(cls, estimators: Sequence[BaseEstimator], n_features: int = 1) -> Custom:
        """Make a fitted family from an estimator for each state.

        Parameters
        ----------
        estimators : list of estimators
            Fitted estimators, each with a `score_samples` method.
        n_features : int, default=1
            The number of columns that they take.

        Returns
        -------
        Custom
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        family = cls(clone(estimators[0], safe=False))
        family._set_fitted_attributes(CustomDistribution(estimators, n_features))
        return family

    def _initialize(
        self, columns: ColumnSummary, init: CustomDistribution | None
    ) -> tuple[CustomDistribution, BaseEstimator]:
        if not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(
                f"{type(self.estimator).__name__} cannot be a family: its fit must "
                "accept sample_weight, which passes each state's posteriors."
            )
        unfitted = CustomDistribution([None], len(columns.scale.mean))
        return init or unfitted, clone(self.estimator, safe=False)

    def _build_distribution(self) -> CustomDistribution:
        return CustomDistribution(self.estimators_, self.n_features_in_)

    def _set_fitted_attributes(self, distribution: CustomDistribution) -> None:
        self.estimators_ = list(map(deepcopy, distribution.arrays[0]))
        self.n_features_in_ = distribution.n_features


class WeightedFrames(EmissionStatistics):
    """The (n_states, n_frames) posterior weights, and the frames."""

    def add(self, other: EmissionStatistics) -> WeightedFrames:
        return WeightedFrames([np.hstack([self[0], other[0]]), np.vstack([self[1], other[1]])])

    def scale_by(self, factor: float) -> WeightedFrames:
        return WeightedFrames([factor * self[0], self[1]])

    def take(self, emissions: IntArray) -> WeightedFrames:
        return WeightedFrames([self[0][emissions], self[1]])

    def select_complete(self) -> tuple[FloatArray, FloatArray]:
        """Return the frames without NaN, and each state's weights for them."""
        weights, frames = self
        is_complete = np.isfinite(frames).all(axis=1)
        weights = weights[:, is_complete]
        return frames[is_complete], weights + MIN_WEIGHT_FRACTION * weights.sum(axis=0)


class CustomDistribution(Distribution[BaseEstimator, WeightedFrames]):
    """An estimator per state, or None before fitting. The prior is an unfitted one."""

    names = ("estimators",)
    n_features = 0
    needs_all_columns = True

    def __init__(self, estimators: Iterable[BaseEstimator], n_features: int) -> None:
        self.arrays, self.n_features = (np.fromiter(estimators, object),), n_features

    def replace_arrays(self, *arrays: Array) -> CustomDistribution:
        return CustomDistribution(arrays[0], self.n_features)

    def marginalize(self, column_mask: BoolArray) -> CustomDistribution:
        raise ValueError(
            "A Custom family cannot take motor and sensory columns together. Give "
            "them separate families in emissions."
        )

    def pack_parameters(self, n_frames: int) -> None:
        return None

    def compute_log_likelihoods(self, values: FloatArray) -> tuple[FloatArray, bool]:
        is_complete = np.isfinite(values).all(axis=1)
        logs = np.zeros((len(values), self.n_emissions))
        frames = values[is_complete].astype(float)
        for state, estimator in enumerate(self.arrays[0]):
            if estimator is None or not len(frames):
                continue
            log_densities = np.asarray(estimator.score_samples(frames), float)
            if log_densities.size != len(frames) or not (log_densities < np.inf).all():
                raise ValueError(
                    f"{type(estimator).__name__}.score_samples must give each of "
                    f"{len(frames)} frames a log density, not NaN or plus infinity, "
                    f"but gave {log_densities!r}."
                )
            logs[is_complete, state] = log_densities.ravel()
        return logs, False

    def build_statistics(self, arrays: tuple[FloatArray, ...]) -> WeightedFrames:
        return WeightedFrames(arrays)

    def count_parameters(self) -> dict[str, Any]:
        sizes = [getattr(estimator, "n_parameters_", np.nan) for estimator in self.arrays[0]]
        return {"estimators": sum(sizes)}

    def estimate_operations(self) -> tuple[float, float]:
        return 2000 * self.n_features, 20_000  # rough: a call into an unknown estimator

    @property
    def can_sample(self) -> bool:  # type: ignore[override]
        return hasattr(self.arrays[0][0], "sample")

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        if not self.can_sample:
            name = type(self.arrays[0][0]).__name__
            raise ValueError(f"Sampling needs {name}.sample, but it has no method sample.")
        frames = np.empty((len(states), self.n_features))
        for state in np.unique(states):
            sample, rows = self.arrays[0][state].sample, states == state
            takes_seed = "random_state" in signature(sample).parameters
            seed = {"random_state": int(rng.integers(2**31))} if takes_seed else {}
            draws = sample(int(rows.sum()), **seed)
            # GaussianMixture.sample returns (samples, labels).
            draws = draws[0] if isinstance(draws, tuple) else draws
            frames[rows] = np.reshape(draws, (-1, self.n_features))
        return frames

    def update(
        self, statistics: WeightedFrames, prior: BaseEstimator, fixed: Collection[str]
    ) -> CustomDistribution:
        frames, weights = statistics.select_complete()
        if "estimators" in fixed or not len(frames):
            return self
        estimators = [deepcopy(prior) for _ in weights]
        for estimator, state_weights in zip(estimators, weights, strict=True):
            estimator.fit(frames.copy(), sample_weight=state_weights)
        return CustomDistribution(estimators, self.n_features)

    def describe_parameters(
        self, prior: BaseEstimator, labels: ColumnLabels
    ) -> list[ParameterBlock]:
        raise ValueError("summary does not support a Custom family, whose parameters are unknown.")

    def get_extrapolation_scales(self, prior: BaseEstimator) -> list[ExtrapolationScale]:
        return []

    def project_arrays(
        self, arrays: list[FloatArray], prior: BaseEstimator, fixed: Collection[str]
    ) -> CustomDistribution:
        return self

    def compute_sort_keys(
        self, statistics: WeightedFrames, prior: BaseEstimator
    ) -> tuple[FloatArray, FloatArray]:
        frames, weights = statistics.select_complete()
        row_sums = weights.sum(axis=1, keepdims=True)
        divisors = np.maximum(row_sums, 1e-300)
        weights = weights / divisors
        means = weights @ frames
        variances = [w @ (frames - m) ** 2 for w, m in zip(weights, means, strict=True)]
        return make_sort_keys(means, np.maximum(variances, 1e-300))

    def compute_degeneracy_penalty(
        self, statistics: WeightedFrames, prior: BaseEstimator, frames: FrameSampler
    ) -> float:
        """Penalize a low-occupancy state by the most that its collapse could gain."""
        max_nats_per_frame = -np.log(MIN_WEIGHT_FRACTION) / 2 * self.n_features
        return compute_occupancy_penalty(
            statistics[0].sum(axis=1), np.array(False), max_nats_per_frame
        )
