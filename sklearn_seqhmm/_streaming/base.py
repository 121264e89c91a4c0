"""The base class of streams, whose calls are atomic."""

from collections.abc import Callable
from threading import Lock
from typing import Any, NamedTuple

from .._data.readers import warn_unseen
from .._typing import Array, IntArray


class Decisions(NamedTuple):
    """The frames that one call decided, oldest first; there may be none.

    Attributes
    ----------
    labels : ndarray of shape (n_decided,)
        The label of each frame. For a model without labels, its state.
    states : ndarray of shape (n_decided,)
        The state of each frame.
    motor : ndarray of shape (n_decided, n_motor), or None
        The most likely action in each state, if the model has motor columns.
    latency : ndarray of shape (n_decided,)
        How many later frames had arrived when each frame was decided.
    """

    labels: Array
    states: IntArray
    motor: Array | None
    latency: IntArray


class Stream:
    """Processes a sequence in chunks. Its attributes are rebound, never mutated."""

    def __init__(self) -> None:
        self._busy = Lock()
        self._warned = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_busy"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _busy=Lock())

    def _save_state(self) -> Any:
        """Return a snapshot of the stream, for `_restore_state`."""
        return self.__dict__.copy()

    def _restore_state(self, state: Any) -> None:
        self.__dict__.update(state)

    def _warn_unseen_once(self) -> None:
        if not self._warned:
            self._warned = True
            warn_unseen()

    def _run_atomically[Result](self, step: Callable[..., Result], *args: object) -> Result:
        """Call `step`, and roll back on any exception, including KeyboardInterrupt."""
        if self._busy.locked():
            raise RuntimeError("Two threads are using one stream; give each its own.")
        with self._busy:
            state = self._save_state()
            try:
                return step(*args)
            except BaseException:
                self._restore_state(state)
                raise
