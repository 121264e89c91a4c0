"""
Learn from few labels, or from their order
==========================================

Labelling every frame is slow work. Here one model learns from all the labels, one from
a frame in fifty, and one from the order of the labels alone, on simulated dyads.
"""

# %%
# Three ways to label eight interactions
# --------------------------------------

from itertools import groupby

import matplotlib.pyplot as plt
import numpy as np

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import StateSequenceDisplay, edit_rate

dyads = make_dyad_interactions(as_frame=True, random_state=0)
X, y = dyads.data, dyads.target

rng = np.random.default_rng(0)
partial_labels = [np.where(rng.random(len(labels)) < 1 / 50, labels, None) for labels in y]
transcripts = [[label for label, _ in groupby(labels.tolist())] for labels in y]
print(transcripts[0][:6])

training_sets = {
    "Every frame": ("frames", y),
    "One frame in 50": ("frames", partial_labels),
    "Transcripts": ("transcript", transcripts),
}
models = {}
for name, (supervision, labels) in training_sets.items():
    model = SensoryMotorHMM(motor_features=["gaze1"], supervision=supervision)
    models[name] = model.fit(X[:8], labels[:8])
    accuracy, edits = model.score(X[8:], y[8:]), edit_rate(y[8:], model.predict(X[8:]))
    print(f"{name}: frame accuracy {accuracy:.1%}, edit rate {edits:.2f}")

# %%
# Find the times
# --------------
# The last model was trained without times. Given the transcript of a new
# interaction, it finds where each label begins and ends.

(aligned,) = models["Transcripts"].align(X[8:9], transcripts[8:9])
StateSequenceDisplay.from_predictions(y[8][:1000], aligned[:1000], frame_rate=dyads.frame_rate)
plt.show()
