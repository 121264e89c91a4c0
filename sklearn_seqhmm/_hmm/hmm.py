"""The `HMM` estimator: a hidden Markov model with any emission families."""

import copy
from collections.abc import Collection, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Bunch

from .._analysis import forecasting, sampling, transitions
from .._analysis.conditioning import History, validate_future, validate_future_list
from .._analysis.residuals import compute_pseudo_residuals
from .._analysis.standard_errors import summarize_parameters
from .._base import reset_before_fit, restore_on_error
from .._data.readers import Reader, warn_unseen
from .._data.seeds import MAX_SAMPLED_FRAMES, resolve_generator, resolve_seed
from .._data.sequences import Layout, collect_sequences
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._serialization import set_module
from .._training.column_groups import ColumnGroups
from .._training.diagnostics import warn_unless_converged
from .._training.distributed.bags import build_training_set
from .._training.em.loop import TrainingResult
from .._training.online import state as online_state
from .._training.protection import mark_outliers
from .._training.training_set import TrainingSet, WarmStartMixin, is_single_numeric_group
from .._typing import Array, FloatArray, IntArray, RandomStateLike
from .._validation import check_integer, check_number
from ..emissions._base import Distribution
from ..emissions._point_masses import PointMasses
from ..inference import _passes as passes
from ..transitions._topology import parse_topology
from . import attributes, fitting, known_parameters
from .attributes import get_fitted_model
from .family_parameters import FamilyParametersMixin
from .stream import StateStream


@set_module("sklearn_seqhmm")
class HMM(DensityMixin, FamilyParametersMixin, WarmStartMixin):
    """A hidden Markov model with any emission family, or one for each column.

    `X` is a list of sequences, each of shape (n_frames, n_features), or one 3-D array.
    NaN marks a value that was not observed.

    Parameters
    ----------
    n_states : int, default=2
        The number of hidden states, up to 4096.
    emissions : family, dict or None, default=None
        One family from :mod:`sklearn_seqhmm.emissions` for all the columns, or a
        custom estimator (see :class:`~emissions.Custom`). None is ``Gaussian()``.
        A dict assigns a family to a column, or to a tuple of columns. Its entries are
        independent given the state, and other columns are ignored. An integer is a
        label in a table, and an index in an array. A parameter search addresses an
        entry as ``emissions__<column>__<parameter>``, with a tuple's names joined by
        "+".
    topology : {"ergodic", "left-right"} or array-like of bool, default="ergodic"
        The allowed transitions; the others stay exactly zero. "left-right" starts in
        the first state, and allows self-transitions and transitions to the next state.
        A mask has shape (n_states, n_states), and is True where the transition from
        row to column is allowed.
    start : {"auto", "free", "stationary"}, default="auto"
        "auto" shrinks the start probabilities towards the state occupancies, so that
        one sequence does not determine the first state of all others. "free" is
        maximum likelihood, as is "auto" with a fitted `init`. "stationary" uses the
        stationary distribution of the transitions; with covariates, of those at a
        sequence's first frame.
    transition_covariates : list of columns or None, default=None
        Makes each row of the transitions a multinomial logit of these columns. Frame
        t's values determine the transition from t - 1 to t, and none may be missing. A
        single family then models the other columns. A text or categorical column is
        encoded as an indicator for each of its levels except the first.
    outliers : "auto" or None, default="auto"
        "auto" adds a heavy-tailed component that all states share. It bounds the loss
        of log-likelihood at a frame that is far from every state. None disables it.
    point_masses : "auto", None or dict, default="auto"
        "auto" finds values that recur in a numeric column, such as a sentinel, zeros or
        a sensor's limit, and gives each a probability in each state, beside the density
        of the other values. A dict gives the values by column, and None allows none.
    init : "auto" or HMM, default="auto"
        "auto" initializes according to `n_init`, and orders an ergodic model's states
        by the mean or standard deviation that separates them most. With a fitted
        model, Baum-Welch continues with that model's families, sizes and state order.
    fixed : collection of str, default=()
        The parameters of `init` to keep constant: any of "startprob", "transmat" and
        "emissions", or a family's fitted attributes, such as "means".
    n_init : int or "auto", default="auto"
        "auto" is a multi-start search over many initialization strategies, within a
        budget that depends on the data. A number is that many EM runs, of which the
        best is kept. The first is deterministic: it grows an ergodic Gaussian model by
        binary splitting (vehicle paper, section 5.3), or a left-right one from a
        uniform segmentation. For other families it continues the best of eight short
        runs.
    max_iter : int, default=1000
        The maximum number of iterations in a stage of training.
    tol : float or "auto", default="auto"
        "auto" accelerates EM, and stops when the projected total improvement of the
        log-likelihood is small. With a number, unaccelerated EM stops when an iteration
        improves it by less than `tol` per frame; 0 runs exactly `max_iter` iterations.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result.
    verbose : int, default=0
        1 shows a progress bar, and 2 prints a line for each iteration.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the initializations and `sample`. With None, `fit` uses the seed 0.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_states,)
        The probability of starting in each state.
    transmat_ : ndarray of shape (n_states, n_states)
        The probability of a transition from the row's state to the column's. With
        covariates, this is at their mean in training, and only for display.
    transition_coef_ : ndarray of shape (n_states, n_states, 1 + n_covariates)
        With covariates only: the intercept and slopes of the log odds of each
        transition against the self-transition. A forbidden transition has an intercept
        of minus infinity. Each indicator counts as a covariate.
    covariate_features_ : ndarray of shape (n_covariates,)
        With covariates only: their column indices.
    covariate_categories_ : list of ndarray or None
        With covariates only: the levels of each, or None for a numeric one.
    implied_transitions_ : ndarray of shape (n_states, n_states) or None
        After training with covariates: the expected count of each transition, given
        the training covariates alone.
    is_stationary_ : bool
        Whether the start probabilities are the stationary distribution.
    emissions_ : family or dict
        A fitted copy of `emissions`.
    outlier_density_ : dict or None
        The outlier component's "centre" and "scale" in each modelled numeric column,
        and the range from "low" to "high" of the inliers. None if there is no
        component.
    n_outliers_ : int
        The number of outliers among the frames of the last `fit`.
    point_masses_ : list of dict
        Each one's "column", "value", "probabilities" by state, and "type": "value";
        "sentinel", if it is as far away as an outlier; or "lower_limit" or
        "upper_limit", if it is censored and has the probability of the family's tail.
    log_likelihood_ : float
        Of the training data at the final parameters, with no prior. NaN if the model
        was not trained, was trained in batches, or was saved in format 1.
    statistics_ : dict or None
        The running sufficient statistics, from which `partial_fit` resumes. If None, as
        after `from_parameters`, it uses the model only as an initialization.
    n_parameters_ : int
        The number of free parameters, less `n_aliased_parameters_`.
    n_aliased_parameters_ : int
        The number of coefficients that constant or collinear regressors leave
        unidentified.
    history_ : ndarray of shape (n_iter_,)
        The objective after each iteration of the last stage: the total log-likelihood,
        plus the log prior of `startprob_` and of the families. It never decreases.
    n_iter_ : int
        The number of iterations in the last stage.
    converged_ : bool
        Whether `tol` stopped the last stage.
    n_features_in_ : int
        The number of features in a frame.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    HMMClassifier : One such model for each class.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from sklearn_seqhmm import HMM
    >>> from sklearn_seqhmm.emissions import Categorical, Gaussian
    >>> rng = np.random.default_rng(0)
    >>> trials = pd.DataFrame({
    ...     "time": rng.normal(np.repeat([3.0, 9.0], 200)),
    ...     "hit": rng.random(400) < np.repeat([0.5, 0.9], 200),
    ... })
    >>> model = HMM(2, emissions={"time": Gaussian(), "hit": Categorical()})
    >>> model.fit([trials]).emissions_["time"].means_.round().ravel()
    array([3., 9.])
    >>> model.predict([trials])[0][197:203]
    array([0, 0, 0, 1, 1, 1])
    """

    # A preset's parameter names, mapped to those of its family.
    _aliases: ClassVar[dict[str, str]] = {}
    statistics_: online_state.SavedStatistics | None

    def __init__(
        self,
        n_states: int = 2,
        *,
        emissions: Any = None,
        topology: Any = "ergodic",
        start: str = "auto",
        transition_covariates: Any = None,
        outliers: str | None = "auto",
        point_masses: Any = "auto",
        init: Any = "auto",
        fixed: Collection[str] = (),
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.topology = topology
        self.start = start
        self.transition_covariates = transition_covariates
        self.outliers = outliers
        self.point_masses = point_masses
        self.init = init
        self.fixed = fixed
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def from_parameters(
        cls,
        startprob: ArrayLike,
        transmat: ArrayLike | None,
        emissions: Any,
        *,
        transition_coef: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Make a fitted model from known parameters.

        Parameters
        ----------
        startprob : array-like of shape (n_states,)
            The start probabilities, which ``start="stationary"`` replaces.
        transmat : array-like of shape (n_states, n_states)
            The transition probabilities; each row sums to 1. With `transition_coef`,
            it is None.
        emissions : family or dict
            Families that are fitted, or made by their own ``from_parameters``. A
            dict's keys are all indices, or else the names of a table's columns.
        transition_coef : array-like of shape (n_states, n_states, 1 + n_covariates)
            As `transition_coef_`; `transition_covariates` then names the columns.
        **params
            Other constructor parameters, such as `n_jobs`.

        Returns
        -------
        HMM
            The model, ready to score, decode and sample, or to serve as `init`.
        """
        model, column_groups, layout = known_parameters.build_known_model(
            startprob, transmat, emissions, transition_coef, params
        )
        estimator = cls(**known_parameters.merge_sizes(params, n_states=model.n_states))
        estimator.emissions = copy.deepcopy(emissions)
        return estimator._store_known_model(model, column_groups, layout)

    @property
    def stationary_distribution_(self) -> FloatArray:
        """The fraction of the time spent in each state in the long run, (n_states,).

        If that depends on the first state, it is averaged over `startprob_`. After
        training with covariates, it is the occupancy that their values imply.
        """
        return transitions.compute_stationary_distribution(
            get_fitted_model(self).model, self.implied_transitions_
        )

    @property
    def mean_durations_(self) -> FloatArray:
        """The mean number of frames in one visit to each state, (n_states,).

        It is infinite for an absorbing state. After training with covariates, it is the
        occupancy divided by the number of exits, as the training covariates imply.
        """
        return transitions.compute_mean_durations(
            get_fitted_model(self).model, self.implied_transitions_
        )

    @reset_before_fit
    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features), or dask.bag.Bag
            The sequences. Those of a bag stay on Dask's workers.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 excludes it.

        Returns
        -------
        self
            This estimator.
        """
        self._fit(X, sample_weight)
        return self

    @restore_on_error
    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Train on one more batch of sequences, by stepwise EM.

        The first call is a `fit`. Later calls merge their sufficient statistics into
        `statistics_`, and may contain new categories. If a batch contains a new regime,
        a redundant state is reassigned to it.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 excludes it.

        Returns
        -------
        self
            This estimator. If the call raises, it is unchanged.
        """
        init = self if self._is_fitted() else self._get_init_estimator()
        data = TrainingSet(self, X, sample_weight, init, not self.fixed, init is self)
        data.check_additive_statistics("partial_fit")
        if init is self:
            data.measure()
            online_state.resume_scales(data, [self])
            result = online_state.train_on_batch(self, data, data.weights.nonzero()[0])
        else:
            result = data.train_single_model(init._build_model() if init else None)[0]
        self._store_result_and_statistics(result, data)
        if result.has_unseen:
            warn_unseen()
        data.warn_of_contamination([result])
        return self

    def score_samples(self, X: Any) -> FloatArray:
        """Return the log-likelihood of each sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,)
            Equation 8 of the vehicle paper, in nats.
        """
        return self._score_sequences(X)[0]

    def score(self, X: Any, y: object = None) -> float:
        """Return the total log-likelihood, divided by the number of observed frames.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        y : None
            Ignored.

        Returns
        -------
        float
            Nats per frame; higher is better.
        """
        log_likelihood, n_frames = self._compute_total_score(X)
        return log_likelihood / n_frames

    def score_frames(self, X: Any) -> Array:
        """Return the log-likelihood of each frame, given the earlier ones.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames,) for each sequence, in nats, whose sum is that
            sequence's `score_samples`. A frame that was not observed gets 0.
        """
        model, _, reader = get_fitted_model(self)
        with reader.open(X, self.n_jobs) as (sequences, threads):
            scores = np.empty(sequences.n_frames)
            passes.filter_states(model, sequences, threads, scores)
            return sequences.split(scores)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion, which counts free parameters only.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        float
            The criterion; lower is better.
        """
        log_likelihood = self._score_sequences(X)[0].sum()
        return float(-2 * log_likelihood + 2 * self._require_parameter_count())

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion, which counts free parameters only.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences. The sample size is their total number of observed frames.

        Returns
        -------
        float
            The criterion; lower is better.
        """
        log_likelihood, n_frames = self._compute_total_score(X)
        penalty = np.log(n_frames) * self._require_parameter_count()
        return float(-2 * log_likelihood + penalty)

    def predict(self, X: Any) -> Array:
        """Return the most likely path of states through each sequence (Viterbi).

        Like `predict_proba`, it uses later frames; `filter_proba` does not.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An integer array of shape (n_frames,) for each sequence.
        """
        self._check_fitted()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            states = passes.decode_states(self._build_model(), sequences, threads)
            return sequences.split(states)

    def predict_proba(self, X: Any) -> Array:
        """Return the smoothed state probabilities, given the whole sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_states) for each sequence.
        """
        self._check_fitted()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            posteriors = passes.compute_posteriors(self._build_model(), sequences, threads)
            return sequences.split(posteriors)

    def filter_proba(self, X: Any) -> Array:
        """Return the filtered state probabilities, given the frames so far.

        Unlike `predict` and `predict_proba` it uses no later frames, so it suits a
        backtest, if the model was fitted on earlier data.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_states) for each sequence. Row t is given
            the frames up to t, inclusive.
        """
        model, _, reader = get_fitted_model(self)
        with reader.open(X, self.n_jobs) as (sequences, threads):
            return sequences.split(passes.filter_states(model, sequences, threads)[1])

    def predict_outliers(self, X: Any) -> Array:
        """Return a mask of the frames that are assigned to the outlier component.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            A boolean array of shape (n_frames,) for each sequence. Sentinels among
            `point_masses_` are marked too.
        """
        self._check_fitted()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            return sequences.split(mark_outliers([self._build_model()], sequences, threads))

    def start_stream(
        self, max_latency: int | None = None, on_timeout: str = "oldest"
    ) -> StateStream:
        """Start decoding a sequence as it arrives.

        Parameters
        ----------
        max_latency : int or None, default=None
            The maximum delay of a decision, in frames. With None a frame is decided
            once its state is certain, and the states equal those of `predict`.
        on_timeout : {"oldest", "window"}, default="oldest"
            Whether a timeout decides only the overdue frame, or all pending frames.

        Returns
        -------
        StateStream
            An independent stream, with ``update(frames)``, ``flush()``, and the running
            `posterior` and `log_likelihood`.
        """
        self._check_fitted()
        return StateStream(self._build_model(), self._build_reader(), max_latency, on_timeout)

    def forecast(
        self,
        X: Any,
        horizon: int,
        quantiles: ArrayLike = (0.05, 0.95),
        future: Any = None,
        *,
        n_draws: int = 10_000,
        random_state: RandomStateLike = None,
    ) -> Bunch:
        """Predict the frames that follow each sequence, taking the parameters as known.

        The result is exact, except for a regression on lags or on modelled columns, and
        for a custom family. Those are simulated.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences so far.
        horizon : int
            The number of frames to predict.
        quantiles : array-like of shape (n_quantiles,), default=(0.05, 0.95)
            The levels, between 0 and 1.
        future : list of array-like, default=None
            For each sequence, a table of at least `horizon` later frames. It is needed,
            and read, only for covariates and for inputs that no family models. It has
            those columns alone, in their order in `X`, or else all the columns. If
            it and its sequence have date indexes, only its later rows are read.
        n_draws : int, default=10000
            The number of paths in a simulation.
        random_state : int, RandomState, Generator or None, default=None
            Seeds a simulation. None uses the estimator's `random_state`, or else 0.

        Returns
        -------
        Bunch
            `states`, the probabilities, of shape (n_sequences, horizon, n_states);
            `mean`, of shape (n_sequences, horizon, n_features); and `quantiles`, with
            a last axis for the levels. Columns that are categorical or not modelled
            get NaN. Angles get the circular mean, and quantiles within a half turn.
        """
        fitted = get_fitted_model(self)
        horizon = check_integer("horizon", horizon, 1, forecasting.MAX_HORIZON_FRAMES)
        n_draws = check_integer("n_draws", n_draws, 1)
        levels = forecasting.validate_quantiles(quantiles)
        seed = resolve_seed(self.random_state if random_state is None else random_state)
        X = collect_sequences(X)
        with fitted.reader.open(X, self.n_jobs) as (sequences, threads):
            forecasting.check_forecast_size(fitted, len(sequences), horizon, levels)
            regressors = validate_future_list(fitted, future, X, horizon)
            history = History.from_sequences(fitted, sequences, threads)
        return forecasting.compute_forecast(
            fitted, history, horizon, levels, regressors, n_draws, seed
        )

    def sample(
        self,
        n_frames: int = 1,
        random_state: RandomStateLike = None,
        *,
        after: Any = None,
        future: Any = None,
    ) -> tuple[Array, IntArray]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_frames : int, default=1
            Its length.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draw. None uses the estimator's `random_state`.
        after : array-like of shape (n_earlier_frames, n_features), default=None
            One sequence, which the sample continues. Without it, a Gaussian
            regression's lags start at the first state's mean, and other lags at 0.
        future : array-like, default=None
            One table of at least `n_frames` frames, with the covariates and the inputs
            that no family models, as for `forecast`.

        Returns
        -------
        frames : ndarray of shape (n_frames, n_features)
            The sequence. Columns that the model ignores are NaN.
        states : ndarray of shape (n_frames,)
            The state of each frame.
        """
        fitted, history = get_fitted_model(self), None
        n_frames = check_integer("n_frames", n_frames, 1, MAX_SAMPLED_FRAMES)
        regressors = validate_future(fitted, future, after, n_frames, "future")
        if after is not None:
            with fitted.reader.open([after], self.n_jobs) as (sequences, threads):
                history = History.from_sequences(fitted, sequences, threads)
        rng = resolve_generator(random_state, self)
        return sampling.sample_sequence(fitted, n_frames, history, regressors, rng)

    def sample_states(
        self, X: Any, n_draws: int = 1, random_state: RandomStateLike = None
    ) -> Array:
        """Draw complete state paths from their posterior, given each sequence.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        n_draws : int, default=1
            The number of paths for each.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws. None uses the estimator's `random_state`.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An integer array of shape (n_draws, n_frames) for each sequence.
        """
        model, _, reader = get_fitted_model(self)
        n_draws = check_integer("n_draws", n_draws, 1)
        with reader.open(X, self.n_jobs) as (sequences, threads):
            rng = resolve_generator(random_state, self)
            return sampling.sample_state_paths(model, sequences, threads, n_draws, rng)

    def pseudo_residuals(self, X: Any, random_state: RandomStateLike = None) -> Array:
        """Return each value's normal quantile under its one-step-ahead forecast.

        If the model is correct, each column is independent standard normal draws.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.
        random_state : int, RandomState, Generator or None, default=None
            At a point mass, such as a count, the level is drawn between F(x-) and F(x).
            None uses the estimator's `random_state`.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_features) for each sequence. It is NaN for a
            missing value, and in a column that is categorical, is not modelled, or has
            a custom family. An angle's distribution is cut opposite zero.
        """
        fitted = get_fitted_model(self)
        with fitted.reader.open(X, self.n_jobs) as (sequences, threads):
            rng = resolve_generator(random_state, self)
            residuals = compute_pseudo_residuals(fitted, sequences, threads, rng)
            return sequences.split(residuals)

    def summary(
        self, X: Any, sample_weight: ArrayLike | None = None, *, confidence: float = 0.95
    ) -> Any:
        """Return the parameters, with standard errors and confidence intervals.

        They come from the observed information, without any prior, which takes two
        passes over `X` per parameter. The limit is 2,000 parameters. It needs pandas.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences on which the model was fitted.
        sample_weight : array-like of shape (n_sequences,), default=None
            Their weights in the fit, as frequency weights.
        confidence : float, default=0.95
            The level of the intervals. Those of a positive parameter are symmetric in
            its logarithm, and those of a probability in its logit.

        Returns
        -------
        pandas.DataFrame
            The columns `estimate`, `std_error`, `lower` and `upper`. A row has a name
            like "means[1, rate]", where ":" marks an axis along which it is shared. A
            parameter that is `fixed` or on a boundary is taken as known, and gets NaN;
            so do the start probabilities, with fewer sequences than states.
        """
        fitted = get_fitted_model(self)
        if not 0 < check_number("confidence", confidence, -np.inf) < 1:
            raise ValueError(f"confidence must be between 0 and 1, not {confidence!r}.")
        data = TrainingSet(self, X, sample_weight, self, is_resumed=True)
        data.measure()
        fixed, threads = self._resolve_fixed(fitted.model), Threads(self.n_jobs)
        return summarize_parameters(fitted, data, fixed, threads, confidence)

    def transmat_at(self, covariates: Any) -> FloatArray:
        """Return the transition matrices at given values of the covariates.

        Parameters
        ----------
        covariates : array-like of shape (n_points, n_covariates)
            In the order of `transition_covariates`, or a table with their names. For
            one covariate, a 1-D array has its values.

        Returns
        -------
        ndarray of shape (n_points, n_states, n_states)
            The transitions into a frame that has those covariates.
        """
        return transitions.compute_transition_matrices(get_fitted_model(self), covariates)

    def reorder(self, order: ArrayLike) -> Self:
        """Return a copy of the model with its states renumbered.

        Parameters
        ----------
        order : array-like of int of shape (n_states,)
            The copy's state i is this model's state ``order[i]``.

        Returns
        -------
        estimator
            The copy, which gives the same likelihoods. A `topology` that forbids any
            transition becomes a mask in the new order.
        """
        self._check_fitted()
        model, order = self._build_model(), np.asarray(order)
        states = list(range(model.n_states))
        if order.ndim != 1 or order.dtype.kind not in "iu" or sorted(order) != states:
            raise ValueError(
                f"order must list each state from 0 to {states[-1]} once, not {order}."
            )
        result = copy.deepcopy(self)
        result._store_model(model.reorder(order), self._build_column_groups())
        if (counts := self.implied_transitions_) is not None:
            result.implied_transitions_ = counts[np.ix_(order, order)]
        result.statistics_ = online_state.reorder_statistics(self.statistics_, model, order)
        mask = parse_topology(self.topology, model.n_states).mask
        if order.tolist() != states and not mask.all():
            result.topology = mask[order][:, order]
        return result

    # Training

    def _fit(self, X: Any, sample_weight: ArrayLike | None, should_warn: bool = True) -> None:
        """Train the model, optionally without the diagnostic warnings on the data."""
        init = self._get_init_estimator()
        data = build_training_set(self, X, None, sample_weight, init)
        result, job = data.train_single_model(init._build_model() if init else None)
        self._store_result_and_statistics(result, data)
        if result.has_unseen:
            warn_unseen()
        warn_unless_converged(self, [result])
        if should_warn:
            data.warn_of_contamination([result])
            fitting.warn_of_emission_diagnostics(result, job, data.labels)

    def _check_before_fit(self) -> None:
        fitting.check_no_assigned_parameters(self)

    def _check_fitted(self) -> None:
        if "n_features_in_" not in vars(self):
            self._check_before_fit()
            super()._check_fitted()

    def _get_init_estimator(self) -> HMM | None:
        """Return the fitted estimator in `init`, or None for "auto"."""
        return self._get_initial_estimator(HMM)

    def _resolve_column_groups(
        self, layout: Layout, init_groups: ColumnGroups | None
    ) -> ColumnGroups:
        return fitting.resolve_column_groups(
            self.emissions, self.transition_covariates, layout, init_groups
        )

    def _resolve_fixed(self, model: Model) -> frozenset[str]:
        return fitting.resolve_fixed(self.fixed, self._aliases, model)

    def _validate_fixed(self, init: Model | None) -> frozenset[str]:
        return fitting.validate_fixed(self.fixed, self._aliases, init)

    # From a `Model` to the fitted attributes

    def _store_result_and_statistics(self, result: TrainingResult, data: TrainingSet) -> Self:
        """Store a result, and the statistics from which `partial_fit` resumes."""
        self._store_result(result, data.column_groups, data.layout)
        self.statistics_ = online_state.save_statistics(result.statistics, data)
        return self

    def _store_known_model(self, model: Model, column_groups: ColumnGroups, layout: Layout) -> Self:
        """Validate and store the model of `from_parameters`."""
        model = known_parameters.validate_known_model(
            model, column_groups, self.topology, self.start
        )
        return self._store_result(TrainingResult(model, [], True), column_groups, layout)

    def _store_result(
        self, result: TrainingResult, column_groups: ColumnGroups, layout: Layout
    ) -> Self:
        """Set all the fitted attributes from a training result."""
        layout.record(self)
        self._store_model(result.model, column_groups)
        fixed = self._resolve_fixed(result.model)
        attributes.store_training_summary(self, result, column_groups, fixed)
        self.n_parameters_ = self._count_free_parameters(result.model)
        self.statistics_ = None
        return self

    def _store_model(self, model: Model, column_groups: ColumnGroups) -> None:
        """Set the fitted attributes that hold the parameters of `model`."""
        attributes.store_shared_parameters(self, model, column_groups)
        self.emissions_ = attributes.export_emissions(model, column_groups, self.emissions)

    # From the fitted attributes to a `Model`

    def _build_model(self) -> Model:
        return attributes.build_model(self, self._aliases)

    def _build_column_groups(self, layout: Layout | None = None) -> ColumnGroups:
        return attributes.build_column_groups(self, layout)

    def _build_reader(self) -> Reader:
        return attributes.build_reader(self, self._build_column_groups())

    def _get_distributions(self) -> tuple[tuple[Distribution, ...], Sequence[Hashable] | None]:
        """Return the fitted distributions, and the labels of their columns."""
        layout, groups = Layout.from_estimator(self), self._build_column_groups()
        labels = layout.names if is_single_numeric_group(groups) else groups.get_labels(layout)
        return attributes.get_distributions(groups), labels

    def _build_point_masses(
        self, column_groups: ColumnGroups, layout: Layout
    ) -> PointMasses | None:
        return attributes.build_point_masses(self, column_groups, layout)

    @property
    def _ignores_other_columns(self) -> bool:
        """Whether the input may have more columns than the fitted ones.

        Without column names, only `from_parameters` leaves the column count unknown.
        """
        state = vars(self)
        return isinstance(state.get("emissions_"), dict) and (
            self.n_iter_ == 0 or bool(state.keys() & {"feature_names_in_", "column_labels_"})
        )

    # Scoring

    def _score_sequences(self, X: Any) -> tuple[FloatArray, Sequences]:
        """Return each sequence's log-likelihood, and the validated sequences."""
        self._check_fitted()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            scores = passes.score([self._build_model()], sequences, threads)
        return scores[:, 0], sequences

    def _count_observed_frames(self, scored: Sequences) -> IntArray:
        """Count the frames that contribute to each score, after a scoring pass."""
        if not scored.has_missing:
            return scored.lengths
        return self._build_column_groups().count_observed_frames(scored)

    def _compute_total_score(self, X: Any) -> tuple[float, int]:
        """Return the total log-likelihood, and the sample size, which is at least 1."""
        scores, sequences = self._score_sequences(X)
        n_frames = int(self._count_observed_frames(sequences).sum())
        return float(scores.sum()), max(n_frames, 1)

    def _count_free_parameters(self, model: Model) -> float:
        """Count the free parameters; NaN if a custom family does not report its own."""
        counts = model.count_parameters()
        free_names = counts.keys() - self._resolve_fixed(model)
        return sum(counts[name] for name in free_names) - self.n_aliased_parameters_

    def _require_parameter_count(self) -> float:
        if np.isnan(count := self._count_free_parameters(self._build_model())):
            raise ValueError("aic and bic require the custom emission family to set n_parameters_.")
        return count
