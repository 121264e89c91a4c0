"""EM on weighted sequences in memory: the stages of the vehicle paper's section 5.3."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._parallel import Threads
from ..._typing import FloatArray, IntArray
from ...emissions._point_masses import PointMass, mask_point_masses
from ...emissions._scale import Scale
from ...inference import _passes as passes
from ...inference._varying import split_covariates
from ..progress import Progress
from .loop import Report, TrainingResult, run_accelerated_baum_welch, run_baum_welch
from .m_step import Priors, run_m_step

# Early stages only initialize the states, so their stopping criteria are looser.
EARLY_ITERATIONS = 10
EARLY_TOL = 1e-2  # nats per frame, for up to five features; scaled for more
# A pseudo-count, since EM cannot recover from the zero counts of a Viterbi path.
HARD_PSEUDO_COUNT = 0.05
# The tolerance on the remaining improvement: in total, or per frame on large data.
TOL_NATS, TOL_NATS_PER_FRAME = 2e-3, 3e-7
# The tolerance has doubled after this many iterations, or processed frames.
TOL_DOUBLING_ITERATIONS, TOL_DOUBLING_FRAMES = 50, 4e6


@dataclass
class Trainer:
    """Weighted sequences, with the priors and stopping criteria of EM."""

    sequences: Sequences
    weights: FloatArray
    scale: Scale
    priors: Priors
    max_iter: int
    tol: float | None  # nats per frame; None selects accelerated EM
    threads: Threads
    progress: Progress | None = None
    is_quiet: bool = False  # True in a search, which reports its own progress
    masses: Sequence[PointMass] = ()

    def __post_init__(self) -> None:
        self.n_frames = self.sequences.count_weighted_frames(self.weights)  # weighted
        self.n_unweighted_frames = self.sequences.n_frames

    @cached_property
    def frames(self) -> FloatArray:
        """All frames, with NaN for point masses. This copies, so use a subsample."""
        return mask_point_masses(np.concatenate(self.sequences.arrays, dtype=float), self.masses)

    @cached_property
    def early(self) -> Trainer:
        """The trainer for an early stage, with looser stopping criteria."""
        return replace(
            self,
            max_iter=min(self.max_iter, EARLY_ITERATIONS),
            tol=max(self.tol or 0, EARLY_TOL * max(self.scale.varies.sum() / 5, 1)),
        )

    @cached_property
    def hard_priors(self) -> Priors:
        """The priors for hard counts, which come from single paths."""
        return self.priors._replace(transition_pseudo_count=HARD_PSEUDO_COUNT)

    def split_covariates(self, count: int) -> Trainer:
        """Return the trainer on the frames without their last `count` columns."""
        return replace(self, sequences=split_covariates(count, self.sequences)[0])

    def baum_welch(self, model: Model) -> TrainingResult:
        """Maximise the likelihood, summed over all paths."""
        if self.tol is None:
            # Weights below 1 scale down the objective, and so its tolerance.
            weight_scale = min(self.n_frames / self.n_unweighted_frames, 1)
            tol_nats = max(TOL_NATS * weight_scale, TOL_NATS_PER_FRAME * self.n_frames)
            return self.run_accelerated_em(model, self.max_iter, tol_nats)
        criteria = self.max_iter, self.tol * self.n_frames
        report = self._start_report("Baum-Welch", criteria[0])
        return run_baum_welch(
            model, self.run_e_step, self.priors, *criteria, report, self.compute_log_likelihood
        )

    def run_baum_viterbi(self, model: Model) -> TrainingResult:
        """Maximise the likelihood of the Viterbi paths."""
        assert self.tol is not None
        criteria = self.max_iter, self.tol * self.n_frames
        report = self._start_report("Baum-Viterbi", criteria[0])
        return run_baum_welch(model, self.run_viterbi_e_step, self.hard_priors, *criteria, report)

    def run_accelerated_em(
        self, model: Model, max_iter: int, tol_nats: float, statistics: Statistics | None = None
    ) -> TrainingResult:
        """Run accelerated EM until the remaining improvement is below `tol_nats`."""
        doubling_iterations = min(
            TOL_DOUBLING_ITERATIONS, max(TOL_DOUBLING_FRAMES / self.n_unweighted_frames, 4)
        )
        criteria = min(max_iter, self.max_iter), tol_nats, doubling_iterations
        report = self._start_report("Baum-Welch", criteria[0])
        return run_accelerated_baum_welch(
            model, self.run_e_step, self.priors, *criteria, report, statistics
        )

    def fit_to_paths(self, model: Model, states: IntArray | None = None) -> Model:
        """Fit each state to its frames in `states`, or else to equal time slices."""
        statistics = self.accumulate_paths(model, states)
        return run_m_step(model, statistics, self.hard_priors.build_stage_priors(model, statistics))

    def run_e_step(self, model: Model) -> Statistics:
        """Accumulate sufficient statistics over all paths."""
        return passes.run_e_step(model, self.sequences, self.weights, self.threads)

    def run_viterbi_e_step(self, model: Model, scatter: bool = False) -> Statistics:
        """Accumulate statistics along the Viterbi paths; `scatter` adds products."""
        return passes.run_viterbi_e_step(model, self.sequences, self.weights, self.threads, scatter)

    def accumulate_paths(self, model: Model, states: IntArray | None) -> Statistics:
        """Accumulate statistics along `states`, or along equal time slices."""
        return passes.accumulate_paths(model, self.sequences, self.weights, self.threads, states)

    def decode(self, model: Model) -> IntArray:
        """Return the concatenated Viterbi paths."""
        return passes.decode_states(model, self.sequences, self.threads)

    def compute_log_likelihood(self, model: Model) -> float:
        """Return the weighted log-likelihood of the sequences."""
        scores = passes.score([model], self.sequences, self.threads)
        return float((scores[:, 0] * self.weights).sum())

    def compute_degeneracy_penalty(self, run: TrainingResult) -> float:
        """Return the log-likelihood, in nats, that `run` owes to collapsed states."""
        return sum(
            call_emissions("compute_degeneracy_penalty", run, self.priors, lambda: self.frames)
        )

    def _start_report(self, name: str, max_iter: int) -> Report:
        if not (progress := self.progress) or self.is_quiet:
            return None
        progress.start_stage(name, max_iter)
        return lambda model, history: progress.advance(
            1,
            f"{model.n_states} states, {name} iteration {len(history)}: "
            f"{history[-1] / self.n_frames:.6f} per frame",
        )


def call_emissions(
    method: str, run: TrainingResult, priors: Priors, frames: Callable[[], FloatArray]
) -> list[Any]:
    """Call `method` of each distribution with its statistics, prior and columns."""
    model = run.model
    return [
        getattr(distribution, method)(
            run.statistics.emissions[k],
            priors.emissions[k],
            lambda k=k: frames()[:, model.columns[k]],
        )
        for k, distribution in enumerate(model.emissions)
    ]
