import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeClassifier

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import (
    LatencyCurveDisplay,
    ListRocCurveDisplay,
    StateSequenceDisplay,
    latency_curve,
    list_roc_curve,
)

pytest.importorskip("matplotlib").use("Agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

X, y = make_dyad_interactions(2, n_sentences=1, return_X_y=True, random_state=0)
MODEL = SensoryMotorHMM(motor_features=[2]).fit(X, y)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def get_legend_labels(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def get_bar_extents(bars):
    """Return (start, stop, row) for each bar."""
    boxes = [path.get_extents() for path in bars.get_paths()]
    return [(box.x0, box.x1, round((box.y0 + box.y1) / 2)) for box in boxes]


def test_list_roc_displays_share_axes(rng):
    table, labels = rng.normal(size=(30, 2)), np.arange(30) % 3
    model = RidgeClassifier().fit(table, labels)
    scores = model.decision_function(table)
    first = ListRocCurveDisplay.from_estimator(model, table, labels)
    second = ListRocCurveDisplay.from_predictions(
        labels, scores, name="again", ax=first.ax_, lw=5, plot_chance_level=True
    )
    for display in first, second:
        assert_allclose(display.line_.get_data(), list_roc_curve(labels, scores)[:2])
    assert get_legend_labels(second) == ["RidgeClassifier", "again", "Chance"]
    assert second.line_.get_linewidth() == 5
    assert_allclose(second.chance_level_.get_xydata(), [[0, 0], [2, 1]])


def test_latency_display_sorts_bounds_and_draws_unbounded_line():
    display = LatencyCurveDisplay.from_estimator(MODEL, X, y, [5, None, 0])
    accuracy = latency_curve(MODEL, X, y, [0, 5, None]).accuracy
    assert_allclose(display.line_.get_data(), [[0, 5], accuracy[:2]])
    assert display.unbounded_line_.get_ydata()[0] == accuracy[2]
    assert get_legend_labels(display) == ["SensoryMotorHMM", "SensoryMotorHMM, no bound"]


@pytest.mark.parametrize("bounds", [[None], [0], [3, 700]])
def test_latency_display_draws_with_few_bounds(bounds):
    display = LatencyCurveDisplay(max_latency=bounds, accuracy=[0.5] * len(bounds)).plot()
    display.figure_.canvas.draw()
    low, high = display.ax_.get_xlim()
    assert all(low < bound < high for bound in bounds if bound is not None)


def test_state_sequence_bars_cover_runs():
    display = StateSequenceDisplay.from_predictions(list("bbbaa"), list("bbaac"), frame_rate=2)
    assert display.labels_ == ["b", "a", "c"]
    assert get_bar_extents(display.bars_["True"]) == [(0, 1.5, 0), (1.5, 2.5, 1)]
    assert get_bar_extents(display.bars_["Predicted, right"]) == [(0, 1, 0), (1.5, 2, 1)]
    assert get_bar_extents(display.bars_["Predicted, wrong"]) == [(1, 1.5, 1), (2, 2.5, 2)]


def test_state_sequence_from_estimator_applies_label_order():
    display = StateSequenceDisplay.from_estimator(MODEL, X[0], labels=["waiting"])
    assert display.labels_[0] == "waiting"
    bars = get_bar_extents(display.bars_["Labels"])
    drawn = [display.labels_[row] for a, b, row in bars for _ in range(int(b - a))]
    assert drawn == MODEL.predict(X[:1])[0].tolist()


def test_state_sequence_rejects_multiple_or_mismatched_sequences():
    with pytest.raises(ValueError, match=r"X\[i\]"):
        StateSequenceDisplay.from_estimator(MODEL, X, y)
    with pytest.raises(ValueError, match=r"y_true\[i\]"):
        StateSequenceDisplay.from_predictions(y, y)
    with pytest.raises(ValueError, match="2 labels, but y_pred has 1"):
        StateSequenceDisplay.from_predictions([1, 2], [1])


@pytest.mark.parametrize("text", ["_hidden", r"$\oops$", "$5 to $_"])
def test_displays_escape_user_text(text):
    displays = [
        ListRocCurveDisplay.from_predictions([0, 1], [0.1, 0.2], name=text),
        LatencyCurveDisplay(max_latency=[0], accuracy=[1], name=text).plot(),
        StateSequenceDisplay.from_predictions([text]),
    ]
    actual = [*get_legend_labels(displays[0]), *get_legend_labels(displays[1])]
    actual.append(displays[2].ax_.get_yticklabels()[0].get_text())
    assert [s.replace(r"\$", "$").lstrip("\u200b") for s in actual] == [text] * 3
    for display in displays:
        display.figure_.canvas.draw()


def test_state_sequence_draws_unlabelled_frames_as_unscored():
    predicted = [-1, -1, 3, -1]
    display = StateSequenceDisplay.from_predictions([-1, None, None, 3], predicted)
    assert {name: get_bar_extents(bars) for name, bars in display.bars_.items()} == {
        "True": [(0, 1, 0), (3, 4, 1)],
        "Predicted, right": [(0, 1, 0)],
        "Predicted, wrong": [(3, 4, 0)],
        "Predicted, no true label": [(1, 2, 0), (2, 3, 1)],
    }
    assert list(StateSequenceDisplay.from_predictions([None] * 4, predicted).bars_) == ["Labels"]
    with pytest.raises(ValueError, match="y_pred has a missing value"):
        StateSequenceDisplay.from_predictions(predicted, [-1, None, 3, 3])
