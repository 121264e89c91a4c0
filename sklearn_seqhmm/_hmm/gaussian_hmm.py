"""The preset with Gaussian emissions."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from .._data.readers import Reader
from .._data.sequences import Layout
from .._serialization import set_module
from .._typing import RandomStateLike
from ..emissions._base import Distribution
from ..emissions._gaussian.family import Gaussian, check_gaussians, validate_gaussians
from .preset import Preset


@set_module("sklearn_seqhmm")
class GaussianHMM(Preset):
    """An :class:`HMM` whose states emit Gaussians, or mixtures of them.

    It has all of that class's methods and attributes.

    Parameters
    ----------
    n_states : int, default=8
        The number of hidden states, up to 4096.
    n_mix, covariance_type, variance_floor
        As in :class:`~emissions.Gaussian`.
    topology, start, outliers, point_masses, init, fixed, n_init, max_iter, tol
        As in :class:`HMM`.
    n_jobs, verbose, random_state
        As in :class:`HMM`.

    Attributes
    ----------
    means_, covariances_, weights_, covariance_type_
        As in :class:`~emissions.Gaussian`.

    See Also
    --------
    GaussianHMMClassifier : One such model for each class.
    CategoricalHMM : The same for categorical columns.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import GaussianHMM
    >>> levels = np.repeat([0.0, 5.0, 0.0], 200)[:, None]
    >>> X = [levels + np.random.default_rng(0).normal(size=levels.shape)]
    >>> model = GaussianHMM(n_states=2).fit(X)
    >>> np.abs(model.means_).round().ravel()
    array([0., 5.])
    >>> model.predict(X)[0][197:203]
    array([0, 0, 0, 1, 1, 1])
    """

    _family_attributes: ClassVar = {
        name: name for name in ("means_", "covariances_", "weights_", "covariance_type_")
    }

    def __init__(
        self,
        n_states: int = 8,
        *,
        n_mix: int = 1,
        covariance_type: str = "diag",
        topology: Any = "ergodic",
        start: str = "auto",
        outliers: str | None = "auto",
        point_masses: Any = "auto",
        init: Any = "auto",
        fixed: Collection[str] = (),
        n_init: int | str = "auto",
        variance_floor: float = 1e-3,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_states = n_states
        self.n_mix = n_mix
        self.covariance_type = covariance_type
        self.topology = topology
        self.start = start
        self.outliers = outliers
        self.point_masses = point_masses
        self.init = init
        self.fixed = fixed
        self.n_init = n_init
        self.variance_floor = variance_floor
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_parameters(  # type: ignore[override]
        cls,
        startprob: ArrayLike,
        transmat: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        weights: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Make a fitted model from known parameters.

        Parameters
        ----------
        startprob : array-like of shape (n_states,)
            The start probabilities.
        transmat : array-like of shape (n_states, n_states)
            The transition probabilities; each row sums to 1.
        means : array-like of shape (n_states, n_features)
            The means, or of shape (n_states, n_mix, n_features) for mixtures.
        covariances : array-like
            Variances shaped like `means`, or full matrices with one more axis; or the
            ``covars_`` of any hmmlearn model, best with its `covariance_type`.
        weights : array-like of shape (n_states, n_mix), default=None
            The mixture weights. None makes them equal.
        **params
            Other constructor parameters, such as `n_jobs`.

        Returns
        -------
        GaussianHMM
            The model, ready to score, decode and sample, or to serve as `init`.
        """
        covariance_type = params.pop("covariance_type", None)
        gaussians = validate_gaussians(means, covariances, weights, covariance_type)
        sizes = {"n_mix": gaussians.n_components, "covariance_type": gaussians.covariance_type}
        return cls._from_distribution(startprob, transmat, gaussians, params, **sizes)

    @property
    def emissions(self) -> Gaussian:
        """The family that the parameters describe."""
        return Gaussian(self.covariance_type, n_mix=self.n_mix, variance_floor=self.variance_floor)

    def _get_distributions(self) -> tuple[tuple[Distribution, ...], None]:
        return (check_gaussians(self),), None

    def _build_reader(self) -> Reader:
        return Reader(Layout.from_estimator(self))
