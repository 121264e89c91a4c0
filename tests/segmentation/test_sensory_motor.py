import pickle
from itertools import groupby, pairwise

import numpy as np
import pytest
import reference
from factories import GRAPH_CONFIGS, make_activity_tables
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from sklearn_seqhmm import SensoryMotorHMM
from sklearn_seqhmm.datasets import make_dyad_interactions
from sklearn_seqhmm.metrics import latency_curve


@pytest.fixture(scope="module")
def dyads():
    return make_dyad_interactions(6, random_state=0)


@pytest.fixture
def mixed_problem(rng):
    """A model and dataset with continuous and categorical sensory and motor columns."""
    X, y = make_activity_tables(rng)
    model = SensoryMotorHMM(motor_features=["arm", "look"], continuous_features=["speed", "arm"])
    return model, X, y


def compute_mean_run_length(values):
    return len(values) / len(list(groupby(values)))


@pytest.mark.parametrize("graph_params", GRAPH_CONFIGS)
def test_inference_matches_enumeration(rng, graph_params):
    y = np.tile([0, 0, 1, 1], 30)
    frames = np.c_[rng.normal(y), rng.random(len(y)) < 0.3 + 0.4 * y]
    model = SensoryMotorHMM(1, continuous_features=[0], **graph_params).fit([frames], [y])
    assert_allclose(model.transmat_.sum(axis=1), 1)
    test = frames[: 3 if len(model.startprob_) > 8 else 4]
    gaussians = model.means_, model.covariances_[..., None], model.weights_
    log_densities = reference.score_components(test[:, :1], *gaussians)[..., 0]
    log_densities += reference.score_categorical(model.emissionprob_, test[:, 1:])
    problem = (model.startprob_, model.transmat_, log_densities[:, model.state_emissions_])
    paths, joint = reference.enumerate_paths(*problem)
    assert model.score_samples([test])[0] == pytest.approx(logsumexp(joint), rel=1e-12)
    assert_array_equal(model.predict_states([test])[0], paths[joint.argmax()])
    expected = np.exp(joint - logsumexp(joint)) @ model.state_labels_[paths]
    assert_allclose(model.predict_proba([test])[0][:, 1], expected, atol=1e-12)


@pytest.mark.parametrize("topology", ["ergodic", "left-right"])
@pytest.mark.parametrize("noise", [1, 30])
def test_large_graph_inference_matches_reference(rng, topology, noise):
    y = rng.permutation(np.arange(300) % 7).repeat(rng.integers(3, 6, 300))
    model = SensoryMotorHMM(
        2, continuous_features="all", topology=topology, outliers=None, **GRAPH_CONFIGS[3]
    )
    model.fit([rng.normal(y)[:, None]], [y])
    assert len(model.startprob_) > 200
    test = rng.normal(y[:90], noise)[:, None]
    gaussians = model.means_, model.covariances_[..., None], model.weights_
    log_densities = reference.score_components(test, *gaussians)[:, model.state_emissions_, 0]
    problem = model.startprob_, model.transmat_, log_densities
    score, posteriors, _ = reference.forward_backward(*problem)
    assert model.score_samples([test])[0] == pytest.approx(score, rel=1e-11)
    expected = posteriors @ np.eye(7)[model.state_labels_]
    assert_allclose(model.predict_proba([test])[0], expected, atol=1e-9)
    best_score = reference.score_path(*problem, reference.viterbi(*problem))
    assert reference.score_path(*problem, model.predict_states([test])[0]) == pytest.approx(
        best_score, rel=1e-12
    )


@pytest.mark.parametrize("options", [{}, {"n_mix": 2, "covariance_type": "full"}])
def test_inference_ignores_motor_columns(mixed_problem, options):
    model, X, y = mixed_problem
    model.set_params(**options, random_state=0).fit(X, y)

    def iter_outputs(data):
        yield model.score_samples(data)
        yield model.predict_partial(data[0], final=True)
        yield from map(np.concatenate, (model.predict(data), model.predict_proba(data)))
        for method in ("mode", "sample", "trajectory"):
            yield np.concatenate(model.predict_motor(data, method))

    for X_modified in [
        [x.assign(look="never seen", arm=np.inf) for x in X],
        [x[["seated", "speed"]] for x in X],
        [x.drop(columns="look") for x in X],
        [x[["speed", "seated"]].to_numpy(float) for x in X],
        [x.to_numpy() for x in X],
    ]:
        for actual, expected in zip(iter_outputs(X_modified), iter_outputs(X), strict=True):
            assert_array_equal(actual, expected)


def test_recognition_and_generation_support_mixed_columns(mixed_problem):
    model, X, y = mixed_problem
    assert model.fit(X[:3], y[:3]).score(X[3:], y[3:]) > 0.95
    arm, look = model.predict_motor(X[3:])[0].T
    assert np.mean(look == X[3]["look"]) > 0.95
    assert np.median(np.abs(arm - X[3]["arm"])) < 1
    labels, motor = model.set_params(max_latency=None).predict_partial(X[3], True, True)
    assert_array_equal(labels, model.predict(X[3:])[0])
    assert_array_equal(motor, model.predict_motor(X[3:])[0])


def test_fit_is_invariant_to_scale(mixed_problem):
    model, X, y = mixed_problem
    X_scaled = [x.assign(speed=x["speed"] * 1e-9 + 1e-3, arm=x["arm"] * 1e7) for x in X]
    expected, actual = (np.concatenate(model.fit(x, y).predict_proba(x)) for x in (X, X_scaled))
    assert_allclose(expected, actual, atol=1e-6)


@pytest.mark.parametrize("graph_params", GRAPH_CONFIGS)
@pytest.mark.parametrize("syntax", [None, [("a", "blip"), ("blip", "a"), ("a", "end")]])
def test_fit_supports_single_frame_and_final_labels(graph_params, syntax):
    y = [["a"] * 9 + ["blip"] + ["a"] * 7 + ["end"] * 3, ["a"], ["a"] * 5 + ["end"]]
    X = [[[label] for label in labels] for labels in y]
    model = SensoryMotorHMM(syntax=syntax, **graph_params).fit(X * 3, y * 3)
    assert model.score(X, y) == 1
    assert_allclose(model.transmat_.sum(axis=1), 1)


def test_fit_supports_single_label_and_unobserved_column():
    X = [[[1, None], [2, None]]]
    model = SensoryMotorHMM(duration="explicit", syntax_order=3).fit(X, [[True, True]])
    assert model.predict(X)[0].tolist() == [True, True]


def test_syntax_with_absent_labels_warns_once():
    with pytest.warns(UserWarning, match=r"\['c', 'd'\]") as caught:
        model = SensoryMotorHMM(syntax=[("a", "b"), ("b", "c"), ("c", "d")]).fit(
            [[[0], [1]]], [["a", "b"]]
        )
    assert len(caught) == 1
    assert model.allowed_.tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize("decoder", ["viterbi", "posterior"])
def test_predictions_satisfy_syntax(dyads, rng, decoder):
    model = SensoryMotorHMM(syntax=dyads.syntax, decoder=decoder).fit(dyads.data, dyads.target)
    labels = model.predict([rng.permutation(dyads.data[0])])[0].tolist()
    assert {pair for pair in pairwise(labels) if pair[0] != pair[1]} <= set(dyads.syntax)
    assert model.score(dyads.data, dyads.target) > 0.9


@pytest.mark.parametrize("has_syntax", [False, True])
def test_low_max_latency_preserves_accuracy(dyads, has_syntax):
    model = SensoryMotorHMM(motor_features=[2], syntax=dyads.syntax if has_syntax else None)
    model.fit(dyads.data[:4], dyads.target[:4])
    accuracy_at_2, accuracy_at_10, unbounded = latency_curve(
        model, dyads.data[4:], dyads.target[4:], [2, 10, None]
    ).accuracy
    assert accuracy_at_2 > unbounded - 0.07
    assert accuracy_at_10 > unbounded - 0.03


def compute_error_rates(make_sequence, *options):
    train, test = ([make_sequence() for _ in range(12)] for _ in "ab")
    return [
        1
        - SensoryMotorHMM(continuous_features="all", **params)
        .fit(*zip(*train, strict=True))
        .score(*zip(*test, strict=True))
        for params in options
    ]


@pytest.mark.parametrize(("length", "separation"), [(20, 0.6), (150, 0.2)])
def test_explicit_durations_reduce_error_on_regular_lengths(rng, length, separation):
    def make_sequence():
        y = (np.arange(24) % 3).repeat(rng.normal(length, length / 15, 24).astype(int))
        return rng.normal(separation * y)[:, None], y

    geometric, explicit = compute_error_rates(make_sequence, {}, {"duration": "explicit"})
    assert explicit < 0.7 * geometric


def test_segment_longer_than_training_maximum_is_decoded(rng):
    y = (np.arange(60) % 2).repeat(10)
    model = SensoryMotorHMM(continuous_features="all", duration="explicit")
    model.fit([rng.normal(5.0 * y)[:, None]], [y])
    y_test = np.repeat([0, 1, 0], [10, 300, 10])
    assert model.score([rng.normal(5.0 * y_test)[:, None]], [y_test]) > 0.99


@pytest.mark.parametrize("n_states", [1, 3])
def test_sampled_durations_match_training_durations(rng, n_states):
    y = (np.arange(400) % 2).repeat(rng.choice([6, 7, 30, 33], 400))
    model = SensoryMotorHMM(n_states, duration="explicit").fit([y[:, None]], [y])
    frames, labels = model.sample(40_000, random_state=0)
    lengths = np.array([len(list(run)) for _, run in groupby(labels)])
    assert np.mean(frames[:, 0] == labels) > 0.99
    assert lengths.mean() == pytest.approx(compute_mean_run_length(y), rel=0.1)
    assert np.mean((lengths > 11) & (lengths < 18)) < 0.08


def test_trigrams_reduce_error_on_second_order_labels(rng):
    def make_sequence():
        y = np.tile([0, 1, 0, 2], 12).repeat(rng.integers(5, 15, 48))
        return rng.normal(np.array([0, 4, 4.2])[y])[:, None], y

    bigram, trigram = compute_error_rates(make_sequence, {}, {"syntax_order": 3})
    assert trigram < 0.5 * bigram


def test_sampled_action_durations_match_training_durations(rng):
    y = (np.arange(200) % 2).repeat(40)
    gaze = rng.integers(4, size=len(y) // 25).repeat(25)
    X = [np.c_[y, gaze]]
    model = SensoryMotorHMM(motor_features=[1]).fit(X, [y])
    sampled = model.predict_motor(X, "sample", random_state=0)[0][:, 0]
    assert compute_mean_run_length(sampled) == pytest.approx(compute_mean_run_length(gaze), rel=0.2)
    assert compute_mean_run_length(model.sample(8000, 0)[0][:, 1]) == pytest.approx(
        compute_mean_run_length(gaze), rel=0.2
    )
    assert_allclose(np.bincount(sampled) / len(y), np.bincount(gaze) / len(y), atol=0.1)


@pytest.fixture
def motion_problem(rng):
    y = (np.arange(60) % 3).repeat(rng.integers(20, 30, 60))
    arm = np.convolve(np.array([0.0, 5, 2])[y], np.hanning(21) / 10, "same")
    X = [np.c_[y, arm + rng.normal(0, 0.02, len(y))]]
    return SensoryMotorHMM(motor_features=[1], continuous_features=[1]).fit(X, [y]), X


def test_trajectory_outperforms_mode_on_smooth_motion(motion_problem):
    model, X = motion_problem
    mode, trajectory = (
        np.mean((model.predict_motor(X, method)[0][:, 0] - X[0][:, 1]) ** 2)
        for method in ("mode", "trajectory")
    )
    assert trajectory < 0.7 * mode


def test_trajectory_matches_least_squares_solution(motion_problem):
    model, X = motion_problem
    sequences = [X[0][:60], X[0][70:71], X[0][90:130]]
    for states, actual in zip(
        model.predict_states(sequences), model.predict_motor(sequences, "trajectory"), strict=True
    ):
        mean, variance, delta, delta_variance = model.generation_[1][
            :, model.state_emissions_[states]
        ]
        rows = np.vstack([np.eye(len(states)), np.diff(np.eye(len(states)), axis=0)])
        weights = np.r_[variance, delta_variance[1:]] ** -0.5
        expected = np.linalg.lstsq(
            rows * weights[:, None], np.r_[mean, delta[1:]] * weights, rcond=None
        )[0]
        assert_allclose(actual[:, 0], expected, atol=1e-8)


def test_internal_stream_is_reset_and_not_pickled(dyads):
    model = SensoryMotorHMM(max_latency=None).fit(dyads.data, dyads.target)
    frames = dyads.data[0][:50]
    for reset in (
        lambda: pickle.loads(pickle.dumps(model)),
        model.reset_stream,
        lambda: model.fit(dyads.data, dyads.target),
    ):
        model.predict_partial(frames[:3])
        assert len(reset().predict_partial(frames, final=True)) == 50
    first = model.predict_partial(frames)
    pickle.dumps(model)
    assert len(first) + len(model.predict_partial([], final=True)) == 50
    assert len(model.set_params(max_latency=0).predict_partial(frames[:1])) == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"motor_features": ["leg"]}, "motor_features names the column 'leg'"),
        ({"motor_features": [7]}, "holds 7, but sequence 0 has 4 columns"),
        ({"motor_features": [0, 1, 2, 3]}, "one must be sensory"),
        ({"continuous_features": ["arm"]}, "'speed' holds fractions.*continuous_features"),
        ({"continuous_features": "all"}, "not a number. Column 'look'"),
        ({"syntax": [("sit", "walk")]}, r"Sequence 0 breaks the syntax at frame \d+"),
        ({"syntax": ["sit"]}, "pairs"),
        ({"syntax_order": 4}, "syntax_order"),
        ({"max_latency": -1}, "max_latency"),
        ({"n_states": 10**6}, "n_states"),
    ],
)
def test_invalid_parameters_raise(mixed_problem, params, message):
    model, X, y = mixed_problem
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, y)


def test_invalid_data_raises(mixed_problem, rng):
    model, X, y = mixed_problem
    with pytest.raises(ValueError, match="Sequence 1 has 180 frames, but 179 labels"):
        model.fit(X, [y[0], y[1][1:], *y[2:]])
    with pytest.raises(ValueError, match=r"too many for categories.*continuous_features"):
        SensoryMotorHMM().fit([rng.integers(5000, size=(180, 1))], y[:1])
    with pytest.raises(ValueError, match=r"Sequence 0 .*Missing: \['speed'\]"):
        model.fit(X, y).predict([X[0].drop(columns="speed")])
    with pytest.raises(ValueError, match="3 features, but 4 are expected, or 2 without"):
        model.predict([np.zeros((5, 3))])
