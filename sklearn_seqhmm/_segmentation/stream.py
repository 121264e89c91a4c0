"""The stream that decodes frame labels online."""

from typing import Any

import numpy as np
lazy from scipy.sparse.csgraph import shortest_path

from .._data.readers import Reader
from .._hmm.stream import StateStream
from .._kernels.recursions.syntax import SyntaxRule
from .._model.model import Model
from .._streaming.base import Decisions
from .._typing import Array, BoolArray, FloatArray, IntArray


class LabelStream(StateStream):
    """A stream that outputs labels, and the corresponding motor actions.

    Returned by ``start_stream`` of :class:`SensoryMotorHMM` and :class:`HybridHMM`.
    """

    def __init__(
        self,
        model: Model,
        reader: Reader,
        max_latency: int | None,
        on_timeout: str,
        classes: Array,
        state_codes: IntArray,
        allowed: BoolArray,
        motor: Array | None = None,
    ) -> None:
        constraint = None
        if not allowed.all():
            distances = shortest_path(1.0 * allowed, "D").clip(max=len(allowed))
            constraint = SyntaxRule(state_codes.copy(), distances)
        super().__init__(model, reader, max_latency, on_timeout, constraint)
        self._codes, self._labels = state_codes, classes[state_codes]
        self._motor = motor

    def _decode_labels(
        self, frames: Any, final: bool, return_motor: bool
    ) -> Array | tuple[Array, Array]:
        """Return the decided labels and, if `return_motor`, their actions."""
        states = self._decode(frames, final)[0]
        if return_motor and self._motor is not None:
            return self._labels[states], self._motor[states]
        return self._labels[states]

    @property
    def posterior(self) -> FloatArray:
        """Each label's probability at the latest frame, given the frames so far."""
        return np.bincount(self._codes, super().posterior)

    def _make_decisions(self, states: IntArray, latency: IntArray) -> Decisions:
        motor = None if self._motor is None else self._motor[states]
        return Decisions(self._labels[states], states, motor, latency)


def predict_chunk(
    stream: LabelStream, frames: Any, final: bool, return_motor: bool
) -> Array | tuple[Array, Array]:
    """Run `predict_partial` on `stream`, which is left unchanged on an error."""
    if return_motor and stream._motor is None:
        raise ValueError("return_motor=True requires a model with motor_features.")
    return stream._run_atomically(stream._decode_labels, frames, final, return_motor)
