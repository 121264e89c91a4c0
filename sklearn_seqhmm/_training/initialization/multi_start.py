"""Multi-start search by successive halving, with local search from the best run."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count, islice
from math import inf
from typing import NamedTuple

from ..._model.model import Model
from ..em.loop import TrainingResult, has_stale_prior, run_accelerated_baum_welch
from ..em.trainer import TOL_DOUBLING_ITERATIONS, Trainer
from ..spec import ModelSpec
from .random_models import Initializer

# The EM iterations in each round of successive halving; a third of the runs survive.
ROUND_ITERATIONS = 6, 12, 24, 48
SEARCH_TOL_NATS = 0.1  # the remaining improvement at which a run has converged
SAME_OPTIMUM_NATS = 0.3  # runs that end closer than this reached the same optimum
# A run's projected improvement, as a multiple of that of its last three iterations.
PROJECTION_FACTOR = 30
N_BATCH_VARIANTS, N_BATCH_RANDOM = 8, 4  # in each batch after the first
# The search stops once this fraction of the runs is within 1 nat of the best.
CONSENSUS_FRACTION = 0.75
MAX_CANDIDATES = 3  # the distinct optima that are compared again on other data
# The best run is restarted while that raises its log prior by STALE_NATS. The increase
# shrinks geometrically, and is quadratic in the error, so the threshold is small.
STALE_NATS, MAX_PRIOR_UPDATES = 1e-3, 20

# The budget, in iterations, processed frames and operations (a few seconds).
MAX_SEARCH_ITERATIONS, MAX_SEARCH_FRAMES, MAX_SEARCH_OPERATIONS = 4000, 4e7, 2e10
MIN_SEARCH_ITERATIONS = 120  # the smallest budget for which another batch is started


class ScoredRun(NamedTuple):
    """A run with its score."""

    score: float  # the log-likelihood, less the degeneracy penalty
    run: TrainingResult


class Search:
    """The runs on one trainer's data, within a budget of EM iterations."""

    def __init__(self, trainer: Trainer, spec: ModelSpec, budget_fraction: float = 1) -> None:
        self.trainer, self.spec = replace(trainer, is_quiet=True), spec
        n_frames = trainer.sequences.n_frames
        max_iterations = min(
            MAX_SEARCH_FRAMES / n_frames, MAX_SEARCH_OPERATIONS / spec.estimate_work(n_frames)
        )
        self.budget = min(MAX_SEARCH_ITERATIONS, budget_fraction * max_iterations)
        self.has_enough_budget = self.budget > MIN_SEARCH_ITERATIONS and n_frames > spec.n_states
        if trainer.progress:
            trainer.progress.start_stage("search", self.budget)
        self._finished: list[ScoredRun] = []  # the best first
        self._final_scores: list[float] = []  # the final score of every run

    @property
    def best(self) -> TrainingResult:
        """The best run that has finished."""
        return self._finished[0].run

    @property
    def best_score(self) -> float:
        """The penalized log-likelihood of `best`."""
        return self._finished[0].score

    @property
    def is_unanimous(self) -> bool:
        """Whether every run has reached the best optimum."""
        return min(self._final_scores) > self.best_score - SAME_OPTIMUM_NATS

    def resume(self, budget_fraction: float) -> Search:
        """Return a search with the same finished runs, and a new budget."""
        search = Search(self.trainer, self.spec, budget_fraction)
        search._finished = self._finished
        return search

    def get_best_models(self) -> list[Model]:
        """Return the best distinct optima, whose ranking may change on other data."""
        distinct = self._finished[:1]
        margin = 5 + len(self.trainer.sequences)  # each chunk lacks its history
        for scored in self._finished:
            if distinct[0].score - margin < scored.score < distinct[-1].score - SAME_OPTIMUM_NATS:
                distinct.append(scored)
        return [scored.run.model for scored in distinct[:MAX_CANDIDATES]]

    def run_successive_halving(
        self, models: Iterable[Model], is_exhaustive: bool = False
    ) -> list[float]:
        """Train `models` by successive halving; return the final score of each.

        With `is_exhaustive`, every run that is projected to exceed the best survives.
        """
        n_earlier = len(self._final_scores)
        runs = [TrainingResult(model, [], False) for model in models]
        for n_iter in ROUND_ITERATIONS:
            is_last = n_iter == ROUND_ITERATIONS[-1] or self.budget < n_iter * len(runs)
            if is_last and runs:
                n_iter = int(min(max(self.budget / len(runs), 2), n_iter))
            scored_runs = _sort_by_score([self._advance_run(run, n_iter) for run in runs])
            has_ended = [scored.run.converged or is_last for scored in scored_runs]
            finished = [
                scored
                for scored, is_finished in zip(scored_runs, has_ended, strict=True)
                if is_finished
            ]
            self._finished = _sort_by_score(self._finished + finished)
            n_survivors = max(len(scored_runs) / (1 if is_exhaustive else 3), 2)
            runs = []
            for rank, scored in enumerate(scored_runs):
                if rank < n_survivors and not has_ended[rank] and self._can_exceed_best(scored):
                    runs.append(scored.run)
                else:
                    self._final_scores.append(scored.score)
        return self._final_scores[n_earlier:]

    def explore(self, initializer: Initializer, initial_models: list[Model]) -> None:
        """Train `initial_models` and random ones, and then variants of the best."""
        random_models = map(initializer.draw, count())
        batch_size = min(4 + 2 * initializer.n_states, int(2 * self.budget / MIN_SEARCH_ITERATIONS))
        self.run_successive_halving([*initial_models, *islice(random_models, max(batch_size, 1))])
        variants, n_rounds_no_change = initializer.generate_variants(self.best.model), 0
        while (
            self.budget > MIN_SEARCH_ITERATIONS
            and n_rounds_no_change < self._get_max_rounds_no_change(initializer.n_states)
        ):
            previous_score = self.best_score
            self.run_successive_halving(
                [*islice(variants, N_BATCH_VARIANTS), *islice(random_models, N_BATCH_RANDOM)]
            )
            n_rounds_no_change += 1
            if self.best_score > previous_score + SAME_OPTIMUM_NATS:
                variants = initializer.generate_variants(self.best.model)
                n_rounds_no_change = 0

    def _get_max_rounds_no_change(self, n_states: int) -> float:
        """Return the maximum number of consecutive batches with no improvement.

        Local optima multiply with the states, and with the partitions of the
        categories.
        """
        near_best_count = sum(score > self.best_score - 1 for score in self._final_scores)
        n_rounds = 2 * (n_states - 1) / 3 + 2 * bool(self.spec.n_categories)
        return n_rounds * (1 - near_best_count / len(self._final_scores) / CONSENSUS_FRACTION)

    def update_stale_prior(self) -> None:
        """Resume the best run until its prior is independent of its initialization."""
        for _ in range(MAX_PRIOR_UPDATES):
            if not has_stale_prior(self.best, self.trainer.priors, STALE_NATS):
                return
            self._finished = [
                self._advance_run(self.best, ROUND_ITERATIONS[0]),
                *self._finished[1:],
            ]

    def _advance_run(self, run: TrainingResult, n_iter: int) -> ScoredRun:
        run = run_accelerated_baum_welch(
            run.model,
            self.trainer.run_e_step,
            self.trainer.priors,
            min(n_iter, self.trainer.max_iter),
            SEARCH_TOL_NATS,
            TOL_DOUBLING_ITERATIONS,
            statistics=run.statistics,
            max_remaining=inf,  # checked by the last stage, on all the data
        )
        self.budget -= len(run.history)
        if progress := self.trainer.progress:
            value = run.log_likelihood / self.trainer.n_frames
            progress.advance(len(run.history), f"Multi-start run: {value:.6f} per frame")
        return ScoredRun(run.log_likelihood - self.trainer.compute_degeneracy_penalty(run), run)

    def _can_exceed_best(self, scored: ScoredRun) -> bool:
        history = scored.run.history[-4:]
        projected_score = scored.score + PROJECTION_FACTOR * (history[-1] - history[0])
        return not self._finished or projected_score > self.best_score + SAME_OPTIMUM_NATS


def _sort_by_score(scored_runs: list[ScoredRun]) -> list[ScoredRun]:
    """Sort by descending score; near ties keep their order, regardless of rounding."""
    max_score = max((scored.score for scored in scored_runs), default=0)
    return sorted(scored_runs, key=lambda scored: round(max_score - scored.score, 3))
