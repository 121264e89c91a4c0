"""Maximum mutual information training of class models (vehicle paper, section 3).

Maximum likelihood fits each model to its class alone. Extended Baum-Welch updates of
the emissions raise each sequence's true class relative to the others. The
objective is the sum over sequences of log p(O | true class) - log sum_k p(O | class k):
the numerator and the denominator.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.special import log_softmax

from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._training.em.m_step import Priors
from .._typing import BoolArray, FloatArray, IntArray
from ..inference import _passes as passes

# Whole-sequence posteriors are 0 or 1 and give no gradient, so every sequence counts as
# this many frames of evidence.
EVIDENCE_FRAMES = 1.0
LIKELIHOOD_WEIGHT = 0.05  # of the likelihood term, which regularizes sparse components
MIN_POSTERIOR = 1e-3  # a class with a lower posterior is left out of the denominator
MAX_CANDIDATE_CLASSES = 16  # per sequence, so that the cost is linear in the classes
BATCH_SIZE = 1024  # sequences whose scores under all the classes are held at once
INITIAL_SMOOTHING_FACTOR = 2.0  # E of extended Baum-Welch; larger gives shorter steps
MAX_BACKTRACKS = 6  # doublings of the smoothing factor in one iteration
# mmi_iter="auto" takes these steps, and keeps them if a sign test reaches this z-score.
AUTO_ITERATIONS, MIN_Z_SCORE = 2, 2


class Evaluation(NamedTuple):
    """The class posteriors and the MMI objective under a set of models."""

    models: list[Model]
    posteriors: FloatArray  # (n_sequences, n_candidates)
    is_correct: BoolArray  # (n_sequences,) whether the true class is predicted
    objective: float


@dataclass(frozen=True)
class MMITrainer:
    """Extended Baum-Welch training, on the sequences of all the classes."""

    sequences: Sequences
    weights: FloatArray  # (n_sequences,)
    y_true: IntArray  # (n_sequences,) class indices
    priors: Priors
    threads: Threads
    is_trainable: BoolArray  # (n_classes,); augmented classes would overfit again
    # (n_sequences, n_candidates) the competing classes, including the true one.
    # `train` selects them.
    candidates: IntArray = field(default_factory=lambda: np.zeros((0, 0), np.intp))

    @cached_property
    def candidate_indices(self) -> list[tuple[IntArray, IntArray]]:
        """For each class, the rows and columns at which it is a candidate."""
        order = self.candidates.argsort(axis=None, kind="stable")
        ends = np.bincount(self.candidates.ravel()).cumsum()[:-1]
        return [divmod(cells, self.candidates.shape[1]) for cells in np.split(order, ends)]

    def select_candidates(self, models: list[Model]) -> IntArray:
        """Select each sequence's candidates: all the classes, or the most likely few.

        With many classes, a subsample of the frames selects them, so that the cost of
        training is linear in the data and not quadratic in the classes.
        """
        n_classes, n_sequences = len(models), len(self.sequences)
        if n_classes <= MAX_CANDIDATE_CLASSES:
            return np.tile(np.arange(n_classes), (n_sequences, 1))
        stride = -(-n_classes // (2 * MAX_CANDIDATE_CLASSES))
        arrays = [x[:: max(min(stride, len(x) // 4), 1)] for x in self.sequences.arrays]
        candidate_batches = []
        for start in range(0, n_sequences, BATCH_SIZE):
            batch = Sequences(arrays[start : start + BATCH_SIZE])
            scores = passes.score(models, batch, self.threads)
            scores[np.arange(len(batch)), self.y_true[start : start + BATCH_SIZE]] = np.inf
            order = np.argpartition(-scores, MAX_CANDIDATE_CLASSES)
            candidate_batches.append(order[:, :MAX_CANDIDATE_CLASSES])
        return np.sort(np.concatenate(candidate_batches))

    def train(self, models: list[Model], n_iter: int | None) -> list[Model]:
        """Take up to `n_iter` steps; with None, keep a few if they reduce the errors.

        If the models are well specified, maximum likelihood is the better estimate, and
        the steps correct no more errors than they introduce. A sign test decides.
        """
        if not self.candidates.size:
            return replace(self, candidates=self.select_candidates(models)).train(models, n_iter)
        before = self.evaluate(models)
        if n_iter is not None:
            return self.maximize_objective(before, n_iter).models
        # Correcting fewer errors than this could not be significant.
        if self.weights[~before.is_correct].sum() <= MIN_Z_SCORE**2:
            return models
        after = self.maximize_objective(before, AUTO_ITERATIONS)
        n_corrected = self.weights[after.is_correct & ~before.is_correct].sum()
        n_introduced = self.weights[before.is_correct & ~after.is_correct].sum()
        margin = MIN_Z_SCORE * np.sqrt(n_corrected + n_introduced)
        return after.models if n_corrected - n_introduced > margin else models

    def maximize_objective(self, evaluation: Evaluation, n_iter: int) -> Evaluation:
        """Take up to `n_iter` steps, backtracking until each raises the objective."""
        smoothing_factor = INITIAL_SMOOTHING_FACTOR
        for _ in range(n_iter):
            trainable_classes = np.flatnonzero(self.is_trainable).tolist()
            statistics = {k: self.accumulate_statistics(evaluation, k) for k in trainable_classes}
            for _ in range(MAX_BACKTRACKS):
                models = evaluation.models.copy()
                for k, (numerator, denominator) in statistics.items():
                    models[k] = self.update_emissions(
                        models[k], numerator, denominator, smoothing_factor
                    )
                proposal = self.evaluate(models)
                if proposal.objective > evaluation.objective:
                    break
                smoothing_factor *= 2
            else:
                break
            evaluation = proposal
        return evaluation

    def evaluate(self, models: list[Model]) -> Evaluation:
        """Score every sequence under its candidates' models."""
        if len(models) <= MAX_CANDIDATE_CLASSES:  # each tile then serves all the models
            scores = passes.score(models, self.sequences, self.threads)
        else:
            scores = np.empty(self.candidates.shape)
            for model, (rows, columns) in zip(models, self.candidate_indices, strict=True):
                class_scores = passes.score([model], self._select_sequences(rows), self.threads)
                scores[rows, columns] = class_scores[:, 0]
        scores *= EVIDENCE_FRAMES / self.sequences.lengths[:, None]
        log_posteriors = log_softmax(scores, axis=1)
        is_true_class = self.candidates == self.y_true[:, None]
        objectives = (log_posteriors + LIKELIHOOD_WEIGHT * scores)[is_true_class]
        is_correct = is_true_class[np.arange(len(log_posteriors)), log_posteriors.argmax(axis=1)]
        return Evaluation(
            models, np.exp(log_posteriors), is_correct, (objectives * self.weights).sum()
        )

    def accumulate_statistics(
        self, evaluation: Evaluation, k: int
    ) -> tuple[Statistics, Statistics]:
        """Return class k's numerator and denominator statistics, minus overlap."""
        rows, columns = self.candidate_indices[k]
        is_true_class = self.y_true[rows] == k
        posterior = evaluation.posteriors[rows, columns]
        numerator = is_true_class * (1 - posterior + LIKELIHOOD_WEIGHT)
        denominator = ~is_true_class * posterior * (posterior > MIN_POSTERIOR)
        weights = self.weights[rows] / self.sequences.lengths[rows]
        model = evaluation.models[k]
        return (
            self._run_e_step(model, rows, weights * numerator),
            self._run_e_step(model, rows, weights * denominator),
        )

    def _run_e_step(self, model: Model, rows: IntArray, weights: FloatArray) -> Statistics:
        """Run the E-step on the sequences of `rows` that have nonzero weight."""
        nonzero = np.flatnonzero(weights).tolist() or [0]
        return passes.run_e_step(
            model, self._select_sequences(rows[nonzero]), weights[nonzero], self.threads
        )

    def _select_sequences(self, rows: IntArray) -> Sequences:
        """Return the sequences at the indices `rows`."""
        return Sequences([self.sequences.arrays[i] for i in rows.tolist()])

    def update_emissions(
        self, model: Model, numerator: Statistics, denominator: Statistics, smoothing_factor: float
    ) -> Model:
        """Update a model of one emission family, leaving its point masses unchanged."""
        (distribution, *point_masses), prior = model.emissions, self.priors.emissions[0]
        statistics = numerator.emissions[0], denominator.emissions[0]
        updated = distribution.update_extended_baum_welch(
            *statistics, smoothing_factor, prior, self.priors.fixed
        )
        return model._replace(emissions=(updated, *point_masses))
