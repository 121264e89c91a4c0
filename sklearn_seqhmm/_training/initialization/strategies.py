"""Complete training strategies, from a model spec to a trained model."""

from collections.abc import Callable
from itertools import permutations

import numpy as np
lazy from scipy.optimize import quadratic_assignment

from ..._model.model import Model
from ..em.loop import TrainingResult
from ..em.trainer import Trainer
from ..spec import ModelSpec
from .multi_start import Search
from .random_models import Initializer, LeftRightInitializer
from .refinement import apply_transition_model, refine_search
from .split_merge import group_into_mixtures
from .splitting import (
    build_splitter,
    can_split_states,
    grow_mixtures,
    grow_states,
    reuse_redundant_states,
)
from .state_order import compute_canonical_order
from .subsample import Subsample

N_ASSIGNMENT_RESTARTS = 10  # of the quadratic assignment, which has local optima
MAX_ENUMERATED_STATES = 7  # whose 5,040 orders take a few milliseconds to score
N_SHORT_RUNS = 8  # random initializations, if states cannot be split
N_MIXTURE_INITS = 5  # one deterministic split, and the rest random
MAX_GROUPED_COMPONENTS = 16  # in total; grouping tries every pair


def fit_model(spec: ModelSpec, trainer: Trainer, seed: int, restart: int | None) -> TrainingResult:
    """Train a model of `spec` from one initialization, or by multi-start search.

    `restart=None` selects the search. Restart 0 is the default initialization, which
    ignores `seed` if states can be split.
    """
    rng = np.random.default_rng([seed, restart or 0])
    # Initialization uses unconstrained, constant transitions, which have fast kernels.
    transition_model = spec.transition_model
    constant_trainer = (
        trainer.split_covariates(transition_model.n_covariates) if transition_model else trainer
    )
    one_state_model = fit_one_state(spec, constant_trainer)
    models = []
    if restart is None and spec.n_states * spec.n_mix > 1:
        models = search_models(one_state_model, spec, constant_trainer, trainer, rng)
    if models and not transition_model:
        run = trainer.baum_welch(models[0])
    elif not models:
        run = fit_single_restart(one_state_model, spec, constant_trainer, rng, restart or 0)
    if transition_model:
        candidates = [apply_transition_model(m, spec) for m in models or [run.model]]
        run = select_best(
            list(map(trainer.baum_welch, candidates)), trainer.compute_degeneracy_penalty
        )
    is_unordered = spec.topology.is_ergodic and spec.n_states > 1
    return sort_states_canonically(run, trainer) if is_unordered else run


def sort_states_canonically(run: TrainingResult, trainer: Trainer) -> TrainingResult:
    """Renumber the states of an ergodic model, so that refits agree."""
    order = compute_canonical_order(run.model, run.statistics, trainer.priors.emissions)
    return run._replace(model=run.model.reorder(order), statistics=run.statistics.take(order))


def fit_one_state(spec: ModelSpec, trainer: Trainer) -> Model:
    """Fit the model of one state and one component."""
    one = np.ones((1, 1))
    model = trainer.fit_to_paths(Model(one[0], one, spec.emissions, None, spec.labels))
    is_fitted = all(d.is_closed_form for d in model.emissions)
    return model if is_fitted else trainer.fit_to_paths(model)


def initialize_from_slices(one_state_model: Model, spec: ModelSpec, trainer: Trainer) -> Model:
    """Assign equal time slices to the states, and refine them by Baum-Viterbi."""
    return trainer.early.run_baum_viterbi(
        trainer.fit_to_paths(spec.build_flat_start(one_state_model))
    ).model


def fit_single_restart(
    one_state_model: Model,
    spec: ModelSpec,
    trainer: Trainer,
    rng: np.random.Generator,
    restart: int,
) -> TrainingResult:
    """Train the states from one initialization, and then the mixtures."""
    if spec.n_mix == 1:
        return fit_states(one_state_model, spec, trainer, rng, restart)
    early_trainer = trainer.early
    model = fit_states(one_state_model, spec, early_trainer, rng, restart).model
    candidates = [grow_mixtures(model, spec.n_components, trainer, rng if restart else None)]
    if component_spec := build_component_spec(spec):
        run = fit_states(one_state_model, component_spec, early_trainer, rng, restart)
        splitter = build_splitter(one_state_model, trainer)
        candidates.append(group_into_mixtures(run.model, run.statistics, spec.n_mix, splitter))
        candidates = [select_best([early_trainer.baum_welch(model) for model in candidates]).model]
    return trainer.baum_welch(candidates[0])


def fit_states(
    one_state_model: Model,
    spec: ModelSpec,
    trainer: Trainer,
    rng: np.random.Generator,
    restart: int,
) -> TrainingResult:
    """Train a model with one component in each state."""
    if spec.n_states == 1:
        return trainer.baum_welch(one_state_model)
    if restart:
        sample = Subsample(trainer, spec).trainer
        return trainer.baum_welch(
            build_initializer(one_state_model, spec, sample, rng).draw(restart)
        )
    if not spec.topology.is_ergodic:
        candidates = [initialize_from_slices(one_state_model, spec, trainer)]
        if not spec.topology.is_left_right:
            ergodic_result = fit_states(
                one_state_model, spec.with_ergodic_topology(spec.n_states), trainer.early, rng, 0
            )
            candidates.append(match_states_to_mask(ergodic_result, spec, rng))
        return select_best([trainer.baum_welch(model) for model in candidates])
    if can_split_states(one_state_model, trainer):
        run = trainer.baum_welch(grow_states(one_state_model, spec.n_states, trainer))
        return reuse_redundant_states(run, trainer)
    # Without splitting, the default initialization is the best of a few short runs.
    search = Search(Subsample(trainer, spec).trainer, spec)
    initializer = Initializer(one_state_model, spec, search.trainer, rng)
    search.run_successive_halving(map(initializer.draw, range(N_SHORT_RUNS)))
    return trainer.baum_welch(search.best.model)


def search_models(
    one_state_model: Model,
    spec: ModelSpec,
    trainer: Trainer,
    full_trainer: Trainer,
    rng: np.random.Generator,
) -> list[Model]:
    """Return the best models of a search on a subsample; none if over budget.

    `full_trainer` is `trainer` with any transition covariates.
    """
    sample = Subsample(trainer, spec)
    if not Search(sample.trainer, spec).has_enough_budget:
        return []
    search = search_states(one_state_model, spec, sample.trainer, rng)
    is_unanimous = search.is_unanimous and spec.n_mix == 1
    if sample.fraction < 1 and not spec.topology.is_left_right:
        search = search_worst_chunks(search, one_state_model, spec, sample, rng)
    if spec.n_mix > 1:
        search = search_mixtures(search.best.model, one_state_model, spec, sample.trainer, rng)
    if spec.n_states > 1:
        covariate_trainer = None
        # A subsample would lack the rare states that `search_worst_chunks` found.
        if spec.n_covariates and sample.fraction == 1:
            trainer = full_trainer
            covariate_trainer = Subsample(trainer, spec).trainer
        search = refine_search(search, one_state_model, covariate_trainer, rng, is_unanimous)
    search.update_stale_prior()
    best_models = search.get_best_models() if not sample.is_full_data else []
    if len(best_models) > 1:
        search = Search(trainer, spec, budget_fraction=0.2)
        search.run_successive_halving(best_models)
    return search.get_best_models()


def search_states(
    one_state_model: Model, spec: ModelSpec, trainer: Trainer, rng: np.random.Generator
) -> Search:
    """Search for the model with one component in each state."""
    search, initial_models = Search(trainer, spec), []
    if spec.n_states == 1:
        search.run_successive_halving([one_state_model])
        return search
    if spec.topology.is_ergodic:
        # Among few states and features, random starts find as much for less.
        is_large = max(spec.n_states, len(trainer.scale.mean)) > 3
        if is_large and can_split_states(one_state_model, trainer):
            initial_models = [grow_states(one_state_model, spec.n_states, trainer)]
    else:
        initial_models = [initialize_from_slices(one_state_model, spec, trainer)]
        if spec.topology.starts.all():
            ergodic_result = search_states(
                one_state_model, spec.with_ergodic_topology(spec.n_states), trainer, rng
            )
            initial_models.append(match_states_to_mask(ergodic_result.best, spec, rng))
    search.explore(build_initializer(one_state_model, spec, trainer, rng), initial_models)
    return search


def search_worst_chunks(
    search: Search,
    one_state_model: Model,
    spec: ModelSpec,
    sample: Subsample,
    rng: np.random.Generator,
) -> Search:
    """Try a state on each of the least likely chunks, in or outside the subsample."""
    best_models = search.get_best_models()
    trainer, worst_count = sample.insert_worst_chunks(best_models[0])
    initializer = Initializer(one_state_model, spec, trainer, rng)
    search = Search(trainer, spec, budget_fraction=0.25)
    search.run_successive_halving(best_models)
    search.run_successive_halving(initializer.assign_sequences(best_models[0], worst_count))
    return search


def search_mixtures(
    model: Model,
    one_state_model: Model,
    spec: ModelSpec,
    trainer: Trainer,
    rng: np.random.Generator,
) -> Search:
    """Search over several initializations of the mixtures of `model`."""
    generators = [None, *[rng] * (N_MIXTURE_INITS - 1)]
    candidates = [
        grow_mixtures(model, spec.n_components, trainer, generator) for generator in generators
    ]
    if component_spec := build_component_spec(spec):
        run = search_states(one_state_model, component_spec, trainer, rng).best
        splitter = build_splitter(one_state_model, trainer)
        candidates.append(group_into_mixtures(run.model, run.statistics, spec.n_mix, splitter))
    search = Search(trainer, spec)
    search.run_successive_halving(candidates)
    return search


def build_component_spec(spec: ModelSpec) -> ModelSpec | None:
    """Return the spec with a state for each component, or None if not applicable.

    States that are fitted first cover nearby frames, but the components of a true state
    may be far apart. Fitting the components first covers that case.
    """
    size = spec.n_states * spec.n_mix
    is_small = spec.n_states > 1 and size <= MAX_GROUPED_COMPONENTS
    if is_small and spec.topology.is_ergodic and len(spec.emissions) == 1:
        return spec.with_ergodic_topology(size)._replace(n_components=(1,))
    return None


def build_initializer(
    one_state_model: Model, spec: ModelSpec, trainer: Trainer, rng: np.random.Generator
) -> Initializer:
    """Return the initializer for the topology of `spec`."""
    return (LeftRightInitializer if spec.topology.is_left_right else Initializer)(
        one_state_model, spec, trainer, rng
    )


def match_states_to_mask(run: TrainingResult, spec: ModelSpec, rng: np.random.Generator) -> Model:
    """Permute an ergodic model's states to maximise the transitions in the mask."""
    mask = 1.0 * spec.topology.mask
    counts = run.statistics.transitions / run.statistics.state_occupancy.sum()
    if spec.n_states <= MAX_ENUMERATED_STATES:
        orders = np.array(list(permutations(range(spec.n_states))))
    else:
        options = {"maximize": True, "P0": "randomized", "rng": rng}
        results = [
            quadratic_assignment(mask, counts, options=options)
            for _ in range(N_ASSIGNMENT_RESTARTS)
        ]
        orders = np.array([result.col_ind for result in results])
    allowed = (counts[orders[..., None], orders[:, None]] * mask).sum(axis=(1, 2))
    order = orders[allowed.round(6).argmax()]
    return spec.topology.restrict_model(run.model.reorder(order))


def select_best(
    runs: list[TrainingResult], compute_penalty: Callable[[TrainingResult], float] = lambda _: 0.0
) -> TrainingResult:
    """Return the first of the runs whose objective is, to rounding, the highest."""
    scores = [run.history[-1] - compute_penalty(run) for run in runs]
    min_score = max(scores) - 1e-10 * abs(max(scores))
    return next(run for run, score in zip(runs, scores, strict=True) if score >= min_score)
