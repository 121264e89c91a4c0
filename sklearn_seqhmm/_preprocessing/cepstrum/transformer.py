"""The audio front end."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import batched, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Tags

from ..._base import SequenceTransformer, reset_before_fit
from ..._data.audio.conversion import (
    check_length,
    collect_signals,
    find_lowest_rate,
    is_signal_matrix,
    read_signal_rate,
    validate_signal,
    warn_of_ignored_rate,
)
from ..._data.audio.resampling import resample
from ..._data.audio.signal import get_sample_rate
from ..._data.ragged import make_ragged_array
from ..._parallel import Threads
from ..._serialization import set_module
from ..._typing import Array, FloatArray
from ..._validation import check_number
from .bandwidth import (
    check_bandwidth,
    estimate_spectrum,
    mask_missing_bands,
    select_training_indices,
)
from .front_end import FrontEnd, NotFiniteError
from .settings import PAPER_RATE_HZ, Settings, build_cached_front_end
from .stream import CepstrumStream

FILES_PER_THREAD = 8  # bounds the decoded samples held in memory

type SignalList = list[Array | Path]
get_setting_values = attrgetter(*Settings._fields)


@set_module("sklearn_seqhmm")
class CepstrumTransformer(SequenceTransformer):
    """Convert each signal to a sequence of cepstra, one per complete frame.

    This is the window method of Roberts, Sabrin and Ephraim (the vehicle paper, section
    5.2). A frame's biased autocorrelation is weighted by a lag window and transformed
    to a spectrum. Equation 1 then gives the cepstrum, to within 1e-4. With `n_mels`,
    the result is mel-frequency cepstral coefficients instead.

    A signal is a 1-D array, a :class:`~datasets.Signal` with a sample rate, or the
    path of a recording. `fit` learns the rate, and a signal with a different rate is
    then resampled. Without `fit`, `transform` and `start_stream` use the rate of their
    input.

    A signal at a lower rate lacks the top of the band. Its columns for the bands above
    `split_frequency` that it lacks are NaN, which the models treat as missing. If the
    other columns depend on what it lacks, a ValueError names `max_frequency`.

    The signal's gain never changes the result: the floor under the logarithm is 120 dB
    below the frame's own power. A frame of digital silence has a cepstrum of zeros.

    Parameters
    ----------
    n_coefficients : int, default=None
        Keep c(1) to c(`n_coefficients`). At most 4096, and less than `n_mels`. None is
        30, with three more for each octave above `split_frequency`, or fewer if
        `max_frequency` is under 4 kHz.
    frame_length : int, default=None
        Samples in a frame, from 3 to 65536. None is the paper's 160, or above 8 kHz,
        20 ms. This and the next two count samples at `sample_rate_`.
    hop_length : int, default=None
        Samples from the start of one frame to the next. None is `frame_length`.
    max_lag : int, default=None
        The lag from which the lag window is zero, at most `frame_length`. A larger
        one gives a sharper but noisier spectrum. None is ``frame_length // 3``; with
        `n_mels` it is no lag window at all, since the bands do the smoothing.
    lag_window : {"parzen", "bartlett", "bohman"}, default="parzen"
        The weights of the autocorrelation. Each keeps the spectrum non-negative.
    subtract_mean : bool, default=False
        Subtract each signal's mean from c(1) onwards. This removes a fixed filter,
        such as the microphone's, and with it the source's own average spectrum.
    energy : bool, default=False
        Put c(0) in the first column, relative to the signal's loudest frame: from 0
        down to -27.6, which is -120 dB.
    deltas : {0, 1, 2}, default=0
        Append the first, or the first and second, time derivatives of all columns. A
        derivative is the least-squares slope over five frames, with the first and
        last frames repeated.
    taper : {None, "hann", "hamming"}, default=None
        Weights for the samples of a frame. They keep strong frequencies from leaking
        into weak ones, and suit frames that overlap by half.
    n_mels : int, default=None
        Average the spectrum over this many triangular bands, at most 512, before the
        logarithm. They are evenly spaced in log(1 + f / 700 Hz), so need a known rate.
    sample_rate : float, default=None
        The rate of arrays that have no sample rate. With None they are not resampled,
        and after a fit on them, a signal that has a sample rate triggers a warning.
    max_frequency : float, default=None
        Exclude frequencies above this value, in Hz. It needs a known rate. Without
        mel or split bands, the spectrum is held constant over the top tenth of the
        band, where recorders and resamplers roll off, so the result is the same for
        any sample rate.
    split_frequency : float, None or "auto", default="auto"
        The cepstrum covers the band up to this many Hz, and the last few coefficients
        give the spectrum above in wide bands. That keeps the detail where most
        sounds have it. None is no split. "auto" is 4000 if `frame_length` is None.
    remove_dc_offset : bool, default=True
        Subtract each frame's mean sample. With False the cepstra are the paper's.
    n_jobs : int, default=None
        The number of threads, which also parallelize one long signal. None is one and
        -1 is all cores. The result does not depend on it.

    Attributes
    ----------
    sample_rate_ : float or None
        The lowest rate of the training signals, or None if none is known.
    training_spectra_ : ndarray of shape (n_spectra, n_frequencies) or None
        The power spectra of up to 32 training signals, from 0 Hz to the top of the
        band, each with a peak of 1. They show whether a lower rate loses anything.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import CepstrumTransformer
    >>> rng = np.random.default_rng(0)
    >>> signals = [rng.normal(size=8000), rng.normal(size=4000)]
    >>> [frames.shape for frames in CepstrumTransformer().fit_transform(signals)]
    [(50, 30), (25, 30)]
    >>> mfcc = CepstrumTransformer(
    ...     12, frame_length=256, hop_length=128, taper="hann", n_mels=40,
    ...     sample_rate=8000, energy=True, deltas=2,
    ... )
    >>> mfcc.transform(signals)[0].shape
    (61, 39)
    """

    def __init__(
        self,
        n_coefficients: int | None = None,
        *,
        frame_length: int | None = None,
        hop_length: int | None = None,
        max_lag: int | None = None,
        lag_window: str = "parzen",
        subtract_mean: bool = False,
        energy: bool = False,
        deltas: int = 0,
        taper: str | None = None,
        n_mels: int | None = None,
        sample_rate: float | None = None,
        max_frequency: float | None = None,
        split_frequency: float | str | None = "auto",
        remove_dc_offset: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.n_coefficients = n_coefficients
        self.frame_length = frame_length
        self.hop_length = hop_length
        self.max_lag = max_lag
        self.lag_window = lag_window
        self.subtract_mean = subtract_mean
        self.energy = energy
        self.deltas = deltas
        self.taper = taper
        self.n_mels = n_mels
        self.sample_rate = sample_rate
        self.max_frequency = max_frequency
        self.split_frequency = split_frequency
        self.remove_dc_offset = remove_dc_offset
        self.n_jobs = n_jobs

    @reset_before_fit
    def fit(self, X: Any, y: Any = None) -> CepstrumTransformer:
        """Learn the sample rate, and check the parameters and the signals.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            The signals.
        y : None
            Ignored.

        Returns
        -------
        CepstrumTransformer
            This transformer.
        """
        items = collect_signals(X)
        rates = self._read_rates(items)
        self.sample_rate_ = find_lowest_rate(rates)
        front_end = self._get_front_end(self.sample_rate_)
        for index, (item, rate) in enumerate(zip(items, rates, strict=True)):
            if isinstance(item, np.ndarray):
                ratio = (rate or self.sample_rate_ or 1) / (front_end.sample_rate or 1)
                min_length = int((front_end.frame_length - 1) * ratio) + 1
                check_length(item, min_length, f"Signal {index}", is_signal_matrix(X))
        self.training_spectra_ = None
        if self.sample_rate_:
            load = partial(self._load_signal, items, self.sample_rate_, front_end)
            loaded = Threads(self.n_jobs).map(load, select_training_indices(len(items)))
            spectra = [estimate_spectrum(signal) for signal, _ in loaded]
            self.training_spectra_ = np.array(spectra)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Compute the cepstra of each signal.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            Finite signals of at least one frame, or paths, which are read a few at a
            time. Integer PCM is accepted; uint8 has its zero at 128.

        Returns
        -------
        ndarray
            An ``(n_signals,)`` object array of ``(n_frames, n_features)`` arrays or,
            for a 2-D `X`, one ``(n_signals, n_frames, n_features)`` array.
            `n_features` is ``(n_coefficients + energy) * (1 + deltas)``.
        """
        items = collect_signals(X, check_finite=False)
        return self._transform(items, self._resolve_rate(items), is_signal_matrix(X), {})

    @reset_before_fit
    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the sample rate, and compute the cepstra of each signal.

        Parameters
        ----------
        X : collection of (n_samples,) arrays, or (n_signals, n_samples) array
            As for `transform`, which includes the checks of `fit`.
        y : None
            Ignored.

        Returns
        -------
        ndarray
            See `transform`.
        """
        items = collect_signals(X, check_finite=False)
        self.sample_rate_ = find_lowest_rate(self._read_rates(items))
        spectra: dict[int, FloatArray | None] = {}
        if self.sample_rate_:
            spectra = dict.fromkeys(select_training_indices(len(items)))
        cepstra = self._transform(items, self.sample_rate_, is_signal_matrix(X), spectra)
        self.training_spectra_ = np.array([*spectra.values()]) if spectra else None
        return cepstra

    def start_stream(self) -> CepstrumStream:
        """Start to analyse a signal that arrives in chunks.

        Returns
        -------
        CepstrumStream
            An independent stream. Its ``update(samples)`` and ``flush()`` each return
            an ``(n_frames, n_features)`` array; concatenated, these are the frames
            of `transform`. The latency is ``2 * deltas`` frames.

        Examples
        --------
        >>> import numpy as np
        >>> from sklearn_seqhmm import CepstrumTransformer
        >>> stream = CepstrumTransformer().start_stream()
        >>> [len(stream.update(np.ones(100))) for _ in range(4)]
        [0, 1, 0, 1]
        """
        for name in ("subtract_mean", "energy"):
            if getattr(self, name):
                raise ValueError(
                    f"{name}=True needs the whole signal, so it cannot stream. Fit the "
                    f"pipeline with {name}=False."
                )
        # If unfitted, the stream uses the sample rate of the first chunk, if any.
        assumed_rate = self.sample_rate or PAPER_RATE_HZ
        front_end = self._get_front_end(getattr(self, "sample_rate_", assumed_rate))
        return CepstrumStream(copy.copy(self)._resolve_stream_front_end, front_end.n_features)

    def _read_rates(self, items: SignalList) -> list[float | None]:
        """Return the sample rate of each signal, with `sample_rate` as the default."""
        self._check_sample_rate()
        has_files = any(isinstance(item, Path) for item in items)
        map_items = Threads(self.n_jobs).map if has_files else map
        return [rate or self.sample_rate for rate in map_items(read_signal_rate, items)]

    def _check_sample_rate(self) -> None:
        if self.sample_rate is not None:
            check_number("sample_rate", self.sample_rate, 1)

    def _resolve_rate(self, items: SignalList) -> float | None:
        """Return the fitted rate or, without a fit, the lowest rate of the signals."""
        if not hasattr(self, "sample_rate_"):
            return find_lowest_rate(self._read_rates(items))
        if self.sample_rate_ is None:
            warn_of_ignored_rate(self._read_rates(items))
        self._check_sample_rate()
        return self.sample_rate_

    def _check_bandwidth(self, rate: float | None, name: str) -> None:
        """Raise if a signal at `rate` lacks a band that the fitted cepstra need."""
        if getattr(self, "sample_rate_", None):
            front_end = self._get_front_end(self.sample_rate_)
            check_bandwidth(front_end, self.training_spectra_, rate, name)

    def _resolve_stream_front_end(self, chunk: Array) -> tuple[FrontEnd, float | None]:
        """Return the front end and sample rate of a stream, from its first chunk."""
        default_rate = self._resolve_rate([chunk])
        rate = get_sample_rate(chunk) or self.sample_rate or default_rate
        self._check_bandwidth(rate, "The chunk")
        return self._get_front_end(default_rate), rate

    def _transform(
        self,
        items: SignalList,
        default_rate: float | None,
        is_matrix_row: bool,
        spectra: dict[int, FloatArray | None],
    ) -> Array:
        """Compute the cepstra, and the spectrum for each index in `spectra`."""
        front_end = self._get_front_end(default_rate)
        sequences: list[Array] = []
        for batch, rates in self._iter_batches(items, default_rate, front_end):
            first = len(sequences)
            if min(map(len, batch)) < front_end.frame_length:
                for index, signal in enumerate(batch, first):
                    name = _describe_signal(items, index)
                    check_length(signal, front_end.frame_length, name, is_matrix_row)
            try:
                rows, bounds = front_end.analyse(batch, self.n_jobs)
            except NotFiniteError:
                for index in range(first, len(items)):  # raises with the sample index
                    validate_signal(items[index], _describe_signal(items, index))
                raise
            front_end.finalize_frames(rows, bounds)
            for offset, rate in enumerate(rates):
                if rate and rate < front_end.sample_rate:
                    self._check_bandwidth(rate, _describe_signal(items, first + offset))
                    frames = rows[bounds[offset] : bounds[offset + 1]]
                    mask_missing_bands(frames, front_end, rate)
            for index in spectra:
                if first <= index < first + len(batch):
                    spectra[index] = estimate_spectrum(batch[index - first])
            if is_matrix_row and len(batch) == len(items):
                return rows.reshape(len(items), -1, front_end.n_features)
            sequences += (rows[start:stop] for start, stop in pairwise(bounds))
        return np.stack(sequences) if is_matrix_row else make_ragged_array(sequences)

    def _iter_batches(
        self, items: SignalList, default_rate: float | None, front_end: FrontEnd
    ) -> Iterator[tuple[list[Any], list[float | None]]]:
        """Yield the signals at the analysis rate, and the rates of any that it loads.

        Signals that need decoding or resampling are loaded in batches, to bound memory.
        """
        if not any(isinstance(item, Path) for item in items):
            rates = {rate or default_rate for rate in self._read_rates(items)}
            if not front_end.sample_rate or rates == {front_end.sample_rate}:
                yield items, []
                return
        load = partial(self._load_signal, items, default_rate, front_end)
        threads = Threads(self.n_jobs)
        batch_size = FILES_PER_THREAD * threads.count
        for indices in batched(range(len(items)), batch_size, strict=False):
            signals, original_rates = zip(*threads.map(load, indices), strict=True)
            yield list(signals), list(original_rates)

    def _load_signal(
        self, items: SignalList, default_rate: float | None, front_end: FrontEnd, index: int
    ) -> tuple[Array, float | None]:
        """Return a signal at the analysis rate, and its original rate."""
        signal = validate_signal(items[index], _describe_signal(items, index))
        rate = get_sample_rate(signal) or self.sample_rate or default_rate
        if front_end.sample_rate:
            signal = resample(signal, front_end.sample_rate, rate)
        return signal, rate

    def _get_settings(self) -> Settings:
        return Settings._make(get_setting_values(self))

    def _get_front_end(self, rate: float | None) -> FrontEnd:
        try:
            return build_cached_front_end(rate, *get_setting_values(self))
        except TypeError:  # an unhashable parameter; validation reports it
            return self._get_settings().build_front_end(rate)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.three_d_array = False
        tags.input_tags.allow_nan = False
        return tags


def _describe_signal(items: SignalList, index: int) -> str:
    item = items[index]
    return str(item) if isinstance(item, Path) else f"Signal {index}"
