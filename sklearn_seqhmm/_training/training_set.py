"""Build training jobs from an estimator's parameters and data."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, Protocol

import numpy as np
lazy from sklearn.frozen import FrozenEstimator

from .._base import SequenceEstimator
from .._data.categories import CategoryEncoder
from .._data.factors import check_levels
from .._data.readers import EncodingReader, Reader
from .._data.seeds import resolve_seed
from .._data.sequences import Layout, collect_sequences, infer_training_layout
from .._data.weights import validate_weights
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import Array, BoolArray, FloatArray, IntArray
from .._validation import check_integer, check_number, check_option, is_auto
from ..emissions._base import CHANCE_IMPROVEMENT_NATS, Distribution
from ..emissions._point_masses import PointMass, PointMasses
from ..emissions._scale import Scale, measure_moments
from ..inference import _passes as passes
from ..inference._varying import count_implied_transitions, split_covariates
from ..transitions._logits import Logits
from ..transitions._stationary import Stationary, check_irreducible
from ..transitions._topology import MAX_STATES, parse_topology
from .column_groups import ColumnGroups, find_factor_levels
from .em.loop import TrainingResult
from .em.m_step import Priors
from .jobs import Job, train_all
from .protection import profile_training_data, warn_of_contamination
from .spec import ModelSpec

# The start pseudo-count, in sequences; it lowers the log-likelihood by under 0.5 nats.
START_PSEUDO_COUNT = 0.5
MAX_N_INIT = 10_000  # restarts; a larger value is assumed to be a mistake
# The values of "auto" in a model that is a component of another estimator.
SUBMODEL_DEFAULTS = {"n_init": 1, "tol": 1e-3}


class TrainingSettings(Protocol):
    """The parameters of an `HMM`; those of type `Any` are not validated yet."""

    n_states: Any
    topology: Any
    start: Any
    init: Any
    n_init: Any
    max_iter: Any
    tol: Any
    outliers: Any
    point_masses: Any
    random_state: Any
    n_jobs: Any
    verbose: Any

    def _resolve_column_groups(
        self, layout: Layout, fitted: ColumnGroups | None, /
    ) -> ColumnGroups: ...

    def _validate_fixed(self, init: Model | None, /) -> frozenset[str]: ...


class WarmStartMixin(SequenceEstimator):
    """An estimator whose `init` may be a fitted one."""

    init: Any

    def __sklearn_clone__(self) -> WarmStartMixin:
        cloned = super().__sklearn_clone__()
        cloned.init = copy.deepcopy(self.init)  # `clone` drops its fitted state
        return cloned

    def _get_initial_estimator(self, *allowed_types: type) -> Any:
        """Return the fitted estimator in `init`, or None for "auto"."""
        init = self.init.estimator if isinstance(self.init, FrozenEstimator) else self.init
        if is_auto(init):
            return None
        if not isinstance(init, allowed_types) or not hasattr(init, "n_features_in_"):
            raise ValueError(
                f"init must be 'auto' or a fitted {allowed_types[0].__name__}, not "
                f"{init!r}. In a parameter grid, wrap a fitted model in "
                "FrozenEstimator."
            )
        return init


class TrainingSet:
    """Validated training sequences, with the settings of an unfitted `HMM`.

    Models that will be compared must share one, since it sets their variance floors.
    """

    def __init__(
        self,
        settings: TrainingSettings,
        X: Any,
        sample_weight: Any,
        init: Any,
        adds_categories: bool = False,
        is_resumed: bool = False,
    ) -> None:
        """Encode `X` like any fitted `init`; `adds_categories` admits new ones.

        `is_resumed` means that `init` is the fitted state of the estimator itself.
        """
        items = collect_sequences(X)
        layout = infer_training_layout(items)
        self.weights = validate_weights(sample_weight, len(items))
        init_groups = self._choose_columns(settings, layout, init, is_resumed)
        init_groups = self._expand_factors(
            init_groups,
            lambda columns: find_factor_levels(items, self.layout, columns, self.weights > 0),
        )
        categories = None
        if init_groups is None or adds_categories:
            categories = self.column_groups.find_categories(items, self.layout, self.weights > 0)
        self.categories = merge_categories(init_groups and init_groups.get_categories(), categories)
        self.sequences = self.build_reader().read_sequences(items)
        # The weighted frame count, including any earlier batches.
        self.n_frames = self.sequences.count_weighted_frames(self.weights)

    def _choose_columns(
        self, settings: TrainingSettings, layout: Layout, init: Any, is_resumed: bool = False
    ) -> ColumnGroups | None:
        """Resolve the layout and column groups; return the groups of any `init`."""
        self.settings, init_groups = settings, init and init._build_column_groups()
        self.init, self.is_resumed = init, is_resumed
        self.layout = resolve_layout(layout, init)
        self._init_order = list(range(len(init_groups or ())))
        # A new fit takes the data's columns, but running statistics keep their order.
        if (
            init_groups
            and self.layout.ignores_other_columns
            and not is_resumed
            and is_wider(layout, self.layout)
        ):
            keys = [column_group.key for column_group in init_groups]
            self.layout, init_groups = layout, init._build_column_groups(layout)
            self._init_order = [keys.index(column_group.key) for column_group in init_groups]
        self.column_groups: ColumnGroups = settings._resolve_column_groups(self.layout, init_groups)
        return init_groups

    def _expand_factors(
        self,
        init_groups: ColumnGroups | None,
        find_levels: Callable[[list[int]], Mapping[int, list[object]]],
    ) -> ColumnGroups | None:
        """Replace factors by indicators, also in the returned `init_groups`.

        A regressor of `init_groups` keeps its levels, or stays numeric.
        """
        levels, init_regressors = (
            (dict(init_groups.levels), init_groups.regressors) if init_groups else ({}, [])
        )
        columns = [
            column for column in self.column_groups.regressors if column not in init_regressors
        ]
        for column, values in (find_levels(columns) if columns else {}).items():
            levels[column] = check_levels(values, self.layout.describe(column))
        self.column_groups = self.column_groups.expand_factors(levels)
        self.labels = self.column_groups.get_labels(self.layout)
        return init_groups and init_groups.expand_factors(levels, self.column_groups.covariates)

    def build_reader(self) -> Reader:
        """Return the reader that encodes the frames."""
        column_groups = self.column_groups
        if is_single_numeric_group(column_groups):
            return Reader(self.layout)
        encoder = CategoryEncoder(
            self.layout,
            column_groups.columns,
            self.categories,
            column_groups.lags,
            len(column_groups.covariates),
            column_groups.indicators,
        )
        return EncodingReader(encoder)

    def check_additive_statistics(self, operation: str) -> None:
        """Raise if a family lacks the additive statistics that `operation` needs."""
        if not self.column_groups.has_additive_statistics:
            raise ValueError(
                f"{operation} needs statistics that are additive, but a custom family "
                "in emissions has none. Use a built-in family, or call fit on a list "
                "of sequences."
            )

    def measure(self, known_masses: Sequence[PointMass] | None = None) -> None:
        """Survey and check the columns. An `init` sets the point masses."""
        settings, roles = self.settings, self.column_groups.get_column_roles()
        if self.init:
            fitted = self.init._build_point_masses(self.column_groups, self.layout)
            known_masses = fitted.masses if fitted else ()
        self.survey = profile_training_data(
            self.sequences,
            self.weights,
            roles,
            self.layout,
            settings.outliers,
            settings.point_masses,
            Threads(settings.n_jobs),
            known_masses,
        )
        if self.is_resumed and settings.outliers is not None and self.init.outlier_density_:
            self.survey = self.survey._replace(outliers=self.init._build_model().outliers)
        if self.column_groups.has_bounded_support:
            emissions = self.column_groups.initialize_distributions(
                self.scale, self.categories, self.n_frames
            )[0]
            self._check_support(partial(passes.check_support, emissions, self.labels))

    @property
    def scale(self) -> Scale:
        """The scale of the numeric columns, after `measure`."""
        return self.survey.scale

    def warn_of_contamination(self, runs: Iterable[TrainingResult]) -> None:
        """Warn once of any sentinels, and of a high outlier fraction."""
        models = [run.model for run in runs]
        point_masses = [model.point_masses for model in models if model.point_masses]
        outlier_count = sum(m.outliers.outlier_count for m in models if m.outliers)
        warn_of_contamination(point_masses, self.labels, outlier_count, self._count_all_frames())

    def _count_all_frames(self) -> int:
        """Count the training frames, unweighted."""
        return self.sequences.n_frames

    def initialize_emissions(
        self, init: Model | None
    ) -> tuple[tuple[Distribution, ...], tuple[object, ...]]:
        """Return the initial distributions, or those of `init`, and their priors."""
        init_emissions = [init.emissions[k] for k in self._init_order] if init else ()
        emissions, priors = self.column_groups.initialize_distributions(
            self.scale, self.categories, self.n_frames, init_emissions
        )
        if not (masses := self.survey.masses):
            return emissions, priors
        point_masses = PointMasses.initialize(masses)
        if init and init.point_masses and len(init.point_masses.masses) == len(masses):
            fitted = init.point_masses
            probabilities = np.hstack(fitted.arrays)[:, fitted.is_mass].T
            # Each class has its own limits, and `masses` has this layout's columns.
            masses = [
                new._replace(type=old.type) for new, old in zip(masses, fitted.masses, strict=True)
            ]
            point_masses = PointMasses.from_masses(masses, list(probabilities.clip(1e-12)))
        elif init:
            point_masses = point_masses.take(np.zeros(init.n_states, np.intp))
        return (*emissions, point_masses), (*priors, None)

    def _check_support(self, check: Callable[[Sequences, FloatArray], None]) -> None:
        """Run `check` before subsampling, so that errors give the indices of `X`."""
        check(self.sequences, self.weights)

    def check_regressors(self) -> None:
        """Raise if missing inputs or lags leave a regression with no frame."""
        column_groups = self.column_groups
        unscored = [index for index, e in enumerate(column_groups) if e.has_regressors]
        for index in self.weights.nonzero()[0].tolist() if unscored else ():
            has_frames = column_groups.mark_observed(self.sequences.arrays[index]).any(axis=1)
            if not (unscored := [k for k in unscored if not has_frames[k]]):
                return
        if unscored:
            _, family, columns, _, lags = column_groups[unscored[0]]
            reason = "Every frame has a missing output, input or lag"
            if lags >= self.sequences.max_length:
                reason = f"No sequence is longer than lags={lags}"
            raise ValueError(
                f"{reason}, so {family!r} has no frame of the columns "
                f"{list(map(self.layout.get_label, columns))} to fit. "
                "Reduce lags, or fill "
                "or drop the missing rows."
            )

    def build_job(self, rows: IntArray, init: Model | None) -> Job:
        """Validate the parameters, and return the job for the sequences at `rows`."""
        settings, (emissions, priors) = self.settings, self.initialize_emissions(init)
        check_option("start", settings.start, ["auto", "free", "stationary"])
        start: ModelSpec | Model
        if init is None:
            n_states = check_integer("n_states", settings.n_states, 1, MAX_STATES)
            sizes = tuple(
                column_group.family._get_n_components() for column_group in self.column_groups
            )
            sizes += (1,) * bool(self.survey.masses)
            topology = parse_topology(settings.topology, n_states)
            start = ModelSpec(
                topology, emissions, sizes, self.labels, self.build_transition_model(topology.mask)
            )
            start.check_size(self.sequences.n_frames)
        else:
            start = init._replace(
                emissions=emissions, labels=self.labels, outliers=self.survey.outliers
            )
            start = restrict_to_topology(start, settings.topology)
            transition_model = self.build_transition_model(start.transmat > 0)
            start = (
                transition_model.attach_to(start)
                if transition_model
                else start._replace(transition_model=None)
            )
        smoothing = START_PSEUDO_COUNT * (settings.start == "auto" and init is None)
        tol = settings.tol
        return Job(
            select_arrays(self.sequences, rows),
            self.weights[rows],
            self.survey,
            Priors(priors, settings._validate_fixed(init), start_smoothing=smoothing),
            start,
            check_integer("max_iter", settings.max_iter, 1),
            None if is_auto(tol) else check_number("tol, unless it is 'auto',", tol, 0),
            resolve_seed(settings.random_state),
            verbose=settings.verbose,
            name=type(settings).__name__,
        )

    def build_transition_model(self, mask: BoolArray) -> Logits | Stationary | None:
        """Return the transition model for the allowed transitions `mask`, or None."""
        if is_stationary := self.settings.start == "stationary":
            check_irreducible(mask)
        if not self.column_groups.covariates:
            return Stationary() if is_stationary else None
        mean, deviation = self.covariate_scale
        return Logits.make_uniform(mask, mean, deviation, is_stationary)

    @cached_property
    def covariate_scale(self) -> tuple[FloatArray, ...]:
        """The mean and standard deviation of any transition covariates."""
        if not (count := len(self.column_groups.covariates)):
            return ()
        values = split_covariates(count, self.sequences)[1]
        covariates = Sequences(self.sequences.split(values))
        mean, variance, *_ = measure_moments(covariates, self.weights, np.zeros(count), Threads())
        return mean, np.sqrt(variance)

    @property
    def n_init(self) -> int | None:
        """The number of restarts, or None for the multi-start search."""
        count = self.settings.n_init
        if is_auto(count):
            return None
        return check_integer("n_init, unless it is 'auto',", count, 1, MAX_N_INIT)

    def train(self, jobs: list[Job]) -> list[TrainingResult]:
        """Return the best run of each job."""
        self.check_regressors()
        runs = train_all(jobs, self.n_init, self.sequences.n_frames, self.settings.n_jobs)
        return list(map(add_implied_transitions, runs, jobs, strict=True))

    def train_single_model(self, init: Model | None) -> tuple[TrainingResult, Job]:
        """Train one model on all the data."""
        indices = self.weights.nonzero()[0]
        (run,), (job,) = self.measure_and_train(lambda: [self.build_job(indices, init)])
        return run, job

    def measure_and_train(
        self, make_jobs: Callable[[], list[Job]]
    ) -> tuple[list[TrainingResult], list[Job]]:
        """Survey the data, and train the jobs that `make_jobs` then builds.

        A value that some states always emit, and the others never, is a regime and not
        a point mass. The models are then retrained, so that it is the mean of those
        states.
        """
        self.measure()
        runs = self.train(jobs := make_jobs())
        if self.init or not (is_auto(self.settings.point_masses) and self.survey.masses):
            return runs, jobs
        entropies = np.sum(
            [
                run.model.point_masses.compute_entropies(run.statistics.emissions[-1])
                for run in runs
            ],
            axis=0,
        )
        if (entropies > CHANCE_IMPROVEMENT_NATS).all():
            return runs, jobs
        self.measure(list(compress(self.survey.masses, entropies > CHANCE_IMPROVEMENT_NATS)))
        return self.train(jobs := make_jobs()), jobs


def add_implied_transitions(run: TrainingResult, job: Job) -> TrainingResult:
    """Add the transition counts that the covariates of a job imply, if it has any."""
    if not run.model.n_covariates:
        return run
    counts = count_implied_transitions(run.model, Sequences(job.arrays), job.weights, Threads())
    return run._replace(implied_transitions=counts)


def is_single_numeric_group(column_groups: ColumnGroups) -> bool:
    """Return whether one numeric family models all columns, with no regressors."""
    key, family, *_ = column_group = column_groups[0]
    return key is None and not (
        family._is_categorical or column_group.has_regressors or column_groups.covariates
    )


def restrict_to_topology(model: Model, topology: Any) -> Model:
    """Zero the probabilities that `topology` forbids; return `model` if none change."""
    if isinstance(topology, str) and topology == "ergodic":
        return model
    return parse_topology(topology, model.n_states).restrict_model(model)


def configure_as_submodel[Estimator](estimator: Estimator) -> Estimator:
    """Resolve "auto" in `n_init` and `tol`, for a component of another estimator."""
    for name, value in SUBMODEL_DEFAULTS.items():
        if is_auto(getattr(estimator, name)):
            setattr(estimator, name, value)
    return estimator


def resolve_layout(layout: Layout, init: Any) -> Layout:
    """Return the layout of the fitted `init`, or `layout` if `init` is None."""
    if init is None:
        return layout
    init_layout = Layout.from_estimator(init)
    if init_layout.names or init_layout.n_features != layout.n_features:
        return init_layout
    return init_layout._replace(names=layout.names)


def is_wider(layout: Layout, init_layout: Layout) -> bool:
    """Return whether the columns of `layout` strictly include `init_layout`'s."""
    if init_layout.names:
        return set(init_layout.names) < set(layout.names or ())
    return init_layout.n_features < layout.n_features


def merge_categories(first: Any, second: Any) -> list[Any]:
    """Return the union of two lists of categories by column; either may be None.

    Text and numbers are not mixed: new categories of the other type remain unseen.
    """
    if first is None or second is None:
        return first or second
    merged = []
    for existing, added in zip(first, second, strict=True):
        if existing is not None and len(added) and not len(existing):
            existing = added
        elif existing is not None and (existing.dtype.kind == "U") == (added.dtype.kind == "U"):
            existing = existing if np.isin(added, existing).all() else np.union1d(existing, added)
        merged.append(existing)
    return merged


def select_arrays(sequences: Sequences, indices: IntArray) -> Sequence[Array] | Array:
    """Return the arrays of the sequences at the ascending `indices`."""
    if len(indices) == len(sequences):
        return sequences.arrays
    return [sequences.arrays[i] for i in indices.tolist()]
