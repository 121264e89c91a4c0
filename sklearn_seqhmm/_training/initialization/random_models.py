"""Random initializations: each assigns frames to states, and fits the states."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..._kernels.core.probabilities import update_probabilities
from ..._model.model import Model
from ..._typing import BoolArray, FloatArray, IntArray
from ...inference import _passes as passes
from ..em.m_step import run_m_step
from ..em.trainer import Trainer
from ..spec import ModelSpec
from .points import TIE_EPSILON, FrameEmbedding, compute_thresholds, draw_length

UNASSIGNED = -1
# Pseudo-count smoothing of categorical models, in average frames per assigned frame. EM
# is slow to raise a probability near zero.
RANDOM_SMOOTHING, VARIANT_SMOOTHING = 0.05, 0.01


class Initializer:
    """Draws initial models for a spec, with one component per state."""

    def __init__(
        self, one_state_model: Model, spec: ModelSpec, trainer: Trainer, rng: np.random.Generator
    ) -> None:
        self.trainer, self.rng = trainer, rng
        self.n_states, self.n_frames = spec.n_states, trainer.sequences.n_frames
        self._one_state_model = one_state_model
        self._flat_start = spec.build_flat_start(one_state_model)
        self.n_categories = spec.n_categories
        self._priors = trainer.priors._replace(fixed=frozenset(["startprob"]))
        # The contribution of one average frame to the statistics of each state.
        total = trainer.accumulate_paths(self._flat_start, np.zeros(self.n_frames, np.intp))
        average = total.take(np.zeros(self.n_states, np.intp)).scale_by(1 / trainer.n_frames)
        self._average = average._replace(transitions=np.array(1 / self.n_states))

    def draw(self, index: int) -> Model:
        """Return initial model `index`; assignment methods and transition types cycle.

        The transition matrix is estimated from the assignment, or sticky, or random.
        """
        methods = [
            self._draw_clusters_model,
            self._draw_spans_model,
            self._draw_scattered_model,
            self._draw_bins_model,
        ]
        if self.n_categories:
            methods = [
                self._draw_scattered_model,
                *methods[:2],
                self._draw_scattered_model,
                *methods[2:],
                methods[2],
            ]
        method, n_states = methods[index % len(methods)], self.n_states
        model = method()
        if index % 3 == 0 and method != self._draw_scattered_model:
            return model
        transitions = (
            np.eye(n_states) if index % 3 == 1 else self.rng.dirichlet([0.4] * n_states, n_states)
        )
        return model._replace(
            transmat=update_probabilities(model.transmat, transitions, 0.1 / n_states)
        )

    def generate_variants(self, model: Model) -> Iterator[Model]:
        """Yield variants of `model` in which some frames are reassigned.

        A redundant state releases its frames, and takes part of another state's. For
        categorical data, half of the variants reassign a few categories instead.
        """
        rng = self.rng
        best, second = self._find_top_two_states(model)
        removal_order = self._rank_by_removal_loss(model)
        while True:
            if self.n_categories and rng.random() < 0.5:
                yield self._fit_assignment(self._move_neighbourhoods(best), VARIANT_SMOOTHING)
                continue
            redundant = removal_order[(rng.geometric(0.5) - 1) % self.n_states]
            states = np.where(best == redundant, second, best)
            sizes = np.sqrt(np.bincount(states)).cumsum()
            parent = sizes.searchsorted(sizes[-1] * rng.random(), side="right")
            members = (states == parent).nonzero()[0]
            states[members[self._choose_subset(members, states)]] = redundant
            yield self._fit_assignment(states, VARIANT_SMOOTHING)

    def assign_sequences(self, model: Model, count: int) -> Iterator[Model]:
        """Yield variants that give the most redundant state one sequence each.

        The sequences are the first `count` of the trainer.
        """
        best, second = self._find_top_two_states(model)
        redundant = self._rank_by_removal_loss(model)[0]
        for index in range(count):
            states = np.where(best == redundant, second, best)
            self.trainer.sequences.split(states)[index][:] = redundant
            yield self._fit_assignment(states)

    @cached_property
    def _embedding(self) -> FrameEmbedding:
        frames, scale = self.trainer.frames, self.trainer.scale
        return FrameEmbedding(frames, scale, self._one_state_model, self.rng)

    def _fit_assignment(self, states: IntArray, smoothing: float = 0) -> Model:
        """Fit each state to its frames, plus an average frame so that none is empty."""
        pseudo_count = 1.0
        if self.n_categories:
            pseudo_count += smoothing * np.count_nonzero(states >= 0) / self.n_states
        statistics = self.trainer.accumulate_paths(self._flat_start, states)
        statistics = statistics.add(self._average.scale_by(pseudo_count))
        priors = self._priors.build_stage_priors(self._flat_start, statistics)
        return run_m_step(self._flat_start, statistics, priors)

    def _draw_clusters_model(self) -> Model:
        """Assign each frame to the nearest k-means++ seed."""
        nearest = np.full(self.n_frames, np.inf)
        states = np.zeros(self.n_frames, np.intp)
        seed = int(self.rng.integers(self.n_frames))
        for state in range(self.n_states):
            distances = self._embedding.compute_distances(seed)
            states[distances < nearest * (1 - TIE_EPSILON)] = state
            nearest = np.minimum(nearest, distances)
            totals = nearest.cumsum()
            seed = int(totals[:-1].searchsorted(totals[-1] * self.rng.random()))
        return self._fit_assignment(states, RANDOM_SMOOTHING)

    def _draw_spans_model(self) -> Model:
        """Assign one random span of frames to each state."""
        length = draw_length(4, self.n_frames / self.n_states / 2, self.rng)
        begins = self.rng.integers(max(self.n_frames - length, 1), size=self.n_states)
        states = np.full(self.n_frames, UNASSIGNED)
        for state, begin in enumerate(begins.tolist()):
            states[begin : begin + length] = state
        return self._fit_assignment(states, RANDOM_SMOOTHING)

    def _draw_scattered_model(self) -> Model:
        """Assign random frames to each state: one, or up to one per category."""
        max_count = min(max([1, *self.n_categories]), self.n_frames // self.n_states)
        size = draw_length(1 + max_count // 10, max_count, self.rng), self.n_states
        states = np.full(self.n_frames, UNASSIGNED)
        states[self.rng.integers(self.n_frames, size=size)] = np.arange(self.n_states)
        return self._fit_assignment(states, RANDOM_SMOOTHING)

    def _draw_bins_model(self) -> Model:
        """Assign frames by quantile bins of a moving mean, or a moving magnitude."""
        values = self._embedding.project(slice(None))
        if len(self.trainer.scale.mean) and self.rng.random() < 0.6:
            values = abs(values)
        values = self._embedding.smooth(values)
        fractions = self.rng.dirichlet([4] * self.n_states).cumsum()[:-1]
        return self._fit_assignment(compute_thresholds(values, fractions).searchsorted(values))

    def _find_top_two_states(self, model: Model) -> tuple[IntArray, IntArray]:
        """Return the most probable and second most probable state of each frame."""
        trainer = self.trainer
        posteriors = passes.compute_posteriors(model, trainer.sequences, trainer.threads)
        posteriors *= 1 + TIE_EPSILON * np.arange(self.n_states)
        best = posteriors.argmax(axis=1)
        posteriors[np.arange(self.n_frames), best] = -1
        return best, posteriors.argmax(axis=1)

    def _rank_by_removal_loss(self, model: Model) -> IntArray:
        """Order the states by the log-likelihood lost on their removal, ascending."""
        n_states, trainer = self.n_states, self.trainer
        models = [
            model._replace(
                startprob=update_probabilities(is_allowed, model.startprob),
                transmat=update_probabilities(
                    is_allowed[None].repeat(n_states, 0), model.transmat, 1e-3
                ),
            )
            for is_allowed in 1 - np.eye(n_states)
        ]
        scores = passes.score(models, trainer.sequences, trainer.threads)
        totals = (scores.clip(-1e100) * trainer.weights[:, None]).sum(axis=0)
        return (totals.max() - totals).round(4).argsort(kind="stable")

    def _choose_subset(self, members: IntArray, states: IntArray) -> BoolArray:
        """Mark a subset of `members`, by adjacent state, projection or magnitude."""
        rng = self.rng
        values: FloatArray
        if (method_draw := rng.random()) < 0.2:
            adjacent_states = states.take(members + 2 * rng.integers(2) - 1, mode="clip")
            values = rng.standard_normal(self.n_states)[adjacent_states]
        else:
            values = self._embedding.project(members)
            values = abs(values) if method_draw < 0.45 else values
            values = self._embedding.smooth(values) if rng.random() < 0.5 else values
        if rng.random() < 0.6:
            return values > values.sum() / len(values) + TIE_EPSILON
        return values > compute_thresholds(values, rng.uniform(0.7, 0.98))

    def _move_neighbourhoods(self, states: IntArray) -> IntArray:
        """Reassign the nearest neighbours of a few random frames to other states."""
        rng, n_states, moved = self.rng, self.n_states, states.copy()
        for seed in rng.integers(self.n_frames, size=rng.integers(1, 4)).tolist():
            distances = self._embedding.compute_distances(seed)
            is_near = distances < compute_thresholds(distances, 0.3 * rng.random() / n_states)
            moved[is_near] = (states[seed] + rng.integers(1, n_states)) % n_states
        return moved


class LeftRightInitializer(Initializer):
    """An initializer for left-right topologies, which segments sequences in time."""

    def draw(self, index: int) -> Model:
        """Return a model that segments all sequences in the same random proportions."""
        fractions = self.rng.dirichlet([1 + index % 3] * self.n_states).cumsum()[:-1]
        progress = self._compute_relative_positions(np.zeros(self.n_frames, np.intp))
        return self._fit_assignment(fractions.searchsorted(progress))

    def generate_variants(self, model: Model) -> Iterator[Model]:
        """Yield variants in which two adjacent states merge, and one is split."""
        rng, best = self.rng, self._find_top_two_states(model)[0]
        while True:
            states = best - (best >= rng.integers(1, self.n_states))
            cut = states[rng.integers(self.n_frames)] + rng.uniform(0.05, 0.95)
            yield self._fit_assignment(
                states + (states + self._compute_relative_positions(states) > cut)
            )

    def _compute_relative_positions(self, states: IntArray) -> FloatArray:
        """Return each frame's relative position in its state segment, in [0, 1)."""
        is_segment_start = np.diff(states, prepend=states[0]) != 0
        is_segment_start[self.trainer.sequences.lengths.cumsum()[:-1]] = True
        runs = is_segment_start.cumsum()
        sizes = np.bincount(runs)
        return (np.arange(self.n_frames) - (sizes.cumsum() - sizes)[runs]) / sizes[runs]
