"""The M-step: re-estimate the parameters from sufficient statistics."""

from typing import Any, NamedTuple

from ..._kernels.core.probabilities import sum_weighted_logs, update_probabilities
from ..._model.model import Model
from ..._model.statistics import Statistics
from ..._typing import FloatArray


class Priors(NamedTuple):
    """The priors and floors of one training stage.

    They are constant within the stage, so its objective is monotonic.
    """

    emissions: tuple[Any, ...]  # one for each of the model's distributions
    fixed: frozenset[str] = frozenset()
    transition_pseudo_count: float = 0.0  # pseudo-count of each allowed start and transition
    # The total start pseudo-count, distributed in proportion to state occupancy.
    start_smoothing: float = 0.0
    start_counts: FloatArray | float | None = None

    def build_stage_priors(self, model: Model, statistics: Statistics) -> Priors:
        """Return the priors of a stage, given its initial `model` and `statistics`."""
        counts = self.start_counts
        if self.start_smoothing:
            occupancy = statistics.state_occupancy * (model.startprob > 0)
            counts = occupancy * (self.start_smoothing / occupancy.sum())
        triples = zip(model.emissions, statistics.emissions, self.emissions, strict=True)
        emissions = tuple(
            [
                d.build_stage_prior(emission_statistics, prior)
                for d, emission_statistics, prior in triples
            ]
        )
        return Priors(
            emissions, self.fixed, self.transition_pseudo_count, self.start_smoothing, counts
        )

    def compute_log_prior(self, model: Model) -> float:
        """Return the log prior that `run_m_step` maximises with the likelihood."""
        total = model.transition_model.compute_log_prior() if model.transition_model else 0.0
        if self.start_counts is not None:
            total += sum_weighted_logs(self.start_counts, model.startprob)
        if self.transition_pseudo_count:
            for values in (model.startprob, model.transmat):
                total += sum_weighted_logs(self.transition_pseudo_count, values)
        for k, distribution in enumerate(model.emissions):
            total += distribution.compute_log_prior(self.emissions[k])
        return total


def run_m_step(model: Model, statistics: Statistics, priors: Priors) -> Model:
    """Return the parameters that maximise the EM objective (Rabiner 1989, eq. 40).

    startprob[i] = gamma[0, i],    A[i, j] = sum_t xi[t, i, j] / sum_t gamma[t, i]
    """
    (startprob, transmat, distributions, emission_of, labels, transition_model, _, outliers) = model
    emission_priors, fixed, transition_pseudo_count, _, start_counts = priors
    _, starts, transitions, emission_statistics, _ = statistics
    if point_masses := model.point_masses:
        emission_statistics = point_masses.impute_censored_values(model, emission_statistics)
    if "startprob" not in fixed and not model.is_stationary:
        starts = starts if start_counts is None else starts + start_counts
        startprob = update_probabilities(startprob, starts, transition_pseudo_count)
    if "transmat" not in fixed and not transition_model:
        transmat = update_probabilities(transmat, transitions, transition_pseudo_count)
    emissions = [
        d.update(emission_statistics[k], emission_priors[k], fixed)
        for k, d in enumerate(distributions)
    ]
    model = Model(
        startprob, transmat, tuple(emissions), emission_of, labels, transition_model, None, outliers
    )
    return (
        transition_model.update(model, statistics)
        if transition_model and "transmat" not in fixed
        else model
    )


def is_exact(model: Model) -> bool:
    """Return whether the M-step of `model` is guaranteed not to lower the objective."""
    for part in model.emissions:
        if not part.is_exact:
            return False
    return not model.transition_model or model.transition_model.is_exact


def backtrack_step(before: Model, after: Model) -> Model:
    """Return `after` with each Newton step from `before` halved."""
    pairs = zip(before.emissions, after.emissions, strict=True)
    emissions = tuple([b if b.is_exact else b.interpolate_midpoint(a) for a, b in pairs])
    after = after._replace(emissions=emissions)
    if not after.transition_model:
        return after
    pairs = zip(before.transition_model.arrays, after.transition_model.arrays, strict=True)
    return after.replace_transition_model(
        after.transition_model.replace_arrays(*[(a + b) / 2 for a, b in pairs])
    )
