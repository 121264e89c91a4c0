"""
Name every vehicle in a convoy
==============================

One microphone hears one vehicle, or several at once. This example classifies single
vehicles, lists the likely ones in a convoy, and then names and counts them with
a detector for each type. Its plots follow figures 3 and 4 of the vehicle paper, on
simulated sound.
"""

# %%
# One vehicle at a time
# ---------------------
# The paper's method is 30 cepstra per frame, and an HMM for each type of vehicle.

import matplotlib.pyplot as plt
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import (
    CepstrumTransformer,
    ForneyListClassifier,
    GaussianHMMClassifier,
    MultiSourceClassifier,
)
from sklearn_seqhmm.datasets import make_vehicle_signals, mix_signals
from sklearn_seqhmm.metrics import ListRocCurveDisplay

X, y = make_vehicle_signals(240, n_classes=6, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
single = make_pipeline(CepstrumTransformer(), GaussianHMMClassifier())
single.fit(X_train, y_train)

matrix = ConfusionMatrixDisplay.from_estimator(single, X_test, y_test, cmap="Blues")
_ = matrix.ax_.set_title(f"One vehicle: {single.score(X_test, y_test):.0%} correct")

# %%
# Two at once
# -----------
# Forney's rule lists every type whose evidence passes a threshold; a lower threshold
# finds more vehicles, and makes more false entries. But two vehicles together sound
# like neither. :class:`~sklearn_seqhmm.MultiSourceClassifier` adds up the same training
# recordings, and so learns how each type sounds beside another.

lists = make_pipeline(CepstrumTransformer(), ForneyListClassifier())
lists.fit(X_train, y_train)
detectors = MultiSourceClassifier(max_sources=2).fit(X_train, y_train)
pairs, Y_pairs = mix_signals(X_test, y_test, n_sources=2, random_state=0)

_, ax = plt.subplots()
for name, model, signals, y_true in [
    ("One vehicle", lists, X_test, y_test),
    ("Two, with single models", lists, pairs, Y_pairs),
    ("Two, with detectors", detectors, pairs, Y_pairs),
]:
    ListRocCurveDisplay.from_estimator(model, signals, y_true, name=name, ax=ax)
ax.set_xlim(0, 2)
plt.show()

# %%
# How many, and which?
# --------------------
# Here a convoy holds one vehicle or two, and one may be up to 10 dB louder.

convoys, Y = mix_signals(X_test, y_test, n_sources=(1, 2), level_spread=10, random_state=0)
is_correct = detectors.predict_count(convoys) == Y.sum(axis=1)
print(f"The count is correct for {is_correct.mean():.0%} of the convoys.")

types = detectors.classes_
for y_true, y_pred in zip(Y[:6], detectors.predict(convoys[:6]), strict=True):
    print(f"present: {types[y_true == 1]!s:6} named: {types[y_pred == 1]}")
