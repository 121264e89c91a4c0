"""
Recognise and generate behaviour
================================

Two people play a speech game. From both voices and the partner's gaze, a model
recognises what the first is doing and where she should look, as it happens. The plots
follow figures 4 and 5 of the behaviour paper, on simulated dyads.
"""

# %%
# Train on eight interlocutors
# ----------------------------
# Her own gaze, ``gaze1``, is the motor column: only `fit` reads it.

import matplotlib.pyplot as plt

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import LatencyCurveDisplay, StateSequenceDisplay

dyads = make_dyad_interactions(as_frame=True, random_state=0)
train = dyads.data[:8], dyads.target[:8]
X, y = dyads.data[8:], dyads.target[8:]

model = SensoryMotorHMM(motor_features=["gaze1"], random_state=0).fit(*train)
print(f"{model.score(X, y):.1%} of the frames of two new interlocutors are correct.")

# %%
# Recognise
# ---------
# The first forty seconds, as labelled by a stream that waits at most ten frames.

labels = model.predict_partial(X[0][:1000], final=True)
StateSequenceDisplay.from_predictions(y[0][:1000], labels, frame_rate=dyads.frame_rate)
plt.show()

# %%
# How long must it wait?
# ----------------------
# A few frames of delay give nearly the accuracy of decoding the whole recording.

semi_markov = SensoryMotorHMM(motor_features=["gaze1"], duration="explicit").fit(*train)
_, ax = plt.subplots(layout="constrained")
for name, fitted in {"Geometric durations": model, "Explicit durations": semi_markov}.items():
    LatencyCurveDisplay.from_estimator(fitted, X, y, name=name, ax=ax)
plt.show()

# %%
# Generate
# --------
# The most likely gaze is the most accurate, but rarely shifts. A sample shifts at a
# realistic rate.

gazes = {
    "Real": model.motor_columns(X)[0],
    'method="mode"': model.predict_motor(X)[0],
    'method="sample"': model.predict_motor(X, method="sample")[0],
}
seconds = [frame / dyads.frame_rate for frame in range(500)]
_, axes = plt.subplots(3, sharex=True, sharey=True, figsize=(8, 5), layout="constrained")
for ax, (name, gaze) in zip(axes, gazes.items(), strict=True):
    ax.step(seconds, gaze[:500, 0], where="post")
    ax.set_title(name, loc="left", fontsize="medium")
    ax.set_yticks(range(len(dyads.gaze_regions)), dyads.gaze_regions)
axes[-1].set_xlabel("Time (s)")
plt.show()
