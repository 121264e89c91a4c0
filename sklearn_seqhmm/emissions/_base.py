"""The emission interface: a public `Family`, and the `Distribution` that it fits."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from .._base import SavedEstimator
from .._model.statistics import EmissionStatistics
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import make_attribute_error, validate_finite
from ..inference._packing import Density
from ._marginals import Marginal
from ._scale import Scale

type FrameSampler = Callable[[], FloatArray]  # samples a distribution's columns
type ColumnLabels = list[Any]  # the user's column names, of any type
# An array's scale (None for 1), and whether its square root is what is extrapolated.
type ExtrapolationScale = tuple[FloatArray | None, bool]

MIN_STATE_FRAMES = 5  # fewer frames give no reliable variance
MIN_FRAMES_AT_FLOOR = 20  # fewer frames can have a variance at the floor by chance
CHANCE_IMPROVEMENT_NATS = (
    10  # nats that the few most extreme frames can gain from a dedicated state
)
BOUND_TOLERANCE_RATIO = 1.001  # a variance within this factor of its floor is at it


class ColumnSummary(NamedTuple):
    """Summary statistics of the training columns that one family models."""

    scale: Scale  # of no features, if the columns are categorical
    categories: list[Array]  # empty, if the columns are numeric
    n_frames: float  # weighted
    input_levels: Sequence[Array | None] = ()  # of each input; None if numeric


class ParameterBlock(NamedTuple):
    """A parameter array, as `summary` describes it. Masks and bounds broadcast."""

    name: str
    # The labels along each axis: None to number it, and () to omit it.
    axes: tuple[Sequence[Hashable] | None, ...]
    low: float | FloatArray = -np.inf
    high: float | FloatArray = np.inf
    unit: float | FloatArray = 1.0  # the parameter's scale, where no bound is near
    is_free: bool | BoolArray = True  # False for entries that are not estimated
    on_bound: bool | BoolArray = False
    shared: tuple[bool | BoolArray, ...] = ()  # per leading axis: tied along it
    is_symmetric: bool = False
    is_squared: bool = False  # if so, the summary shows its square roots
    sums_to_one: bool = False  # along the last axis
    # For regression coefficients: the mean of each regressor along the last axis. The
    # intercepts are the previous block, or the first entry if `includes_intercept`.
    regressor_means: FloatArray | None = None
    includes_intercept: bool = False


class StateForecast(Protocol):
    """The predictive distribution of the states that follow one sequence."""

    @property
    def states(self) -> FloatArray:
        """The (horizon, S) state probabilities."""

    @property
    def matrices(self) -> FloatArray:
        """The (horizon, S, S) transition matrices into each frame."""

    @property
    def rng(self) -> np.random.Generator:
        """The random generator for simulation."""

    def draw_paths(self) -> IntArray:
        """Return (horizon, n_draws) state paths."""


class Distribution[PriorT = Any, StatisticsT: EmissionStatistics = Any](Density):
    """One family's parameters in all states. Instances are immutable.

    A subclass implements `names`, the kernel, `update`, `compute_moments` and `sample`.
    The defaults assume independent columns with positive (n_states, n_features)
    parameters. `PriorT` holds the family's floors and pseudo-counts.
    """

    names: tuple[str, ...]  # of `arrays`, as `fixed` accepts them
    # Whether one update reaches the maximum for given posteriors, from any parameters.
    is_closed_form = True
    is_exact = True  # False if an update is a Newton step, which may need halving
    can_sample = True
    # Whether `get_marginal` is continuous, non-circular and the same in all frames.
    can_censor = False
    n_lags = 0
    n_components = 1
    n_categories: tuple[int, ...] = ()

    def __init__(self, *arrays: FloatArray) -> None:
        self.arrays = arrays  # each with the state axis first

    def replace_arrays(self, *arrays: FloatArray) -> Self:
        """Return a distribution of the same type, with other parameter arrays."""
        return type(self)(*arrays)

    @property
    def n_emissions(self) -> int:
        """The number of states."""
        return len(self.arrays[0])

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.arrays[0].shape[-1]

    @property
    def n_outputs(self) -> int:
        """The number of modelled columns. Regressor columns follow them."""
        return self.n_features

    def take(self, states: IntArray) -> Self:
        """Return the emissions of the given states."""
        return self.replace_arrays(*[values[states] for values in self.arrays])

    def join(self, others: Sequence[Self]) -> Self:
        """Return these states, followed by the states of `others`."""
        fields = zip(self.arrays, *(other.arrays for other in others), strict=True)
        return self.replace_arrays(*map(np.concatenate, fields))

    def marginalize(self, column_mask: BoolArray) -> Self:
        """Return the marginal distribution of the columns in `column_mask`."""
        return self.replace_arrays(*[values[..., column_mask] for values in self.arrays])

    def count_parameters(self) -> dict[str, Any]:
        """Count the free parameters under each name."""
        return {n: a.size for n, a in zip(self.names, self.arrays, strict=True)}

    def count_aliased_parameters(self, statistics: StatisticsT, fixed: Collection[str]) -> int:
        """Count the free parameters that collinear regressors leave unidentified."""
        return 0

    def estimate_operations(self) -> tuple[float, float]:
        """Estimate one component's operation counts per frame, and per update."""
        return self.n_features, self.n_features

    @property
    def n_sums(self) -> int:
        """The number of sums per component; a column has one in each of 8 lanes."""
        return 8 * self.n_features

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of each column in each state."""
        raise NotImplementedError

    def compute_modes(self) -> Array | None:
        """Return each state's most probable values, or None if the mean serves."""
        return None

    def sample(self, states: IntArray, rng: np.random.Generator) -> Array:
        """Draw a frame from each of the states."""
        raise NotImplementedError

    def sample_along(
        self, paths: IntArray, values: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        """Draw frames along (n_frames, n_draws) `paths`; `values` has any regressors.

        The columns are the third axis of `values`. Only the first frame's lags are
        read. An output that is not NaN in `values` is a point mass, and is returned
        unchanged.
        """
        draws = self.sample(paths.ravel(), rng).reshape(*paths.shape, -1)
        return restore_point_masses(draws, values)

    def get_marginal(self, column: int, values: FloatArray) -> Marginal | None:
        """Return `column`'s distribution at the frames `values`; None if unordered."""
        return None

    def forecast(
        self, future: StateForecast, values: FloatArray, levels: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return one sequence's (horizon, n_outputs) means, and quantiles at `levels`.

        This simulates, for families in which `get_marginal` is not sufficient.
        """
        if not self.can_sample or self.n_categories:
            undefined = np.full((len(values), self.n_outputs, 1 + len(levels)), np.nan)
            return undefined[..., 0], undefined[..., 1:]
        draws = self.sample_along(future.draw_paths(), values[:, None], future.rng)
        return draws.mean(axis=1), compute_quantiles(draws, levels)

    def describe_parameters(self, prior: PriorT, labels: ColumnLabels) -> list[ParameterBlock]:
        """Describe each array as parameters, given the columns' labels."""
        return [ParameterBlock(name, (None, labels), low=0) for name in self.names]

    def compute_gradient(self, statistics: StatisticsT) -> list[FloatArray]:
        """Return the log-likelihood's gradient by each array (Fisher's identity)."""
        raise NotImplementedError

    # Training. `prior` is the one that the family's initialization returned.

    def update(self, statistics: StatisticsT, prior: PriorT, fixed: Collection[str]) -> Self:
        """Return the parameters that maximise the expected log-likelihood and prior."""
        raise NotImplementedError

    def recenter_statistics(self, statistics: StatisticsT, previous: Self) -> StatisticsT:
        """Convert statistics gathered under `previous` to those under these parameters.

        Sufficient statistics are unchanged; gradients are updated by their Hessians.
        """
        return statistics

    def compute_log_prior(self, prior: PriorT) -> float:
        """Return the log prior that `update` maximises along with the likelihood."""
        return 0.0

    def build_stage_prior(self, statistics: StatisticsT, prior: PriorT) -> PriorT:
        """Return the prior for a stage of training, given its first statistics."""
        return prior

    def build_shrinkage_prior(self, prior: PriorT, strength: float) -> PriorT:
        """Return a prior that shrinks towards this one-state distribution."""
        return prior

    def get_extrapolation_scales(self, prior: PriorT) -> list[ExtrapolationScale]:
        """Return how SQUAREM scales each array, and whether it takes square roots."""
        return [(None, True)] * len(self.arrays)

    def project_arrays(
        self, arrays: list[FloatArray], prior: PriorT, fixed: Collection[str]
    ) -> Self:
        """Return the distribution with `arrays`, projected onto the prior's bounds."""
        return self.replace_arrays(*arrays)

    def replace_unfixed(self, arrays: Iterable[FloatArray], fixed: Collection[str]) -> Self:
        """Return the distribution with `arrays`, except for those named in `fixed`."""
        triples = zip(self.names, self.arrays, arrays, strict=True)
        return self.replace_arrays(*[old if name in fixed else new for name, old, new in triples])

    def interpolate_midpoint(self, other: Self) -> Self:
        """Return the distribution with the mean of these and `other`'s parameters."""
        pairs = zip(self.arrays, other.arrays, strict=True)
        return self.replace_arrays(*[(a + b) / 2 for a, b in pairs])

    def to_clustering_features(self, values: FloatArray) -> FloatArray | None:
        """Return features for the initial clustering, or None to use `values`."""
        return None

    def compute_sort_keys(
        self, statistics: StatisticsT, prior: PriorT
    ) -> tuple[FloatArray, FloatArray]:
        """Return the keys to sort states by, and each key's variance for one frame."""
        return make_sort_keys(*self.compute_moments())

    def compute_degeneracy_penalty(
        self, statistics: StatisticsT, prior: PriorT, frames: FrameSampler
    ) -> float:
        """Return the penalty, in nats, for states that have collapsed."""
        return 0.0

    def detect_misspecification(
        self, statistics: StatisticsT, prior: PriorT, frames: FrameSampler
    ) -> tuple[int, str] | None:
        """Return a misspecified column and a warning with {} for its label, or None."""
        return None

    def make_splitter(self, prior: PriorT) -> Any:
        """Return the splitter of states and components; None if the family has none."""
        return None


def restore_point_masses(draws: FloatArray, values: FloatArray) -> FloatArray:
    """Replace `draws` by the first columns of `values`, where those are not NaN."""
    point_masses = values[..., : draws.shape[-1]]
    return np.where(np.isnan(point_masses), draws, point_masses).astype(draws.dtype)


def compute_occupancy_penalty(
    occupancy: FloatArray, is_at_floor: BoolArray, nats_per_frame: float
) -> float:
    """Return the degeneracy penalty of the states whose `occupancy` is too low."""
    min_frames = np.where(is_at_floor, MIN_FRAMES_AT_FLOOR, MIN_STATE_FRAMES)
    return float(
        (CHANCE_IMPROVEMENT_NATS + nats_per_frame * occupancy)[occupancy < min_frames].sum()
    )


def compute_newton_step(
    gradient: FloatArray, curvature: FloatArray, max_step: float | FloatArray
) -> FloatArray:
    """Return the Newton step to each maximum, limited in magnitude to `max_step`."""
    return gradient / np.maximum(-curvature, abs(gradient) / max_step + 1e-300)


def shift_derivatives(
    gradient: FloatArray, curvature: FloatArray, old: FloatArray, new: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Move two derivatives from x = `old` to `new`, for a quadratic in log x."""
    log_curvature = old * (old * curvature + gradient)
    gradient = (old * gradient + log_curvature * np.log(new / old)) / new
    return gradient, (log_curvature / new - gradient) / new


def compute_quantiles(draws: FloatArray, levels: FloatArray) -> FloatArray:
    """Return the quantiles over axis 1 of `draws`, along a new last axis."""
    quantiles = np.quantile(draws, levels, axis=1, method="inverted_cdf")
    return np.moveaxis(quantiles, 0, -1)


def make_sort_keys(means: FloatArray, variances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means and the log stds as sort keys, and the keys' variances."""
    keys = np.hstack([means, np.log(variances) / 2])
    return keys, np.hstack([variances, np.full_like(variances, 0.5)])


class Family[DistributionT: Distribution = Any](SavedEstimator):
    """The base class of the emission families."""

    _is_categorical: ClassVar = False  # if so, it has `categories_`, and takes codes
    _is_real: ClassVar = False  # whether its support is the whole real line
    _is_continuous: ClassVar = False  # whether it has a density, not a mass function
    _built_in_point_masses: ClassVar[tuple[float, ...]] = ()

    def _initialize(
        self, columns: ColumnSummary, init: DistributionT | None
    ) -> tuple[DistributionT, object]:
        """Validate the parameters; return an initial distribution, and the prior.

        The distribution has one state, or continues from `init` if that is given.
        """
        raise NotImplementedError

    def _get_regressors(self) -> tuple[list[Any] | None, int]:
        """Return the input columns, and the number of lags of the modelled columns."""
        return None, 0

    def _get_input_levels(self) -> Sequence[Array | None]:
        """Return the levels of each input of a fitted family; None if numeric."""
        return ()

    def _get_n_components(self) -> int:
        """Return the final number of mixture components per state."""
        return 1

    def _build_distribution(self) -> DistributionT:
        """Build the distribution from the fitted attributes, after validation."""
        raise NotImplementedError

    def _set_fitted_attributes(self, distribution: DistributionT) -> None:
        """Set the fitted attributes, as copies."""
        for name, values in zip(distribution.names, distribution.arrays, strict=True):
            setattr(self, f"{name}_", values.copy())

    def _set_known_parameters(self, **parameters: ArrayLike) -> Self:
        """Set (n_states, n_features) attributes; 1-D and scalar values broadcast."""
        arrays = [validate_finite(name, values) for name, values in parameters.items()]
        arrays = [values[:, None] if values.ndim == 1 else values for values in arrays]
        for name, values in zip(parameters, arrays, strict=True):
            broadcast = np.full(arrays[0].shape, values) if values.ndim == 0 else values
            setattr(self, f"{name}_", broadcast)
        self._build_distribution()
        return self

    def _validate_attributes(self, **bounds: tuple[float, float]) -> list[FloatArray]:
        """Return the named (n_states, n_features) attributes, checking `bounds`."""
        arrays = [np.asarray(getattr(self, name), float) for name in bounds]
        for (name, (low, high)), values in zip(bounds.items(), arrays, strict=True):
            has_shape = values.ndim == 2 and values.size and values.shape == arrays[0].shape
            if not (has_shape and low <= values.min() <= values.max() <= high):
                raise make_attribute_error(
                    name, f"a row for each state, of values from {low:g} to {high:g}"
                )
        return arrays
