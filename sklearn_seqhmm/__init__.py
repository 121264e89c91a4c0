"""Hidden Markov models for sequences that drop into scikit-learn."""

lazy from . import emissions, inference
lazy from ._audio.multi_source import MultiSourceClassifier
lazy from ._classification.classifier import HMMClassifier
lazy from ._classification.fisher.classifier import FisherHMMClassifier
lazy from ._classification.fisher.transformer import FisherScoreTransformer
lazy from ._classification.forney import ForneyListClassifier
lazy from ._classification.gaussian_classifier import GaussianHMMClassifier
lazy from ._data.results import find_segments, table_from_sequences
lazy from ._data.sequences import split_sequences
lazy from ._data.table import sequences_from_table
lazy from ._hmm.categorical_hmm import CategoricalHMM
lazy from ._hmm.gaussian_hmm import GaussianHMM
lazy from ._hmm.hmm import HMM
lazy from ._preprocessing.cepstrum.transformer import CepstrumTransformer
lazy from ._preprocessing.frame_transformer import FrameTransformer
lazy from ._preprocessing.lags import LagTransformer
lazy from ._segmentation.events.detector import EventDetector
lazy from ._segmentation.hybrid.estimator import HybridHMM
lazy from ._segmentation.sensory_motor.estimator import SensoryMotorHMM
lazy from ._streaming.pipeline import start_stream

__version__ = "0.2.0"

__all__ = [
    "HMM",
    "CategoricalHMM",
    "CepstrumTransformer",
    "EventDetector",
    "FisherHMMClassifier",
    "FisherScoreTransformer",
    "ForneyListClassifier",
    "FrameTransformer",
    "GaussianHMM",
    "GaussianHMMClassifier",
    "HMMClassifier",
    "HybridHMM",
    "LagTransformer",
    "MultiSourceClassifier",
    "SensoryMotorHMM",
    "emissions",
    "find_segments",
    "inference",
    "sequences_from_table",
    "split_sequences",
    "start_stream",
    "table_from_sequences",
]
