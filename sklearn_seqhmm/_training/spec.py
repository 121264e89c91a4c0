"""The size and structure of a model to fit."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from .._model.model import Model
from ..emissions._base import Distribution
from ..transitions._logits import Logits
from ..transitions._stationary import Stationary
from ..transitions._topology import Topology

MAX_STATISTICS_VALUES = 2**27  # per model; 1 GiB of float64
MAX_UNCHECKED_COMPONENTS = 128  # small models need no frame per component


class ModelSpec(NamedTuple):
    """A topology, and the one-state, one-component emissions to initialize it from."""

    topology: Topology
    emissions: tuple[Distribution, ...]
    n_components: tuple[int, ...]  # for each of `emissions`
    labels: Sequence[Hashable] | None = None
    # As in `Model`; it applies only in the last training stage.
    transition_model: Logits | Stationary | None = None

    @classmethod
    def from_model(cls, model: Model) -> ModelSpec:
        """Return the spec of a model."""
        topology = Topology(model.startprob > 0, model.transmat > 0)
        sizes = tuple(d.n_components for d in model.emissions)
        return cls(topology, model.emissions, sizes, model.labels, model.transition_model)

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.topology.starts)

    @property
    def n_mix(self) -> int:
        """The maximum number of components in a state."""
        return max(self.n_components)

    @property
    def n_categories(self) -> tuple[int, ...]:
        """The number of categories of each categorical column; those come last."""
        return tuple(n for d in self.emissions for n in d.n_categories)

    @property
    def n_covariates(self) -> int:
        """The number of transition covariates."""
        return self.transition_model.n_covariates if self.transition_model else 0

    def estimate_work(self, n_frames: int) -> float:
        """Estimate the operation count of one EM iteration over `n_frames` frames."""
        per_frame: float = self.n_states + 16
        per_update: float = self.n_states
        for distribution, size in zip(self.emissions, self.n_components, strict=True):
            frame_work, update_work = distribution.estimate_operations()
            per_frame += size * frame_work
            per_update += size * update_work
        return self.n_states * (n_frames * per_frame + 100 * per_update)

    def check_size(self, n_frames: int) -> ModelSpec:
        """Raise if the model exceeds the memory limit, or `n_frames` is too small."""
        component_count = self.n_states * self.n_mix
        pairs = zip(self.emissions, self.n_components, strict=True)
        if (
            value_count := self.n_states * sum(n * d.n_sums for d, n in pairs)
        ) > MAX_STATISTICS_VALUES:
            raise ValueError(
                f"The sufficient statistics of this model have {value_count:,} "
                f"values, past the limit of {MAX_STATISTICS_VALUES:,}. Reduce "
                f"n_states={self.n_states}, n_mix={self.n_mix} or the feature count."
            )
        if component_count > max(n_frames, MAX_UNCHECKED_COMPONENTS):
            raise ValueError(
                f"n_states * n_mix is {component_count:,}, but there are only "
                f"{n_frames:,} frames. Above {MAX_UNCHECKED_COMPONENTS}, it must not "
                "exceed the frame count."
            )
        return self

    def with_ergodic_topology(self, n_states: int) -> ModelSpec:
        """Return this spec with an ergodic topology of `n_states` states."""
        return self._replace(topology=Topology.make_ergodic(n_states))

    def build_flat_start(self, one_state_model: Model) -> Model:
        """Return the flat start: every state has the emissions of `one_state_model`."""
        states = np.zeros(self.n_states, int)
        return one_state_model.select_emissions(states).replace_transitions(
            *self.topology.compute_uniform_probabilities()
        )
