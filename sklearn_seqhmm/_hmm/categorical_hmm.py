"""The preset with categorical emissions."""

from collections.abc import Collection
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from .._data.categories import CategoryEncoder
from .._data.readers import EncodingReader
from .._serialization import set_module
from .._typing import RandomStateLike
from ..emissions._base import Distribution
from ..emissions._categorical import Categorical, check_tables, validate_tables
from .preset import Preset


@set_module("sklearn_seqhmm")
class CategoricalHMM(Preset):
    """An :class:`HMM` over categorical columns, independent given the state.

    It has all of that class's methods and attributes. Categories may be integers,
    strings or booleans. NaN, None and ``pd.NA`` mean "not observed".

    Parameters
    ----------
    n_states : int, default=8
        The number of hidden states, up to 4096.
    alpha
        As in :class:`~emissions.Categorical`.
    topology, start, init, fixed, n_init, max_iter, tol, n_jobs, verbose, random_state
        As in :class:`HMM`. In `fixed`, the tables are "emissionprob".

    Attributes
    ----------
    emissionprob_ : list of ndarray of shape (n_states, n_categories)
        The probabilities of each column's categories.
    categories_, unseen_probability_
        As in :class:`~emissions.Categorical`.

    See Also
    --------
    SensoryMotorHMM : The same columns, with a label for each frame.

    Examples
    --------
    >>> from sklearn_seqhmm import CategoricalHMM
    >>> days = [["sun"]] * 20 + [["rain"], ["snow"]] * 10
    >>> model = CategoricalHMM(n_states=2).fit([days * 3])
    >>> model.categories_[0].tolist()
    ['rain', 'snow', 'sun']
    >>> states = model.predict([[["sun"], ["sun"], ["snow"], ["rain"]]])[0]
    >>> (states == states[0]).tolist()
    [True, True, False, False]
    """

    _family_attributes: ClassVar = {
        "emissionprob_": "probabilities_",
        "categories_": "categories_",
        "unseen_probability_": "unseen_probability_",
    }
    outliers = point_masses = None  # it has no numeric column
    _aliases: ClassVar = {"emissionprob": "probabilities"}

    def __init__(
        self,
        n_states: int = 8,
        *,
        topology: Any = "ergodic",
        start: str = "auto",
        init: Any = "auto",
        fixed: Collection[str] = (),
        n_init: int | str = "auto",
        alpha: float | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_states = n_states
        self.topology = topology
        self.start = start
        self.init = init
        self.fixed = fixed
        self.n_init = n_init
        self.alpha = alpha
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
        emissionprob: Any,
        categories: Any = None,
        **params: Any,
    ) -> Self:
        """Make a fitted model from known parameters.

        Parameters
        ----------
        startprob : array-like of shape (n_states,)
            The start probabilities.
        transmat : array-like of shape (n_states, n_states)
            The transition probabilities; each row sums to 1.
        emissionprob : array-like of shape (n_states, n_categories), or a list of them
            The probabilities of the categories: one table, or one for each column.
        categories : list of array-like, default=None
            The categories of each column. None makes them 0, 1, 2 and so on.
        **params
            Other constructor parameters, such as `n_jobs`.

        Returns
        -------
        CategoricalHMM
            The model, ready to score, decode and sample, or to serve as `init`.
        """
        tables = validate_tables(emissionprob, categories, "emissionprob")
        return cls._from_distribution(startprob, transmat, tables, params)

    @property
    def emissions(self) -> Categorical:
        """The family that the parameters describe."""
        return Categorical(self.alpha)

    def _get_distributions(self) -> tuple[tuple[Distribution, ...], None]:
        return (check_tables(self, "emissionprob_"),), None

    def _build_reader(self) -> EncodingReader:
        columns = list(range(self.n_features_in_))
        return EncodingReader(CategoryEncoder.from_estimator(self, columns, list(self.categories_)))
