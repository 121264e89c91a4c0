"""The second stage of the search: local search on the complete model.

The first stage fits single components with constant transitions, from random
initializations. This one adds mixtures, covariates and targeted proposals.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

import numpy as np

from ..._kernels.core.probabilities import update_probabilities
from ..._model.model import Model
from ..em.trainer import Trainer
from ..spec import ModelSpec
from .multi_start import CONSENSUS_FRACTION, MIN_SEARCH_ITERATIONS, SAME_OPTIMUM_NATS, Search
from .proposals import Proposals
from .random_models import Initializer, LeftRightInitializer
from .splitting import can_split_states, grow_mixtures

BUDGET_FRACTION = 0.1  # of the first stage's budget
MIN_TRANSITION_MASS = 1e-4  # per row; EM is slow to raise a smaller probability
# The initializations of each type in a round, set on the default-fits benchmark.
N_RANDOM, N_VARIANTS, N_TARGETED = 8, 6, 3
ROUNDS_PER_STATE = 1.5  # without improvement, if no random run reaches the best
MIN_FEATURES_TO_WEIGHT = 4  # among fewer, random projections find the informative ones
SLOPE_DEVIATION = 3.0  # of a standardized logit slope; near separation they are large
MIN_INTERCEPT = -4.0  # log odds; the slopes of a rarer transition have no gradient


def apply_transition_model(model: Model, spec: ModelSpec) -> Model:
    """Attach any `spec.transition_model`, after raising the smallest transitions."""
    if model.transition_model or not spec.transition_model:
        return model
    transmat = update_probabilities(
        model.transmat, model.transmat, MIN_TRANSITION_MASS / model.n_states
    )
    return spec.transition_model.attach_to(model.replace_transitions(model.startprob, transmat))


def refine_search(
    previous: Search,
    one_state_model: Model,
    covariate_trainer: Trainer | None,
    rng: np.random.Generator,
    is_unanimous: bool,
) -> Search:
    """Return a search that resumes from the best runs of `previous`.

    A `covariate_trainer` has the same frames, with their transition covariates.
    """
    if covariate_trainer:
        spec = previous.spec
        search = Search(covariate_trainer, spec, BUDGET_FRACTION)
        search.run_successive_halving(
            apply_transition_model(m, spec) for m in previous.get_best_models()
        )
    else:
        search = previous.resume(BUDGET_FRACTION)
    _Refinement(search, one_state_model, previous.trainer, rng).run(is_unanimous)
    return search


class _Refinement:
    """Adds runs to `search`; `trainer` has its frames, without any covariates."""

    def __init__(
        self, search: Search, one_state_model: Model, trainer: Trainer, rng: np.random.Generator
    ) -> None:
        self.search = search
        self.spec = search.spec
        self.one_state_model = one_state_model
        self.trainer, self.rng = trainer, rng
        self.proposals = Proposals(one_state_model, self.spec, trainer, rng)
        self.clusters = self.proposals.draw_clusters()

    def run(self, is_unanimous: bool) -> None:
        """Run rounds until several in a row bring no improvement.

        If the first stage `is_unanimous`, or was thorough, there are rounds only if a
        targeted proposal shows that it missed something.
        """
        search = self.search
        if not self._try_targeted() and (is_unanimous or self._is_covered_by_first_stage()):
            return
        initializers = self._get_initializers()
        draws = _merge_round_robin(map(initializer.draw, count()) for initializer in initializers)
        rounds, n_rounds_no_change = self._propose_rounds(initializers), 0
        scores: list[float] = []
        while search.budget > MIN_SEARCH_ITERATIONS:
            previous_score = search.best_score
            search.run_successive_halving(next(rounds), is_exhaustive=True)
            models = map(self._expand_model, islice(draws, N_RANDOM))
            scores += search.run_successive_halving(models, is_exhaustive=True)
            n_rounds_no_change += 1
            if search.best_score > previous_score + SAME_OPTIMUM_NATS:
                rounds, n_rounds_no_change = self._propose_rounds(initializers), 0
            agreement = np.mean(np.greater(scores, search.best_score - SAME_OPTIMUM_NATS))
            limit = ROUNDS_PER_STATE * self.spec.n_states * (1 - agreement / CONSENSUS_FRACTION)
            if n_rounds_no_change >= max(limit, 1):
                return

    def _is_covered_by_first_stage(self) -> bool:
        """Return whether the first stage searched this same model thoroughly.

        It has state splitting for Gaussians, and extra rounds for categories.
        """
        spec = self.spec
        return (
            spec.topology.is_ergodic
            and not spec.transition_model
            and spec.n_mix == len(spec.emissions) == 1
            and (bool(spec.n_categories) or can_split_states(self.one_state_model, self.trainer))
        )

    def _try_targeted(self) -> bool:
        """Try one proposal of each type; return whether the best run improved."""
        search = self.search
        previous_score = search.best_score
        best = search.best.model._replace(transition_model=None)
        models = list(islice(self.proposals.assign_unexplained_span(best), 1))
        if self.trainer.sequences.n_features >= MIN_FEATURES_TO_WEIGHT:
            models += islice(self.clusters, 2)
        search.run_successive_halving(map(self._expand_model, models))
        return search.best_score > previous_score + SAME_OPTIMUM_NATS

    def _get_initializers(self) -> list[Initializer]:
        """Return the types of initialization that suit the topology."""
        topology = self.spec.topology
        initializers: list[Initializer] = []
        if topology.starts.all():
            initializers.append(self.proposals)
        if topology.is_left_right:
            initializers.append(
                LeftRightInitializer(self.one_state_model, self.spec, self.trainer, self.rng)
            )
        return initializers

    def _propose_rounds(self, initializers: list[Initializer]) -> Iterator[list[Model]]:
        """Yield a list of variants of the current best model for each round."""
        best, proposals = self.search.best.model, self.proposals
        constant = best._replace(transition_model=None)
        variants = _merge_round_robin(
            initializer.generate_variants(constant) for initializer in initializers
        )
        targeted = [
            proposals.assign_unexplained_span(constant),
            proposals.assign_neighbourhood(constant),
        ]
        if not self.spec.topology.is_ergodic:
            targeted.append(proposals.permute_states(constant))
        while True:
            models = [next(self.clusters), proposals.refit_clusters(constant)]
            models += islice(variants, N_VARIANTS)
            for iterator in targeted:
                models += islice(iterator, N_TARGETED)
            models = list(map(self._expand_model, models))
            if self.spec.n_mix > 1:
                models += [self._split_state_again(best) for _ in range(N_VARIANTS)]
            if best.transition_model:
                models += [self._perturb_slopes(best) for _ in range(N_VARIANTS)]
            yield models

    def _expand_model(self, model: Model) -> Model:
        """Add the mixtures and the covariates to a model of single components."""
        model = grow_mixtures(model, self.spec.n_components, self.trainer, self.rng)
        has_covariates = self.search.best.model.transition_model is not None
        return apply_transition_model(model, self.spec) if has_covariates else model

    def _split_state_again(self, model: Model) -> Model:
        """Give one random state new components, and keep those of the others."""
        other = self._expand_model(self.proposals.refit(model._replace(transition_model=None)))
        states = np.arange(model.n_states)
        states[self.rng.integers(model.n_states)] += model.n_states
        pairs = zip(model.emissions, other.emissions, strict=True)
        return model._replace(emissions=tuple(a.join([b]).take(states) for a, b in pairs))

    def _perturb_slopes(self, model: Model) -> Model:
        """Draw new covariate slopes for the transitions out of one random state."""
        transition_model = apply_transition_model(
            model._replace(transition_model=None), self.spec
        ).transition_model
        weights = model.transition_model.weights.copy()
        state = self.rng.integers(model.n_states)
        row = SLOPE_DEVIATION * self.rng.standard_normal(weights.shape[1:])
        row[:, 0] = transition_model.weights[state, :, 0].clip(MIN_INTERCEPT) - abs(row[:, 1:]).sum(
            axis=1
        )
        weights[state] = row * transition_model.is_free[state, :, None]
        return model.replace_transition_model(transition_model.replace_arrays(weights))


def _merge_round_robin(iterators: Iterable[Iterator[Model]]) -> Iterator[Model]:
    return chain.from_iterable(zip(*iterators, strict=True))
