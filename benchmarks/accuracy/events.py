"""Events in street scenes: F1, speed, a stream's delay, and unknown sounds."""

from time import perf_counter

import numpy as np
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.real_data import load_dataset, make_data_parser
from sklearn_seqhmm import CepstrumTransformer, EventDetector, find_segments
from sklearn_seqhmm.metrics import event_f1_score

SAMPLE_RATE_HZ, HOP_LENGTH = 8000, 128
FRONT_END = CepstrumTransformer(20, frame_length=256, hop_length=HOP_LENGTH, taper="hann", deltas=1)
FIRST_RECORDISTS = ["r00", "r01", "r02", "r03", "r04", "r06", "r07", "r10"]
BACKGROUNDS = ["rain", "sea_waves", "fire_crackling"]
N_SCENES = 3  # for each side
N_DRAWS = 3  # of the known classes, for each fold


def normalize_power(signal):
    signal = np.asarray(signal, float)
    return signal / signal.std()


def split_street_data(data_directory):
    """Return two sets of signals and labels, which share no recordist or fold."""
    street, esc = (load_dataset(data_directory, "bus_tram"), load_dataset(data_directory, "esc10"))
    is_background = np.isin(esc.y, BACKGROUNDS)
    halves = []
    for is_first in (True, False):
        is_in_half = np.isin(street.groups, FIRST_RECORDISTS) == is_first
        backgrounds = esc.X[is_background & ((esc.groups <= 2) == is_first)]
        signals = [normalize_power(s) for s in [*street.X[is_in_half], *backgrounds]]
        labels = np.array([*street.y[is_in_half], *["background"] * len(backgrounds)])
        halves.append((signals, labels))
    return halves


def make_scene(signals, labels, seed):
    """Join the vehicles in random order, each after two random backgrounds."""
    rng = np.random.default_rng(seed)
    backgrounds = np.flatnonzero(labels == "background")
    vehicles = rng.permutation(np.flatnonzero(labels != "background"))
    order = np.c_[rng.choice(backgrounds, (len(vehicles), 2)), vehicles].ravel()
    signal = np.concatenate([signals[i] for i in order])
    (frames,) = FRONT_END.transform([signal])
    ends = np.cumsum([len(signals[i]) for i in order])
    centres = (np.arange(len(frames)) + 1) * HOP_LENGTH
    return signal, frames, labels[order[ends.searchsorted(centres)]]


def measure_delays(y_true, labels, latency):
    """Return the frames from each change until the stream emits the new label."""
    decision_times = np.arange(len(labels)) + latency
    results = []
    for start, stop, label in find_segments(y_true)[1:]:
        correct_indices = np.flatnonzero(labels[start:stop] == label)
        results.append(
            decision_times[start + correct_indices[0]] - start if len(correct_indices) else np.inf
        )
    return results


def report_street_events(data_directory):
    halves = split_street_data(data_directory)
    true_labels, offline, streamed, long_latency, window_delays = [], [], [], [], []
    for (signals, labels), test in (halves, halves[::-1]):
        start = perf_counter()
        detector = EventDetector().fit(FRONT_END.transform(signals), labels)
        seconds = detector.window_ * HOP_LENGTH / SAMPLE_RATE_HZ
        print(f"fit in {perf_counter() - start:.1f} s; window of {seconds:.2f} s")
        for seed in range(N_SCENES):
            signal, frames, y_true = make_scene(*test, seed)
            stream = detector.start_stream()
            parts = stream.update(frames), stream.flush()
            true_labels.append(y_true)
            stream = detector.start_stream(max_latency=3 * detector.window_)
            long_latency.append(np.r_[stream.update(frames).labels, stream.flush().labels])
            offline.append(detector.predict([frames])[0])
            streamed.append(np.concatenate([part.labels for part in parts]))
            latency = np.concatenate([part.latency for part in parts])
            window_delays.extend(
                np.divide(measure_delays(y_true, streamed[-1], latency), detector.window_)
            )
    for name, results in [
        ("offline", offline),
        ("stream", streamed),
        ("stream that waits 3 windows", long_latency),
    ]:
        score = event_f1_score(true_labels, results, background="background")
        print(f"event F1, {name}: {score:.3f}")
    print(
        f"delay after a change: median {np.median(window_delays):.2f} windows; "
        f"{np.mean(np.less_equal(window_delays, 2)):.3f} within two; "
        f"{np.isinf(window_delays).mean():.3f} never followed"
    )
    hour = np.resize(signal, 3600 * SAMPLE_RATE_HZ)
    start = perf_counter()
    detector.predict(FRONT_END.transform([hour]))
    print(f"an hour of audio: {perf_counter() - start:.1f} s")


def report_unknown_sounds(data_directory):
    """Know five random classes of esc10, and test on a fold of all ten."""
    esc = load_dataset(data_directory, "esc10")
    X = FRONT_END.transform(esc.X)
    rows = []
    for seed, (train, test) in enumerate(esc.splits * N_DRAWS):
        known_classes = np.random.default_rng(seed).permutation(np.unique(esc.y))[:5]
        is_known = np.isin(esc.y, known_classes)
        train = train[is_known[train]]
        detector = EventDetector(unknown_label="unknown").fit(X[train], esc.y[train])
        scores = detector.score_frames(X[test])
        by_frame = is_known[test].repeat([len(s) for s in scores])
        is_flagged = np.concatenate(detector.predict(X[test])) == "unknown"
        rows.append(
            [
                roc_auc_score(is_known[test], [s.mean() for s in scores]),
                roc_auc_score(by_frame, np.concatenate(scores)),
                is_flagged[~by_frame].mean(),
                is_flagged[by_frame].mean(),
            ]
        )
    print(
        "AUROC {:.3f} by clip, {:.3f} by frame; called unknown: {:.3f} of unknown "
        "frames, {:.3f} of known".format(*np.mean(rows, axis=0))
    )
    print("AUROC by clip; a column per fold:")
    print(np.reshape(rows, (N_DRAWS, -1, 4))[..., 0].round(2))


if __name__ == "__main__":
    jobs = {"street": report_street_events, "unknown": report_unknown_sounds}
    arguments = make_data_parser(__doc__, list(jobs)).parse_args()
    with threadpool_limits(1):
        for job in arguments.sets:
            jobs[job](arguments.data)
