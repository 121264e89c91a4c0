"""The plots of a series: states, densities, forecasts and residuals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.exceptions import NotFittedError

from sklearn_seqhmm import HMM, find_segments
from sklearn_seqhmm.emissions import Categorical, Gamma, Gaussian, Poisson, Regression, VonMises
from sklearn_seqhmm.metrics import (
    ForecastDisplay,
    ResidualQuantileDisplay,
    StateDensityDisplay,
    StateSeriesDisplay,
)

pd = pytest.importorskip("pandas")
pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")
dates = pytest.importorskip("matplotlib.dates")

PRICE = r"_$\bad{$"  # invalid mathtext, unless it is escaped
FAMILIES = {
    "count": Poisson.from_parameters([2, 9]),
    PRICE: Gaussian.from_parameters([[0], [3]], [[1], [4]]),
    "step": Gamma.from_parameters([1, 5], [0.5, 2], 0.2),
    "angle": VonMises.from_parameters([3, 0], [1, 4]),
}
MODEL = HMM.from_parameters([0.5, 0.5], [[0.95, 0.05], [0.15, 0.85]], FAMILIES)
DAYS = pd.bdate_range("2024-01-01", periods=300, name="day")
FRAMES = pd.DataFrame(MODEL.sample(300, 0)[0], DAYS, list(FAMILIES)).astype(float)
FRAMES.iloc[5, 1] = np.nan
PLOTS = [
    lambda model, x, **kw: StateSeriesDisplay.from_estimator(model, x, **kw),
    lambda model, x, **kw: StateDensityDisplay.from_estimator(model, [x], **kw),
    lambda model, x, **kw: ForecastDisplay.from_estimator(model, x, 3, **kw),
    lambda model, x, **kw: ResidualQuantileDisplay.from_estimator(model, [x], **kw),
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def get_x_intervals(shade):
    return [path.get_extents().intervalx for path in shade.get_paths()]


@pytest.mark.parametrize("plot", PLOTS)
def test_display_escapes_column_name_on_given_axes(plot):
    _, ax = pyplot.subplots()
    display = plot(MODEL, FRAMES, column=PRICE, ax=ax)
    display.figure_.canvas.draw()
    assert display.ax_ is ax
    assert "bad" in ax.get_xlabel() + ax.get_ylabel()


@pytest.mark.parametrize("plot", PLOTS)
def test_display_requires_fitted_hmm_and_valid_column(plot):
    with pytest.raises(NotFittedError):
        plot(HMM(), FRAMES)
    with pytest.raises(TypeError, match="needs an HMM"):
        plot(Gaussian(), FRAMES)
    with pytest.raises(ValueError, match="names the column 'nope'"):
        plot(MODEL, FRAMES, column="nope")


@pytest.mark.parametrize("plot", PLOTS[1:])
@pytest.mark.parametrize("column", ["flag", "step"])
def test_display_rejects_categorical_and_unmodelled_columns(plot, column):
    frames = FRAMES.assign(flag=FRAMES["count"] > 4)
    model = HMM(1, emissions={"flag": Categorical(), "count": Poisson()}).fit([frames])
    with pytest.raises(ValueError, match=f"'{column}' has no"):
        plot(model, frames, column=column)
    ax = plot(model, frames).ax_
    assert "count" in ax.get_xlabel() + ax.get_ylabel()


@pytest.mark.parametrize("method", ["predict", "filter_proba"])
def test_series_shades_cover_frames_of_each_state(method):
    display = StateSeriesDisplay.from_estimator(
        MODEL, FRAMES.iloc[:, ::-1], column=PRICE, method=method, state_names=[PRICE, "b"]
    )
    display.figure_.canvas.draw()
    states = getattr(MODEL, method)([FRAMES])[0]
    states = states if method == "predict" else states.argmax(axis=1)
    x = dates.date2num(DAYS)
    assert_array_equal(display.line_.get_xydata(), np.c_[x, FRAMES[PRICE]])
    for state, shade in display.shades_.items():
        covered = sum((low < x) & (x < high) for low, high in get_x_intervals(shade))
        assert_array_equal(covered, states == state)
    assert sum(len(get_x_intervals(s)) for s in display.shades_.values()) == len(
        find_segments(states)
    )
    assert len(display.ax_.get_legend().get_texts()) == 2


@pytest.mark.parametrize(
    ("index", "step"),
    [
        (pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Paris"), 1 / 24),
        (pd.period_range("2024-07", periods=3, freq="M"), 31),
        (pd.to_timedelta([0, 2, 4], "s"), 2),
        (pd.Index([1900, 1905, 1910]), 5),
        (pd.Index([40, 7, 12]), 1),
        (pd.Index(["a", "b", "c"]), 1),
    ],
)
def test_series_display_uses_pandas_index(index, step):
    display = StateSeriesDisplay(values=pd.Series([1, 2, 3], index), states=[0, 1, 0]).plot()
    display.figure_.canvas.draw()
    assert_allclose(np.diff(display.line_.get_xydata()[:, 0]), step)


def test_series_display_rejects_invalid_input():
    with pytest.raises(ValueError, match=r"pass X\[i\]"):
        StateSeriesDisplay.from_estimator(MODEL, [FRAMES, FRAMES])
    for invalid_params in (
        {"states": [0]},
        {"times": [1, 0]},
        {"times": [0]},
        {"state_names": ["a"]},
    ):
        with pytest.raises(ValueError, match=next(iter(invalid_params))):
            StateSeriesDisplay(**{"values": [1, 2], "states": [0, 1]} | invalid_params).plot()


@pytest.mark.parametrize(
    ("column", "density"),
    [
        (PRICE, stats.norm(3, 2).pdf),
        ("count", stats.poisson(9).pmf),
        ("step", lambda x: 0.8 * stats.gamma(6.25, scale=0.8).pdf(x)),
        ("angle", stats.vonmises(4).pdf),
    ],
)
def test_density_display_weights_states_by_occupancy(column, density):
    X = [FRAMES[:100], FRAMES[100:]]
    display = StateDensityDisplay.from_estimator(MODEL, X, column=column)
    weight = np.concatenate(MODEL.predict_proba(X))[FRAMES[column].notna(), 1].mean()
    x, y = display.lines_[1].get_data()
    assert_allclose(y, weight * density(x))
    heights, edges, _ = display.histogram_.get_data()
    expected_mass = (FRAMES[column] > 0).mean() if column == "step" else 1
    assert_allclose(heights @ np.diff(edges), expected_mass)


def test_density_display_averages_regression_over_inputs(rng):
    dose = rng.choice([0.0, 10.0], 800, p=[0.75, 0.25])
    frames = pd.DataFrame({"dose": dose, "y": dose + rng.normal(size=800)})
    model = HMM(1, emissions={"y": Regression(inputs=["dose"], lags=1)}).fit([frames])
    x, y = StateDensityDisplay.from_estimator(model, [frames]).total_line_.get_data()
    masses = [integrate.trapezoid(y[side], x[side]) for side in (x < 5, x > 5)]
    assert_allclose(masses, [0.75, 0.25], atol=0.05)


def test_forecast_display_draws_intervals_at_future_dates():
    display = ForecastDisplay.from_estimator(
        MODEL, FRAMES, 7, column=PRICE, levels=[0.9, 0.5], n_past=10
    )
    forecast = MODEL.forecast([FRAMES], 7, quantiles=(0.05, 0.95))
    future_dates = dates.date2num(pd.bdate_range(DAYS[0], periods=307)[300:])
    assert_allclose(display.mean_line_.get_xydata(), np.c_[future_dates, forecast.mean[0, :, 1]])
    assert_array_equal(display.line_.get_ydata(), FRAMES[PRICE][-10:])
    x, y = display.bands_[0.9].get_paths()[0].vertices.T
    limits = [(y[x == day].min(), y[x == day].max()) for day in future_dates]
    assert_allclose(limits, forecast.quantiles[0, :, 1])
    with pytest.raises(ValueError, match="levels"):
        ForecastDisplay.from_estimator(MODEL, FRAMES, 7, levels=[95])


def test_forecast_display_uses_future_inputs(rng):
    frames = pd.DataFrame({"dose": rng.normal(size=100)})
    frames["y"] = 2 * frames["dose"] + rng.normal(0, 0.01, 100)
    model = HMM(1, emissions={"y": Regression(inputs=["dose"])}).fit([frames])
    future = pd.DataFrame({"dose": [1.0, 5.0]})
    display = ForecastDisplay.from_estimator(model, frames, 2, future=future)
    assert_allclose(display.mean_line_.get_ydata(), [2, 10], atol=0.1)


def test_residual_display_sorts_points_and_draws_band():
    display = ResidualQuantileDisplay.from_estimator(MODEL, [FRAMES], column=PRICE)
    residuals = np.delete(MODEL.pseudo_residuals([FRAMES])[0][:, 1], 5)
    x, y = display.points_.get_data()
    assert_array_equal(y, np.sort(residuals))
    assert_allclose(stats.norm.cdf(x), (np.arange(299) + 0.5) / 299)
    upper_limit = display.band_.get_paths()[0].vertices[:, 1].max()
    assert_allclose(stats.norm.cdf(upper_limit) ** 299, 0.975)


def test_density_histogram_excludes_outlier():
    frames = FRAMES.copy()
    frames.iloc[0, 1] = 500
    display = StateDensityDisplay.from_estimator(MODEL, [frames], column=PRICE)
    heights, edges, _ = display.histogram_.get_data()
    assert edges[-1] == frames[PRICE][1:].max()
    assert_allclose(heights @ np.diff(edges), 298 / 299)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (["2024-01-01", "2024-02-01", "2024-03-01"], "2024-04-01"),
        (["2024-01-01", "2024-01-03", "2024-01-09"], "2024-01-11"),
        (["2024-01-01"], "2024-01-02"),
    ],
)
def test_forecast_display_extrapolates_dates_without_frequency(times, following):
    times = np.array(times, "M8[D]")
    display = ForecastDisplay(
        values=np.zeros(len(times)), mean=[0], intervals={0.9: [[-1, 1]]}, times=times
    ).plot()
    assert display.mean_line_.get_xdata()[0] == np.datetime64(following)
