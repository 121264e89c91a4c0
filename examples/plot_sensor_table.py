"""
From a table of sensor readings to states
=========================================

Most logs are one long table, with missing values, in no particular order. This example
cuts one into sequences, finds how many operating states the machines have, and decodes
them.
"""

# %%
# A simulated log of three pumps
# ------------------------------
# A tenth of the temperatures are missing, and the rows are shuffled.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_seqhmm import GaussianHMM, sequences_from_table

rng = np.random.default_rng(0)
pump = GaussianHMM.from_parameters(
    startprob=[1, 0, 0],
    transmat=[[0.97, 0.03, 0], [0.015, 0.97, 0.015], [0, 0.04, 0.96]],
    means=[[30, 0.2], [45, 2.0], [52, 3.2]],
    covariances=[[16, 0.01], [25, 0.2], [25, 0.5]],
)
minutes = pd.date_range("2026-03-02 06:00", periods=480, freq="min")
log = pd.concat(
    pd.DataFrame(pump.sample(480, rng)[0], columns=["temperature", "vibration"]).assign(
        pump=name, time=minutes
    )
    for name in ["north", "south", "west"]
).sample(frac=1, random_state=0, ignore_index=True)
log.loc[rng.random(len(log)) < 0.1, "temperature"] = np.nan
log.head()

# %%
# Choose the number of states
# ---------------------------
# Missing values need no imputation, and the columns need no scaling.

X, _, names = sequences_from_table(log, sequence="pump", time="time")
models = [GaussianHMM(n_states).fit(X) for n_states in range(1, 7)]
model = min(models, key=lambda model: model.bic(X))
pd.DataFrame(model.means_, columns=model.feature_names_in_).round(1)

# %%
# Decode
# ------

states = model.predict(X)[0]
_, axes = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
for ax, column in zip(axes, model.feature_names_in_, strict=True):
    for state in range(model.n_states):
        values = X[0][column].to_numpy()
        ax.plot(np.where(states == state, values, np.nan), ".", label=f"State {state}")
    ax.set_ylabel(column.capitalize())
axes[0].set_title(f"The {names[0]} pump", loc="left")
axes[1].set_xlabel("Minutes")
axes[1].legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.25), frameon=False)
plt.show()
