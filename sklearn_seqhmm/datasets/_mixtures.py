"""Source mixtures, made by adding recordings of single sources."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.audio.conversion import validate_signals
from .._data.audio.mixing import MAX_LEVEL_SPREAD_DB, add_signals
from .._data.audio.resampling import resample_to_lowest_rate
from .._data.labels import validate_labels
from .._data.ragged import make_ragged_array
from .._typing import Array, IntArray, ObjectArray
from .._validation import check_integer, check_number
from .._warnings import warn_user


def mix_signals(
    X: Any,
    y: Any,
    *,
    n_sources: int | tuple[int, int] = 2,
    n_mixtures: int | None = None,
    level_spread: float = 0.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[ObjectArray, IntArray]:
    """Make mixtures, such as convoys, by adding recordings of different classes.

    As in section 5.5 of the vehicle paper, each recording in turn is the first source
    of a mixture, and random recordings of other, randomly chosen classes are added.
    Split the recordings into training and test sets before mixing them.

    A mixture is as long as its shortest recording; a longer one contributes its loudest
    span of that length. Recordings of digital silence are excluded, with a warning,
    since they would add nothing to a mixture.

    Parameters
    ----------
    X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
        Recordings of one source each, or their paths. Integer PCM is accepted. Those
        with a sample rate are resampled to the lowest, which the mixtures then carry.
    y : array-like of shape (n_signals,)
        Their labels.
    n_sources : int or (int, int), default=2
        Sources per mixture, or their minimum and maximum. Every size in that range is
        made equally often, in random order.
    n_mixtures : int, default=None
        The number of mixtures, whose first sources are then taken in random order. None
        is one for each recording, in the order of `X`.
    level_spread : float, default=0.0
        The maximum difference between the sources' powers, in dB. Each level is drawn
        uniformly from a range this wide, around a power of one; 0 is equal power.
    random_state : int or RandomState, default=None
        Seeds the choice of recordings and levels.

    Returns
    -------
    X_mixed : ndarray of shape (n_mixtures,)
        An object array of float64 signals.
    Y : ndarray of shape (n_mixtures, n_classes)
        1 where a class is present and 0 elsewhere, in the order of ``np.unique(y)``.

    Examples
    --------
    >>> from sklearn_seqhmm.datasets import make_vehicle_signals, mix_signals
    >>> X, y = make_vehicle_signals(6, n_classes=3, random_state=0)
    >>> convoys, Y = mix_signals(X, y, n_sources=(1, 3), random_state=0)
    >>> Y.shape, sorted(Y.sum(axis=1).tolist())
    ((6, 3), [1, 1, 2, 2, 3, 3])
    """
    spread_db = check_number("level_spread", level_spread, 0, MAX_LEVEL_SPREAD_DB)
    signals = resample_to_lowest_rate(validate_signals(X))
    classes, codes = np.unique(validate_labels(y, len(signals)), return_inverse=True)
    first_indices = _find_audible_indices(signals)
    audible_codes = codes[first_indices]
    indices_by_class = {code: first_indices[audible_codes == code] for code in set(audible_codes)}
    sizes = _list_mixture_sizes(n_sources, len(indices_by_class))
    rng = check_random_state(random_state)
    if n_mixtures is not None:
        count = check_integer("n_mixtures", n_mixtures, 1)
        first_indices = np.resize(rng.permutation(first_indices), count)
    sizes = rng.permutation(np.resize(sizes, len(first_indices)))

    mixtures = []
    present = np.zeros((len(first_indices), len(classes)), dtype=int)
    for row, first_index, size in zip(present, first_indices, sizes, strict=True):
        other_codes = rng.permutation(sorted(indices_by_class.keys() - {codes[first_index]}))[
            : size - 1
        ]
        source_indices = [
            first_index,
            *(rng.choice(indices_by_class[code]) for code in other_codes),
        ]
        levels = spread_db * rng.uniform(-0.5, 0.5, size)
        mixtures.append(add_signals([signals[index] for index in source_indices], levels))
        row[codes[source_indices]] = 1
    return make_ragged_array(mixtures), present


def _find_audible_indices(signals: list[Array]) -> IntArray:
    """Return the indices of the signals that are not all zero."""
    is_audible = np.array([signal.any() for signal in signals])
    if not is_audible.any():
        raise ValueError("Every signal is silent in X, so there is nothing to mix.")
    if not is_audible.all():
        warn_user(
            f"{np.sum(~is_audible)} of the {len(signals)} signals are silent and are "
            f"left out of the mixtures; the first is signal {np.argmin(is_audible)}."
        )
    return np.flatnonzero(is_audible)


def _list_mixture_sizes(n_sources: Any, n_classes: int) -> IntArray:
    """Validate `n_sources`, and return each number of sources that it allows."""
    bounds = list(n_sources) if np.iterable(n_sources) else [n_sources] * 2
    if len(bounds) != 2:
        raise ValueError(f"n_sources must be an integer or a (min, max) pair, got {n_sources!r}.")
    min_sources = check_integer("n_sources", bounds[0], 1)
    max_sources = check_integer("The upper end of n_sources", bounds[1], min_sources)
    if max_sources > n_classes:
        raise ValueError(
            f"n_sources={n_sources!r} needs {max_sources} classes, but the non-silent "
            f"signals have {n_classes}."
        )
    return np.arange(min_sources, max_sources + 1)
