"""Recognize and generate behaviour with one HMM per label."""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from ..._base import reset_before_fit
from ..._data.categories import CategoryEncoder, join_tables
from ..._data.data_frames import stack_columns
from ..._data.numeric_text import describe_cell
from ..._data.readers import EncodingReader
from ..._data.seeds import MAX_SAMPLED_FRAMES, resolve_generator
from ..._data.sequences import Layout, collect_sequences, infer_training_layout, split_sequences
from ..._data.weights import validate_weights
from ..._hmm.family_parameters import FamilyParametersMixin
from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.outliers import export_outlier_density, import_outlier_density
from ..._parallel import Threads
from ..._serialization import set_module
from ..._training.column_groups import ColumnGroups
from ..._training.diagnostics import warn_unless_converged
from ..._training.em.m_step import Priors
from ..._training.jobs import Job
from ..._training.protection import (
    export_point_masses,
    import_point_masses,
    mark_outliers,
    profile_training_data,
    warn_of_contamination,
)
from ..._training.spec import ModelSpec
from ..._training.survey import ColumnRole, attach_regressors
from ..._typing import Array, BoolArray, FloatArray, IntArray, ObjectArray, RandomStateLike
from ..._validation import check_integer, check_number, check_option
from ...emissions._base import Distribution
from ...emissions._categorical import check_tables
from ...emissions._gaussian.family import check_gaussians
from ...emissions._point_masses import PointMasses, mask_point_masses
from ...inference import _passes as passes
from ...inference._packing import Density
from ...inference._sampling import draw_path
from ...transitions._topology import MAX_STATES, parse_topology
from ..frame_labeller import FrameLabeller
from .alignment import Alignment
from .columns import DEFAULT_GROUP_KEY, mark_sensory_columns, resolve_column_groups
from .generation import CategoricalOutput, ContinuousOutput, EmissionPath
from .label_trainer import LabelTrainer
from .outliers import mark_training_outliers


@set_module("sklearn_seqhmm")
class SensoryMotorHMM(FamilyParametersMixin, FrameLabeller):
    """Label each frame from sensory features, and generate the matching actions.

    This is the model of the behaviour paper's section 3. Each label has a small HMM
    over all the columns. These are compiled into one decoding graph under a syntax, and
    split into a recognition model of the sensory columns and a generation model of the
    motor columns.

    `X` is a list of sequences, each of shape (n_frames, n_features), and `y` holds an
    array of labels for each. NaN, None and ``pd.NA`` mean "not observed".

    Parameters
    ----------
    n_states : int, default=3
        The number of states in each label's HMM.
    motor_features : list of int or str, default=None
        The action columns, by position or name. Only `fit` reads them; afterwards `X`
        may include or omit them.
    continuous_features : "all" or list of int or str, default=None
        The columns that hold measurements. The others are categorical. With None, a
        column of integers is continuous if Gaussians explain each label's values
        better than categories do; ``[]`` keeps all columns categorical.
    emissions : dict, default=None
        Emission families for the named columns, as in :class:`HMM`. A single family
        applies to all the columns.
    supervision : {"frames", "transcript"}, default="frames"
        What `y` holds for each sequence: a label for each frame, with None or NaN where
        it is not known; or the labels in order, without their times.
    syntax : list of (label, label), default=None
        The allowed (from, to) label transitions. Self-transitions are always allowed.
        None allows all.
    syntax_order : {2, 3}, default=2
        With 3, the next label depends on the last two.
    duration : {"geometric", "explicit"}, default="geometric"
        "explicit" learns a duration distribution for each label (a hidden semi-Markov
        model).
    switch_penalty : float or "auto", default="auto"
        The penalty per label change, in nats, in `predict` and in streams. It affects
        no probability or likelihood. "auto" is selected on held-out training frames,
        and means 0 for the posterior decoder.
    decoder : {"viterbi", "posterior"}, default="viterbi"
        Whether `predict` returns the Viterbi path, or maximizes the expected frame
        accuracy subject to the syntax. Streams always use Viterbi decoding.
    max_latency : int or None, default=10
        The maximum delay of a stream's decision, in frames. With None, a frame is
        decided once all surviving paths agree, which gives the Viterbi labels.
    on_timeout : {"oldest", "window"}, default="oldest"
        Whether a timeout decides only the oldest frame, or all undecided frames.
    topology : {"auto", "ergodic", "left-right"}, default="auto"
        The transitions within a label; a segment may end in any state. "auto" trains
        both, and keeps the one that labels more of the training frames correctly.
    n_mix : int, default=1
        The number of Gaussian components in each state.
    covariance_type : {"auto", "diag", "full", "tied", "spherical"}, default="auto"
        The covariance of the continuous columns. "auto" is "full" for 2 to 12 of them.
    variance_floor : float, default=1e-3
        The minimum variance, relative to each column's variance over all labels.
    outliers, point_masses
        As in :class:`HMM`. A mass at the end of a range is not censored.
    max_iter : int, default=200
        The maximum number of Baum-Viterbi iterations per label.
    tol : float, default=1e-3
        Training stops when the log-likelihood per frame improves by less than this.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core. It never changes the result.
    verbose : int, default=0
        1 shows a progress bar, and 2 prints a line for each iteration.
    random_state : int, RandomState, Generator or None, default=None
        Seeds `sample` and ``predict_motor(method="sample")``. Training is not random.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    allowed_ : ndarray of shape (n_classes, n_classes)
        Whether the column's label may follow the row's.
    switch_penalty_ : float
        The selected or given penalty.
    switch_delay_ : float
        The mean number of frames whose evidence offsets that penalty. A stream with a
        smaller `max_latency` reduces an "auto" penalty in proportion.
    topology_ : str
        The topology in use.
    startprob_ : ndarray of shape (n_chain,)
        The start probabilities of the decoding graph. It has ``n_classes * n_states``
        states, replicated for each duration and each trigram context.
    edges_ : ndarray of shape (2, n_edges)
        The sources and targets of its transitions; `transmat_` gives them as a matrix.
        An index of `n_chain` or more is a non-emitting state between two labels.
    edge_probabilities_ : ndarray of shape (n_edges,)
        Their probabilities.
    state_labels_ : ndarray of shape (n_chain,)
        The label of each state.
    state_emissions_ : ndarray of shape (n_chain,)
        Each state's row in the arrays below, of ``n_classes * n_states`` rows.
    categories_ : list
        The categories of each column, or None for a continuous one.
    emissionprob_ : list of ndarray of shape (n_rows, n_categories)
        The probabilities of each categorical sensory column not named in `emissions`.
    unseen_probability_ : float
        The probability of an unseen category in every state: 1 / (N + 1) for N frames.
    means_, covariances_, weights_ : ndarray
        The Gaussians over the continuous sensory columns, with a mixture axis after
        the rows; None if there are no such columns.
    emissions_ : family, dict or None
        A fitted copy of `emissions`, with ``n_rows`` for its states.
    motor_features_ : ndarray of shape (n_motor,)
        The positions of the motor columns.
    motor_is_continuous_ : ndarray of shape (n_motor,)
        Whether each is continuous.
    generation_ : list of ndarray
        For each categorical column, the marginal, hold and change probabilities, as (3,
        n_rows, n_categories). For each continuous column, the means and variances of
        its values and of their deltas, as (4, n_rows).
    n_iter_ : ndarray of shape (n_classes,)
        The number of iterations for each label.
    converged_ : bool
        Whether every label's training converged.
    outlier_density_, n_outliers_, point_masses_
        As in :class:`HMM`, for the sensory columns.
    n_features_in_ : int
        The number of columns, motor ones included.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if the sequences were DataFrames.

    See Also
    --------
    HybridHMM : The same decoding graph, with any classifier as the emissions.

    Examples
    --------
    >>> from sklearn_seqhmm import SensoryMotorHMM
    >>> turn = [["voice", "partner"]] * 6 + [["quiet", "notes"]] * 4
    >>> labels = ["listen"] * 6 + ["read"] * 4
    >>> model = SensoryMotorHMM(motor_features=[1]).fit([turn * 5], [labels * 5])
    >>> heard = [["voice"], ["voice"], ["quiet"], ["quiet"]]
    >>> model.predict([heard])[0].tolist()
    ['listen', 'listen', 'read', 'read']
    >>> model.predict_motor([heard])[0].ravel().tolist()
    ['partner', 'partner', 'notes', 'notes']
    """

    means_: FloatArray | None
    covariances_: FloatArray | None
    weights_: FloatArray | None
    categories_: list[Array | None]
    motor_features_: IntArray

    def __init__(
        self,
        n_states: int = 3,
        *,
        motor_features: Any = None,
        continuous_features: Any = None,
        emissions: Any = None,
        supervision: str = "frames",
        syntax: Any = None,
        syntax_order: int = 2,
        duration: str = "geometric",
        switch_penalty: float | str = "auto",
        decoder: str = "viterbi",
        max_latency: int | None = 10,
        on_timeout: str = "oldest",
        topology: str = "auto",
        n_mix: int = 1,
        covariance_type: str = "auto",
        variance_floor: float = 1e-3,
        outliers: str | None = "auto",
        point_masses: Any = "auto",
        max_iter: int = 200,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_states = n_states
        self.motor_features = motor_features
        self.continuous_features = continuous_features
        self.emissions = emissions
        self.supervision = supervision
        self.syntax = syntax
        self.syntax_order = syntax_order
        self.duration = duration
        self.switch_penalty = switch_penalty
        self.decoder = decoder
        self.max_latency = max_latency
        self.on_timeout = on_timeout
        self.topology = topology
        self.n_mix = n_mix
        self.covariance_type = covariance_type
        self.variance_floor = variance_floor
        self.outliers = outliers
        self.point_masses = point_masses
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @reset_before_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train an HMM on the segments of each label, and compile the decoding graph.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences, with their motor columns.
        y : list of array-like of shape (n_frames,)
            The label of each frame, or a transcript; see `supervision`.
        sample_weight : array-like of shape (n_sequences,), default=None
            A weight of 2 counts a sequence twice, and 0 excludes it.

        Returns
        -------
        SensoryMotorHMM
            This estimator.
        """
        items = collect_sequences(X)
        layout = infer_training_layout(items)
        layout.record(self)
        table, lengths = join_tables(items, layout, list(range(layout.n_features)))
        weights = validate_weights(sample_weight, len(items))
        supervision = self._fit_supervision(y, lengths, weights)
        frame_indices = supervision.spans.get_frame_indices()
        describe_row = partial(describe_cell, lengths, frame_indices)
        column_groups = resolve_column_groups(
            self,
            table[frame_indices],
            items,
            layout,
            describe_row,
            supervision.initialize_segments(),
        )
        encoder = CategoryEncoder(
            layout,
            column_groups.columns,
            self._get_frame_categories(column_groups),
            column_groups.lags,
            0,
            column_groups.indicators,
        )
        frames = EncodingReader(encoder).encode_sequences(table[:, encoder.columns], lengths)
        sequences = Sequences(split_sequences(frames, lengths))
        roles = column_groups.get_column_roles()
        survey = profile_training_data(
            sequences, weights, roles, layout, self.outliers, self.point_masses, Threads()
        )
        scale, frames = survey.scale, np.array(frames, float)
        self.n_outliers_ = 0
        is_outlier = mark_training_outliers(sequences, survey, supervision)
        if is_outlier is not None:
            frames[:, : len(roles)][is_outlier] = np.nan
            self.n_outliers_ = int(is_outlier.any(axis=1).sum())
        check_option("topology", self.topology, ["auto", "ergodic", "left-right"])
        floor = scale.compute_floor(check_number("variance_floor", self.variance_floor, 1e-9, 1e3))
        emissions, priors = column_groups.initialize_distributions(
            scale, encoder.categories, weights @ lengths
        )
        if column_groups.has_bounded_support:
            passes.check_support(emissions, encoder.labels, sequences, weights)
        component_counts = tuple(
            column_group.family._get_n_components() for column_group in column_groups
        )
        if survey.masses:
            emissions += (PointMasses.initialize(survey.masses),)
            priors, component_counts = (*priors, None), (*component_counts, 1)
        spec = ModelSpec(
            parse_topology("ergodic", self.n_states), emissions, component_counts, encoder.labels
        )
        job = Job(
            [],  # each label's trainer supplies its own segments
            weights,
            survey,
            Priors(priors),
            spec.check_size(len(frames)),
            check_integer("max_iter", self.max_iter, 1),
            check_number("tol", self.tol, 0),
            verbose=self.verbose,
        )
        trainer = LabelTrainer(
            job,
            frames,
            mark_sensory_columns(column_groups, self.motor_features_),
            self.classes_,
            self.allowed_,
            ["left-right", "ergodic"] if self.topology == "auto" else [self.topology],
            self.n_jobs,
        )
        supervised = trainer.train(trainer.impute_segments(supervision.drop_distant_frames()))
        self._tune_decoding(
            supervised.label_hmms, supervised.segments, partial(trainer.score_held_out, supervised)
        )
        trained = trainer.train_with_pseudo_labels(supervised, supervision)
        self.topology_, segments = trained.topology, trained.segments
        self._store_emissions(trained.model, column_groups, trainer.sensory)
        self._fit_graph(trained.label_hmms, segments)
        recognition_model = trained.model.marginalize(trainer.sensory)
        self.point_masses_ = export_point_masses(recognition_model, recognition_model.labels)
        is_sensory = trainer.sensory[: len(roles)][[role.is_output for role in roles]]
        density = survey.outliers and survey.outliers.select_columns(is_sensory)
        self.outlier_density_ = export_outlier_density(density)
        point_masses = trained.model.point_masses
        frames = mask_point_masses(frames, point_masses.find_sentinels() if point_masses else ())

        alignment = Alignment(
            trained.build_path(),
            segments.weights.repeat(segments.lengths),
            len(self.classes_),
            self.n_states,
        )
        frame_columns = np.flatnonzero(column_groups.is_output)[np.argsort(column_groups.outputs)]
        frame_indices = segments.get_frame_indices()
        outputs = [
            alignment.fit_continuous(frames[frame_indices, i], floor[i])
            if categories is None
            else alignment.fit_categorical(frames[frame_indices, i], len(categories))
            for categories, i in zip(self.categories_, frame_columns, strict=True)
        ]
        self.generation_ = [np.array(output) for output in outputs]
        runs = [model.run for model in trained.models]
        self.n_iter_ = np.array([len(run.history) for run in runs])
        self.converged_ = all(run.converged for run in runs)
        self.unseen_probability_ = float(1 / (weights @ lengths + 1))
        warn_of_contamination(
            [point_masses] if point_masses else [], encoder.labels, self.n_outliers_, len(frames)
        )
        warn_unless_converged(self, runs)
        return self

    def _store_emissions(
        self, model: Model, column_groups: ColumnGroups, sensory: BoolArray
    ) -> None:
        """Store the families of `emissions` in full, and the other sensory columns."""
        self.means_ = self.covariances_ = self.weights_ = None
        self.emissionprob_, explicit_families = [], {}
        fitted = column_groups.iter_fitted_families(model.families)
        for (key, family), distribution, columns in zip(
            fitted, model.families, model.columns, strict=False
        ):
            if key is not DEFAULT_GROUP_KEY:
                explicit_families[key] = family
            elif family._is_categorical:
                self.emissionprob_ = list(distribution.marginalize(sensory[columns]).arrays)
            elif sensory[columns].any():
                self.means_, self.covariances_, self.weights_ = distribution.marginalize(
                    sensory[columns]
                ).arrays
        self.emissions_ = explicit_families.get(None, explicit_families or None)

    def _count_entry_states(self) -> int:
        max_states = MAX_STATES // len(self.classes_)
        n_states = check_integer("n_states", self.n_states, 1, max_states)
        return n_states if self.topology == "ergodic" else 1

    def _get_explicit_groups(self) -> ColumnGroups:
        if self.emissions_ is None:
            return ColumnGroups()
        return ColumnGroups.parse_fitted(self.emissions_, Layout.from_estimator(self))

    def _build_encoder(self) -> CategoryEncoder:
        """Order the sensory columns: continuous, those of `emissions`, categorical."""
        all_categories, motor = self.categories_, self.motor_features_.tolist()
        explicit_groups = self._get_explicit_groups()
        excluded = {*motor, *explicit_groups.outputs}
        default_columns = [c for c in range(len(all_categories)) if c not in excluded]
        column_specs: list[tuple[Any, ...]] = [
            (c, None, 0, None) for c in default_columns if all_categories[c] is None
        ]
        if explicit_groups:
            explicit_specs = zip(
                explicit_groups.columns,
                explicit_groups.get_categories(),
                explicit_groups.lags,
                explicit_groups.indicators,
                strict=True,
            )
            column_specs += compress(explicit_specs, mark_sensory_columns(explicit_groups, motor))
        column_specs += [
            (c, all_categories[c], 0, None)
            for c in default_columns
            if all_categories[c] is not None
        ]
        columns, categories, lags, indicators = map(list, zip(*column_specs, strict=True))
        return CategoryEncoder.from_estimator(self, columns, categories, lags, 0, indicators)

    def _get_frame_categories(self, column_groups: ColumnGroups) -> list[Array | None]:
        """Return each frame column's categories; None for a (numeric) regressor."""
        pairs = zip(column_groups.columns, column_groups.is_output, strict=True)
        return [self.categories_[c] if is_output else None for c, is_output in pairs]

    def _build_emissions(self) -> tuple[tuple[Density, ...], Sequence[Hashable] | None]:
        distributions: list[Distribution] = [] if self.means_ is None else [check_gaussians(self)]
        for _, family, columns, *_ in (explicit_groups := self._get_explicit_groups()):
            distribution = family._build_distribution()
            is_sensory = ~np.isin(columns, self.motor_features_)
            if is_sensory.any():
                distributions.append(
                    distribution if is_sensory.all() else distribution.marginalize(is_sensory)
                )
        if self.emissionprob_:
            distributions.append(check_tables(self, "emissionprob_"))
        if self.point_masses_:
            roles = self._get_column_roles(distributions)
            distributions.append(
                import_point_masses(self.point_masses_, roles, Layout.from_estimator(self))
            )
        return tuple(distributions), self._build_encoder().labels if explicit_groups else None

    def _get_column_roles(self, distributions: list[Distribution]) -> list[ColumnRole]:
        """Describe the numeric columns that the recognition `distributions` read."""
        is_output = [
            index < distribution.n_outputs
            for distribution in distributions
            if not distribution.n_categories
            for index in range(distribution.n_features)
        ]
        pairs = zip(self._build_encoder().columns, is_output, strict=False)
        return attach_regressors([ColumnRole(*pair) for pair in pairs])

    def _build_model(self) -> Model:
        model = super()._build_model()
        return model._replace(outliers=import_outlier_density(self.outlier_density_))

    def predict_outliers(self, X: Any) -> ObjectArray:
        """Mark the frames that are outliers under every state, or contain a sentinel.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences. Their motor columns are not read.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            A boolean array of shape (n_frames,) for each sequence.
        """
        model = self._build_model()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            return sequences.split(mark_outliers([model], sequences, threads))

    def _build_reader(self) -> EncodingReader:
        return EncodingReader(self._build_encoder())

    def _generate_motor_by_state(self) -> Array | None:
        if not len(self.motor_features_):
            return None
        states = EmissionPath.from_lengths(
            self.state_emissions_, np.ones_like(self.state_emissions_)
        )
        return self._generate_columns(self.motor_features_, states)

    def _generate_columns(
        self,
        columns: IntArray | range,
        path: EmissionPath,
        method: str = "mode",
        rng: np.random.Generator | None = None,
    ) -> Array:
        """Generate `columns` along `path`. `rng` is given only for method="sample"."""
        # Families such as counts generate their own values; output models do not fit.
        family_values: dict[int, Array] = {}
        for _, family, group_columns, *_ in self._get_explicit_groups():
            if not (
                family._is_real or family._is_categorical or set(group_columns).isdisjoint(columns)
            ):
                distribution = family._build_distribution()
                if rng is not None and distribution.can_sample:
                    samples = distribution.sample(path.emissions, rng)
                    family_values |= dict(zip(group_columns, samples.T, strict=True))
                elif (mode := distribution.compute_modes()) is not None:
                    family_values |= dict(zip(group_columns, mode[path.emissions].T, strict=True))
        results = []
        for column in columns:
            categories = self.categories_[column]
            model = (ContinuousOutput if categories is None else CategoricalOutput)._make(
                self.generation_[column]
            )
            if column in family_values:
                values = family_values[column]
            elif rng is not None:
                values = model.sample(path, rng)
            elif method == "trajectory" and isinstance(model, ContinuousOutput):
                values = model.solve_trajectory(path)
            else:
                values = model.get_mode()[path.emissions]
            results.append(values if categories is None else categories[values])
        return stack_columns(results)

    def _check_has_motor_columns(self) -> None:
        self._check_fitted()
        if not len(self.motor_features_):
            raise ValueError(
                "This model has no motor columns: fit it with motor_features set, got "
                f"motor_features={self.motor_features!r}."
            )

    def score_samples(self, X: Any) -> FloatArray:
        """Return the log-likelihood of each sequence's sensory columns.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,)
            In nats. Compare it across models to classify a sequence.
        """
        model = self._build_model()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            return passes.score([model], sequences, threads)[:, 0]

    def score_frames(self, X: Any) -> ObjectArray:
        """Return log p(frame | earlier frames), of the sensory columns.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames,) for each sequence, which sums to its
            `score_samples`. A low value indicates an anomaly.
        """
        model = self._build_model()
        with self._build_reader().open(X, self.n_jobs) as (sequences, threads):
            scores = np.empty(sequences.n_frames)
            passes.filter_states(model, sequences, threads, scores, self._get_state_codes())
        return sequences.split(scores)

    def predict_motor(
        self, X: Any, method: str = "mode", random_state: RandomStateLike = None
    ) -> ObjectArray:
        """Generate the motor actions for the decoded states.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences. Their motor columns are not read.
        method : {"mode", "sample", "trajectory"}, default="mode"
            The most likely action in each state; a sample whose run lengths match
            training; or, for continuous columns, the most likely smooth trajectory.
            With "trajectory", categorical columns get their mode.
        random_state : int, RandomState, Generator or None, default=None
            Seeds "sample". None uses the estimator's `random_state`.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_motor) for each sequence, with its columns
            in the order of `motor_features`.
        """
        self._check_has_motor_columns()
        check_option("method", method, ["mode", "sample", "trajectory"])
        sequences, states = self._decode_states(X)
        path = EmissionPath.from_lengths(self.state_emissions_[states], sequences.lengths)
        rng = resolve_generator(random_state, self) if method == "sample" else None
        return sequences.split(self._generate_columns(self.motor_features_, path, method, rng))

    def motor_columns(self, X: Any) -> ObjectArray:
        """Return the true actions in `X`, to compare with those of `predict_motor`.

        Parameters
        ----------
        X : list of array-like of shape (n_frames, n_features)
            The sequences, with their motor columns.

        Returns
        -------
        ndarray of shape (n_sequences,), dtype=object
            An array of shape (n_frames, n_motor) for each sequence.
        """
        self._check_has_motor_columns()
        all_columns = list(range(self.n_features_in_))
        table, lengths = join_tables(collect_sequences(X), Layout.from_estimator(self), all_columns)
        return split_sequences(table[:, self.motor_features_], lengths)

    def sample(
        self, n_frames: int = 1, random_state: RandomStateLike = None
    ) -> tuple[Array, Array]:
        """Sample a sequence of all the columns, with its labels.

        Parameters
        ----------
        n_frames : int, default=1
            The length of the sequence.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draw. None uses the estimator's `random_state`.

        Returns
        -------
        frames : ndarray of shape (n_frames, n_features)
            All the columns, sensory and motor.
        labels : ndarray of shape (n_frames,)
            The label of each frame.
        """
        model = self._build_model()
        check_integer("n_frames", n_frames, 1, MAX_SAMPLED_FRAMES)
        rng = resolve_generator(random_state, self)
        states = draw_path(model.startprob, self._build_arcs(), n_frames, rng)
        path = EmissionPath.from_lengths(self.state_emissions_[states], np.array([n_frames]))
        frames = self._generate_columns(range(self.n_features_in_), path, "sample", rng)
        return frames, self.state_labels_[states]
