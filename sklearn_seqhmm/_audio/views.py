"""The detectors' features: Fisher scores, and summary statistics of the spectra.

A view is the output of one transformer. Short frames resolve transients, and long ones
tones. The views make different errors, so together they detect more.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
lazy from scipy.fft import dct

from .._classification.fisher.transformer import FisherScoreTransformer
from .._hmm.gaussian_hmm import GaussianHMM
from .._preprocessing.cepstrum.settings import MAX_FRAME_SAMPLES, PAPER_RATE_HZ, scale_sample_count
from .._preprocessing.cepstrum.transformer import CepstrumTransformer
from .._typing import Array, FloatArray
from .recordings import FrontEnd

FRAME_LENGTH = 256  # of the main view; this and `RESOLUTIONS` are in samples at 8 kHz
# The frame length, hop, coefficients and mel bands of each default view.
RESOLUTIONS = [(FRAME_LENGTH, 128, 20, 40), (64, 64, 8, 0), (1024, 512, 40, 80)]
N_FULL_COVARIANCE_VIEWS = 2  # long frames are too few and too wide for full covariances
LEVEL_QUANTILES = [0.02, 0.1, 0.5, 0.9, 1]
DIFFERENCE_QUANTILES = [0.02, 0.25, 0.75, 0.98]
CHANGE_LAGS = [1, 2, 4, 8, 16, 32]  # frames
CHANGE_FLOOR = 0.05  # added to a mean absolute change before its logarithm
MEL_BREAK_HZ = 700  # mels are proportional to log(1 + frequency / MEL_BREAK_HZ)


def make_default_transformers(rate: float | None) -> list[CepstrumTransformer]:
    """Return the default views. Above 8 kHz, they keep their resolution."""
    rate = rate or PAPER_RATE_HZ
    # The width of the band in mels, over that at 8 kHz.
    break_rate = 2 * MEL_BREAK_HZ
    mel_ratio = max(math.log1p(rate / break_rate) / math.log1p(PAPER_RATE_HZ / break_rate), 1)
    return [
        CepstrumTransformer(
            round(n_coefficients * mel_ratio),
            frame_length=min(scale_sample_count(rate, length), MAX_FRAME_SAMPLES),
            hop_length=scale_sample_count(rate, hop),
            taper="hann",
            energy=True,
            n_mels=round(n_mels * mel_ratio) or None,
            sample_rate=rate,
            split_frequency=PAPER_RATE_HZ / 2,
        )
        for length, hop, n_coefficients, n_mels in RESOLUTIONS
    ]


def append_deltas(frames: FloatArray, lags: list[int]) -> FloatArray:
    """Append x[t + k] - x[t - k] for each lag k, with the ends repeated."""
    t, last = np.arange(len(frames)), len(frames) - 1
    deltas = [frames[np.minimum(t + k, last)] - frames[np.maximum(t - k, 0)] for k in lags]
    return np.hstack([frames, *deltas])


def summarize_spectra(spectra: FloatArray) -> FloatArray:
    """Summarize each band: level and difference quantiles, and mean change by lag."""
    first_differences = np.diff(spectra, axis=0, prepend=spectra[:1])
    change_lags = [min(lag, len(spectra) - 1) for lag in CHANGE_LAGS]
    changes = []
    for lag in filter(None, change_lags):
        differences = spectra[lag:] - spectra[:-lag]
        changes.append(np.abs(differences).mean(axis=0))
    if not changes:
        changes = [np.zeros(spectra.shape[1])] * len(CHANGE_LAGS)
    floored_changes = np.add(changes, CHANGE_FLOOR)
    parts = [
        _compute_quantiles(spectra - spectra.mean(), LEVEL_QUANTILES),
        _compute_quantiles(first_differences, DIFFERENCE_QUANTILES),
        np.log(floored_changes),
    ]
    return np.concatenate(parts).ravel()


def _compute_quantiles(frames: FloatArray, fractions: list[float]) -> FloatArray:
    """Take each column's nearest ranks, several times faster than `np.quantile`."""
    ranks = np.rint(np.multiply(fractions, len(frames) - 1)).astype(int)
    return np.sort(frames, axis=0)[ranks]


class FeatureRows(NamedTuple):
    """The features of some signals, with one row per signal."""

    scores: FloatArray  # the Fisher scores of all the views
    summaries: list[FloatArray]  # one table for each view


class Views(NamedTuple):
    """The conversion of signals to `FeatureRows`."""

    front_ends: list[FrontEnd]  # the first also removes the silence, for all the views
    models: list[list[FisherScoreTransformer]]  # those of each view

    @classmethod
    def fit(cls, front_ends: list[FrontEnd], signals: Iterable[Array]) -> Views:
        """Train each view's HMMs, without labels."""
        inputs: dict[tuple[int, int], list[FloatArray]] = {}
        for batch in front_ends[0].iter_normalized_batches(signals):
            for view, (_, hmm_inputs) in enumerate(_compute_view_inputs(front_ends, batch)):
                for index, sequences in enumerate(hmm_inputs):
                    inputs.setdefault((view, index), []).extend(sequences)
        hmms = [GaussianHMM(16, tol=0.03), GaussianHMM(2, covariance_type="full", tol=0.03)]
        models: list[list[FisherScoreTransformer]] = [[] for _ in front_ends]
        for (view, index), sequences in inputs.items():
            model = FisherScoreTransformer(hmms[index], ignore_rests=False)
            models[view].append(model.fit(sequences))
        return cls(front_ends, models)

    def iter_rows(self, signals: Iterable[Array]) -> Iterator[FeatureRows]:
        """Yield the rows in batches, holding only one batch of signals in memory."""
        for batch in self.front_ends[0].iter_normalized_batches(signals):
            scores: list[FloatArray] = []
            summaries = []
            views = zip(self.models, _compute_view_inputs(self.front_ends, batch), strict=True)
            for models, (spectra, hmm_inputs) in views:
                scores += (m.transform(x) for m, x in zip(models, hmm_inputs, strict=True))
                summaries.append(np.array(list(map(summarize_spectra, spectra))))
            yield FeatureRows(np.hstack(scores), summaries)


def concatenate_rows(parts: list[FeatureRows]) -> FeatureRows:
    """Stack rows, emptying `parts` as it goes so that no row is stored twice."""
    tables = zip(*(part.summaries for part in parts), strict=True)
    summaries = list(map(np.concatenate, tables))
    stop = len(summaries[0])
    scores = np.empty((stop, parts[0].scores.shape[1]))
    while parts:
        last = parts.pop().scores
        scores[stop - len(last) : stop] = last
        stop -= len(last)
    return FeatureRows(scores, summaries)


def _compute_view_inputs(
    front_ends: list[FrontEnd], signals: list[Array]
) -> Iterator[tuple[list[FloatArray], list[list[FloatArray]]]]:
    """Yield each view's log spectra, and the sequences for each of its HMMs.

    A source masks some bands and leaves others, so the diagonal HMM gets the spectra.
    """
    for view, front_end in enumerate(front_ends):
        cepstra = front_end.transform_normalized(list(map(front_end.pad_to_frame, signals)))
        if any(np.isnan(frames[:1]).any() for frames in cepstra):
            raise ValueError(
                "The transformer gives NaN, as it does for a signal at a lower sample "
                "rate than in training, but the detectors need every band. Fit with a "
                'lower max_frequency in the transformer, or with method="composites".'
            )
        spectra = [dct(frames, type=3) for frames in cepstra]
        hmm_inputs = [[append_deltas(frames, [1]) for frames in spectra]]
        if view < N_FULL_COVARIANCE_VIEWS:
            hmm_inputs.append([append_deltas(frames, [1, 4]) for frames in cepstra])
        yield spectra, hmm_inputs
