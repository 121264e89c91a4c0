import numpy as np
import pandas as pd
import pytest
import reference
from factories import make_random_chain, sample_sequences
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import CategoricalHMM


def make_categorical_model(rng, n_states, sizes):
    tables = [rng.dirichlet(np.ones(size), n_states) for size in sizes]
    return CategoricalHMM.from_parameters(*make_random_chain(rng, n_states), tables)


@pytest.mark.parametrize("n_states", [1, 3, 11])
def test_inference_and_em_step_match_reference(rng, n_states):
    model = make_categorical_model(rng, n_states, [2, 7, 3])
    X = [x.astype(float) for x in sample_sequences(model, [1, 70, 200])]
    X[1][rng.random(X[1].shape) < 0.3] = np.nan
    counts = np.zeros((n_states, 7))
    for x, score, gamma, path in zip(
        X, model.score_samples(X), model.predict_proba(X), model.predict(X), strict=True
    ):
        log_densities = reference.score_categorical(model.emissionprob_, x)
        problem = model.startprob_, model.transmat_, log_densities
        expected, posteriors, _ = reference.forward_backward(*problem)
        assert score == pytest.approx(expected, rel=1e-10)
        assert_allclose(gamma, posteriors, atol=1e-10)
        best_score = reference.score_path(*problem, reference.viterbi(*problem))
        assert reference.score_path(*problem, path) == pytest.approx(best_score)
        counts += posteriors.T @ (x[:, 1:2] == np.arange(7))
    updated = CategoricalHMM(init=model, max_iter=1, tol=0).fit(X)
    assert_allclose(
        updated.emissionprob_[1], counts / counts.sum(axis=1, keepdims=True), atol=1e-10
    )


@pytest.mark.parametrize("seed", range(4))
def test_fit_recovers_dishonest_casino(seed):
    true_model = CategoricalHMM.from_parameters(
        [0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    )
    X = sample_sequences(true_model, [1000] * 4, 10 * seed)
    model = CategoricalHMM(2).fit(X)
    assert model.score(X) > true_model.score(X) - 1e-3
    assert (np.diff(model.history_) > -1e-8).all()


def test_fit_is_invariant_to_category_names(rng):
    X = sample_sequences(make_categorical_model(rng, 2, [3, 2, 3]), [150, 90])
    tables = [
        pd.DataFrame(
            {
                "gaze": pd.Categorical(np.array(["eye", "face", "mouth"])[x[:, 0]]),
                "voice": x[:, 1] == 1,
                "level": np.array([-5, 7, 300])[x[:, 2]],
            }
        )
        for x in X
    ]
    named = CategoricalHMM(2).fit(tables)
    assert [c.tolist() for c in named.categories_] == [
        ["eye", "face", "mouth"],
        [False, True],
        [-5, 7, 300],
    ]
    assert_array_equal(named.score_samples(tables), CategoricalHMM(2).fit(X).score_samples(X))
    frames, _ = named.sample(50, random_state=0)
    assert [type(value) for value in frames[0]] == [str, bool, int]
    assert np.isfinite(named.score([frames]))


@pytest.mark.parametrize("categories", [[0, 1, 3], [0, 1], ["a", "b"]])
@pytest.mark.parametrize("repeats", [1, 40])
def test_unseen_symbol_adds_state_independent_penalty(categories, repeats):
    model = CategoricalHMM(2).fit([[[value] for value in categories * 9]])
    unseen = [[categories[0]], [2], [4], [-1], [0.5], [categories[1]]] * repeats
    missing = [[categories[0]], [None], [None], [None], [None], [categories[1]]] * repeats
    with pytest.warns(UserWarning, match="unseen") as caught:
        scores = model.score_samples([unseen, unseen])
    assert len(caught) == 1
    penalty = 4 * repeats * np.log(9 * len(categories) + 1)
    assert_allclose(scores, model.score_samples([missing, missing]) - penalty)


def test_unseen_symbols_score_below_training_sequences(rng):
    X = rng.integers(20, size=(30, 10, 2))
    model = CategoricalHMM(3).fit(X)
    anomalous = X[0].copy()
    anomalous[:6, 0] = np.arange(20, 26)
    stream = model.start_stream()
    with pytest.warns(UserWarning, match="unseen"):
        (score,), _ = model.score_samples([anomalous]), stream.update(anomalous)
    assert score < model.score_samples(X).min()
    assert stream.log_likelihood == pytest.approx(score)


def test_unseen_symbols_have_no_penalty_after_from_parameters(rng):
    model = make_categorical_model(rng, 2, [3])
    with pytest.warns(UserWarning, match="unseen"):
        assert model.score_samples([[[7], [8]]]) == pytest.approx(0, abs=1e-12)
    with pytest.warns(UserWarning, match="unseen"):
        refit = CategoricalHMM(init=model).fit([[[0], [7], [2]]])
    with pytest.warns(UserWarning, match="unseen"):
        assert refit.log_likelihood_ == refit.score_samples([[[0], [7], [2]]])


@pytest.mark.parametrize("topology", ["ergodic", "left-right"])
@pytest.mark.parametrize("X", [[[[0]]], [[[1, np.nan]] * 3] * 4, [[["a"], ["b"]]] * 9])
def test_tiny_dataset_gives_valid_model(X, topology):
    model = clone(CategoricalHMM(4, topology=topology)).fit(X)
    assert np.isfinite(model.bic(X))
    assert_allclose(model.predict_proba(X)[0].sum(axis=1), 1)


def test_zero_probability_sequence_raises_in_decoding():
    model = CategoricalHMM.from_parameters([1, 0], np.eye(2), np.eye(2), ["a", "b"])
    X = [[["a"]], [["a"], ["b"]]]
    assert model.score_samples(X).tolist() == [0, -np.inf]
    for method in (model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="Sequence 1 has probability zero"):
            method(X)


@pytest.mark.parametrize(
    ("column", "message"),
    [([0.5, 1], "fractions.*Gaussian family"), (["a", 1], "mixes text"), ([np.inf, 1], "infinity")],
)
def test_non_categorical_column_raises(column, message):
    with pytest.raises(ValueError, match=f"Column 1 .*{message}"):
        CategoricalHMM().fit([[[0, value] for value in column]])
