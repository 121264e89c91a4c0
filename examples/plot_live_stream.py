"""
Classify a recording while it is made
=====================================

A microphone delivers samples in chunks. :func:`~sklearn_seqhmm.start_stream` turns a
fitted pipeline into an object that takes each chunk and returns the class posterior so
far, at a constant cost a chunk.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import CepstrumTransformer, GaussianHMMClassifier, start_stream
from sklearn_seqhmm.datasets import make_vehicle_signals

SAMPLE_RATE_HZ, CHUNK_LENGTH = 1025.621, 128

X, y = make_vehicle_signals(100, n_classes=5, random_state=0)
model = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier()).fit(X, y)
(signal, *_), (y_true, *_) = make_vehicle_signals(5, n_classes=5, random_state=1)

stream = start_stream(model)
starts = np.arange(0, len(signal), CHUNK_LENGTH)
posteriors = [stream.update(signal[start : start + CHUNK_LENGTH]) for start in starts]

_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 5), layout="constrained")
top.plot(np.arange(len(signal)) / SAMPLE_RATE_HZ, signal, linewidth=0.3, color="grey")
top.set(title=f"A vehicle of type {y_true} passes", ylabel="Signal", yticks=[])
bottom.plot((starts + CHUNK_LENGTH) / SAMPLE_RATE_HZ, posteriors, label=model.classes_)
bottom.set(xlabel="Time (s)", ylabel="Posterior")
bottom.legend(title="Type", loc="center right")
plt.show()
