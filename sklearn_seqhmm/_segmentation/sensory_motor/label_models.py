"""Train the HMM of one label on its segments (behaviour paper, section 3.1)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._kernels.core.sequences import Sequences
from ..._model.model import Model
from ..._parallel import Threads
from ..._training.em.loop import TrainingResult
from ..._training.em.m_step import Priors
from ..._training.em.trainer import Trainer
from ..._training.initialization.splitting import can_split_states, grow_mixtures, grow_states
from ..._training.initialization.strategies import fit_one_state, select_best
from ..._training.jobs import Job
from ..._training.spec import ModelSpec
from ..._typing import Array, BoolArray, FloatArray, IntArray
from ...emissions._categorical import CategoricalDistribution
from ...inference import _passes as passes
from ..graph.label_graph import LabelHMM, make_label_hmm
from ..graph.segments import Segments

# The weight of the prior that shrinks each state towards its label's pooled emissions.
SHRINKAGE_FRAMES = 0.3
END_PSEUDO_COUNTS = np.array([0.5, 0.01])  # for (continuing, ending) frames


class TrainedLabel(NamedTuple):
    """The trained HMM of one label."""

    run: TrainingResult  # with the emissions of all columns but the end marker
    label_hmm: LabelHMM
    emissions: IntArray  # of each of the label's frames, from the sensory columns
    priors: Priors  # of the run's model


def append_end_markers(frames: Array, segments: Segments) -> FloatArray:
    """Append an end-marker column: 1 at a segment's end, NaN at a sequence's end.

    Modelled as an extra emission, it yields each state's exit probability.
    """
    end_markers = np.zeros(len(frames))
    end_markers[segments.begins + segments.lengths - 1] = np.where(segments.is_last, np.nan, 1)
    return np.column_stack([frames, end_markers])


def add_end_marker_table(spec: ModelSpec, priors: Priors) -> tuple[ModelSpec, Priors]:
    """Add the end marker's table, to the last distribution if that is categorical."""
    # One distribution with several tables is faster than separate ones.
    emissions, sizes = list(spec.emissions), spec.n_components
    emission_priors = list(priors.emissions)
    if not isinstance(emissions[-1], CategoricalDistribution):
        emissions = [*emissions, CategoricalDistribution([])]
        sizes = (*sizes, 1)
        emission_priors = [*emission_priors, ()]
    emissions[-1] = emissions[-1].replace_arrays(*emissions[-1].arrays, np.full((1, 2), 0.5))
    emission_priors[-1] = (*emission_priors[-1], END_PSEUDO_COUNTS)
    labels = [*(spec.labels or ()), None]
    spec = ModelSpec(spec.topology, tuple(emissions), sizes, labels)
    return spec, Priors(tuple(emission_priors))


def add_shrinkage_prior(pooled: Model, trainer: Trainer) -> Trainer:
    """Return a trainer with a shrinkage prior towards the emissions of `pooled`."""
    pairs = zip(pooled.emissions, trainer.priors.emissions, strict=True)
    emission_priors = tuple(
        distribution.build_shrinkage_prior(prior, SHRINKAGE_FRAMES) for distribution, prior in pairs
    )
    return replace(trainer, priors=trainer.priors._replace(emissions=emission_priors))


@dataclass(frozen=True)
class LabelJob:
    """Trains one label on segments with end markers; `sensory` masks the columns."""

    job: Job
    sensory: BoolArray
    label: int
    can_exit: bool

    def __call__(self, threads: Threads) -> TrainedLabel:
        """Initialize from a uniform segmentation, then train by Baum-Viterbi.

        Baum-Welch would produce near-duplicate states that split the label's
        probability, which penalizes the Viterbi path at every frame.
        """
        trainer, spec = self.job.build_trainer(threads), self.job.spec
        pooled = fit_one_state(spec, trainer)
        *emission_priors, counts = add_shrinkage_prior(pooled, trainer).priors.emissions
        priors = trainer.priors._replace(
            emissions=(*emission_priors, (*counts[:-1], END_PSEUDO_COUNTS))
        )
        trainer = replace(trainer, priors=priors)
        run = trainer.run_baum_viterbi(trainer.fit_to_paths(spec.build_flat_start(pooled)))
        if spec.topology.is_ergodic and spec.n_states > 1:
            # Uniform segmentation cannot separate states that recur within a segment.
            states = _initialize_by_splitting(pooled, spec.n_states, trainer)
            if states is not None:
                start = trainer.fit_to_paths(spec.build_flat_start(pooled), states)
                run = select_best([run, trainer.run_baum_viterbi(start)])
        if spec.n_mix > 1:
            run = trainer.run_baum_viterbi(
                grow_mixtures(run.model, spec.n_components, trainer, None)
            )
        exits = run.model.emissions[-1].arrays[-1][:, 1] * self.can_exit
        rows = self.label * len(exits) + np.arange(len(exits))
        startprob, transmat = run.model.startprob, run.model.transmat
        occupancy = run.statistics.transitions.sum(axis=0) + startprob
        is_feature = np.arange(len(self.sensory) + 1) < len(self.sensory)
        return TrainedLabel(
            run._replace(model=run.model.marginalize(is_feature)),
            make_label_hmm(startprob, transmat, exits, occupancy, rows),
            rows[self._align_states(run.model, threads)],
            Priors(tuple(emission_priors) + ((counts[:-1],) if counts[:-1] else ())),
        )

    def _align_states(self, model: Model, threads: Threads) -> IntArray:
        """Decode the states from the sensory columns only, as recognition does."""
        is_decoded = np.append(self.sensory, True)
        arrays = (
            self.job.arrays if is_decoded.all() else [x[:, is_decoded] for x in self.job.arrays]
        )
        return passes.decode_states(model.marginalize(is_decoded), Sequences(arrays), threads)


def _initialize_by_splitting(pooled: Model, n_states: int, trainer: Trainer) -> IntArray | None:
    """Return the state path from splitting the first splittable distribution."""
    for k, columns in enumerate(pooled.columns):
        model = pooled._replace(emissions=pooled.emissions[k : k + 1])
        priors = trainer.priors._replace(emissions=trainer.priors.emissions[k : k + 1])
        if can_split_states(model, replace(trainer, priors=priors)):
            sequences = Sequences(trainer.sequences.split(trainer.frames[:, columns]))
            scale = trainer.scale.take(columns)
            trainer = replace(trainer, sequences=sequences, priors=priors, scale=scale, masses=())
            return trainer.decode(grow_states(model, n_states, trainer))
    return None
