"""Fits on a Dask bag, against the same fits on a list."""

import os
import signal
import threading
from collections import Counter

import cloudpickle
import dask.bag
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, futures_of
from families import CASES
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_seqhmm import (
    HMM,
    CategoricalHMM,
    GaussianHMM,
    GaussianHMMClassifier,
    HMMClassifier,
    emissions,
)
from sklearn_seqhmm._training.distributed import bags
from sklearn_seqhmm._training.distributed.cluster import Partitions
from sklearn_seqhmm._training.distributed.lockstep import run_in_lockstep


def make_bag(items, npartitions=3):
    return dask.bag.from_sequence(list(items), npartitions=npartitions)


def make_sequence(seed, n_frames=400):
    rng = np.random.default_rng(seed)
    return rng.normal(2 * rng.integers(3, size=n_frames // 20).repeat(20))[:, None]


@pytest.mark.parametrize("name", [n for n in CASES if n not in ("custom", "mixed")])
def test_bag_fit_matches_list_fit_for_each_family(name):
    X = CASES[name].sample_sequences(*[80] * 5)
    model = HMM(init=CASES[name].true_model, max_iter=4, tol=0)
    local = clone(model).fit(X)
    model.fit(make_bag(X))
    assert_allclose(model.history_, local.history_, rtol=1e-10)
    assert_allclose(model.score_samples(X), local.score_samples(X), rtol=1e-9)


def test_default_fit_searches_bounded_sample(monkeypatch):
    monkeypatch.setattr(bags, "MAX_UNSAMPLED_FRAMES", 4096)
    X = [make_sequence(seed, 2000) for seed in range(10)]
    data = bags.BagTrainingSet(GaussianHMM(3), make_bag(X), None, False)
    assert 3000 < data.sequences.n_frames <= 4096
    local, model = GaussianHMM(3).fit(X), GaussianHMM(3).fit(make_bag(X))
    assert_allclose(model.log_likelihood_, local.log_likelihood_, atol=0.5)
    assert_allclose(model.means_, local.means_, atol=0.01)
    assert_allclose(model.log_likelihood_, model.score_samples(X).sum())


def test_bag_supports_tables_categories_covariates_and_empty_partitions(rng):
    def make_table(k):
        frame = pd.DataFrame({"x": make_sequence(k)[:, 0], "wind": rng.normal(size=400)})
        frame["word"] = np.where(frame["x"] > 2, "high", f"low {k}")
        return frame[frame.columns[:: (-1) ** k]]

    X = [make_table(k) for k in range(4)]
    families = {"x": emissions.Gaussian(), "word": emissions.Categorical()}
    model = HMM(2, emissions=families, transition_covariates=["wind"], n_init=1)
    bag = make_bag([None, *X], 5).filter(lambda item: item is not None)
    assert_allclose(clone(model).fit(bag).score(X), model.fit(X).score(X), atol=1e-4)
    assert CategoricalHMM(2).fit(make_bag(["abab", "cdcd"])).categories_[0].tolist() == list("abcd")


def test_bag_fit_masks_extreme_outliers():
    X = [make_sequence(seed) for seed in range(6)]
    X[4][7] = 1e9
    model = GaussianHMM(init=GaussianHMM(3).fit(X[:2]), max_iter=3, tol=0)
    means = []
    for dataset in X, make_bag(X):
        means.append(model.fit(dataset).means_)
    assert abs(means[0]).max() < 100
    assert_allclose(*means, rtol=1e-9)


def test_classifier_accepts_sequence_label_pairs():
    y = np.array(["bus"] * 8 + ["tram"] * 4)
    X = [make_sequence(k) + (label == "bus") for k, label in enumerate(y)]
    for frames in X[::2]:
        frames[:40] = 0  # a constant run
    model = GaussianHMMClassifier(
        init=GaussianHMMClassifier(3).fit(X[::3], y[::3]), max_iter=3, tol=0
    )
    local = clone(model).fit(X, y)
    model.fit(make_bag(zip(X, y, strict=True)))
    assert len(model.rest_features_) == 1
    assert_allclose(model.predict_joint_log_proba(X), local.predict_joint_log_proba(X), rtol=1e-9)
    assert GaussianHMMClassifier(3).fit(make_bag(zip(X, y, strict=True))).score(X, y) == 1


def test_invalid_bag_input_raises():
    X = [make_sequence(seed) for seed in range(3)]
    pairs = make_bag(zip(X, [0, 1, 1], strict=True))
    for call, message in [
        (lambda: HMM().fit(make_bag([*X[:2], np.ones((5, 2))])), "In partition 2 .* 2 features"),
        (lambda: HMM().fit(make_bag(X).filter(lambda _: False)), "0 sequences"),
        (lambda: HMM().fit(make_bag(X), sample_weight=[1, 1, 1]), "must be None"),
        (lambda: CASES["custom"].make_model().fit(make_bag(X)), "A Dask bag needs statistics"),
        (lambda: GaussianHMMClassifier().fit(make_bag(X)), r"\(sequence, label\) pairs"),
        (lambda: GaussianHMMClassifier(2, mmi_iter=2).fit(pairs), "mmi_iter needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def make_pairs(class_count, sequences_per_class=4):
    """Return (sequence, label) pairs in which the labels alternate."""
    labels = list(range(class_count)) * sequences_per_class
    return [(make_sequence(k, 60) + label, label) for k, label in enumerate(labels)]


def make_logging_bag(partitions, log_path):
    """Return a bag that appends a partition's index to `log_path` at each load."""

    def load_partition(indices):
        (index,) = indices
        with log_path.open("a") as log_file:
            log_file.write(f"{index}\n")
        yield from partitions[index]

    log_path.write_text("")
    return make_bag(range(len(partitions)), len(partitions)).map_partitions(load_partition)


def count_loads(log_path):
    return Counter(map(int, log_path.read_text().split()))


@pytest.mark.parametrize("class_count", [2, 40])
def test_one_load_per_pass_serves_all_classes(tmp_path, class_count):
    pairs, log_path = make_pairs(class_count, 2), tmp_path / "loads"
    X, y = zip(*pairs, strict=True)
    model = GaussianHMMClassifier(init=GaussianHMM(2).fit(X), max_iter=3, tol=0)
    expected = clone(model).fit(X, y).predict_joint_log_proba(X)
    model.fit(make_logging_bag([pairs[:class_count], pairs[class_count:]], log_path))
    assert_allclose(model.predict_joint_log_proba(X), expected, rtol=1e-9)
    # Three passes precede EM, which has an initial E-step and one per iteration.
    assert count_loads(log_path) == {0: 3 + 1 + 3, 1: 3 + 1 + 3}


def test_converged_class_is_not_loaded_again(tmp_path):
    pairs, log_path = make_pairs(3), tmp_path / "loads"
    X, y = zip(*pairs, strict=True)
    model = GaussianHMMClassifier(init=GaussianHMM(3).fit(X), tol=1e-4)
    expected = clone(model).fit(X, y)
    model.fit(make_logging_bag([pairs[k::3] for k in range(3)], log_path))
    assert len(set(model.n_iter_)) > 1
    assert_array_equal(model.n_iter_, expected.n_iter_)
    assert count_loads(log_path) == dict(enumerate(3 + 1 + model.n_iter_))


@pytest.mark.parametrize("make_iterator", [iter, lambda items: (x for x in items)])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_locally_persisted_iterators_are_read_in_full(make_iterator, is_mapped):
    X = [make_sequence(seed, 60) + seed for seed in range(6)]
    bag = make_bag(X).map_partitions(make_iterator).persist(scheduler="sync")
    bag = bag.map(np.copy) if is_mapped else bag
    assert_allclose(GaussianHMM(1).fit(bag).means_, np.mean(X), rtol=1e-9)
    with pytest.raises(ValueError, match="can be read only once"):
        GaussianHMM(1).fit(bag)


def test_changed_partition_size_raises():
    X = [make_sequence(seed, 60) for seed in range(3)]
    iterator = iter(X)
    bag = make_bag([0, 1], 2).map_partitions(lambda part: iterator if part[0] else X)
    with pytest.raises(ValueError, match=r"partition 1 .* held 3 .* now holds 0"):
        GaussianHMM(1).fit(bag)


@pytest.mark.parametrize("text_index", [0, 5, 9])
@pytest.mark.parametrize("number", [1, 2.0, True])
def test_text_and_number_partitions_raise(text_index, number):
    X = [pd.DataFrame({"key": "k", "room": [number] * 4}) for _ in range(10)]
    X[text_index]["room"] = "hall"
    with pytest.raises(ValueError, match=r"'room' of the bag mixes text .*'hall'"):
        CategoricalHMM(2).fit(make_bag(X, 10))


def test_text_and_number_labels_raise():
    X = [make_sequence(seed, 60) for seed in range(2)]
    with pytest.raises(ValueError, match="mixes text"):
        HMMClassifier().fit(make_bag(zip(X, ["1", 1], strict=True), 2))


@pytest.mark.parametrize(
    "columns",
    [
        [[np.nan, np.nan], ["a", "bcd"], [None, None], ["ef", "a"]],
        [[True, False], [2, 3], [4.0, np.nan]],
    ],
)
def test_compatible_dtypes_match_local_categories(columns):
    X = [np.array(column)[:, None] for column in columns]
    expected = CategoricalHMM(1).fit(X)
    model = CategoricalHMM(1).fit(make_bag(X, len(X)))
    assert_array_equal(model.categories_[0], expected.categories_[0], strict=True)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_, rtol=1e-9)


def test_layout_uses_first_named_partition(rng):
    values = rng.normal([0, 9], size=(30, 2))
    table = pd.DataFrame(values, columns=["a", "b"])
    model = GaussianHMM(1).fit(make_bag([values, table, table[["b", "a"]]]))
    assert_allclose(model.means_[0], values.mean(axis=0), rtol=1e-9)


@pytest.mark.parametrize("failing_step", ["task", "batch"])
def test_lockstep_error_cancels_all_tasks(failing_step):
    def run_forever(evaluate):
        while True:
            evaluate(1)

    def raise_in_task(evaluate):
        evaluate(1)
        raise KeyError("task")

    def evaluate_batch(batch):
        if failing_step == "batch":
            raise KeyError("batch")
        return batch

    threads = set(threading.enumerate())
    with pytest.raises(KeyError, match=failing_step):
        run_in_lockstep([run_forever, raise_in_task, run_forever], evaluate_batch)
    assert set(threading.enumerate()) <= threads


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.mark.parametrize("family", [emissions.Gaussian(), emissions.Categorical()])
def test_current_client_loads_each_partition_once(cluster, tmp_path, family):
    pairs = [(frames.round(), label) for frames, label in make_pairs(3)]
    (X, y), log_path = zip(*pairs, strict=True), tmp_path / "loads"
    model = HMMClassifier(HMM(init=HMM(2, emissions=family).fit(X), max_iter=2, tol=0))
    expected = clone(model).fit(X, y).predict_joint_log_proba(X)
    partitions = [[], pairs[:5], pairs[5:]]
    with Client(cluster, set_as_default=False) as client, client.as_current():
        for estimator in model, HMMClassifier(HMM(1, emissions=family)):
            estimator.fit(make_logging_bag(partitions, log_path))
            assert count_loads(log_path) == {0: 1, 1: 1, 2: 1}
            log_path = tmp_path / "other_loads"
    assert_allclose(model.predict_joint_log_proba(X), expected, rtol=1e-9)


def test_cluster_materializes_persisted_generators(client):
    X = [make_sequence(seed, 60).round() + seed for seed in range(12)]
    bag = make_bag(X, 6).map_partitions(lambda items: (x for x in items)).persist()
    expected = CategoricalHMM(1).fit(X).log_likelihood_
    assert_allclose(CategoricalHMM(1).fit(bag).log_likelihood_, expected, rtol=1e-9)
    # The partitions can now be pickled, so a stolen task can fetch them.
    partitions = client.gather(futures_of(bag))
    assert [type(partition) for partition in partitions] == [list] * 6
    assert_array_equal(bag.compute(), X)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_cluster_fit_survives_worker_loss_with_constant_traffic(client, monkeypatch):
    def make_lazy_bag(n_frames):
        # A lambda is pickled by value, which the workers need, as they cannot import
        # this file.
        return make_bag(range(12), 6).map(
            lambda seed: np.random.default_rng(seed).normal(np.arange(n_frames) // 20 % 3)[:, None]
        )

    X = make_lazy_bag(400).compute()
    model = GaussianHMM(init=GaussianHMM(3).fit(X[:2]), max_iter=6, tol=0)
    local, reduce, byte_counts = clone(model).fit(X), Partitions.reduce, []
    expected = clone(model).fit(make_lazy_bag(400))
    assert_allclose(expected.means_, local.means_, rtol=1e-9)

    def reduce_and_record(parts, function):
        """Record the size of the task graph and result; kill a worker in call 3."""
        if len(byte_counts) == 2:
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        result = reduce(parts, function)
        graph = dict(dask.delayed(list)(parts.parts).dask)
        byte_counts.append(len(cloudpickle.dumps((graph, result))))
        return result

    monkeypatch.setattr(Partitions, "reduce", reduce_and_record)
    assert_array_equal(clone(model).fit(make_lazy_bag(400)).means_, expected.means_)
    clone(model).fit(make_lazy_bag(40_000))
    assert max(byte_counts) < 1.1 * min(byte_counts)
