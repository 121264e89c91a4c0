"""The allowed start states and transitions of a model."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.core.probabilities import update_probabilities
from .._model.model import Model
from .._typing import BoolArray, FloatArray
from .._validation import check_integer, check_option, validate_probabilities

MAX_STATES = 4096  # a dense transition matrix then takes 128 MiB


class Topology(NamedTuple):
    """The states in which a sequence may begin, and the allowed transitions."""

    starts: BoolArray  # (S,)
    mask: BoolArray  # (S, S)

    @classmethod
    def make_ergodic(cls, n_states: int) -> Topology:
        """Return the topology that allows every start and transition."""
        return cls(np.ones(n_states, bool), np.ones((n_states, n_states), bool))

    @property
    def is_ergodic(self) -> bool:
        """Whether any state may follow any other."""
        return bool(self.mask.all())

    @property
    def is_left_right(self) -> bool:
        """Whether no transition leads to a lower state index."""
        return not np.tril(self.mask, -1).any()

    def restrict_model(self, model: Model) -> Model:
        """Zero the forbidden probabilities; return `model` itself if they are zero."""
        if not (model.startprob[~self.starts].any() or model.transmat[~self.mask].any()):
            return model
        return model.replace_transitions(
            update_probabilities(1.0 * self.starts, model.startprob),
            update_probabilities(1.0 * self.mask, model.transmat),
        )

    def compute_uniform_probabilities(self) -> tuple[FloatArray, FloatArray]:
        """Return uniform probabilities over the allowed starts and transitions."""
        starts, mask = self
        return starts / starts.sum(), mask / mask.sum(axis=1, keepdims=True)


def parse_topology(topology: Any, n_states: int) -> Topology:
    """Validate and convert the parameter `topology`."""
    if isinstance(topology, str) or topology is None:
        check_option("topology, unless it is a mask,", topology, ["ergodic", "left-right"])
        if topology == "ergodic":
            return Topology.make_ergodic(n_states)
        self_transitions = np.eye(n_states, dtype=bool)
        return Topology(self_transitions[0], self_transitions | np.eye(n_states, k=1, dtype=bool))
    mask = np.asarray(topology)
    if mask.shape != (n_states, n_states) or not np.isin(mask, (0, 1)).all():
        raise ValueError(
            f"A topology for {n_states} states must be a boolean mask of shape "
            f"({n_states}, {n_states}), but this has shape {mask.shape} and dtype "
            f"{mask.dtype}."
        )
    if not mask.any(axis=1).all():
        raise ValueError(
            f"topology allows no transition out of state {mask.any(axis=1).argmin()}; "
            "allow at least its self-transition."
        )
    return Topology(np.ones(n_states, bool), mask.astype(bool))


def validate_chain(startprob: Any, transmat: Any) -> tuple[FloatArray, FloatArray]:
    """Validate and return the start and transition probabilities."""
    n_states = check_integer("The number of states", np.size(startprob), 1, MAX_STATES)
    return (
        validate_probabilities("startprob", startprob, (n_states,)),
        validate_probabilities("transmat", transmat, (n_states, n_states)),
    )
