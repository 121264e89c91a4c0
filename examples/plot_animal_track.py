"""
An animal's track: steps, turns and a covariate
===============================================

A foraging animal takes short steps and turns often; a travelling one takes long steps
and keeps its heading. This example finds the two behaviours in a track, and how the
temperature drives the changes between them.
"""

# %%
# A simulated track
# -----------------
# There is a position every hour. The warmer it is, the sooner the animal stops
# travelling, and the less it sets off.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_seqhmm import HMM
from sklearn_seqhmm.emissions import Gamma, VonMises
from sklearn_seqhmm.metrics import StateDensityDisplay


def compute_switch_probabilities(temperature):
    """Return the true probabilities of leaving foraging, and of leaving travelling."""
    return expit([-2.5 - 0.15 * (temperature - 15), -2 + 0.2 * (temperature - 15)])


rng, n = np.random.default_rng(0), 3000
temperature = 15 + 8 * np.sin(2 * np.pi * np.arange(n) / 24) + rng.normal(0, 2, n)
y_true = np.zeros(n, int)
for t in range(1, n):
    switches = rng.random() < compute_switch_probabilities(temperature[t])[y_true[t - 1]]
    y_true[t] = y_true[t - 1] ^ switches
steps = rng.gamma(np.array([1.5, 4])[y_true], np.array([0.15, 0.3])[y_true])
turns = rng.vonmises(np.array([np.pi, 0])[y_true], np.array([0.6, 5])[y_true])
positions = np.append(0, np.cumsum(steps * np.exp(1j * np.cumsum(turns))))  # x + iy, km

# %%
# From positions to steps and turning angles
# ------------------------------------------
# The first step has no turn. That value is missing, and needs no filling.

displacements = np.diff(positions)
track = pd.DataFrame(
    {
        "step": abs(displacements),
        "angle": np.append(np.nan, np.angle(displacements[1:] / displacements[:-1])),
        "temperature": temperature,
    }
)
model = HMM(
    2,
    emissions={"step": Gamma(), "angle": VonMises()},
    transition_covariates=["temperature"],
    random_state=0,
).fit([track])
model = model.reorder(np.argsort(model.emissions_["step"].means_[:, 0]))
behaviours, colors = ["Foraging", "Travelling"], ["#0072b2", "#e69f00"]
model.summary([track]).round(2)

# %%
# The two behaviours
# ------------------

_, axes = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
for ax, column, label in zip(axes, ["step", "angle"], ["Step (km)", "Turn (radians)"], strict=True):
    StateDensityDisplay.from_estimator(model, [track], column=column, state_names=behaviours, ax=ax)
    ax.set_xlabel(label)
plt.show()

# %%
# Where, and why
# --------------
# ``transmat_at`` gives the transition matrix at any temperature.

states = model.predict([track])[0]
print(f"{np.mean(states == y_true):.0%} of the steps are decoded correctly.")

_, (map_ax, transition_ax) = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
first = positions[1:401]
map_ax.plot(first.real, first.imag, color="0.7", lw=0.6)
grid = np.linspace(5, 25, 50)
matrices = model.transmat_at(grid[:, None])
for state, (name, color) in enumerate(zip(behaviours, colors, strict=True)):
    state_positions = first[states[:400] == state]
    map_ax.plot(state_positions.real, state_positions.imag, ".", ms=4, color=color, label=name)
    transition_ax.plot(
        grid, matrices[:, state, 1 - state], color=color, label=f"Stops {name.lower()}"
    )
transition_ax.plot(
    grid, compute_switch_probabilities(grid).T, ":", color="0.3", label=["Truth", None]
)
map_ax.set(xlabel="East (km)", ylabel="North (km)", title="The first 400 hours")
map_ax.axis("equal")
transition_ax.set(xlabel="Temperature (°C)", ylabel="Probability per hour", title="Transitions")
map_ax.legend(frameon=False)
transition_ax.legend(frameon=False)
plt.show()
