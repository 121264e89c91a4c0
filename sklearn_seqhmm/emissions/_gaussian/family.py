"""The public Gaussian family, and the validation of its parameters."""

from typing import Any

import numpy as np

from ..._kernels.core.probabilities import is_finite
from ..._kernels.emissions.gaussian import is_above_floor
from ..._serialization import set_module
from ..._typing import FloatArray
from ..._validation import (
    check_distribution,
    check_integer,
    check_number,
    check_option,
    make_attribute_error,
    validate_finite,
    validate_probabilities,
)
from .._base import ColumnSummary, Family
from .distribution import GaussianDistribution
from .moments import Prior

# For each covariance type, whether it is a matrix.
COVARIANCE_IS_MATRIX = frozendict(diag=False, full=True, tied=True, spherical=False)
TYINGS = ("tied", "spherical")
NEAR_FLOOR_RATIO = 1.5  # flooring a full matrix can leave its diagonal above the floor


@set_module("sklearn_seqhmm.emissions")
class Gaussian(Family[GaussianDistribution]):
    """Real values: a Gaussian, or a Gaussian mixture, in each state.

    Parameters
    ----------
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        "tied" is one full matrix for all the states and components, and "spherical" one
        variance for all of a component's features, which must then share a unit. A
        matrix is shrunk towards its diagonal if it has few frames.
    n_mix : int, default=1
        The number of components in each state.
    variance_floor : float, default=1e-3
        The minimum variance, as a fraction of each feature's variance over all frames
        (or its local variance, if that is far smaller). A feature with few distinct
        values has a higher floor, set by its resolution.

    Attributes
    ----------
    means_ : ndarray of shape (n_states, n_features)
        The means. With ``n_mix > 1`` a mixture axis follows the state axis.
    covariances_ : ndarray
        The variances, shaped like `means_`; or, if "full" or "tied", with one more
        feature axis. Tied values are repeated.
    weights_ : ndarray of shape (n_states, n_mix)
        The mixture weights. Only with ``n_mix > 1``.
    covariance_type_ : str
        The type that was fitted, which after a fitted `init` is that model's.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Gaussian
    >>> X = [np.random.default_rng(0).normal(np.repeat([0, 5], 300), 2)[:, None]]
    >>> model = HMM(2, emissions=Gaussian("tied")).fit(X)
    >>> model.emissions_.covariances_.round().ravel()
    array([4., 4.])
    """

    _is_real = _is_continuous = True

    def __init__(
        self, covariance_type: str = "diag", *, n_mix: int = 1, variance_floor: float = 1e-3
    ) -> None:
        self.covariance_type = covariance_type
        self.n_mix = n_mix
        self.variance_floor = variance_floor

    @classmethod
    def from_parameters(
        cls, means: Any, covariances: Any, weights: Any = None, covariance_type: str | None = None
    ) -> Gaussian:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        means : array-like of shape (n_states, n_features)
            The means, or of shape (n_states, n_mix, n_features) for mixtures.
        covariances : array-like
            Variances shaped like `means`, or full matrices with one more axis; or the
            ``covars_`` of any hmmlearn model.
        weights : array-like of shape (n_states, n_mix), default=None
            The mixture weights. None makes them equal.
        covariance_type : str, default=None
            The form of `covariances`. None infers it from their shape.

        Returns
        -------
        Gaussian
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        gaussians = validate_gaussians(means, covariances, weights, covariance_type)
        family = cls(gaussians.covariance_type, n_mix=gaussians.n_components)
        family._set_fitted_attributes(gaussians)
        return family

    def _get_n_components(self) -> int:
        return check_integer("n_mix", self.n_mix, 1, 4096)

    def _initialize(
        self, columns: ColumnSummary, init: GaussianDistribution | None
    ) -> tuple[GaussianDistribution, Prior]:
        covariance_type, scale = self.covariance_type, columns.scale
        check_option("covariance_type", covariance_type, COVARIANCE_IS_MATRIX)
        floor = scale.compute_floor(check_number("variance_floor", self.variance_floor, 1e-9, 1e3))
        tying = init.tying if init else covariance_type if covariance_type in TYINGS else None
        if tying == "spherical" and scale.varies.any():
            floor[scale.varies] = floor[scale.varies].mean()
        if init is None:
            variances = np.maximum(scale.variance * scale.varies, floor)
            covariances = np.diag(variances) if COVARIANCE_IS_MATRIX[covariance_type] else variances
            weights = np.ones((1, 1))
            init = GaussianDistribution(
                scale.mean[None, None], covariances[None, None], weights, tying
            )
        return init, Prior(scale, floor, NEAR_FLOOR_RATIO * floor * scale.varies)

    def _build_distribution(self) -> GaussianDistribution:
        return check_gaussians(self)

    def _set_fitted_attributes(self, distribution: GaussianDistribution) -> None:
        means, covariances, weights = (values.copy() for values in distribution.arrays)
        if weights.shape[1] > 1:
            self.means_, self.covariances_, self.weights_ = means, covariances, weights
        else:
            self.means_, self.covariances_ = means[:, 0], covariances[:, 0]
        self.covariance_type_ = distribution.covariance_type


def check_gaussians(fitted: Any, name: str = "covariances_") -> GaussianDistribution:
    """Return the Gaussians in the attributes of `fitted`; raise if they are invalid."""
    attributes = vars(fitted)
    if "covars_" in attributes:
        raise ValueError("covars_ was set, but here the name is covariances_.")
    means, covariances = np.asarray(fitted.means_), np.asarray(fitted.covariances_)
    if not (means.ndim == 2 + ("weights_" in attributes) and is_finite(means)):
        raise make_attribute_error("means_", "finite values, with a row for each state")
    if covariances.shape[:1] != means.shape[:1]:
        raise make_attribute_error("means_", f"a row for each state, and {name} must hold as many")
    if covariances.shape == means.shape:
        is_valid = not np.count_nonzero(covariances <= 0)
    else:
        is_valid = covariances.shape == means.shape + means.shape[-1:]
        is_valid = is_valid and is_above_floor(covariances, np.zeros(means.shape[-1]), 0)
    if not (is_valid and is_finite(covariances)):
        raise make_attribute_error(name, "a positive (definite) covariance for each of means_")
    if "weights_" in attributes:
        weights = np.asarray(fitted.weights_)
        check_distribution("weights_", weights, weights.shape == means.shape[:2])
    else:
        means, covariances = means[:, None], covariances[:, None]
        weights = np.ones((len(means), 1))
    covariance_type = attributes.get("covariance_type_")
    is_tied = covariance_type in TYINGS and COVARIANCE_IS_MATRIX[covariance_type] == (
        covariances.ndim == 4
    )
    return GaussianDistribution(means, covariances, weights, covariance_type if is_tied else None)


def validate_gaussians(
    means: Any, covariances: Any, weights: Any, covariance_type: str | None
) -> GaussianDistribution:
    """Validate the parameters, and return them with a mixture axis."""
    means = validate_finite("means", means)
    covariances = validate_finite("covariances", covariances)
    if means.ndim not in (2, 3) or not means.size:
        raise ValueError(
            "means must have shape (n_states, n_features) or (n_states, n_mix, "
            f"n_features), not {means.shape}."
        )
    covariances = _expand_covariances(covariances, means.shape, covariance_type)
    shapes = means.shape, means.shape + means.shape[-1:]
    if covariances.shape not in shapes:
        raise ValueError(
            f"covariances must have shape {shapes[0]} if diagonal or {shapes[1]} if "
            f"full, not {covariances.shape}."
        )
    if means.ndim == 2:
        means, covariances = means[:, None], covariances[:, None]
    if weights is None:
        weights = np.full(means.shape[:2], 1 / means.shape[1])
    weights = validate_probabilities("weights", weights, means.shape[:2])
    is_matrix = covariances.ndim == 4
    if covariance_type is not None and COVARIANCE_IS_MATRIX[covariance_type] != is_matrix:
        raise ValueError(
            f"covariances are {'matrices' if is_matrix else 'variances'}, so they "
            f"cannot have covariance_type={covariance_type!r}."
        )
    # hmmlearn ties a mixture's covariances only within a state: here, "full".
    shared = covariances[:1, :1] if is_matrix else covariances[..., :1]
    tying = covariance_type if covariance_type in TYINGS and (covariances == shared).all() else None
    gaussians = GaussianDistribution(means, covariances, weights, tying)
    if (gaussians.variances <= 0).any():
        raise ValueError(
            f"covariances must hold positive variances, got {gaussians.variances.min():g}."
        )
    if gaussians.is_full:
        stds = np.sqrt(gaussians.variances)
        correlations = covariances / stds[..., None] / stds[..., None, :]
        if not np.allclose(correlations, correlations.swapaxes(2, 3), atol=1e-6):
            raise ValueError("covariances must be symmetric.")
        if np.linalg.eigvalsh(correlations).min() <= 1e-15:
            raise ValueError("covariances must be positive definite.")
    return gaussians


def _expand_covariances(
    covariances: FloatArray, shape: tuple[int, ...], covariance_type: str | None
) -> FloatArray:
    """Expand any of hmmlearn's forms to variances or a matrix per component."""
    check_option("covariance_type", covariance_type, [None, *COVARIANCE_IS_MATRIX])
    n_states, D, is_mixture = shape[0], shape[-1], len(shape) == 3
    if covariance_type is None and is_mixture and covariances.shape == (n_states, D, D):
        # Variances can have this shape too, but estimated ones are never symmetric.
        is_symmetric = np.allclose(covariances, covariances.swapaxes(1, 2), 1e-9, 0)
        is_unrounded = (covariances != covariances.round(6)).any()
        is_estimated = is_unrounded and not (covariances == covariances[:, :1, :1]).all()
        if covariances.shape != shape or (is_symmetric and is_estimated):
            covariance_type = "tied"
    if covariance_type == "tied" and covariances.shape in ((D, D), (*shape[:-2], D, D)):
        return np.full((*shape, D), covariances[..., None, :, :])
    if covariance_type in (None, "spherical") and covariances.shape == shape[:-1]:
        return np.repeat(covariances[..., None], D, axis=-1)
    if not is_mixture and covariances.shape == (n_states * D, D, D):
        covariances = covariances[::D]  # once fitted, a spherical model repeats each matrix
    if covariance_type in ("diag", "spherical") and covariances.shape == (*shape, D):
        variances = covariances.diagonal(0, -2, -1)
        if (covariances == variances[..., None] * np.eye(D)).all():
            return variances.copy()
    return covariances
