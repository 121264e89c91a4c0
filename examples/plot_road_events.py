"""
Listen to a road
================

A microphone beside a road hears one endless recording.
:class:`~sklearn_seqhmm.EventDetector` learns from labelled clips, and then says which
vehicle passed when, as the samples arrive.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from sklearn_seqhmm import CepstrumTransformer, EventDetector, find_segments, start_stream
from sklearn_seqhmm.datasets import make_vehicle_signals
from sklearn_seqhmm.metrics import event_f1_score

SAMPLE_RATE_HZ, HOP_LENGTH, CHUNK_LENGTH = 1025.621, 80, 2048
NAMES = np.array(["type A", "type B", "type C"])


def make_clips(n_vehicles, seed):
    """Return clips in which a quiet road and a passing vehicle alternate."""
    vehicles, types = make_vehicle_signals(n_vehicles, n_classes=3, random_state=seed)
    # So far below the noise, only the ground and the wind are heard.
    quiet, _ = make_vehicle_signals(n_vehicles, n_classes=1, snr=-60, random_state=seed + 1)
    clips, labels = [], []
    for noise, vehicle, name in zip(quiet, vehicles, NAMES[types], strict=True):
        clips += [0.2 * noise / noise.std(), vehicle / vehicle.std()]
        labels += ["quiet", name]
    return clips, np.array(labels)


model = make_pipeline(CepstrumTransformer(hop_length=HOP_LENGTH), EventDetector())
model.fit(*make_clips(60, seed=0))

# %%
# Join new clips into one recording, and give it to a stream two seconds at a time.

clips, labels = make_clips(8, seed=2)
road = np.concatenate(clips)
stream = start_stream(model)
decisions = [stream.update(road[i : i + CHUNK_LENGTH]) for i in range(0, len(road), CHUNK_LENGTH)]
y_pred = np.concatenate([each.labels for each in [*decisions, stream.flush()]])

samples = np.arange(len(y_pred)) * HOP_LENGTH
y_true = labels.repeat([len(clip) for clip in clips])[samples]
print(f"Event F1: {event_f1_score([y_true], [y_pred], background='quiet'):.2f}")

# %%
# :func:`~sklearn_seqhmm.find_segments` turns the labels of the frames into events.

_, (top, bottom) = plt.subplots(2, sharex=True, figsize=(9, 4), layout="constrained")
top.plot(np.arange(len(road)) / SAMPLE_RATE_HZ, road, linewidth=0.3, color="grey")
top.set(ylabel="Signal", yticks=[])
for row, frames in enumerate([y_pred, y_true]):
    events = find_segments(frames, samples / SAMPLE_RATE_HZ)
    for k, name in enumerate(NAMES):
        spans = [(e.start, e.stop - e.start) for e in events if e.label == name]
        bottom.broken_barh(spans, (row - 0.35, 0.7), color=f"C{k}", label=name if row else None)
bottom.set(xlabel="Time (s)", yticks=[0, 1], yticklabels=["Heard", "True"], ylim=(-0.5, 2.1))
bottom.legend(ncols=3, loc="upper center", frameon=False)
plt.show()
