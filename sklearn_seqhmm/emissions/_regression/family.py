"""The public regression family."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
lazy from scipy import special

from ..._data.factors import count_indicators
from ..._kernels.core.probabilities import is_finite
from ..._kernels.emissions.gaussian import is_above_floor
from ..._serialization import set_module
from ..._typing import Array
from ..._validation import check_integer, check_option, make_attribute_error, validate_finite
from .._base import ColumnSummary, Family
from .._scale import DEFAULT_VARIANCE_FLOOR
from .distribution import Prior, RegressionDistribution, RegressionForm

FAMILIES = ("gaussian", "bernoulli", "poisson")
SHAREABLE_TERMS = ("intercept", "inputs", "lags", "variance")
MAX_LAGS = 1000  # the statistics are quadratic in the number of regressors
# A regression can explain nearly all of a column's variance, so its floor is very low.
RELATIVE_VARIANCE_FLOOR = 1e-5 * DEFAULT_VARIANCE_FLOOR


@set_module("sklearn_seqhmm.emissions")
class Regression(Family[RegressionDistribution]):
    """Switching regression: columns that depend on other columns and on their lags.

    A frame that lacks an input or a lag counts as not observed, as the first `lags`
    frames of a sequence do. With several Gaussian columns and lags, it is a vector
    autoregression.

    Parameters
    ----------
    inputs : list of columns, default=None
        The regressor columns, at the same frame. If this is a model's only family, it
        models all the other columns. An input that holds text, or has a categorical
        dtype, enters as an indicator for each of its levels except the first.
    lags : int, default=0
        The autoregressive order: the number of lags of the modelled columns.
    family : {"gaussian", "bernoulli", "poisson"}, default="gaussian"
        "bernoulli" has a logit link and "poisson" a log link, with independent columns.
        A weak ridge prior keeps their coefficients finite under separation.
    shared : collection of str, default=()
        The non-switching terms: any of "intercept", "inputs", "lags" and "variance".

    Attributes
    ----------
    intercept_ : ndarray of shape (n_states, n_features)
        The intercepts.
    coef_ : ndarray of shape (n_states, n_features, n_inputs + lags * n_features)
        The coefficients of the inputs, then of all its columns at lag 1, and so on.
        Each indicator counts as an input.
    input_categories_ : list of ndarray or None
        The levels of each input, or None for a numeric one.
    covariances_ : ndarray of shape (n_states, n_features, n_features)
        The covariances of the residuals. Only for "gaussian".

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Regression
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=600)
    >>> X = [np.c_[np.repeat([-1, 2], 300) * x + rng.normal(0, 0.3, 600), x]]
    >>> model = HMM(2, emissions=Regression(inputs=[1], shared=["variance"])).fit(X)
    >>> model.emissions_.coef_.round().ravel()
    array([-1.,  2.])
    """

    def __init__(
        self,
        inputs: Any = None,
        *,
        lags: int = 0,
        family: str = "gaussian",
        shared: Collection[str] = (),
    ) -> None:
        self.inputs = inputs
        self.lags = lags
        self.family = family
        self.shared = shared

    @classmethod
    def from_parameters(
        cls, intercept: Any, coef: Any, covariances: Any = None, **params: Any
    ) -> Regression:
        """Make a fitted family from known parameters.

        Parameters
        ----------
        intercept : array-like of shape (n_states, n_features) or (n_states,)
            The intercepts.
        coef : array-like
            As `coef_`. With one column, its axis may be left out.
        covariances : array-like, default=None
            As `covariances_`, or variances shaped like `intercept`, if "gaussian".
        **params
            The constructor's parameters, which define the regressors.

        Returns
        -------
        Regression
            The family, for :meth:`~sklearn_seqhmm.HMM.from_parameters`.
        """
        family, intercept = cls(**params), validate_finite("intercept", intercept)
        family.intercept_ = intercept[:, None] if intercept.ndim == 1 else intercept
        shape, coef = family.intercept_.shape, validate_finite("coef", coef)
        n_values = family.intercept_.size
        if coef.ndim < 3 and n_values and coef.size % n_values == 0:
            coef = coef.reshape(*shape, coef.size // n_values)
        family.coef_ = coef
        family.input_categories_ = [None] * len(family._get_regressors()[0])
        if (covariances is None) == (family.family == "gaussian"):
            raise ValueError(
                "covariances is needed for family='gaussian', and only for it, but "
                f"family={family.family!r} has covariances={covariances!r}."
            )
        if covariances is not None:
            covariances = validate_finite("covariances", covariances)
            if covariances.ndim < 3 and len(shape) == 2 and covariances.size == n_values:
                covariances = covariances.reshape(*shape, 1) * np.eye(shape[1])
            family.covariances_ = covariances
        family._build_distribution()
        return family

    def _get_regressors(self) -> tuple[list[Any], int]:
        inputs = [] if self.inputs is None else self.inputs
        inputs = [inputs] if isinstance(inputs, str) or not np.iterable(inputs) else list(inputs)
        return inputs, check_integer("lags", self.lags, 0, MAX_LAGS)

    @property
    def _is_continuous(self) -> bool:  # type: ignore[override]
        return self.family == "gaussian"

    def _get_input_levels(self) -> Sequence[Array | None]:
        return self.input_categories_

    def _set_fitted_attributes(self, distribution: RegressionDistribution) -> None:
        super()._set_fitted_attributes(distribution)
        self.input_categories_ = list(distribution.form.input_levels)

    def _build_form(self, n_outputs: int, input_levels: Sequence[Array | None]) -> RegressionForm:
        check_option("family", self.family, FAMILIES)
        is_scalar = isinstance(self.shared, str) or not np.iterable(self.shared)
        shared = [self.shared] if is_scalar and self.shared else list(self.shared or ())
        for term in shared:
            check_option("Each name in shared", term, SHAREABLE_TERMS)
        n_inputs, lags = (sum(map(count_indicators, input_levels)), self._get_regressors()[1])
        is_shared = np.repeat(
            [term in shared for term in SHAREABLE_TERMS[:3]], [1, n_inputs, lags * n_outputs]
        )
        centre = np.zeros(len(is_shared) - 1)
        return RegressionForm(
            self.family, lags, is_shared, "variance" in shared, centre, input_levels
        )

    def _initialize(
        self, columns: ColumnSummary, init: RegressionDistribution | None
    ) -> tuple[RegressionDistribution, Prior]:
        scale = columns.scale
        n_inputs = sum(map(count_indicators, columns.input_levels))
        n_outputs = (len(scale.mean) - n_inputs) // (self._get_regressors()[1] + 1)
        form, response_scale = (
            self._build_form(n_outputs, columns.input_levels),
            scale.take(slice(n_outputs)),
        )
        # Centring under a switching slope would make a shared intercept switch.
        is_centred = form.is_shared[1:] | ~form.is_shared[0]
        form = form._replace(centre=scale.mean[n_outputs:] * is_centred)
        squares = (
            scale.variance[n_outputs:] * scale.varies[n_outputs:]
            + (scale.mean[n_outputs:] - form.centre) ** 2
        )
        units = np.sqrt(np.append(1, np.where(squares > 0, squares, np.inf)))
        relative_floor = RELATIVE_VARIANCE_FLOOR * response_scale.local_variance
        resolution_floor = response_scale.resolution**2 / (2 * np.pi)  # as in `Scale.compute_floor`
        floor = np.maximum(relative_floor, resolution_floor)
        prior = Prior(units, floor, response_scale.variance, form.centre)
        if init:
            if init.form.family != form.family:
                raise ValueError(
                    f"init is a {init.form.family} regression, not {form.family}: "
                    "family must be the same as init's."
                )
            return RegressionDistribution(*init.arrays, form=form).tie_parameters(), prior
        means = {
            "gaussian": response_scale.mean,
            "bernoulli": special.logit(response_scale.mean.clip(0.01, 0.99)),
            "poisson": np.log(np.maximum(response_scale.mean, 0.01)),
        }
        arrays = [means[self.family][None], np.zeros((1, n_outputs, len(form.centre)))]
        if self.family == "gaussian":
            arrays.append(np.diag(np.maximum(response_scale.variance, floor))[None])
        return RegressionDistribution(*arrays, form=form), prior

    def _build_distribution(self) -> RegressionDistribution:
        (intercept,) = self._validate_attributes(intercept_=(-1e150, 1e150))
        coef = np.asarray(self.coef_, float)
        form = self._build_form(intercept.shape[1], self.input_categories_)
        shape = (*intercept.shape, len(form.centre))
        if coef.shape != shape or not is_finite(coef):
            raise make_attribute_error(
                "coef_", f"finite values, of shape {shape} for its inputs and lags"
            )
        if self.family != "gaussian":
            return RegressionDistribution(intercept, coef, form=form)
        covariances = np.asarray(self.covariances_, float)
        has_shape = covariances.shape == (*intercept.shape, shape[1])
        is_valid = has_shape and is_finite(covariances)
        if not (is_valid and is_above_floor(covariances, np.zeros(shape[1]), 0)):
            raise make_attribute_error("covariances_", "a positive definite matrix for each state")
        return RegressionDistribution(intercept, coef, covariances, form=form)
