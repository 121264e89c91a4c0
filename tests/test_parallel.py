"""Threads, joblib backends and interruption."""

import _thread
import signal
import threading

import joblib
import numpy as np
import pytest
from factories import make_labelled_sequences, make_random_model, sample_sequences
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_seqhmm import (
    GaussianHMM,
    GaussianHMMClassifier,
    MultiSourceClassifier,
    SensoryMotorHMM,
)
from sklearn_seqhmm import _parallel as threads
from sklearn_seqhmm._parallel import Threads
from sklearn_seqhmm.datasets import make_dyad_interactions, make_vehicle_signals
from sklearn_seqhmm.inference._costs import split_work


def count_threads():
    return Threads(4).count


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    # Even with no dashboard it serves HTTP, on a port that may be in use.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(2, **options) as cluster, cluster.get_client() as client:
        yield client


def make_problem(name):
    sequences = make_labelled_sequences(np.random.default_rng(0))
    if name == "classes":
        return GaussianHMMClassifier(2), sequences, "decision_function"
    if name == "restarts":
        return GaussianHMM(3, n_init=3), sequences, "score_samples"
    if name == "candidates":
        search = GridSearchCV(GaussianHMMClassifier(), {"n_states": [1, 2]}, cv=2)
        return search, sequences, "decision_function"
    if name == "labels":
        dyads = make_dyad_interactions(2, n_sentences=2, return_X_y=True, random_state=0)
        return SensoryMotorHMM(), dyads, "score_samples"
    signals = make_vehicle_signals(12, n_classes=3, duration=8, random_state=0)
    return MultiSourceClassifier(method="composites"), signals, "decision_function"


@pytest.mark.filterwarnings("ignore:::distributed", "ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["classes", "restarts", "candidates", "labels", "composites"])
def test_dask_backend_gives_identical_results(client, name):
    model, (X, y), method = make_problem(name)

    def count_tasks():
        return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    initial_task_count = count_tasks()
    with joblib.parallel_config(backend="dask"):
        remote = clone(model).fit(X, y)
    assert count_tasks() > initial_task_count
    assert_array_equal(getattr(remote, method)(X), getattr(model.fit(X, y), method)(X))


@pytest.mark.parametrize("backend", ["threading", "loky", "dask"])
def test_workers_do_not_oversubscribe_threads(request, monkeypatch, backend):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if backend == "dask":
        request.getfixturevalue("client")
    with joblib.parallel_config(backend=backend):
        counts = joblib.Parallel(2)(joblib.delayed(count_threads)() for _ in range(2))
    assert max(counts) <= max(joblib.cpu_count() // 2, 1)
    assert count_threads() == 4


@pytest.mark.parametrize("size", [1, 8])
def test_split_work_covers_each_sequence_once(rng, size):
    for lengths in (rng.integers(1, 9999, 500), np.array([10**7, 1, 1]), np.array([3])):
        ranges = split_work(lengths, 50 * lengths.sum(), size=size)
        assert [i for bounds in ranges for i in range(*bounds)] == list(range(len(lengths)))
        assert all(start < stop and start % size == 0 for start, stop in ranges)


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba"])
@pytest.mark.parametrize(("lengths", "is_parallel"), [([200_000], True), ([9] * 11, False)])
def test_threads_start_only_for_large_inputs(rng, monkeypatch, method, lengths, is_parallel):
    started = []
    monkeypatch.setattr(threads, "start_new_thread", lambda *args: started.append(args))
    model = make_random_model(rng, 4, 3).set_params(n_jobs=2)
    getattr(model, method)(sample_sequences(model, lengths))
    assert bool(started) == is_parallel


def test_parallel_error_names_first_invalid_sequence(rng):
    model = make_random_model(rng, 8, 10).set_params(n_jobs=2)
    X = sample_sequences(model, [2000] * 100)
    X[47][-1] = X[48][0] = np.inf
    with pytest.raises(ValueError, match="Sequence 47 "):
        model.score(X)


@pytest.fixture
def default_sigint_handler():
    # A job that a shell started in the background ignores Ctrl-C.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.usefixtures("default_sigint_handler")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupted_fit_leaves_model_unfitted(rng, n_jobs):
    initial = make_random_model(rng, 64, 1)
    model = GaussianHMM(init=initial, max_iter=10**9, tol=0, n_jobs=n_jobs)
    X = sample_sequences(initial, [10**6])
    timer = threading.Timer(0.2, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    timer.join()
    assert not hasattr(model, "n_features_in_")


def test_concurrent_transition_reversal_is_deterministic(rng):
    # NumPy releases the GIL to copy a matrix this large, so the copies can overlap.
    model = make_random_model(rng, 300, 1, "scattered")
    X = sample_sequences(model, [40] * 64)
    expected = np.concatenate(model.predict_proba(X))
    model.set_params(n_jobs=8)
    for _ in range(40):
        assert np.array_equal(np.concatenate(model.predict_proba(X)), expected)
