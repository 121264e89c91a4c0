"""
Market regimes, without looking ahead
=====================================

Returns are calm for months, and then turbulent. This example fits the two regimes,
checks the fit, tests it on later days as a backtest must, and forecasts.
"""

# %%
# Six years of simulated daily returns
# ------------------------------------
# The model is fitted on the first four, and the rest are kept for the backtest.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sklearn_seqhmm import HMM, find_segments
from sklearn_seqhmm.emissions import Gaussian, StudentT
from sklearn_seqhmm.metrics import (
    ForecastDisplay,
    ResidualQuantileDisplay,
    StateDensityDisplay,
    StateSeriesDisplay,
)

market = HMM.from_parameters(
    startprob=[1, 0],
    transmat=[[0.99, 0.01], [0.025, 0.975]],
    emissions=StudentT.from_parameters(means=[0.08, -0.15], scales=[0.6, 1.7], df=4),
)
days = pd.bdate_range("2018-01-01", "2023-12-31")
returns = pd.DataFrame(market.sample(len(days), 0)[0], days, ["Return (%)"])
training_returns = returns.loc[:"2021"]

model = HMM(2, emissions=StudentT(), start="stationary", random_state=0).fit([training_returns])
model = model.reorder(np.argsort(model.emissions_.scales_[:, 0]))
regimes = ["Calm", "Turbulent"]
model.summary([training_returns]).round(3)

# %%
# Check the fit
# -------------
# Gaussian states leave tails in the residuals, which Student's t accounts for.

gaussian = HMM(2, emissions=Gaussian(), start="stationary", random_state=0).fit([training_returns])
_, axes = plt.subplots(1, 2, sharey=True, figsize=(8, 3.8), layout="constrained")
for ax, name, estimator in zip(axes, ["Gaussian", "Student's t"], [gaussian, model], strict=True):
    ResidualQuantileDisplay.from_estimator(estimator, [training_returns], ax=ax)
    ax.set_title(f"{name}: BIC {estimator.bic([training_returns]):.0f}", loc="left")
StateDensityDisplay.from_estimator(model, [training_returns], state_names=regimes)
plt.show()

# %%
# Hindsight, and what was known on the day
# ----------------------------------------
# ``predict`` uses later days to date each change. ``filter_proba`` does not, so it is
# late and has false alarms. Only the lower plot could have been traded on.

is_test = returns.index > training_returns.index[-1]
price = 100 * (1 + returns["Return (%)"] / 100).cumprod()
paths = {
    "With hindsight": model.predict([returns])[0],
    "On the day": model.filter_proba([returns])[0].argmax(axis=1),
}
_, axes = plt.subplots(2, sharex=True, figsize=(8, 5), layout="constrained")
for ax, (title, states) in zip(axes, paths.items(), strict=True):
    StateSeriesDisplay(
        values=price[is_test], states=states[is_test], state_names=regimes, name="Price"
    ).plot(ax)
    ax.set_title(title, loc="left")
plt.show()

# %%
# The turbulent segments, with hindsight:

segments = pd.DataFrame(find_segments(paths["With hindsight"][is_test], days[is_test]))
segments[segments["label"] == 1]

# %%
# ``score_frames`` scores each day given the days before it. Higher is better.

for name, estimator in {"Gaussian": gaussian, "Student's t": model}.items():
    scores = estimator.score_frames([returns])[0][is_test]
    print(f"{name}: {scores.mean():.3f} nats per day")

# %%
# Forecast
# --------
# From a turbulent day, the fan narrows as the calm state becomes more probable.

today = days[is_test & (paths["On the day"] == 1)][-10]
ForecastDisplay.from_estimator(model, returns.loc[:today], horizon=40)
plt.show()
